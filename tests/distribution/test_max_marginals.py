"""`TreeDistribution.max_marginals`, compared with enumeration."""

import math

import numpy as np
import pytest
import torch

import fastparse
from tests.support.distribution_cases import LENGTHS, make_case
from tests.support.enumerated_distribution import INF, EnumeratedDistribution, assert_close


def enumerate_max_marginals(reference):
    expected = np.full(reference.marginals.shape, -INF)
    for (heads, labels), score in reference.scores.items():
        arcs = range(1, len(heads)), heads[1:], labels[1:]
        expected[arcs] = np.maximum(expected[arcs], float(score))
    return expected


@pytest.mark.parametrize("score_type", ["arcs", "labels"])
@pytest.mark.parametrize("input_case", ["-inf", "-1e32", "offset"])
def test_max_marginals_equal_enumeration(score_type, tree_options, input_case):
    p, [scores], references = make_case(score_type, tree_options, input_case)
    expected = np.reshape(list(map(enumerate_max_marginals, references)), scores.shape)
    assert_close(p.max_marginals, expected, 1e-12)
    assert not p.max_marginals.requires_grad

    def compute_max_marginals(scores, lengths):
        options = {"labelled": p.labelled, **tree_options}
        return fastparse.TreeDistribution(scores, lengths, **options).max_marginals

    assert_close(compute_max_marginals(scores[1], LENGTHS[1]), expected[1], 1e-12)
    assert_close(compute_max_marginals(scores[None], LENGTHS), expected[None], 1e-12)
    mapped = torch.func.vmap(compute_max_marginals)(scores, torch.tensor(LENGTHS))
    assert_close(mapped, expected, 1e-12)


def test_max_marginals_exclude_fixed_and_forbidden_arcs(tree_options):
    scores = torch.randn(5, 5, 2, generator=torch.Generator().manual_seed(0))
    p = fastparse.TreeDistribution(
        scores,
        labelled=True,
        fixed=[-1, -1, -1, -1, 3],
        forbidden=torch.arange(5) == 1,
        **tree_options,
    )
    expected = enumerate_max_marginals(EnumeratedDistribution(p.scores, 4, tree_options))
    assert p.max_marginals.dtype == torch.float32
    assert_close(p.max_marginals, expected, 1e-5)
    assert (p.max_marginals[3, 4] == -INF).all()  # The arc would close a cycle with the fixed one.


@pytest.mark.parametrize("labelled", [False, True])
def test_max_marginals_of_invalid_sentence_raise_or_are_nan(labelled):
    scores = torch.zeros(2, 3, 3, *[2] * labelled)
    scores[1, 2, 1] = math.nan
    with pytest.raises(ValueError, match=r"sentence 1.*NaN"):
        _ = fastparse.TreeDistribution(scores, labelled=labelled).max_marginals
    unchecked = fastparse.TreeDistribution(scores, labelled=labelled, check=False).max_marginals
    assert unchecked[1].isnan().all()
    assert not unchecked[0].isnan().any()


def test_max_marginals_reject_sibling_scores():
    p, _, _ = make_case("siblings", {"projective": True, "single_root": True})
    with pytest.raises(ValueError, match="max_marginals requires siblings=None"):
        _ = p.max_marginals


def test_max_is_correctly_rounded_despite_a_large_offset():
    scores = torch.randn(16, 61, 61, generator=torch.Generator().manual_seed(0)) + 8e5
    trees = fastparse.TreeDistribution(scores)
    assert torch.equal(trees.max, fastparse.TreeDistribution(scores.double()).max.float())
    assert torch.equal(trees.max, trees.max_marginals.amax((-2, -1)))

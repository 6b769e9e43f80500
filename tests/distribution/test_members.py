"""The members of `TreeDistribution`, compared with enumeration and closed forms."""

import math
from collections import Counter

import numpy as np
import pytest
import torch

import fastparse
from tests.support.distribution_cases import (
    build_distribution,
    convert_to_keys,
    make_case,
    parametrize_score_types,
)
from tests.support.enumerated_distribution import INF, EnumeratedDistribution, assert_close


@parametrize_score_types
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
@pytest.mark.parametrize(
    "input_case",
    ["normal", "-inf", "-1e32", "offset", "scaled", "root mask", "forced 1e9", "forced 1e32"],
)
def test_all_members_equal_enumeration(score_type, tree_options, input_case, dtype):
    p, inputs, references = make_case(score_type, tree_options, input_case, dtype=dtype)
    q, _, q_references = make_case(score_type, tree_options, input_case, seed=1, dtype=dtype)
    tolerance = 2e-4 if dtype == torch.float32 else 2e-6 if "1e9" in input_case else 1e-7
    assert_close(p.log_partition, [reference.log_partition for reference in references], tolerance)
    assert_close(
        p.marginals, np.reshape([x.marginals for x in references], p.scores.shape), tolerance
    )
    assert_close(
        p.max, [float(max(reference.scores.values())) for reference in references], tolerance
    )
    assert p.count.tolist() == [len(reference.p) for reference in references]
    entropies = np.array([reference.cross_entropy(reference) for reference in references])
    cross_entropies = np.array(
        [a.cross_entropy(b) for a, b in zip(references, q_references, strict=True)]
    )
    assert_close(p.entropy(), entropies, tolerance)
    assert_close(p.cross_entropy(q), cross_entropies, tolerance)
    assert_close(p.kl(q), cross_entropies - entropies, tolerance)
    assert not p.kl(p).any()
    assert_close(
        p.log_prob(p.argmax), [max(reference.log_p.values()) for reference in references], tolerance
    )
    trees, scores = p.topk(6)
    for i, reference in enumerate(references):
        best_scores = sorted(reference.scores.values(), reverse=True)[:6]
        assert reference.scores[convert_to_keys(p.argmax, i)[0]] == best_scores[0]
        actual_trees = convert_to_keys(trees, i)[: len(best_scores)]
        assert len(set(actual_trees)) == len(actual_trees)
        assert_close(
            scores[:, i], [*map(float, best_scores), *[-INF] * (6 - len(best_scores))], tolerance
        )
        assert [reference.scores[tree] for tree in actual_trees] == best_scores
        gains = {
            (heads, labels): reference.marginals[range(1, len(heads)), heads[1:], labels[1:]].sum()
            for heads, labels in reference.p
            if reference.log_p[heads, labels] > -1e6
        }
        assert gains[convert_to_keys(p.mbr, i)[0]] >= max(gains.values()) - tolerance
    total = p.entropy() + p.kl(q) + p.max + p.log_prob(q.argmax) + scores[0]
    assert total.dtype == dtype
    assert all(x.isfinite().all() for x in torch.autograd.grad(total.sum(), inputs))


@parametrize_score_types
@pytest.mark.parametrize("input_case", ["-inf", "-1e32", "forced 1e32"])
def test_gradients_equal_finite_differences(score_type, tree_options, input_case):
    p, p_inputs, _ = make_case(score_type, tree_options, input_case)
    q_inputs = make_case(score_type, tree_options, input_case, seed=1)[1]
    complete = p.argmax
    partial = (complete.heads if p.labelled else complete).where(torch.arange(5) != 3, -1)
    weights = torch.rand(p.scores.shape, generator=torch.Generator().manual_seed(0)).double()

    def compute_quantities(*inputs):
        p, q = (
            build_distribution(inputs[: len(p_inputs)], tree_options),
            build_distribution(inputs[len(p_inputs) :], tree_options),
        )
        results = [
            p.entropy(),
            p.cross_entropy(q),
            p.kl(q),
            q.log_prob(complete),
            q.log_prob(partial),
        ]
        if not input_case.startswith("forced"):
            results += [p.log_partition, p.max, p.topk(2)[1][-1, :1]]
        return [x.sum() for x in (*results, p.marginals * weights)]

    inputs = p_inputs + q_inputs
    # A small step would be rounded away on a mask, so masks get none.
    steps = [1e-5 * torch.randn_like(x) * (x > -1e9) for x in inputs]
    upper_values, lower_values = (
        compute_quantities(*(x + sign * step for x, step in zip(inputs, steps, strict=True)))
        for sign in (1, -1)
    )
    for value, high, low in zip(
        compute_quantities(*inputs), upper_values, lower_values, strict=True
    ):
        gradients = torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)
        change = sum(
            (gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True)
        )
        assert_close(change * 1e5, (high - low).item() / 2e-5, 1e-5)


@parametrize_score_types
@pytest.mark.parametrize("input_case", ["-inf", "forced 1e32"])
def test_log_prob_of_complete_and_partial_heads_equals_enumeration(
    score_type, tree_options, input_case
):
    p, inputs, references = make_case(score_type, tree_options, input_case)
    generator = torch.Generator().manual_seed(0)
    for min_value in (0, -3):
        heads = torch.randint(min_value, 6, (150, 5, 5), generator=generator)
        samples = p.sample(50, seed=0)
        heads[:50] = heads[:50].where(heads[:50] < 0, samples.heads if p.labelled else samples)
        labels = torch.randint(min_value, 2, heads.shape, generator=generator)
        result = p.log_prob(heads, labels if p.labelled else None)
        for i, reference in enumerate(references):
            trees = np.array(list(reference.p))[:, :, 1:]
            queries = np.array(convert_to_keys((heads, labels * p.labelled), i))[:, None, :, 1:]
            matches = ((queries < 0) | (queries == trees)).all((2, 3))
            log_probs = np.where(matches, list(reference.log_p.values()), -INF)
            assert_close(result[:, i], np.logaddexp.reduce(log_probs, axis=1))
        assert (result == -INF).any()
        assert all(
            g.isfinite().all() for g in torch.autograd.grad(result.sum(), inputs, retain_graph=True)
        )


@parametrize_score_types
def test_samples_match_distribution_and_depend_on_seed(score_type, tree_options):
    p, _, references = make_case(score_type, tree_options, "-inf")
    sample_count = 3000
    trees = p.sample(sample_count, seed=5)
    for i, reference in enumerate(references):
        tree_counts = Counter(convert_to_keys(trees, i))
        assert tree_counts.keys() <= reference.p.keys()
        bins = [
            (tree_counts[tree], sample_count * probability)
            for tree, probability in reference.p.items()
            if sample_count * probability > 5
        ]
        remainder = np.array([sample_count, sample_count]) - np.sum(bins, axis=0)
        chi_square = sum((a - b) ** 2 / max(b, 5) for a, b in [*bins, remainder])
        assert chi_square < len(bins) + 5 * math.sqrt(2 * len(bins))
    assert convert_to_keys(p.sample(20, seed=1), 0) == convert_to_keys(p.sample([20], seed=1), 0)
    assert convert_to_keys(p.sample(20, seed=1), 0) != convert_to_keys(p.sample(20, seed=2), 0)
    torch.manual_seed(0)
    first, second = convert_to_keys(p.sample(20), 0), convert_to_keys(p.sample(20), 0)
    torch.manual_seed(0)
    assert convert_to_keys(p.sample(20), 0) == first != second
    assert p.log_prob(p.sample((2, 3))).shape == (2, 3, 5)


def test_fixed_and_forbidden_arcs_exclude_inconsistent_trees(tree_options):
    scores = torch.randn(5, 5, dtype=torch.float64)
    forbidden = np.zeros((5, 5), bool)
    forbidden[1, 2] = forbidden[3, 0] = True
    p = fastparse.TreeDistribution(
        scores, **tree_options, fixed=[0, -1, -1, -1, 3], forbidden=forbidden
    )
    allowed_trees = {
        heads: score
        for (heads, _), score in EnumeratedDistribution(scores, 4, tree_options).scores.items()
        if heads[4] == 3 and heads[1] != 2 and heads[3] != 0
    }
    assert p.count.item() == len(allowed_trees)
    assert set(map(tuple, p.topk(len(allowed_trees))[0].tolist())) == allowed_trees.keys()
    assert_close(p.log_partition, math.log(sum(map(math.exp, allowed_trees.values()))))


def test_tree_counts_equal_closed_forms():
    def compute_log_count(word_count, **tree_options):
        return fastparse.TreeDistribution(
            torch.zeros(word_count + 1, word_count + 1), **tree_options
        ).log_count

    assert_close(compute_log_count(300), 299 * math.log(300))
    assert_close(compute_log_count(300, single_root=False), 299 * math.log(301))
    assert_close(compute_log_count(300, projective=True), math.log(math.comb(898, 299) // 300))
    assert fastparse.TreeDistribution(torch.zeros(13, 13)).count.item() == 12**11

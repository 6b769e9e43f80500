"""Every kernel against enumeration."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastparse
from tests.support.enumeration import TreeEnumeration, compute_tree_score, is_tree
from tests.support.hard_inputs import HARD_INPUT_TRANSFORMS, make_scores

pytestmark = pytest.mark.usefixtures("backend")


def assert_batch_matches(cases, **tree_options):
    matrices = [scores for scores, _ in cases]
    log_partitions = fastparse.log_partition(matrices, **tree_options)
    marginals = fastparse.marginals(matrices, **tree_options)
    for index, (scores, reference) in enumerate(cases):
        tolerance = 1e-6 if scores.dtype == np.float64 else 2e-5
        np.testing.assert_allclose(marginals[index], reference.marginals, atol=tolerance, rtol=0)
        assert not marginals[index][scores == -np.inf].any()
        with np.errstate(over="ignore"):
            expected = log_partitions.dtype.type(reference.log_partition)
        assert log_partitions[index] == pytest.approx(expected, rel=2e-7, abs=tolerance)
    if not tree_options.get("tree", True):
        return
    trees = fastparse.decode(matrices, **tree_options)
    for (scores, reference), heads in zip(cases, trees, strict=True):
        tolerance = 1e-6 if scores.dtype == np.float64 else 1e-4
        assert is_tree(heads, **tree_options)
        assert reference.best_score - compute_tree_score(scores, heads) <= tolerance


def assert_matches_enumeration(matrices, references, **tree_options):
    """Check the sentences that have a tree in one batch, which shares charts, and unbatched."""
    functions = [fastparse.log_partition, fastparse.marginals]
    if tree_options.get("tree", True):
        functions.append(fastparse.decode)
    feasible_cases = []
    for scores, reference in zip(matrices, references, strict=True):
        if reference.best_score > -np.inf:
            feasible_cases.append((scores, reference))
            continue
        for function in functions:
            with pytest.raises(ValueError, match="sentence 0: no tree is possible"):
                function(scores, **tree_options)
    for cases in [feasible_cases, *([case] for case in feasible_cases)]:
        assert_batch_matches(cases, **tree_options)


@functools.cache
def make_hard_cases(transform, dtype, **tree_options):
    random = np.random.default_rng(HARD_INPUT_TRANSFORMS.index(transform))
    matrices = [
        make_scores(transform, word_count, random, dtype)
        for word_count in [1, 2, 2] + [3] * 7 + [4] * 9 + [5]
    ]
    return matrices, [TreeEnumeration(scores, **tree_options) for scores in matrices]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "transform", HARD_INPUT_TRANSFORMS, ids=lambda transform: transform.__name__
)
class TestHardInputs:
    def test_trees_match_enumeration(self, transform, dtype, tree_options):
        assert_matches_enumeration(
            *make_hard_cases(transform, dtype, **tree_options), **tree_options
        )

    def test_independent_heads_match_enumeration(self, transform, dtype):
        assert_matches_enumeration(*make_hard_cases(transform, dtype, tree=False), tree=False)


def make_matrix_strategy(dtype):
    width = np.dtype(dtype).itemsize * 8
    scores = st.one_of(
        st.floats(-8, 8, width=width),
        st.floats(-512, 512, width=width),
        st.sampled_from([0, 1, -np.inf, -6e4]),
    )
    return st.integers(2, 5).flatmap(lambda size: arrays(dtype, (size, size), elements=scores))


MATRICES = st.sampled_from([np.float16, np.float32, np.float64]).flatmap(make_matrix_strategy)


@given(MATRICES)
def test_trees_match_enumeration_for_arbitrary_scores(tree_options, scores):
    assert_matches_enumeration([scores], [TreeEnumeration(scores, **tree_options)], **tree_options)


@given(MATRICES)
def test_independent_heads_match_enumeration_for_arbitrary_scores(scores):
    assert_matches_enumeration([scores], [TreeEnumeration(scores, tree=False)], tree=False)


def test_six_words_match_enumeration(tree_options):
    matrices = list(np.random.default_rng(6).standard_normal((2, 7, 7), dtype=np.float32) * 3)
    assert_matches_enumeration(
        matrices, [TreeEnumeration(scores, **tree_options) for scores in matrices], **tree_options
    )


def test_float64_is_decoded_in_float64(tree_options):
    random = np.random.default_rng(0)
    for _ in range(20):
        scores = random.integers(2, size=(5, 5)) + 1e-11 * random.standard_normal((5, 5))
        score_gap = TreeEnumeration(scores, **tree_options).best_score - compute_tree_score(
            scores, fastparse.decode(scores, **tree_options)
        )
        assert score_gap < 1e-14


def test_minimum_float64_acts_as_a_mask(tree_options):
    random = np.random.default_rng(0)
    for _ in range(20):
        scores, is_masked = random.standard_normal((5, 5)), random.random((5, 5)) < 0.7
        reference = TreeEnumeration(
            reference_scores := np.where(is_masked, -1e32, scores), **tree_options
        )
        scores[is_masked] = np.finfo(np.float64).min
        assert (
            compute_tree_score(reference_scores, fastparse.decode(scores, **tree_options))
            == reference.best_score
        )
        np.testing.assert_allclose(
            fastparse.marginals(scores, **tree_options), reference.marginals, atol=1e-9
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_underflow_is_detected_if_the_best_root_child_is_in_a_separate_cycle(dtype):
    scores = np.full((5, 5), -5000, dtype)
    scores[[1, 2, 3, 4], [2, 1, 4, 3]] = 0
    scores[1, 0], scores[3, 0], scores[3, 1] = -1500, 0, -1000
    assert_matches_enumeration([scores], [TreeEnumeration(scores)])

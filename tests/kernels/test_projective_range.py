"""Sums whose weights exceed the range of float32, against a reference in log space."""

import numpy as np
import pytest

import fastparse
from fastparse import runtime


def compute_log_partition(scores, single_root):
    """Eisner's inside algorithm, with tables [start, end] of float64 logarithms."""
    arcs = scores[1:, 1:] if single_root else np.vstack([np.full(len(scores), -np.inf), scores[1:]])
    size = len(arcs)
    right, left, right_arc, left_arc = np.full((4, size, size), -np.inf)
    np.fill_diagonal(right, 0)
    np.fill_diagonal(left, 0)

    def sum_splits(terms):
        return np.logaddexp.reduce(terms, axis=1, keepdims=True)

    for width in range(1, size):
        start = np.arange(size - width)[:, None]
        end, split = start + width, start + np.arange(width)
        inner = sum_splits(right[start, split] + left[split + 1, end])
        right_arc[start, end] = inner + arcs[end, start]
        left_arc[start, end] = inner + arcs[start, end]
        right[start, end] = sum_splits(right_arc[start, split + 1] + right[split + 1, end])
        left[start, end] = sum_splits(left[start, split] + left_arc[split, end])
    return (
        np.logaddexp.reduce(left[0] + right[:, -1] + scores[1:, 0]) if single_root else right[0, -1]
    )


def make_scores(input_case, word_count, random):
    scores = random.standard_normal((word_count + 1, word_count + 1))
    if input_case == "two deviations":
        scores[: word_count // 2] *= 30
    elif input_case == "partial tree":
        heads = fastparse.decode(random.standard_normal(scores.shape), projective=True)
        is_allowed = (heads[:, None] == np.arange(word_count + 1)) | (
            random.random((word_count + 1, 1)) < 0.5
        )
        scores = np.where(is_allowed, 10 * scores, -np.inf)
    else:
        scores *= input_case
    return scores.astype(np.float32)


@pytest.mark.parametrize("input_case", [3, 10, 30, 60, "two deviations", "partial tree"])
@pytest.mark.parametrize("word_count", [9, 40, 64, 65, 130])
def test_peaked_scores_match_the_reference(input_case, word_count, single_root):
    random = np.random.default_rng(word_count)
    scores = make_scores(input_case, word_count, random)
    float64_scores, direction = scores.astype(np.float64), random.standard_normal(scores.shape)
    above, below = (
        compute_log_partition(float64_scores + step * direction, single_root)
        for step in (1e-4, -1e-4)
    )
    options = {"projective": True, "single_root": single_root}
    marginals = fastparse.marginals(float64_scores, **options)
    assert (marginals * direction).sum() == pytest.approx((above - below) / 2e-4, abs=1e-5)
    np.testing.assert_allclose(fastparse.marginals(scores, **options), marginals, atol=2e-5, rtol=0)
    for input_scores, tolerance in (scores, 2e-7), (float64_scores, 1e-9):
        assert fastparse.log_partition(input_scores, **options) == pytest.approx(
            (above + below) / 2, rel=tolerance
        )


@pytest.mark.parametrize("deviation", [3, 30])
def test_marginals_of_a_long_sentence_are_normalized(deviation, single_root):
    scores = deviation * np.random.default_rng(0).standard_normal((701, 701), dtype=np.float32)
    marginals = fastparse.marginals(scores, projective=True, single_root=single_root)
    np.testing.assert_allclose(marginals[1:].sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [fastparse.marginals, fastparse.log_partition])
def test_precision_fallback_depends_only_on_the_sentence(function, dtype, tree_options):
    """The sentences are numerous enough that some are near each limit of float32's range."""
    random = np.random.default_rng(1)
    lengths = [*random.integers(1, 16, 3000), *random.integers(16, 65, 100), 65, 79, 80, 150]
    matrices = [
        (
            random.standard_normal((word_count + 1, word_count + 1))
            * random.uniform(5, 1200 / (word_count + 9))
        ).astype(dtype)
        for word_count in lengths
    ]
    expected = np.concatenate([function(scores, **tree_options).ravel() for scores in matrices])
    for name in fastparse.build_info()["instruction_sets"]:
        runtime.set_instruction_set(name)
        # Small batches put sentences of different lengths in one vector.
        actual = [
            np.ravel(result)
            for first in range(0, len(matrices), 8)
            for result in function(matrices[first : first + 8], **tree_options)
        ]
        np.testing.assert_array_equal(np.concatenate(actual), expected)

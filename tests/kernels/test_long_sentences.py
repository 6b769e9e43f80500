"""Sentences too long to enumerate: closed forms, invariants, and reproducibility."""

import math

import numpy as np
import pytest

import fastparse
from fastparse import runtime
from tests.support import hard_inputs
from tests.support.enumeration import compute_tree_score, is_tree
from tests.support.hard_inputs import HARD_INPUT_TRANSFORMS, make_scores

LENGTHS = [1, 2, 7, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 100]


def compute_log_tree_count(word_count, projective, single_root):
    if not projective:  # Cayley's formula.
        return (word_count - 1) * math.log(word_count if single_root else word_count + 1)
    if single_root:
        return math.log(math.comb(3 * word_count - 2, word_count - 1)) - math.log(word_count)
    return math.log(math.comb(3 * word_count, word_count)) - math.log(2 * word_count + 1)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-12)])
def test_log_partition_of_zero_scores_is_the_log_tree_count(tree_options, dtype, tolerance):
    lengths = [*LENGTHS, 200, 450]
    matrices = [np.zeros((word_count + 1, word_count + 1), dtype) for word_count in lengths]
    expected = [compute_log_tree_count(word_count, **tree_options) for word_count in lengths]
    log_partitions = fastparse.log_partition(matrices, **tree_options)
    np.testing.assert_allclose(log_partitions, expected, rtol=tolerance, atol=tolerance)
    expected_independent = [word_count * math.log(word_count) for word_count in lengths]
    np.testing.assert_allclose(
        fastparse.log_partition(matrices, tree=False), expected_independent, rtol=tolerance
    )


@pytest.mark.parametrize(
    "transform", HARD_INPUT_TRANSFORMS, ids=lambda transform: transform.__name__
)
@pytest.mark.usefixtures("device")
def test_float32_matches_float64(transform, tree_options):
    random = np.random.default_rng(1)
    matrices = [
        make_scores(transform, word_count, random)
        for word_count in (12, 13, 20, 20, 21, 22, 37, 70)
    ]
    for scores in matrices:  # Unmask a chain of arcs, so that a tree exists.
        chain = scores[1:, :-1].diagonal()
        np.fill_diagonal(scores[1:, :-1], np.where(chain == -np.inf, 0, chain))
    float64_matrices = [scores.astype(np.float64) for scores in matrices]
    for actual, expected in zip(
        fastparse.marginals(matrices, **tree_options),
        fastparse.marginals(float64_matrices, **tree_options),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=5e-5, rtol=0)
        np.testing.assert_allclose(expected[1:].sum(axis=1), 1, atol=1e-6)
        assert not tree_options["single_root"] or expected[:, 0].sum() == pytest.approx(1, abs=1e-6)
    with np.errstate(over="ignore"):
        expected = fastparse.log_partition(float64_matrices, **tree_options).astype(np.float32)
    np.testing.assert_allclose(
        fastparse.log_partition(matrices, **tree_options), expected, rtol=1e-6, atol=1e-4
    )
    trees = zip(
        matrices,
        fastparse.decode(matrices, **tree_options),
        fastparse.decode(float64_matrices, **tree_options),
        strict=True,
    )
    for scores, actual, expected in trees:
        assert is_tree(actual, **tree_options)
        assert abs(compute_tree_score(scores, actual) - compute_tree_score(scores, expected)) < 1e-3


@pytest.mark.parametrize("deviation", [0.3, 1, 3, 10])
@pytest.mark.usefixtures("device")
def test_float32_marginals_of_500_words_match_float64(tree_options, deviation):
    scores = deviation * np.random.default_rng(2).standard_normal((501, 501), dtype=np.float32)
    expected = fastparse.marginals(scores.astype(np.float64), **tree_options)
    np.testing.assert_allclose(expected[1:].sum(axis=1), 1, atol=1e-9)
    np.testing.assert_allclose(
        fastparse.marginals(scores, **tree_options), expected, atol=1e-4, rtol=0
    )


@pytest.mark.usefixtures("backend")
def test_marginals_are_the_gradient_of_the_log_partition(tree_options):
    random = np.random.default_rng(3)
    for word_count in LENGTHS:
        scores, direction = random.standard_normal((2, word_count + 1, word_count + 1))
        above, below = (
            fastparse.log_partition(2 * scores + step * direction, **tree_options)
            for step in (1e-5, -1e-5)
        )
        derivative = (fastparse.marginals(2 * scores, **tree_options) * direction).sum()
        assert derivative == pytest.approx((above - below) / 2e-5, abs=1e-6)


@pytest.mark.usefixtures("backend")
def test_log_partition_approaches_the_best_score_at_low_temperature(tree_options):
    random = np.random.default_rng(4)
    for word_count in LENGTHS[:-1]:
        scores = random.standard_normal((word_count + 1, word_count + 1))
        best_score = float(compute_tree_score(scores, fastparse.decode(scores, **tree_options)))
        assert fastparse.log_partition(scores * 1e6, **tree_options) / 1e6 == pytest.approx(
            best_score, abs=1e-6
        )


@pytest.mark.parametrize(
    "transform", [hard_inputs.keep_scores, hard_inputs.zero_scores, hard_inputs.round_scores]
)
@pytest.mark.parametrize(
    "function", [fastparse.decode, fastparse.marginals, fastparse.log_partition]
)
def test_results_are_independent_of_batch_thread_count_and_instruction_set(
    function, transform, tree_options
):
    random = np.random.default_rng(5)
    lengths = [*LENGTHS, *random.integers(0, 40, 150)]
    matrices = [make_scores(transform, word_count, random) for word_count in lengths]
    padded = np.full((len(lengths), 110, 110), np.nan, np.float32)
    for padded_matrix, scores in zip(padded, matrices, strict=True):
        padded_matrix[: len(scores), : len(scores)] = scores
    unbatched = [function(scores, **tree_options) for scores in matrices]
    for name in fastparse.build_info()["instruction_sets"]:
        runtime.set_instruction_set(name)
        for thread_count in (1, 3):
            fastparse.set_num_threads(thread_count)
            results = function(matrices, **tree_options), function(padded, lengths, **tree_options)
            for expected, list_result, padded_result in zip(unbatched, *results, strict=True):
                assert np.array_equal(list_result, expected)
                assert np.array_equal(padded_result[tuple(map(slice, expected.shape))], expected)


@pytest.mark.usefixtures("device")
def test_chain_of_1500_words_is_decoded_without_recursion(tree_options):
    # Each word's best head is its right neighbour, by a small margin. The last two words form a
    # cycle, so every word is contracted in turn.
    words = np.arange(1, 1501)
    scores = np.full((1501, 1501), -50, np.float32)
    scores[words[:-1], words[1:]] = 1
    scores[words[1:], words[:-1]] = 0.999
    scores[1, 0] = -10
    assert fastparse.decode(scores, **tree_options).tolist() == [-1, *range(1500)]


@pytest.mark.usefixtures("device")
def test_decode_accepts_the_max_word_count():
    scores = np.random.default_rng(6).standard_normal((4097, 4097), dtype=np.float32)
    assert is_tree(fastparse.decode(scores))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"projective": True}, {"tree": False}], ids=str)
def test_marginals_overwrite_the_padding_of_reused_memory(options, dtype):
    lengths = [3, 0, 11, 5, 4, 1]
    scores = np.random.default_rng(7).standard_normal((len(lengths), 12, 12)).astype(dtype)
    scores[3] *= 1e4  # Needs every precision fallback.
    scores[4, 2, 1] = np.nan
    expected = np.zeros_like(scores)
    expected[4] = np.nan
    for index in (0, 2, 3, 5):
        size = lengths[index] + 1
        expected[index, :size, :size] = fastparse.marginals(scores[index, :size, :size], **options)
    np.full_like(scores, 7)  # Freed at once, so that the next allocation of this size reuses it.
    actual = fastparse.marginals(scores, lengths, check=False, **options)
    np.testing.assert_array_equal(actual, expected)

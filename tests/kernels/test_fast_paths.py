"""The batched and reduced-precision paths of the CPU kernels, against the general ones."""

from functools import partial

import numpy as np
import pytest

import fastparse
from fastparse import _core, search, siblings
from fastparse.arrays.options import resolve_tree_options
from tests.support.enumeration import TreeEnumeration
from tests.support.hard_inputs import HARD_INPUT_TRANSFORMS, make_scores


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
class TestShortSentences:
    """Short sentences of equal length are decoded in SIMD lanes, and a single sentence is not."""

    def test_ties_and_errors_match_unbatched_decoding(self, tree_options, dtype):
        random = np.random.default_rng(0)
        decode = partial(fastparse.decode, check=False, **tree_options)
        for word_count in range(1, 16):
            size = word_count + 1
            matrices = [
                make_scores(transform, word_count, random) for transform in HARD_INPUT_TRANSFORMS
            ]
            with np.errstate(over="ignore"):
                matrices = [scores.astype(dtype) for scores in matrices]
            matrices += list(random.integers(3, size=(21, size, size)).astype(dtype))
            for scores, value in zip(matrices[-12::3], [np.nan, np.inf] * 2, strict=True):
                scores[random.integers(1, size), random.integers(size)] = value
            expected = [decode(scores) for scores in matrices]
            stacked = np.stack(matrices)
            for batch in matrices, stacked, np.asfortranarray(stacked):
                np.testing.assert_array_equal(decode(batch), expected)

    def test_offsets_and_counts_match_unbatched_decoding(self, tree_options, dtype):
        random = np.random.default_rng(1)
        options = resolve_tree_options(**tree_options)
        offsets = random.integers(3, size=(7, 7, 2)) * 0.3

        def decode_and_count(scores, tags, distance_penalty):
            adjustment = tags.ravel(), offsets, 0.6, distance_penalty
            return _core.decode_and_count_arcs(_core.make_batch(scores), options, adjustment)[:2]

        for word_count, penalty in (2, 0), (5, 0.5), (9, 0), (14, 0.5):
            size = word_count + 1
            scores = random.integers(4, size=(21, size, size)).astype(dtype) + 1000
            tags = random.integers(1, 7, size=(21, word_count), dtype=np.uint8)
            unbatched = map(partial(decode_and_count, distance_penalty=penalty), scores, tags)
            expected_heads, sentence_counts = zip(*unbatched, strict=True)
            heads, counts = decode_and_count(scores, tags, penalty)
            np.testing.assert_array_equal(heads, expected_heads)
            np.testing.assert_array_equal(counts, sum(sentence_counts))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_simd_backtracking_of_mixed_lengths_matches_unbatched_decoding(single_root, dtype):
    random = np.random.default_rng(6)
    matrices = [random.integers(3, size=(n, n)).astype(dtype) for n in [*range(2, 34)] * 3]
    options = {"projective": True, "single_root": single_root}
    for scores, heads in zip(matrices, fastparse.decode(matrices, **options), strict=True):
        np.testing.assert_array_equal(heads, fastparse.decode(scores, **options))


@pytest.mark.usefixtures("instruction_set")
def test_sums_beyond_float32_range_are_independent_of_the_batch(tree_options):
    random = np.random.default_rng(2)
    matrices = [random.standard_normal((n, n), np.float32) * 60 for n in [30, 12, 21, 70] * 9]
    compute_marginals = partial(fastparse.marginals, **tree_options)
    for scores, actual in zip(matrices, compute_marginals(matrices), strict=True):
        np.testing.assert_array_equal(actual, compute_marginals(scores))
        np.testing.assert_allclose(actual, compute_marginals(scores.astype(float)), atol=1e-4)


@pytest.mark.usefixtures("backend")
def test_float32_and_float64_masks_in_one_sentence_match_enumeration(tree_options):
    scores = np.random.default_rng(3).standard_normal((5, 5))
    scores[1:3, [0, 3, 4]] = np.finfo(np.float64).min
    scores[3:, :3] = -1e32
    scores[[3, 4], [4, 3]] = -1e32
    marginals = fastparse.marginals(scores, **tree_options)
    np.testing.assert_allclose(marginals[1:].sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(
        marginals, TreeEnumeration(scores, **tree_options).marginals, atol=1e-6
    )


@pytest.mark.usefixtures("backend")
def test_two_float64_mask_magnitudes_are_rejected_only_if_unavoidable(tree_options):
    scores = np.random.default_rng(3).standard_normal((2, 5, 5))
    scores[:, 1, 3], scores[:, 2, 4] = -1e300, -1e100
    np.testing.assert_allclose(fastparse.marginals(scores, **tree_options)[:, 1:].sum(-1), 1)
    scores[1, 1:3, [0, 3, 4]], scores[1, 3:, :3] = -1e300, -1e100
    for function in fastparse.decode, fastparse.marginals, partial(search.sample, count=1, seed=0):
        with pytest.raises(ValueError, match=r"sentence 1: .* different sizes beyond 1e42"):
            function(scores, **tree_options)


def test_search_results_for_float16_match_float32():
    random = np.random.default_rng(5)
    scores = [random.standard_normal((2, *[12] * ndim)).astype(np.float16) for ndim in (2, 3)]
    for function in (
        lambda arcs, _: search.topk(arcs, k=3),
        lambda arcs, _: [search.sample(arcs, seed=0)],
        partial(siblings.topk, k=3),
        siblings.marginals,
    ):
        expected_results = function(*map(np.float32, scores))
        for actual, expected in zip(function(*scores), expected_results, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)

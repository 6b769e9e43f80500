"""Inputs and enumerated results for sampling, k-best lists and sibling scores."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.support import hard_inputs
from tests.support.enumeration import compute_tree_score, enumerate_trees

parametrize_transforms = pytest.mark.parametrize(
    "transform", hard_inputs.HARD_INPUT_TRANSFORMS, ids=lambda transform: transform.__name__
)


def iter_sibling_indices(heads):
    """Yield (dependent, head, sibling) for each word that has an inner sibling."""
    for dependent, head in list(enumerate(heads))[1:]:
        between = range(min(dependent, head) + 1, max(dependent, head))
        if siblings := [position for position in between if heads[position] == head]:
            yield dependent, head, min(siblings, key=lambda sibling: abs(sibling - dependent))


def make_sibling_scores(transform, word_count, random, dtype, single_root):
    sibling_scores = np.stack(
        [
            transform(random.standard_normal((word_count + 1,) * 2), random)
            for _ in range(word_count + 1)
        ]
    )
    dependent, head, sibling = np.indices(sibling_scores.shape)
    is_between = (np.minimum(dependent, head) < sibling) & (sibling < np.maximum(dependent, head))
    is_used = is_between & (dependent > 0) & ((head > 0) | (not single_root))
    return np.where(is_used, sibling_scores, np.nan).astype(dtype)


class EnumeratedTrees:
    """The possible trees, with exact scores. If there are none, only `tree_scores` is set."""

    def __init__(self, arcs, sibling_scores=None, **tree_options):
        self.tree_scores = {}
        for heads in map(tuple, enumerate_trees(len(arcs) - 1, **tree_options).tolist()):
            sibling_terms = (
                []
                if sibling_scores is None
                else [float(sibling_scores[cell]) for cell in iter_sibling_indices(heads)]
            )
            if -math.inf not in [total := compute_tree_score(arcs, heads), *sibling_terms]:
                self.tree_scores[heads] = total + sum(map(Fraction, sibling_terms))
        if self.tree_scores:
            best = max(self.tree_scores.values())
            weights = {
                t: math.exp(max(total - best, -1000)) for t, total in self.tree_scores.items()
            }
            weight_sum = sum(weights.values())
            self.log_partition = float(best) + math.log(weight_sum)
            self.probabilities = {tree: weight / weight_sum for tree, weight in weights.items()}

    def assert_ranking_matches(self, heads, tree_scores):
        expected = sorted(self.tree_scores.values(), reverse=True)[: len(heads)]
        actual = list(map(tuple, heads[: len(expected)].tolist()))
        assert len(set(actual)) == len(expected)
        assert all(
            abs(self.tree_scores[t] - e) < 1e-6 for t, e in zip(actual, expected, strict=True)
        )
        with np.errstate(over="ignore"):
            rounded = np.array(list(map(float, expected))).astype(tree_scores.dtype)
        np.testing.assert_allclose(tree_scores[: len(expected)], rounded, rtol=1e-6, atol=1e-6)
        assert (heads[len(expected) :] == -1).all()
        assert (tree_scores[len(expected) :] == -np.inf).all()

    def assert_samples_match_distribution(self, heads):
        trees, counts = np.unique(heads, axis=0, return_counts=True)
        observed_counts = dict(zip(map(tuple, trees.tolist()), counts, strict=True))
        assert all(self.probabilities[tree] > 1e-10 for tree in observed_counts)
        expected = np.array(list(self.probabilities.values())) * len(heads)
        observed = np.array([observed_counts.get(tree, 0) for tree in self.probabilities])
        # Pearson's test, with rare trees pooled and a level of about 1e-7.
        is_rare = expected < 10
        errors = [*(observed - expected)[~is_rare], (observed - expected)[is_rare].sum()]
        statistic = (
            np.square(errors) / [*expected[~is_rare], max(expected[is_rare].sum(), 10)]
        ).sum()
        assert statistic < len(errors) + 6 * math.sqrt(2 * len(errors)) + 25


def generate_arc_cases(transform, word_counts):
    """Yield a matrix per word count, alternately float32 and float64, and the generator."""
    random = np.random.default_rng(len(transform.__name__))
    for index, word_count in enumerate(word_counts):
        dtype = (np.float32, np.float64)[index % 2]
        yield hard_inputs.make_scores(transform, word_count, random, dtype), random


def generate_sibling_cases(transform, word_counts, single_root):
    """Yield arc and sibling scores, with `transform` applied to one or both."""
    for index, (arcs, random) in enumerate(generate_arc_cases(transform, word_counts)):
        word_count = len(arcs) - 1
        if index % 3 == 1:
            arcs = hard_inputs.make_scores(hard_inputs.keep_scores, word_count, random, arcs.dtype)
        sibling_transform = hard_inputs.keep_scores if index % 3 == 0 else transform
        yield (
            arcs,
            make_sibling_scores(sibling_transform, word_count, random, arcs.dtype, single_root),
        )


def make_padded_scores(random, lengths, dtype=np.float32):
    """Return a batch of arc scores with many ties and one of sibling scores, padded with NaN."""
    width = max(lengths) + 2
    arcs = np.full((len(lengths), width, width), np.nan, dtype)
    sibling_scores = np.full((*arcs.shape, width), np.nan, dtype)
    for index, word_count in enumerate(lengths):
        positions = slice(word_count + 1)
        arcs[index, positions, positions] = hard_inputs.make_scores(
            hard_inputs.round_scores, word_count, random
        )
        sibling_scores[index, positions, positions, positions] = make_sibling_scores(
            hard_inputs.keep_scores, word_count, random, dtype, single_root=False
        )
    return arcs, sibling_scores

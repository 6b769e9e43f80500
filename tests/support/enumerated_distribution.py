"""A reference distribution over trees, by enumeration in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.support.enumeration import enumerate_trees
from tests.support.search_cases import iter_sibling_indices

INF = math.inf


class EnumeratedDistribution:
    """The distribution of one sentence. A tree is a pair: a tuple of heads and one of labels.

    Attributes:
        scores: The exact score of each tree without a forbidden arc.
        p: The probability of each such tree.
        log_p: The log-probability of each such tree.
        log_partition: The log-sum-exp of `scores`.
        marginals: `[dependent, head, label]`, with one label for unlabelled scores.
    """

    def __init__(self, scores, word_count, tree_options, siblings=None):
        scores = scores.detach().double().numpy()
        scores = scores if scores.ndim == 3 else scores[..., None]
        words = range(1, word_count + 1)
        self.scores = {}
        for heads in map(tuple, enumerate_trees(word_count, **tree_options).tolist()):
            sibling_indexes = [] if siblings is None else iter_sibling_indices(heads)
            sibling_terms = [siblings[index].item() for index in sibling_indexes]
            for labels in itertools.product([-1], *[range(scores.shape[-1])] * word_count):
                terms = [scores[word, heads[word], labels[word]] for word in words] + sibling_terms
                if -INF not in terms:
                    self.scores[heads, labels] = sum(map(Fraction, terms))
        max_score = max(self.scores.values())
        log_sum = math.log(sum(math.exp(score - max_score) for score in self.scores.values()))
        self.log_p = {tree: float(x - max_score) - log_sum for tree, x in self.scores.items()}
        self.p = {tree: math.exp(log_p) for tree, log_p in self.log_p.items()}
        self.log_partition = float(max_score) + log_sum
        self.marginals = np.zeros(scores.shape)
        for (heads, labels), probability in self.p.items():
            self.marginals[words, heads[1:], labels[1:]] += probability

    def cross_entropy(self, other):
        if not self.p.keys() <= other.p.keys():
            return INF
        return -sum(probability * other.log_p[tree] for tree, probability in self.p.items())


def assert_close(tensor, expected, tolerance=1e-7):
    np.testing.assert_allclose(tensor.detach().cpu().numpy(), expected, tolerance, tolerance)

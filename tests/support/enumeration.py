"""Reference results for the kernels: every tree, scored in exact arithmetic."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np


def is_tree(heads, projective=False, single_root=True):
    """`heads` has n+1 positions. That of ROOT is ignored."""
    heads = [int(head) for head in heads]
    words = range(1, len(heads))
    if not all(0 <= heads[word] < len(heads) for word in words):
        return False
    if single_root and words and heads[1:].count(0) != 1:
        return False
    reachable = {0}
    for word in words:
        path = set()
        while word not in reachable:
            if word in path:
                return False
            path.add(word)
            word = heads[word]
        reachable |= path
    if not projective:
        return True
    left, right = np.sort([words, heads[1:]], axis=0)
    return not ((left[:, None] < left) & (left < right[:, None]) & (right[:, None] < right)).any()


@functools.cache
def enumerate_trees(word_count, projective=False, single_root=True, tree=True):
    """Return heads [tree, position]. With `tree=False`, every assignment of heads to words."""
    positions = range(word_count + 1)
    head_choices = ([head for head in positions if head != word] for word in positions[1:])
    candidates = ((-1, *heads) for heads in itertools.product(*head_choices))
    return np.array(
        [heads for heads in candidates if not tree or is_tree(heads, projective, single_root)]
    )


def compute_tree_score(scores, heads):
    """Return the score of the tree as an exact fraction, or -inf."""
    arc_scores = [float(scores[word, head]) for word, head in enumerate(heads) if word]
    return -math.inf if -math.inf in arc_scores else sum(map(Fraction, arc_scores), Fraction(0))


class TreeEnumeration:
    """If there is no tree, `best_score` is -inf and no other attribute is set."""

    def __init__(self, scores, **tree_options):
        trees = enumerate_trees(len(scores) - 1, **tree_options)
        tree_scores = [compute_tree_score(scores, heads) for heads in trees]
        self.best_score = max(tree_scores)
        if self.best_score == -math.inf:
            return
        log_weights = [
            -math.inf if score == -math.inf else max(score - self.best_score, -1000)
            for score in tree_scores
        ]
        weights = np.exp(np.array(log_weights, dtype=np.float64))
        self.log_partition = float(self.best_score) + math.log(weights.sum())
        self.weights = weights / weights.sum()
        self.marginals = np.zeros(scores.shape)
        for word in range(1, len(scores)):
            self.marginals[word] = np.bincount(trees[:, word], self.weights, len(scores))

"""A reference CRF loss, by enumeration in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np

from tests.support.enumeration import enumerate_trees


def compute_softmax(tree_scores):
    """Return the largest exact score, the log-sum-exp relative to it, and the probabilities."""
    best = max(tree_scores)
    weights = np.exp([float(max(score - best, -1000)) for score in tree_scores])
    return best, math.log(weights.sum()), weights / weights.sum()


def enumerate_loss(scores, heads, tree_options, labels=None):
    """Return the exact loss and gradient of one sentence, or None if it has no tree."""
    cells = scores if labels is not None else scores[..., None]
    labels = np.full(len(scores), -1) if labels is None else labels
    words, trees = np.arange(1, len(scores)), []
    for tree in enumerate_trees(len(words), **tree_options)[:, 1:]:
        for tree_labels in itertools.product(range(cells.shape[-1]), repeat=len(words)):
            terms = cells[words, tree, tree_labels].tolist()
            if -math.inf not in terms:
                pairs = zip([*heads[1:], *labels[1:]], [*tree, *tree_labels], strict=True)
                is_gold = all(gold_value < 0 or gold_value == value for gold_value, value in pairs)
                trees.append((sum(map(Fraction, terms)), (words, tree, tree_labels), is_gold))
    gold_trees, gradient = [tree for tree in trees if tree[2]], np.zeros(cells.shape)
    if not gold_trees:
        return (math.inf, gradient.reshape(scores.shape)) if trees else None
    loss_terms = []
    for sign, subset in ((1, trees), (-1, gold_trees)):
        best, log_sum, probabilities = compute_softmax([score for score, _, _ in subset])
        loss_terms += [sign * best, sign * Fraction(log_sum)]
        for (_, index, _), probability in zip(subset, probabilities, strict=True):
            gradient[index] += sign * probability
    loss = min(sum(loss_terms), Fraction(float(np.finfo(scores.dtype).max)))
    return float(loss), gradient.reshape(scores.shape)

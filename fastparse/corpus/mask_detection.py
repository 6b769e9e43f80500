"""Distinguishes finite masks, such as -1e4, from ordinary scores of a large scale.

An arc's cost is the highest score among its dependent's arcs, minus its score.
"""

import math

import numpy as np

from fastparse.arrays.backends import get_namespace
from fastparse.arrays.types import Array

# An arc is never masked below the first cost, and always masked from the second on.
MIN_MASK_COST, CERTAIN_MASK_COST = 5e3, 5e7
# Scores that are assigned as masks. -9984 is -1e4 in bfloat16, and -65504 is float16's minimum.
MASK_SCORES = -9984.0, -1e4, -65504.0, -1e5, -1e6, -1e7
# The costs of masks that were added to a score or shifted with it, and their relative tolerance.
MASK_COSTS, COST_TOLERANCE = (1e4, 65504.0), 0.05
# The largest accepted probability that uniform costs leave a gap that is classified as a mask.
MAX_FALSE_POSITIVE_RATE = 1e-3


def find_masks(scores: Array, *, single_root: bool) -> Array | None:
    """Return which finite scores are masks, or None if no cost reaches `MIN_MASK_COST`.

    Ordinary scores of a large scale have such costs too, but no gap below them and no fixed value.

    Args:
        scores: [sentence, dependent, candidate head], in NumPy or torch, without the diagonal.
            ROOT is the first head, and its scores may be overwritten.
        single_root: Whether every tree has one root arc.
    """
    xp = get_namespace(scores)
    with np.errstate(all="ignore"):  # NaN and infinities compare as false below.
        if single_root:  # A constant on all root arcs changes every tree's score equally.
            root_margins = scores[:, :, 0] - xp.amax(scores[:, :, 1:], axis=2)
            scores[:, :, 0] -= xp.amin(root_margins, axis=1, keepdims=True).clip(0)
        costs = xp.amax(scores, axis=2, keepdims=True) - scores
        has_high_cost = (costs >= MIN_MASK_COST) & (scores > -math.inf)
        if not has_high_cost.any():
            return None
        is_certain = costs >= CERTAIN_MASK_COST
        for mask_score in MASK_SCORES:
            is_certain |= scores == mask_score
        has_low_cost, is_uncertain = costs < MIN_MASK_COST, has_high_cost & ~is_certain

        # Per sentence: the ratio of the two costs that enclose MIN_MASK_COST, and the number of
        # costs below it, apart from each row's 0.
        gap_ratio = xp.amax(xp.where(has_low_cost, costs, 0), axis=(1, 2))
        gap_ratio /= xp.amin(xp.where(is_uncertain, costs, math.inf), axis=(1, 2))
        low_cost_count = has_low_cost.sum(axis=(1, 2)) - scores.shape[1]
        has_gap = (gap_ratio <= 0.5) & (gap_ratio**low_cost_count <= MAX_FALSE_POSITIVE_RATE)

        # A short or heavily masked sentence has too few low costs to show a gap.
        differs_from_mask_costs = is_uncertain
        for mask_cost in MASK_COSTS:
            differs_from_mask_costs = differs_from_mask_costs & (
                abs(costs / mask_cost - 1) > COST_TOLERANCE
            )
        has_mask_costs = (gap_ratio <= 0.1) & (differs_from_mask_costs.sum(axis=(1, 2)) == 0)
    is_mask: Array = has_high_cost & (is_certain | (has_gap | has_mask_costs)[:, None, None])
    return is_mask

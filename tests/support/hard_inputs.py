"""Numerically difficult scores. Each transform takes standard normal scores and a generator."""

import numpy as np


def keep_scores(scores, random):
    return scores


def zero_scores(scores, random):
    return np.zeros_like(scores)


def round_scores(scores, random):
    return scores.round()


def make_positive(scores, random):
    return np.abs(scores) + 5


def scale_by_60(scores, random):
    return scores * 60


def scale_by_10000(scores, random):
    return scores * 1e4


def add_large_offset(scores, random):
    return scores + 8e5


def add_dominant_cycle(scores, random):
    cycle = random.permutation(np.arange(1, len(scores)))[: random.integers(2, 4)]
    scores[cycle, np.roll(cycle, 1)] += random.choice([20, 50, 200, 900])
    return scores


def add_nested_cycles(scores, random):
    words = np.arange(len(scores) - 1)
    for size, score_offset in ((2, 70), (4, 50)):
        scores[1:, 1:] += score_offset * (words[:, None] // size == words // size)
    return scores


def lower_one_row(scores, random):
    scores[random.integers(1, len(scores))] -= random.choice([200, 1e5, 1e32])
    return scores


def raise_root_scores(scores, random):
    scores[:, 0] += random.choice([10, 200, 8e5, 1e32])
    return scores


def lower_root_scores(scores, random):
    scores[:, 0] -= random.choice([200, 1e6, 1e9, 1e32])
    return scores


def _make_mask_transform(value, fraction):
    def apply_mask(scores, random):
        return np.where(random.random(scores.shape) < fraction, value, scores)

    apply_mask.__name__ = f"mask_{value:g}_{fraction}"
    return apply_mask


def apply_mixed_masks(scores, random):
    masks = random.choice([-1e9, -1e32, -np.inf], scores.shape)
    return np.where(random.random(scores.shape) < 0.6, masks, scores)


# With a fraction of 0.7, there is often no tree without a masked arc.
MASKS = [
    _make_mask_transform(value, fraction)
    for value in (-1e4, -1e9, -1e32, float(np.finfo(np.float32).min), -np.inf)
    for fraction in (0.25, 0.7)
]
HARD_INPUT_TRANSFORMS = [
    keep_scores,
    zero_scores,
    round_scores,
    make_positive,
    scale_by_60,
    scale_by_10000,
    add_large_offset,
    add_dominant_cycle,
    add_nested_cycles,
    lower_one_row,
    raise_root_scores,
    lower_root_scores,
    apply_mixed_masks,
    *MASKS,
]


def make_scores(transform, word_count, random, dtype=np.float32):
    """Return one matrix, with NaN in the cells that the kernels must not read."""
    noise = random.standard_normal((word_count + 1, word_count + 1))
    scores = transform(noise, random).astype(dtype)
    scores[0] = np.nan
    np.fill_diagonal(scores, np.nan)
    return scores

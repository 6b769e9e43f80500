"""Replaces huge masks in labelled scores by smaller ones that define the same distribution.

An arc's score is its best label's score plus the log of the labels' relative weights. With a mask
such as -1e32, float64 rounds that second term away, which matters if trees must use such arcs.

As in Frank and Tardos (1987), a sentence's scores are decomposed into a remainder and levels. A
level is a unit times small integers, and its unit exceeds all that the lower levels and the
remainder can contribute to a difference of two trees. Every other unit with that property keeps the
order of all trees, and the probability of each one that does not underflow.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.backends import get_namespace, is_tensor
from fastparse.arrays.conversion import read_lengths, to_numpy
from fastparse.arrays.types import Array, DoubleArray
from fastparse.inference.padding import convert_lengths
from fastparse.inference.values import call_on_values

if TYPE_CHECKING:
    from torch import Tensor

# From this magnitude on, float64 rounds an arc's score by 1e-6 or more.
HUGE_SCORE = 2.0**33
# Compression changes a tree's score, or a difference of two, only if it is at least this large.
MIN_COMPRESSED_SCORE = 2**26
MAX_LEVEL_COEFFICIENT = 2**14  # Of a level's unit.
# Bounds on the log of a word's number of labelled arcs, and on the log of float64's underflow.
MAX_LOG_ARC_COUNT, UNDERFLOW_MARGIN = 32, 1024


def has_huge_value(array: object, weights: object = None) -> bool:
    """Whether a finite value reaches `HUGE_SCORE` in magnitude, where `weights` is positive."""
    return call_on_values(_has_huge_value, array, weights)


def has_huge_log_partition(log_partitions: object) -> bool:
    """Whether a value reaches `HUGE_SCORE` in magnitude. A sum of masks may overflow to -inf."""
    return call_on_values(_has_huge_total, log_partitions)


def compress_masks[A: (np.ndarray, "Tensor")](
    scores: A, lengths: object, siblings: A | None = None
) -> list[A]:
    """Copy `scores`, and any `siblings`, to float64 with compressed masks. Gradients pass through.

    Args:
        scores: `[..., dependent, head, label]`, one sentence or a batch, in NumPy or torch.
        lengths: Word counts, or None if no matrix is padded.
        siblings: `[..., dependent, head, sibling]`, or None.
    """
    inputs = [scores] if siblings is None else [scores, siblings]
    lengths = convert_lengths(lengths) if is_tensor(scores) else lengths
    copies = call_on_values(_compress_copies, scores, lengths, siblings, matrix_ndim=3)
    return [
        replace_values(array.double(), copy) if is_tensor(array) else copy
        for array, copy in zip(inputs, copies, strict=True)
    ]


def restore_huge_results[A: (np.ndarray, "Tensor")](compressed: A, original: A) -> A:
    """Combine log-partitions, losses or tree scores from compressed and from original scores.

    Where compression changes such a value it is huge, so the rounding in `original` is negligible.
    The result has the dtype of `original` and the gradient of `compressed`.
    """
    is_huge = abs(original) >= MIN_COMPRESSED_SCORE
    if not is_tensor(original):
        restored: A = np.where(is_huge, original, compressed).astype(original.dtype)[()]
        return restored
    return replace_values(compressed, original.where(is_huge, compressed)).to(original.dtype)


def replace_values(tensor: "Tensor", values: "Tensor") -> "Tensor":
    """Return `values` with the gradient of `tensor`, wherever `tensor` is finite."""
    return (values.detach() + (tensor - tensor.detach())).where(tensor.isfinite(), tensor)


def _has_huge_value(array: object, weights: object) -> bool:
    values = _view_values(array)
    magnitudes = get_namespace(values).abs(values)
    is_huge = magnitudes >= HUGE_SCORE
    if not is_huge.any():
        return False
    is_huge &= magnitudes < math.inf
    return bool((is_huge if weights is None else is_huge & (_view_values(weights) > 0)).any())


def _has_huge_total(log_partitions: object) -> bool:
    values = _view_values(log_partitions)
    return bool((get_namespace(values).abs(values) >= HUGE_SCORE).any())


def _compress_copies[A: (np.ndarray, "Tensor")](
    scores: A, lengths: object, siblings: A | None
) -> tuple[A, ...]:
    inputs = [scores] if siblings is None else [scores, siblings]
    copies = [to_numpy(array).astype(np.float64) for array in inputs]
    batches = [copy if copy.ndim == 4 else copy[None] for copy in copies]
    sentence_count, width = batches[0].shape[:2]
    word_counts = np.broadcast_to(
        width - 1 if lengths is None else read_lengths(lengths), sentence_count
    )
    dependent, head, sibling = np.ogrid[:width, :width, :width]
    for index, word_count in enumerate(word_counts.tolist()):
        is_arc = (dependent > 0) & (dependent != head) & (np.maximum(dependent, head) <= word_count)
        is_used = [np.broadcast_to(is_arc, batches[0].shape[1:])]
        if siblings is not None:
            is_used.append(is_arc & ((sibling - dependent) * (sibling - head) < 0))
        cells = [(batch[index], mask) for batch, mask in zip(batches, is_used, strict=True)]
        _compress_sentence(cells, term_count=word_count * len(inputs))
    return tuple(
        get_namespace(array).from_numpy(copy).to(array.device) if is_tensor(array) else copy
        for array, copy in zip(inputs, copies, strict=True)
    )


def _view_values(array: object) -> Array:
    """Detach a tensor, and view it in NumPy if it is on the CPU, where calls take less time."""
    if not is_tensor(array):
        return np.asarray(array)
    return array.numpy(force=True) if array.is_cpu else array.detach()


def _compress_sentence(
    cells: Sequence[tuple[DoubleArray, NDArray[np.bool_]]], term_count: int
) -> None:
    """Overwrite each pair's scores where its mask is true. A tree sums `term_count` or fewer."""
    values = np.concatenate([scores[is_used] for scores, is_used in cells])
    values = values[np.isfinite(values)]
    is_large = abs(values) >= MIN_COMPRESSED_SCORE
    if not is_large.any():
        return
    large_values, small_values = np.unique(values[is_large]), values[~is_large]
    bounds = math.floor(small_values.min(initial=0)), math.ceil(small_values.max(initial=0))
    replacements = _compress_integers(list(map(int, large_values.tolist())), bounds, term_count)
    fractions = np.modf(large_values)[0]
    new_values = np.array(replacements, np.float64) + fractions
    for scores, is_used in cells:
        is_replaced = is_used & (abs(scores) >= MIN_COMPRESSED_SCORE) & np.isfinite(scores)
        scores[is_replaced] = new_values[np.searchsorted(large_values, scores[is_replaced])]


def _compress_integers(values: list[int], bounds: tuple[int, int], term_count: int) -> list[int]:
    """Shrink the unit of each level of `values`. All other scores are within `bounds`."""

    def compute_min_unit(remainders: list[int]) -> int:
        spread = max(*remainders, bounds[1]) - min(*remainders, bounds[0])
        return term_count * (spread + MAX_LOG_ARC_COUNT) + UNDERFLOW_MARGIN

    levels = []
    while (largest := max(map(abs, values))) >= 2 * MIN_COMPRESSED_SCORE:
        ratios = np.array([value / largest for value in values])
        denominator = _find_common_denominator(ratios, tolerance=1 / (8 * term_count))
        if denominator is None:
            break
        unit, multipliers = largest // denominator, (ratios * denominator).round().astype(int)
        remainders = [x - unit * k for x, k in zip(values, multipliers.tolist(), strict=True)]
        if unit < 2 * max(compute_min_unit(remainders), MIN_COMPRESSED_SCORE):
            break
        levels.append(multipliers.tolist())
        values = remainders
    for level in reversed(levels):
        unit = compute_min_unit(values)
        values = [x + unit * k for x, k in zip(values, level, strict=True)]
    return values


def _find_common_denominator(ratios: DoubleArray, tolerance: float) -> int | None:
    """Find the least factor that takes all `ratios` to within `tolerance` of integers."""
    candidates = np.arange(1, MAX_LEVEL_COEFFICIENT + 1)
    for ratio in np.unique(ratios.round(12)):
        products = candidates * ratio
        candidates = candidates[abs(products - products.round()) <= tolerance]
        if not len(candidates):
            return None
    return int(candidates[0])

"""Prevents offsets and priors from overriding finite masks, such as -1e4.

Offsets change a tree's score by at most the word count times their range. If that is less than the
cost of any mask, which is the usual case, the scores are not inspected. Otherwise the masked cells
are found once, and each pass reads a copy in which a penalty is subtracted from those cells.

Every decision depends only on one sentence and the offsets, so the trees do not depend on how the
corpus is split.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastparse import _core
from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.dtypes import convert_scores_like
from fastparse.arrays.ragged import compute_row_splits, split_into_ranges
from fastparse.arrays.score_batch import read_packed
from fastparse.arrays.types import Array, DoubleArray, IntArray
from fastparse.corpus.mask_detection import MIN_MASK_COST, find_masks
from fastparse.corpus.offsets import Offsets
from fastparse.corpus.shard import Shard

# An arc with this adjusted cost has probability 0 in float64.
UNDERFLOW_COST = 750.0
MAX_PENALTY = 1e30  # Subtracting it from the minimum of float32 does not overflow.
CELLS_PER_SCAN = 1 << 20


def compute_adjustment_bound(
    offsets: Offsets, lengths: IntArray | int, table_range: float
) -> DoubleArray | np.float64:
    """Return the largest cost, in unscaled scores, that a sentence's adjustment can cancel.

    `table_range` bounds the difference between two table entries of one dependent tag.
    """
    bound_per_word = table_range + abs(offsets.distance) * np.log1p(lengths)
    return (lengths * bound_per_word + UNDERFLOW_COST) / offsets.scale


class MaskGuard:
    """Penalizes the masked arcs of a shard that is decoded with the prior of `offsets`."""

    def __init__(self, shard: Shard, offsets: Offsets) -> None:
        self._shard, self._offsets = shard, offsets
        self._max_lengths = [int(lengths.max(initial=0)) for lengths in shard.chunk_lengths]
        # Per chunk: sentences of at least this length have been scanned.
        self._min_scanned_lengths = [length + 1 for length in self._max_lengths]
        # Per chunk and scan: a stored sequence whose only item is the masked cells' indices.
        self._masked_cells: list[list[Sequence[IntArray]]] = [[] for _ in shard.ranges]

    def can_override_masks(self, chunk: int, table: DoubleArray) -> bool:
        """Return whether `table` and the prior could make a masked arc's probability nonzero."""
        return bool(
            self._compute_adjustment_bound(self._max_lengths[chunk], table) >= MIN_MASK_COST
        )

    def protect_masks(self, chunk: int, batch: _core.Batch, table: DoubleArray) -> _core.Batch:
        """Return `batch`, or a copy whose masks `table` and the prior cannot override."""
        if not self.can_override_masks(chunk, table):
            return batch
        bounds = self._compute_adjustment_bound(self._shard.chunk_lengths[chunk], table)
        return self._penalize_masks(chunk, batch, np.where(bounds >= MIN_MASK_COST, 2 * bounds, 0))

    def protect_masks_from_any_table(self, chunk: int, batch: _core.Batch) -> _core.Batch:
        """Return `batch` if it has no mask, or a copy whose masks no table can override."""
        return self._penalize_masks(chunk, batch, np.full(len(batch), MAX_PENALTY))

    def _compute_adjustment_bound(
        self, lengths: IntArray | int, table: DoubleArray
    ) -> DoubleArray | np.float64:
        rows = table.reshape(len(table), -1)
        table_range = float((rows.max(axis=1) - rows.min(axis=1)).max())
        return compute_adjustment_bound(self._offsets, lengths, table_range)

    def _penalize_masks(
        self, chunk: int, batch: _core.Batch, penalties: DoubleArray
    ) -> _core.Batch:
        """`penalties` are per sentence, and non-decreasing in its length."""
        lengths = self._shard.chunk_lengths[chunk]
        min_length = int(lengths[penalties > 0].min(initial=self._min_scanned_lengths[chunk]))
        self._scan_for_masks(chunk, batch, min_length)
        if not self._masked_cells[chunk]:
            return batch
        cells = np.concatenate([stored[0] for stored in self._masked_cells[chunk]])
        sentences = np.searchsorted(compute_row_splits((lengths + 1) ** 2), cells, "right") - 1
        scores = _pack_widened_scores(batch)
        cell_penalties = np.minimum(penalties, MAX_PENALTY).astype(np.float32)[sentences]
        scores[self._copy_to_device(cells)] -= self._copy_to_device(cell_penalties)
        penalized = read_packed([scores], lengths)
        penalized.set_first_index(self._shard.ranges[chunk].sentences.start)
        return penalized

    def _scan_for_masks(self, chunk: int, batch: _core.Batch, min_length: int) -> None:
        """Record the masked cells of the unscanned sentences with at least `min_length` words."""
        lengths, min_length = self._shard.chunk_lengths[chunk], max(min_length, 2)
        if min_length >= self._min_scanned_lengths[chunk]:
            return
        is_pending = (lengths >= min_length) & (lengths < self._min_scanned_lengths[chunk])
        self._min_scanned_lengths[chunk] = min_length
        matrix_starts, masked_cells = compute_row_splits((lengths + 1) ** 2), []
        for sentences, _ in split_into_ranges(lengths, CELLS_PER_SCAN):
            if not len(pending := sentences.start + np.flatnonzero(is_pending[sentences])):
                continue
            first, last = int(pending[0]), int(pending[-1])
            scores = _pack_widened_scores(batch.slice_sentences(first, last + 1))
            if float(scores.max()) - float(scores.min()) < MIN_MASK_COST:
                continue
            for length in np.unique(lengths[pending]).tolist():
                starts = matrix_starts[pending[lengths[pending] == length], None, None]
                cells = starts + _index_arc_cells(length)
                arc_scores = scores[self._copy_to_device(cells - matrix_starts[first])]
                if (
                    is_mask := find_masks(arc_scores, single_root=self._offsets.single_root)
                ) is not None:
                    masked_cells.append(cells[to_numpy(is_mask)])
        if sum(map(len, masked_cells)):
            stored = self._shard.storage.store([np.concatenate(masked_cells)])
            self._masked_cells[chunk].append(stored)

    def _copy_to_device(self, array: np.ndarray) -> Any:
        """Convert to the library of the scores, so that the two can be combined."""
        return self._shard.device.to_tensor(array) if self._shard.device else array


def _index_arc_cells(length: int) -> IntArray:
    """Return the [length, length] flat indices of a matrix, without row 0 and the diagonal."""
    width = length + 1
    cells = np.arange(width, width * width).reshape(length, width)
    is_arc = np.arange(1, width)[:, None] != np.arange(width)
    return cells[is_arc].reshape(length, length)


def _pack_widened_scores(batch: _core.Batch) -> Array:
    """Return a packed copy of the scores, in float32 unless they are in float64."""
    scores = batch.pack_scores()
    return convert_scores_like(scores, scores, use_float64=scores.itemsize == 8)

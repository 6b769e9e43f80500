"""Groups sentences of similar length into batches, under a limit on padded score-matrix cells."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.types import IntArray

type BatchIndices = NDArray[np.intp]

# A word's states take more memory than a short row of scores. Without this lower bound, a batch of
# very short sentences would have many times the words, and the memory use, of any other.
MIN_ROW_CELL_COUNT = 48
# The limits for inference. That for a CPU is small, so that a batch's states stay in cache.
CPU_BATCH_CELL_COUNT, GPU_BATCH_CELL_COUNT = 2**16, 2**21


def build_batches(
    lengths: Sequence[int],
    max_cell_count: int,
    max_sentence_count: int | None = None,
    rng: np.random.Generator | None = None,
) -> list[BatchIndices]:
    """Return the sentence indices of each batch, by decreasing length.

    A sentence that exceeds `max_cell_count` forms a batch of one. `rng` shuffles the batches and
    the sentences of equal length, and does not change the batch sizes.
    """
    position_counts = np.asarray(lengths, dtype=np.int64) + 1
    order = np.arange(len(lengths)) if rng is None else rng.permutation(len(lengths))
    order = order[np.argsort(-position_counts[order], kind="stable")]
    batches, start = [], 0
    while start < len(order):
        position_count = int(position_counts[order[start]])
        cell_count = position_count * max(position_count, MIN_ROW_CELL_COUNT)
        batch_size = max(1, min(max_cell_count // cell_count, max_sentence_count or len(order)))
        batches.append(order[start : start + batch_size])
        start += batch_size
    return batches if rng is None else [batches[index] for index in rng.permutation(len(batches))]


def pad_rows(rows: Sequence[Sequence[int]], fill_value: int) -> IntArray:
    """Stack per-word values as `[sentence, position]`, with `fill_value` for ROOT and padding."""
    padded = np.full((len(rows), max(map(len, rows)) + 1), fill_value, dtype=np.int64)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[1 : len(row) + 1] = row
    return padded

"""Packed storage: the arrays of all sentences, concatenated into one vector."""

import operator
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from fastparse.arrays.types import Array, IntArray


def compute_row_splits(sizes: IntArray) -> IntArray:
    """Return the offset of each row of a packed vector, followed by the total size."""
    row_splits = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=row_splits[1:])
    return row_splits


class SentenceRange(NamedTuple):
    """Consecutive sentences, and their words."""

    sentences: slice
    words: slice


def split_into_ranges(lengths: IntArray, cell_count: int) -> list[SentenceRange]:
    """Return at least one range. Each exceeds `cell_count` scores by at most its last sentence."""
    cell_offsets = compute_row_splits((lengths + 1) ** 2)[:-1]
    boundaries = np.flatnonzero(np.diff(cell_offsets // cell_count)) + 1
    word_offsets = compute_row_splits(lengths)
    return [
        SentenceRange(slice(start, stop), slice(int(word_offsets[start]), int(word_offsets[stop])))
        for start, stop in pairwise([0, *boundaries.tolist(), len(lengths)])
    ]


def normalize_index(index: SupportsIndex, sentence_count: int) -> int:
    """Resolve a negative index, and raise IndexError for one that is out of range."""
    if not -sentence_count <= (integer_index := operator.index(index)) < sentence_count:
        raise IndexError(f"index out of range: there is no sentence {index} among {sentence_count}")
    return integer_index % sentence_count


class Ragged(Sequence[Any]):
    """Heads (one axis) or marginals (two) of a corpus.

    Items are views of the vector `values`, which is an array of any library.
    """

    def __init__(self, values: Any, lengths: IntArray, axis_count: int) -> None:
        self.values = values
        self._sizes = lengths + 1
        self._axis_count = axis_count
        self.row_splits = compute_row_splits(self._sizes**axis_count)

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        i = normalize_index(index, len(self))
        return self._view_sentence(int(self.row_splits[i]), int(self._sizes[i]))

    def __iter__(self) -> Iterator[Array]:
        return map(self._view_sentence, self.row_splits.tolist(), self._sizes.tolist())

    def __repr__(self) -> str:
        return f"<{'heads' if self._axis_count == 1 else 'marginals'} of {len(self)} sentences>"

    def _view_sentence(self, offset: int, size: int) -> Array:
        vector: Array = self.values[offset : offset + size**self._axis_count]
        return vector if self._axis_count == 1 else vector.reshape(size, size)

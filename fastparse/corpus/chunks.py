"""Chunks: the data of consecutive sentences. A `SentenceRange` has their indices."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fastparse.arrays.ragged import SentenceRange, split_into_ranges
from fastparse.arrays.tags import Tags
from fastparse.arrays.types import Array, IntArray

# Saved corpora and minimum-risk decoding process about this many scores at a time.
MAX_CHUNK_CELLS = 1 << 22


@dataclass(frozen=True, eq=False)
class Chunk[ArrayType: Array]:
    scores: ArrayType  # Packed matrices: a NumPy vector, or a tensor on a GPU.
    lengths: IntArray
    tags: Tags | None


def compute_chunk_ranges(lengths: IntArray) -> list[SentenceRange]:
    """Split sentences into at least one range, each of about `MAX_CHUNK_CELLS` scores."""
    return split_into_ranges(lengths, MAX_CHUNK_CELLS)


def group_small_chunks[ArrayType: Array](
    chunks: Iterable[Chunk[ArrayType]],
) -> Iterator[list[Chunk[ArrayType]]]:
    """Collect consecutive chunks until they have half of `MAX_CHUNK_CELLS` scores."""
    group, cell_count = [], 0
    for chunk in chunks:
        group.append(chunk)
        if (cell_count := cell_count + len(chunk.scores)) >= MAX_CHUNK_CELLS // 2:
            yield group
            group, cell_count = [], 0
    if group:
        yield group


def slice_tags(tags: Tags, sentence_range: SentenceRange) -> Tags:
    return Tags(tags.names, tags.indices[sentence_range.words])

"""The file format of a saved corpus, which is written sequentially and read through a memory map.

docs/reference/file-formats.md specifies it.
"""

import json
import mmap
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastparse import _core
from fastparse.arrays.dtypes import BFLOAT16, copy_scores_to_host, widen_bfloat16
from fastparse.arrays.options import Structure, TreeOptions
from fastparse.arrays.ragged import SentenceRange
from fastparse.arrays.score_batch import read_packed
from fastparse.arrays.tags import Tag, Tags, convert_tag
from fastparse.arrays.types import Array, IntArray
from fastparse.corpus.chunks import Chunk, group_small_chunks
from fastparse.storage import PathLike, check_version, write_atomically

VERSION = 1
HEADER = re.compile(rb"fastparse-corpus (\d{1,9})\n")
ALIGNMENT = 64
TRAILER = struct.Struct("<QQI")  # The byte sizes of the lengths and of the index, and their CRC-32.
LENGTH_DTYPE, TAG_DTYPE = np.dtype("<u2"), np.dtype("<i4")
SCORE_DTYPES = {
    "bfloat16": BFLOAT16,
    **{f"float{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
}
SCORE_DTYPE_NAMES = {dtype: name for name, dtype in SCORE_DTYPES.items()}
# A page fault can map every page of an aligned region of this size.
HUGE_PAGE_SIZE = 2**21


def write_corpus(path: PathLike, chunks: Iterable[Chunk[Array]], *, half: bool) -> None:
    """Write `chunks`, merging small ones. Large ones are not split."""
    lengths, chunk_entries, dtype = bytearray(), [], SCORE_DTYPES["float32"]
    tag_ids: dict[Tag, int] | None = None
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(f"fastparse-corpus {VERSION}\n".encode().ljust(ALIGNMENT, b"\0"))
        for group in group_small_chunks(_convert_chunks(chunks, half=half)):
            dtype, tag_vectors = group[0].scores.dtype, []
            if group[0].tags is not None:
                tag_ids, tags = (
                    tag_ids or {},
                    Tags.join([chunk.tags for chunk in group if chunk.tags]),
                )
                ids = [tag_ids.setdefault(name, len(tag_ids)) for name in tags.names]
                tag_vectors = [np.array(ids, TAG_DTYPE).take(tags.indices)]
            scores_checksum = _write_section(file, [chunk.scores for chunk in group])
            tags_checksum = _write_section(file, tag_vectors)
            sentence_count = sum(len(chunk.lengths) for chunk in group)
            chunk_entries.append([sentence_count, scores_checksum, tags_checksum])
            lengths += b"".join(chunk.lengths.astype(LENGTH_DTYPE).tobytes() for chunk in group)
        tag_names = None if tag_ids is None else list(tag_ids)
        index = json.dumps(
            {"dtype": SCORE_DTYPE_NAMES[dtype], "tags": tag_names, "chunks": chunk_entries}
        )
        file.write(metadata := lengths + index.encode())
        file.write(TRAILER.pack(len(lengths), len(index), zlib.crc32(metadata)))


def _write_section(file: BinaryIO, vectors: Iterable[np.ndarray]) -> int:
    """Write `vectors` and the padding to `ALIGNMENT`, and return the vectors' CRC-32."""
    checksum = 0
    for vector in vectors:
        file.write(content := vector.view(np.uint8).data)
        checksum = zlib.crc32(content, checksum)
    file.write(bytes(-file.tell() % ALIGNMENT))
    return checksum


def _convert_chunks(chunks: Iterable[Chunk[Array]], *, half: bool) -> Iterator[Chunk[np.ndarray]]:
    """Yield the chunks on the host, in the dtype of the first."""
    dtype, has_tags, first_sentence = None, False, 0
    for chunk in chunks:
        scores = copy_scores_to_host(chunk.scores)
        input_dtype = scores.dtype
        if half and (scores.itemsize > 2 or (dtype is not None and scores.dtype != dtype)):
            scores = _round_to_float16(widen_bfloat16(scores), chunk.lengths, first_sentence)
        if dtype is None:
            dtype, has_tags = scores.dtype, chunk.tags is not None
        if (chunk.tags is not None) != has_tags:
            raise ValueError(
                "parts must all have tags or all have none, but the part with sentence"
                f" {first_sentence} differs from the first"
            )
        if scores.dtype != dtype:
            if scores.itemsize >= dtype.itemsize:
                raise ValueError(
                    f"sentence {first_sentence} has {SCORE_DTYPE_NAMES[input_dtype]} scores, and"
                    f" the preceding ones {SCORE_DTYPE_NAMES[dtype]}; convert parts to one dtype"
                )
            scores = widen_bfloat16(scores).astype(dtype)
        yield Chunk(scores, chunk.lengths, chunk.tags)
        first_sentence += len(chunk.lengths)


def _round_to_float16(
    scores: np.ndarray, lengths: IntArray, first_sentence: int
) -> NDArray[np.float16]:
    """Masks overflow to -inf. Raise ValueError if a word's best score overflows."""
    with np.errstate(all="ignore"):
        rounded = scores.astype(np.float16)
    # The shift drops the sign bit. This is faster than np.isinf on float16.
    infinity_count = np.count_nonzero(rounded.view(np.int16) << 1 == -2048)
    if np.count_nonzero(np.isinf(scores)) < infinity_count:
        was_invalid, is_invalid = (
            _find_invalid_sentences(values, lengths) for values in (scores, rounded)
        )
        if (has_overflowed := is_invalid & ~was_invalid).any():
            raise ValueError(
                f"sentence {first_sentence + has_overflowed.argmax()}: a word's best score is"
                " outside the float16 range of ±65504; save with half=False"
            )
    return rounded


def _find_invalid_sentences(scores: np.ndarray, lengths: IntArray) -> NDArray[np.bool_]:
    """Return, per sentence, whether an arc is NaN or +inf, or a word has no finite score."""
    options = TreeOptions(Structure.INDEPENDENT, single_root=False)
    batch = read_packed([scores], lengths)
    log_partitions, _ = _core.sum_trees(batch, options, with_marginals=False, check=False)
    is_invalid: NDArray[np.bool_] = np.isnan(np.asarray(log_partitions))
    return is_invalid


class _Section(NamedTuple):
    """The byte range and CRC-32 of one chunk's scores or tags."""

    start: int
    end: int
    checksum: int


class CorpusFile:
    """A memory-mapped corpus. The checksum of each section is verified at its first use."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.directory = os.fspath(path), Path(path).resolve().parent
        self.ranges: list[SentenceRange] = []
        self._score_sections: list[_Section] = []
        self._tag_sections: list[_Section] = []
        self._verified_starts: set[int] = set()
        if Path(path).exists() and not Path(path).is_file():
            raise ValueError(f"{path}: not a regular file, so it cannot be memory-mapped")
        with open(path, "rb") as file:
            try:
                if not (header := HEADER.match(file.read(ALIGNMENT))):
                    raise ValueError("not a saved corpus; ScoredCorpus.save writes one")
                check_version(int(header[1]), VERSION)
            except ValueError as error:
                raise ValueError(f"{path}: {error}") from None
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            self._read_index()
        except (ValueError, TypeError, KeyError, RecursionError, struct.error):
            raise self._make_corruption_error() from None

    def read_scores(self, chunk: int) -> np.ndarray:
        """Return a read-only view of the chunk's packed scores."""
        return self._read_section(self._score_sections[chunk], self.dtype)

    def read_tags(self, chunk: int) -> Tags | None:
        if self.tag_names is None:
            return None
        with self._release_pages_on_exit(self._tag_sections[chunk]):
            indices = self._read_section(self._tag_sections[chunk], TAG_DTYPE).copy()
        if len(indices) and indices.view(np.uint32).max() >= len(self.tag_names):
            raise self._make_corruption_error()
        return Tags(self.tag_names, indices)

    @contextmanager
    def open_chunk(self, chunk: int) -> Iterator[_core.Batch]:
        """Yield the chunk's scores, and afterwards remove them from the resident set."""
        with self._release_pages_on_exit(self._score_sections[chunk]):
            sentences = self.ranges[chunk].sentences
            batch = read_packed([self.read_scores(chunk)], self.lengths[sentences])
            batch.set_first_index(sentences.start)
            yield batch

    def _read_index(self) -> None:
        lengths_size, index_size, checksum = TRAILER.unpack(self._map[-TRAILER.size :])
        metadata_start = len(self._map) - TRAILER.size - lengths_size - index_size
        if metadata_start < ALIGNMENT:
            raise ValueError
        if zlib.crc32(metadata := self._map[metadata_start : -TRAILER.size]) != checksum:
            raise ValueError
        index = json.loads(metadata[lengths_size:])
        self.dtype = SCORE_DTYPES[index["dtype"]]
        self.tag_names = None if index["tags"] is None else tuple(map(convert_tag, index["tags"]))
        self.lengths = np.frombuffer(metadata[:lengths_size], LENGTH_DTYPE).astype(np.int64)
        self.lengths.flags.writeable = False
        tag_size = 0 if self.tag_names is None else TAG_DTYPE.itemsize
        file_offset, first_sentence, first_word = ALIGNMENT, 0, 0
        for sentence_count, scores_checksum, tags_checksum in index["chunks"]:
            sentences = slice(first_sentence, first_sentence + sentence_count)
            lengths = self.lengths[sentences]
            if not 0 < len(lengths) == sentence_count or lengths.max() > _core.MAX_WORD_COUNT:
                raise ValueError
            word_count, cell_count = int(lengths.sum()), int(((lengths + 1) ** 2).sum())
            for sections, size, checksum in (
                (self._score_sections, cell_count * self.dtype.itemsize, scores_checksum),
                (self._tag_sections, word_count * tag_size, tags_checksum),
            ):
                sections.append(_Section(file_offset, file_offset + size, checksum))
                file_offset += size + -size % ALIGNMENT
            self.ranges.append(SentenceRange(sentences, slice(first_word, first_word + word_count)))
            first_sentence, first_word = sentences.stop, first_word + word_count
        if (file_offset, first_sentence) != (metadata_start, len(self.lengths)):
            raise ValueError

    def _read_section(self, section: _Section, dtype: np.dtype) -> np.ndarray:
        start, end, checksum = section
        content = memoryview(self._map)[start:end]
        if start < end and start not in self._verified_starts:
            if zlib.crc32(content) != checksum:
                raise self._make_corruption_error()
            self._verified_starts.add(start)
        return np.frombuffer(content, dtype)

    @contextmanager
    def _release_pages_on_exit(self, section: _Section) -> Iterator[None]:
        try:
            yield
        finally:
            start = section.start // HUGE_PAGE_SIZE * HUGE_PAGE_SIZE
            self._map.madvise(mmap.MADV_DONTNEED, start, section.end + HUGE_PAGE_SIZE - start)

    def _make_corruption_error(self) -> ValueError:
        return ValueError(f"{self.path}: the saved corpus is corrupt or truncated")

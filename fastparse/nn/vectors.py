"""Frozen word vectors from a fastText `.vec` file.

Such a file has gigabytes of text, of which a corpus needs little. One pass indexes the byte offset
of each word's line, and a line is parsed when its word first occurs.
"""

import math
import unicodedata
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastparse.storage import PathLike
from fastparse.treebank import Sentence

MAX_CACHED_VECTOR_COUNT = 100_000


class WordVectors:
    """Vectors are scaled to length 1. A word is looked up as written, then in lower case.

    Attributes:
        path: The absolute path of the file.
        size: The size of a vector.
        checksum: The CRC-32 of all lines after the header.
        fingerprint: The summary of the file that a training run stores.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        self._offsets: dict[str, int] = {}
        self._cache: dict[int, NDArray[np.float32]] = {}  # By offset.
        with self.path.open("rb") as file:
            header = file.readline(100).decode("utf-8-sig", "replace").split()
            if len(header) != 2 or not all(map(str.isdecimal, header)) or int(header[1]) == 0:
                raise ValueError(
                    f"{self.path}, line 1: expected the number of words and the vector size, such"
                    " as '2519370 300'; the file must be an uncompressed .vec file in UTF-8"
                )
            expected_word_count, self.size = map(int, header)
            offset, word_count, invalid_line_numbers = file.tell(), 0, []
            self.checksum = 0
            for line_number, line in enumerate(file, 2):
                if columns := line.split(None, 1):
                    word_count += 1
                    try:
                        self._offsets.setdefault(_normalize_form(columns[0].decode()), offset)
                    except UnicodeDecodeError:
                        invalid_line_numbers.append(line_number)
                offset += len(line)
                self.checksum = zlib.crc32(line, self.checksum)
        if not self._offsets:
            raise ValueError(f"{self.path}: the file has no vectors")
        # Neither is an error: these files are often truncated, and crawled text has invalid bytes.
        if word_count < expected_word_count:
            warnings.warn(
                f"{self.path} has {word_count} of the {expected_word_count} vectors that its header"
                " declares",
                stacklevel=2,
            )
        if invalid_line_numbers:
            warnings.warn(
                f"{self.path}, line {invalid_line_numbers[0]}: {len(invalid_line_numbers)} of"
                f" {word_count} words are not UTF-8, and are skipped",
                stacklevel=2,
            )
        first_vector = self._load_vector(next(iter(self._offsets.values())))
        first_checksum = zlib.crc32(first_vector.tobytes())
        self.fingerprint = f"{word_count} words, {offset} bytes, {first_checksum:08x}"

    def __contains__(self, form: str) -> bool:
        return self._find_offset(form) is not None

    def embed_sentences(self, sentences: Sequence[Sentence]) -> NDArray[np.float32]:
        """Return `[sentence, position, size]` vectors, zero for ROOT, padding and unknown words."""
        position_count = max(len(sentence.tags) for sentence in sentences) + 1
        vectors = np.zeros((len(sentences), position_count, self.size), dtype=np.float32)
        for sentence_vectors, sentence in zip(vectors, sentences, strict=True):
            for position, form in enumerate(sentence.forms, 1):
                if (offset := self._find_offset(form)) is not None:
                    sentence_vectors[position] = self._load_vector(offset)
        return vectors

    def _find_offset(self, form: str) -> int | None:
        form = _normalize_form(form)
        return self._offsets.get(form) or self._offsets.get(form.lower())

    def _load_vector(self, offset: int) -> NDArray[np.float32]:
        if (unit_vector := self._cache.get(offset)) is None:
            if len(self._cache) >= MAX_CACHED_VECTOR_COUNT:
                self._cache.clear()
            with self.path.open("rb") as file:
                file.seek(offset)
                word, *values = file.readline().split()
            try:
                if len(values) != self.size:
                    raise ValueError(f"expected {self.size} numbers, got {len(values)}")
                vector = np.asarray_chkfinite(values, dtype=np.float64)
            except ValueError as error:
                raise ValueError(f"{self.path}, the line of {word.decode()!r}: {error}") from None
            norm = math.hypot(*vector.tolist()) or 1
            self._cache[offset] = unit_vector = (vector / norm).astype(np.float32)
        return unit_vector


def _normalize_form(form: str) -> str:
    return unicodedata.normalize("NFC", form)

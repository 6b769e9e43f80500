"""Storage for a solver's per-word data: in memory, or in an anonymous temporary file."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastparse.arrays.backends import get_namespace
from fastparse.arrays.types import Array, IntArray


class MemoryStorage:
    def store[T](self, items: Iterable[T]) -> Sequence[T]:
        """Consume `items`, and return a sequence from which they can be read."""
        return list(items)

    def concatenate_heads(self, chunk_heads: Sequence[Array]) -> Array:
        """Return one integer vector, which `Batch.unpack_heads` converts to int64."""
        if len(chunk_heads) == 1:
            return chunk_heads[0]
        heads: Array = get_namespace(chunk_heads[0]).concatenate(chunk_heads)
        return heads


class SpillFile:
    """`MemoryStorage` on disk.

    Files are created in `directory`, because the default temporary directory may be a tmpfs. The
    default is used if TMPDIR is set, or if `directory` is not writable.
    """

    def __init__(self, directory: Path) -> None:
        is_usable = "TMPDIR" not in os.environ and os.access(directory, os.W_OK)
        self._directory = directory if is_usable else Path(tempfile.gettempdir())
        with self._annotate_write_errors():
            self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # Closing the raw file skips the flush.

    def store[T](self, items: Iterable[T]) -> Sequence[T]:
        file_offsets = []
        for item in items:
            with self._annotate_write_errors():
                file_offsets.append(self._file.seek(0, os.SEEK_END))
                pickle.dump(item, self._file, protocol=5)
                self._file.flush()
        return _SpilledSequence(self, file_offsets)

    def concatenate_heads(self, chunk_heads: Sequence[Array]) -> IntArray:
        if len(chunk_heads) == 1:  # One chunk fits in memory, which saves a file descriptor.
            return np.asarray(chunk_heads[0], dtype=np.int64)
        with self._annotate_write_errors(), tempfile.TemporaryFile(dir=self._directory) as file:
            for heads in chunk_heads:
                file.write(np.asarray(heads, dtype=np.int64).data)
            file.flush()
            return np.asarray(np.memmap(file, np.int64, "r+"))

    def read_item(self, file_offset: int) -> object:
        self._file.seek(file_offset)
        return pickle.load(self._file)

    @contextmanager
    def _annotate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = (
                f"{error.strerror}, for the solver's temporary files (set TMPDIR to move them)"
            )
            raise OSError(error.errno, message, str(self._directory)) from None


class _SpilledSequence(Sequence[Any]):
    """Reads an item from the file on each access. It does not support slices."""

    def __init__(self, file: SpillFile, file_offsets: list[int]) -> None:
        self._file, self._file_offsets = file, file_offsets

    def __len__(self) -> int:
        return len(self._file_offsets)

    def __getitem__(self, index: int) -> object:  # type: ignore[override]
        return self._file.read_item(self._file_offsets[index])

"""Text streams over treebank files. The suffix selects compression, and `-` a standard stream."""

import errno
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, repeat
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from fastparse.storage import PathLike, Transaction, attach_filename, start_transaction


class Output(NamedTuple):
    """A file to write, and its content."""

    path: PathLike
    texts: Iterable[str]
    sources: Iterable[PathLike] = ()  # The input files whose permissions limit the output's.


def get_display_name(path: PathLike) -> str:
    return "<stdin>" if path == "-" else os.fspath(path)


def get_standard_buffer(name: str) -> BinaryIO:
    """Return the binary layer of "stdin" or "stdout". Raise OSError if that stream is closed."""
    stream: TextIO | None = getattr(sys, name)
    if stream is None or stream.closed:
        raise make_closed_stream_error(name)
    return stream.buffer


def make_closed_stream_error(name: str) -> OSError:
    return OSError(errno.EBADF, "the stream is closed", f"<{name}>")


def iter_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Yield each line's number and text. Raise ValueError if the file cannot be decoded."""
    line_numbers = count(1)
    try:
        with _open_text_input(path) as stream:
            yield from zip(line_numbers, map(str.removesuffix, stream, repeat("\n")), strict=False)
    except UnicodeDecodeError as error:
        # `zip` has already consumed the number of the line that failed.
        line_number = next(line_numbers) - 1 + error.object.count(b"\n", 0, error.start)
        raise ValueError(
            f"{get_display_name(path)}:{line_number}: not UTF-8 text; save it as UTF-8, "
            "or add the suffix .gz or .xz if it is compressed"
        ) from None
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        location = f"{get_display_name(path)}:{next(line_numbers) - 1}"
        raise ValueError(f"{location}: cannot decompress: {error}") from None


@contextmanager
def open_text_output(path: PathLike, sources: Iterable[PathLike] = ()) -> Iterator[TextIO]:
    """Open a stream that replaces `path` if the block succeeds. `sources` is as in `Output`."""
    with start_transaction() as transaction, _open_output(path, sources, transaction) as stream:
        yield stream


def write_outputs(outputs: Iterable[Output], work_directory: Path | None = None) -> None:
    """Write the outputs in order, and then replace all the files, or none after an error.

    Standard output and pipes are written immediately. `work_directory` is as in
    `start_transaction`.
    """
    with start_transaction(work_directory) as transaction:
        for path, texts, sources in outputs:
            with _open_output(path, sources, transaction) as stream:
                stream.writelines(texts)


def is_special_file(path: PathLike) -> bool:
    """Return whether `path` is a pipe, socket or device, which must not be replaced by a file."""
    target = Path(path)
    # These paths may be symbolic links to regular files.
    is_descriptor = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    return is_descriptor or (target.exists() and not target.is_file() and not target.is_dir())


@contextmanager
def _open_text_input(path: PathLike) -> Iterator[TextIO]:
    with ExitStack() as stack:
        raw = get_standard_buffer("stdin") if path == "-" else stack.enter_context(open(path, "rb"))
        yield _wrap_binary_stream(stack, raw, path, "rb", newline=None)


@contextmanager
def _open_output(
    path: PathLike, sources: Iterable[PathLike], transaction: Transaction
) -> Iterator[TextIO]:
    with ExitStack() as stack:
        filename = "<stdout>" if path == "-" else path
        stack.enter_context(attach_filename(filename, replaced_filenames=[None]))
        if path == "-":
            raw = get_standard_buffer("stdout")
            sys.stdout.flush()
        elif is_special_file(path):
            raw = stack.enter_context(open(path, "ab"))
        else:
            temporary_path = stack.enter_context(transaction.stage_file(path, sources))
            raw = stack.enter_context(open(temporary_path, "wb"))
        yield _wrap_binary_stream(stack, raw, path, "wb", newline="\n")


def _wrap_binary_stream(
    stack: ExitStack, raw: BinaryIO, path: PathLike, mode: str, newline: str | None
) -> TextIO:
    suffix = Path(path).suffix.lower()
    buffer: BinaryIO | gzip.GzipFile | lzma.LZMAFile = raw
    if suffix == ".gz":  # A header without file name and time makes the output reproducible.
        buffer = stack.enter_context(gzip.GzipFile("", mode, 6, raw, mtime=0))
    elif suffix == ".xz":  # Compressing with the default preset is slower than parsing.
        preset = 1 if mode == "wb" else None
        buffer = stack.enter_context(lzma.LZMAFile(raw, mode, preset=preset))  # noqa: SIM115
    stream = io.TextIOWrapper(buffer, encoding="utf-8", newline=newline)
    stack.callback(stream.detach)  # Flushes, and leaves a standard stream open.
    return stream

"""Validation of output paths, before any slow computation."""

import errno
import os
import stat
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fastparse.treebank.streams import get_standard_buffer, is_special_file


def check_outputs(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Reject an output that is not writable, or would replace an input or another output."""
    for paths, direction, stream_name in (
        (inputs, "input", "stdin"),
        (outputs, "output", "stdout"),
    ):
        if (stream_count := paths.count("-")) > 1:
            raise ValueError(
                f"only one file can be standard {direction}, got '-' {stream_count} times"
            )
        if "-" in paths:
            get_standard_buffer(stream_name)
    roles = {_get_file_identity(path): "an input" for path in inputs}
    writable_directories: set[Path] = set()
    for path in outputs:
        if path == "-" or is_special_file(path):
            continue
        if role := roles.get(identity := _get_file_identity(path)):
            raise ValueError(
                f"{path} is also {role}, which would be overwritten; write to another file"
            )
        roles[identity] = "another output"
        _check_writable(path, writable_directories)


def _get_file_identity(path: str) -> tuple[int, int] | str:
    """Return a key that is equal for all names of a file, including links and redirected stdin."""
    with suppress(OSError):
        status = os.stat(0 if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _check_writable(path: str, writable_directories: set[Path]) -> None:
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir() or path.endswith(os.sep):
            raise OSError(errno.EISDIR, "this is a directory; specify a file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if target.parent not in writable_directories:
            tempfile.TemporaryFile(dir=target.parent).close()
            writable_directories.add(target.parent)
    except OSError as error:
        raise OSError(error.errno, f"cannot write: {error.strerror}", path) from None

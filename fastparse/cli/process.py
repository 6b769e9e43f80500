"""The command's process: standard streams that are closed or full, errors, and exit."""

import gc
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import NoReturn

from fastparse.storage import attach_filename
from fastparse.treebank.streams import make_closed_stream_error

# torch, CUDA libraries, thread creation and the dynamic loader do not raise MemoryError.
_ALLOCATION_FAILURE = re.compile(
    r"out of memory|can(no|')t allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
    r"|can't start new thread|failed to map segment|cannot map zero-fill pages",
    re.IGNORECASE,
)


class _ClosedOutput(io.StringIO):
    """Replaces a closed standard output, to which `print` would silently write nothing."""

    @property
    def buffer(self) -> NoReturn:
        raise make_closed_stream_error("stdout")

    def flush(self) -> None:
        if self.tell():  # Not raised by `write`, whose errors argparse ignores.
            self.seek(0)
            raise make_closed_stream_error("stdout")


@contextmanager
def replace_closed_streams() -> Iterator[None]:
    """Make results fail on a closed standard output, and drop messages to a closed standard error.

    Python sets a closed stream to None, and `print(file=None)` writes to standard output.
    """
    with ExitStack() as stack:
        if sys.stdout is None:
            stack.enter_context(redirect_stdout(_ClosedOutput()))
        if sys.stderr is None:
            stack.enter_context(redirect_stderr(io.StringIO()))
        yield


def reserve_standard_descriptors() -> None:
    """Occupy any closed descriptor below 3, so that native libraries cannot log into a file.

    An unconnected socket is used since, unlike the null device, it makes opening /dev/stdout fail.
    """
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            import socket  # Imported lazily, since few runs need it.

            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).detach()  # Takes the lowest free one.


def flush_output() -> None:
    with attach_filename("<stdout>"):
        sys.stdout.flush()


def discard_unwritable_output() -> None:
    """Drop buffered text that a closed pipe or a full disk rejects, or exit would report it."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def describe_error(error: BaseException) -> str | None:
    """Return a one-line message for an error of input or environment, and None for any other."""
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if isinstance(error, ValueError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, RuntimeError | ImportError) and _ALLOCATION_FAILURE.search(str(error)):
        if re.search("CUDA|CUBLAS", str(error)):
            return "out of GPU memory; free some, or pass --device cpu"
        return "out of memory"
    return None


def skip_final_collection() -> None:
    """Save the garbage collection at exit, which takes about 0.1 seconds once torch is imported.

    nanobind extensions, such as Triton, would report each uncollected object as a leak.
    """
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()

"""The thread count, the instruction set, and build information."""

import operator
import os
import sys
from typing import TypedDict

from fastparse import _core

__version__ = "0.1.0"

# As `skip_file_prefixes`, it attributes a warning to the first caller outside fastparse.
PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep

MAX_THREAD_COUNT = 1024


class BuildInfo(TypedDict):
    version: str
    compiler: str
    cuda: str | None
    instruction_set: str
    instruction_sets: list[str]
    threads: int


def set_num_threads(threads: int) -> None:
    """Set the maximum number of threads per call. Results do not depend on it.

    Small batches run on the calling thread, and larger ones release the GIL. Calls from several
    Python threads and after `fork` are safe. Each thread needs O(n²) scratch memory for a sentence
    of n words.

    Args:
        threads: From 1 to 1024. The default is the number of cores available to the process.

    Raises:
        TypeError: `threads` is not an integer.
        ValueError: `threads` is out of range.
    """
    if not 1 <= operator.index(threads) <= MAX_THREAD_COUNT:
        raise ValueError(f"threads must be from 1 to {MAX_THREAD_COUNT}, got {threads}")
    _core.set_num_threads(threads)


def get_num_threads() -> int:
    """Get the maximum number of threads per call.

    Returns:
        The last value passed to `set_num_threads`, or else the number of cores available to the
        process.
    """
    return _core.get_num_threads()


def set_instruction_set(name: str) -> None:
    """Select the CPU kernels by instruction set. Results do not depend on it."""
    supported_names = _core.list_instruction_sets()
    if name not in supported_names:
        raise ValueError(
            f"instruction set must be one of {supported_names} on this processor, got {name!r}"
        )
    _core.set_instruction_set(supported_names.index(name))


def build_info() -> BuildInfo:
    """Report how the package was built and which kernels it runs.

    The fastest supported instruction set is selected at import. The environment variable
    `FASTPARSE_ISA` (`baseline`, `avx2` or `avx512`) overrides that.

    Returns:
        A dictionary with the package's `version`, the C++ `compiler`, the `cuda` version (None for
        a build without GPU kernels), the `instruction_set` in use, the `instruction_sets` that
        both the build and the processor support, and the maximum number of `threads` per call.
    """
    return {
        "version": __version__,
        "compiler": _core.COMPILER,
        "cuda": _core.CUDA_VERSION,
        "instruction_set": _core.get_instruction_set(),
        "instruction_sets": _core.list_instruction_sets(),
        "threads": get_num_threads(),
    }


if sys.version_info >= (3, 13):
    _cpu_count = os.process_cpu_count()
else:  # GPU images: see benchmarks/on_gpu.sh.
    _cpu_count = len(os.sched_getaffinity(0))
set_num_threads(min(_cpu_count or 1, MAX_THREAD_COUNT))
if _instruction_set := os.environ.get("FASTPARSE_ISA"):
    set_instruction_set(_instruction_set)

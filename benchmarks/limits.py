"""Lower bounds on a kernel's time on one core, from only its unavoidable operations."""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np


@functools.cache
def _compile_library() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".cpp")
    flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as directory:
        library_path = f"{directory}/limits.so"
        subprocess.run(
            [os.environ.get("CXX", "c++"), *flags, source, "-o", library_path], check=True
        )
        return ctypes.CDLL(library_path)


def make_lower_bound_job(kernel: str, matrices: list[np.ndarray]) -> Callable[[], object]:
    """For MST, one read of the packed scores. Otherwise, the terms at the peak vector rate."""
    library = _compile_library()
    if kernel == "mst":
        scores = np.concatenate([matrix.ravel() for matrix in matrices])
        start, count = scores.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(len(scores))
        return lambda: library.read_scores(start, count)
    cubed_length_sum = sum((len(matrix) - 1) ** 3 for matrix in matrices)
    # Eisner's chart has three sums of n^3/6 terms, elimination has n^3/3, and a gradient costs
    # twice its function.
    step, terms = {
        "eisner": (library.add_and_max, cubed_length_sum // 2),
        "projective marginals": (library.multiply_and_add, 3 * cubed_length_sum // 2),
        "matrix-tree marginals": (library.multiply_and_add, cubed_length_sum),
    }[kernel]
    return functools.partial(step, ctypes.c_size_t(terms), ctypes.c_float(0.5), ctypes.c_float(1))

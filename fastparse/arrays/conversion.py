"""Converts arguments between array libraries. `dtypes` converts between number types."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fastparse.arrays.backends import (
    get_namespace,
    is_array,
    is_dlpack_only,
    is_foreign_cuda_array,
    is_tensor,
)
from fastparse.arrays.types import Array, IntArray

if TYPE_CHECKING:
    from torch import Tensor


def reject_masked_arrays(values: object) -> None:
    """Raise TypeError for a NumPy masked array or a list of them, whose mask would be lost."""
    if (masked_arrays := sys.modules.get("numpy.ma")) is None:
        return
    if isinstance(values, masked_arrays.MaskedArray):
        raise TypeError(
            "got a masked array; pass .filled(-np.inf) for scores, which forbids the masked arcs,"
            " or .filled(-1) for heads and labels, which makes them unknown"
        )
    if isinstance(values, list | tuple) and values and not isinstance(values[0], int | float):
        for item in values:
            reject_masked_arrays(item)


def to_numpy(values: object) -> np.ndarray:
    """Convert an array of any library, or nested lists. Host memory is not copied."""
    if type(values) is np.ndarray:
        return values
    if is_foreign_cuda_array(values):
        values = view_as_tensor(values)
    if is_tensor(values):
        return np.asarray(values.numpy(force=True))
    reject_masked_arrays(values)
    if isinstance(values, list | tuple):
        if values and (is_tensor(values[0]) or is_dlpack_only(values[0])):
            return np.array(list(map(to_numpy, values)))
    elif hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    return np.asarray(values)


def view_as_tensor(array: object) -> "Tensor":
    """Wrap another library's array through DLPack, without copying. Imports torch."""
    from torch.utils.dlpack import from_dlpack

    return from_dlpack(array)


def convert_like[A: Array](values: object, like: A) -> A:
    """Convert `values` to the library and device of `like`. The dtype is not changed."""
    xp = get_namespace(like)
    converted: A
    if not is_tensor(like):
        converted = xp.asarray(to_numpy(values))
        return converted
    if not is_tensor(values):
        if xp.compiler.is_compiling():
            tensor = xp.tensor(values, device="cpu")
        else:
            tensor = xp.from_numpy(to_numpy(values).copy())
    elif values.is_cpu and not like.is_cpu:
        tensor = values.clone()  # The caller may reuse pinned memory before the copy has run.
    else:
        tensor = values
    device = like.device
    converted = tensor if tensor.device == device else tensor.to(device, non_blocking=tensor.is_cpu)
    return converted


def create_range[A: Array](count: int, like: A) -> A:
    """Create `arange(count)` in the library and on the device of `like`."""
    device_kwargs = {"device": like.device} if is_tensor(like) else {}
    indices: A = get_namespace(like).arange(count, **device_kwargs)
    return indices


def read_integers[A: (np.ndarray, "Tensor")](values: object, like: A, name: str) -> A:
    """Convert the argument `name` to int64, in the library and on the device of `like`."""
    array = convert_like(values, like)
    is_integer = "int" in str(array.dtype) if is_tensor(array) else array.dtype.kind in "iu"
    if not is_integer and 0 not in array.shape:
        raise TypeError(f"{name} must be integers, got {array.dtype}")
    return array.long() if is_tensor(array) else array.astype(np.int64, copy=False)


def read_lengths(lengths: object) -> IntArray:
    try:
        array = to_numpy(lengths)
    except ValueError:
        raise ValueError(
            "lengths must be one integer per sentence, got rows of different sizes;"
            " tags are passed as tags="
        ) from None
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"lengths must be one integer per sentence, got {array.dtype} of shape {array.shape}"
        )
    return array.astype(np.int64, copy=False)


def collect_scores(scores: object) -> object:
    """Convert an iterable of matrices to a list. Other values are returned unchanged.

    DLPack-only matrices become views that have a shape: in torch on a GPU, and otherwise in NumPy.
    """
    if is_array(scores) or isinstance(scores, str | bytes) or not isinstance(scores, Iterable):
        return scores
    matrices = scores if isinstance(scores, list) else list(scores)
    reject_masked_arrays(matrices)
    if not any(map(is_dlpack_only, matrices)):
        return matrices
    return [
        view_as_tensor(matrix) if is_foreign_cuda_array(matrix) else to_numpy(matrix)
        for matrix in matrices
    ]

"""The dtype rule for scores, and the conversions that follow from it.

The kernels read float16, bfloat16, float32 and float64 in native byte order. Other real dtypes
are converted to float64, and all others raise TypeError. float16, bfloat16 and float32 are narrow:
their results are float32, and so is arithmetic on them outside the kernels.
"""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from fastparse.arrays.backends import get_namespace, is_tensor
from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import Array

if TYPE_CHECKING:
    import torch
    from torch import Tensor

BFLOAT16 = np.dtype("V2")  # NumPy has no bfloat16, so it is stored as two opaque bytes.


def has_kernel_dtype(scores: Array) -> bool:
    if is_tensor(scores):
        return scores.is_floating_point() and scores.itemsize > 1
    dtype = scores.dtype
    return (dtype.kind == "f" and dtype.isnative and dtype.itemsize <= 8) or _is_bfloat16(dtype)


def has_float32_results(scores: Array) -> bool:
    return has_kernel_dtype(scores) and scores.itemsize < 8


def convert_to_float64[A: (np.ndarray, "Tensor")](scores: A) -> A:
    """Raise TypeError unless the dtype is real."""
    if is_tensor(scores):
        if not scores.is_complex():
            return scores.double()
    elif np.can_cast((values := widen_bfloat16(scores)).dtype, np.float64, "same_kind"):
        return values.astype(np.float64, copy=False)
    raise TypeError(f"scores must be real numbers, got {scores.dtype}")


def widen_scores[A: (np.ndarray, "Tensor")](scores: A) -> A:
    """Convert to the dtype of results, float32 or float64. Those two are not copied."""
    if not has_float32_results(scores):
        return convert_to_float64(scores)
    if is_tensor(scores):
        return scores.float()
    return widen_bfloat16(scores).astype(np.float32, copy=False)


def promote_scores[A: (np.ndarray, "Tensor")](arrays: Sequence[A]) -> Sequence[A]:
    """Convert to one dtype that the kernels read. Arrays that already share one are not copied."""
    dtype = arrays[0].dtype
    if has_kernel_dtype(arrays[0]) and all(array.dtype == dtype for array in arrays):
        return arrays
    if all(map(has_float32_results, arrays)):
        return [widen_scores(array) for array in arrays]
    return [convert_to_float64(array) for array in arrays]


def read_host_scores(scores: object) -> np.ndarray:
    """Convert to NumPy, in float16, float32 or float64.

    NumPy's float16 is not widened, because that takes longer than decoding does.
    """
    if is_tensor(scores):
        return to_numpy(widen_scores(scores))
    array = to_numpy(scores)
    return array if array.dtype.kind == "f" and has_kernel_dtype(array) else widen_scores(array)


def convert_dtype[A: (np.ndarray, "Tensor")](array: A, dtype: Any) -> A:
    """Convert to a `dtype` of the library of `array`, without copying if it has that dtype."""
    return array.to(dtype) if is_tensor(array) else array.astype(dtype, copy=False)


def ignore_float_errors(array: Array) -> AbstractContextManager[object]:
    """Suppress NumPy's warnings if `array` is NumPy's. torch.compile cannot trace `errstate`."""
    return nullcontext() if is_tensor(array) else np.errstate(invalid="ignore", over="ignore")


def widen_bfloat16[A: (np.ndarray, "Tensor")](scores: A) -> A:
    """Convert `BFLOAT16` to float32. Tensors and other dtypes are returned unchanged."""
    if is_tensor(scores) or not _is_bfloat16(scores.dtype):
        return scores
    return (scores.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def copy_scores_to_host(scores: object) -> np.ndarray:
    """Convert to NumPy in the same precision. Host memory is not copied."""
    if is_tensor(scores) and scores.dtype == (torch := sys.modules["torch"]).bfloat16:
        return to_numpy(scores.view(torch.int16)).view(BFLOAT16)
    return to_numpy(scores)


def copy_scores_to_device(scores: np.ndarray, device: "str | int | torch.device") -> "Tensor":
    """Convert to a tensor in the same precision. Imports torch."""
    import torch

    if _is_bfloat16(scores.dtype):
        return torch.as_tensor(scores.view(np.int16), device=device).view(torch.bfloat16)
    return torch.as_tensor(scores, device=device)


def convert_scores_like(scores: Array, like: Array, *, use_float64: bool) -> Array:
    """Convert to float32 or float64, in the library and on the device of `like`."""
    xp = get_namespace(like)
    dtype = xp.float64 if use_float64 else xp.float32
    if not is_tensor(like):
        return widen_bfloat16(copy_scores_to_host(scores)).astype(dtype, copy=False)
    if is_tensor(scores):
        return scores.to(like.device, dtype)
    return like.new_tensor(widen_bfloat16(scores), dtype=dtype)


def _is_bfloat16(dtype: np.dtype) -> bool:
    """Also true for the bfloat16 of NumPy extensions such as ml_dtypes."""
    return dtype.kind == "V" and dtype.itemsize == 2 and dtype.names is None

"""Exposes arrays to `_core`, as NumPy arrays or DLPack capsules over the same memory."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from fastparse.arrays import devices
from fastparse.arrays.backends import NUMPY, TORCH, ArrayBackend, is_tensor
from fastparse.arrays.conversion import reject_masked_arrays, to_numpy
from fastparse.arrays.devices import Device
from fastparse.arrays.dtypes import convert_to_float64
from fastparse.arrays.types import Array

if TYPE_CHECKING:
    from torch import Tensor


def expose_array(array: object, device: Device | None) -> object:
    """Copy only if the kernels of `device` cannot read the memory."""
    if is_tensor(array):
        return expose_tensor(array, device)
    reject_masked_arrays(array)
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        try:  # A read-only array can only be exported as a versioned capsule.
            return array.__dlpack__(max_version=(1, 0))
        except TypeError:  # The protocol's signal that the producer predates versioning.
            return array.__dlpack__()
    return np.asarray(array)


def expose_tensor(tensor: "Tensor", device: Device | None) -> object:
    tensor = tensor if device or tensor.is_cpu else tensor.cpu()
    return sys.modules["torch"].to_dlpack(tensor.resolve_neg() if tensor.is_neg() else tensor)


def expose_as_float64(array: object, device: Device | None) -> object:
    """The fallback for other dtypes, and for lists that mix dtypes or devices."""
    if device:
        return expose_tensor(convert_to_float64(device.to_tensor(array)), device)
    if is_tensor(array):
        return to_numpy(convert_to_float64(array))
    return convert_to_float64(to_numpy(array))


def expose_host_scores(scores: object) -> tuple[object, ArrayBackend] | None:
    """The fast path for a NumPy array, a CPU tensor or a list of either. Otherwise return None.

    `_core` raises ConversionRequiredError if the dtype, or a later item of the list, is unsuitable.
    """
    first = scores[0] if type(scores) is list and scores else scores
    if type(first) is np.ndarray:
        return scores, NUMPY
    if not (is_tensor(first) and first.is_cpu and first.ndim > 1):
        return None
    if devices.get_kernel_device(first):
        return None
    torch = sys.modules["torch"]
    if not isinstance(scores, list):
        return None if first.is_neg() else (torch.to_dlpack(first), TORCH)
    try:
        if any(map(torch.Tensor.is_neg, scores)):
            return None
        return list(map(torch.to_dlpack, scores)), TORCH
    except (TypeError, BufferError):  # A later item is not a tensor.
        return None


def read_float64_operand(values: object, device: Device | None) -> Array:
    """Convert to contiguous float64: a tensor on `device`, or a NumPy array if that is None."""
    values = values.double() if is_tensor(values) else values
    if device:
        return device.to_tensor(values).resolve_neg().contiguous()
    return np.ascontiguousarray(to_numpy(values), np.float64)

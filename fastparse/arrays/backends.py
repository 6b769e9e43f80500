"""Identifies the library and device of an array, without importing any library."""

import functools
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor
    from typing_extensions import TypeIs  # In `typing` from Python 3.13.

DLPACK_CUDA = 2  # DLPack's device type.


@dataclass(frozen=True)
class ArrayBackend:
    """An array library and a device. Both are stored by name, so that a corpus can be pickled."""

    module: str = "numpy"
    device: str = "cpu"

    def convert_result(self, result: object) -> Any:
        """Convert a kernel's result, an array or a list of arrays, to this library and device."""
        if self.module == "numpy":
            return result
        if self is TORCH and type(result) is np.ndarray:
            return sys.modules["torch"].from_numpy(result)
        has_tensors = is_tensor(result[0] if type(result) is list and result else result)
        if self.module == "torch" and has_tensors:
            return result
        __import__(self.module)
        module = sys.modules[self.module]
        if self.module != "torch":
            convert = module.from_dlpack if has_tensors else module.asarray
        elif self.device == "cpu":
            convert = module.from_numpy
        else:
            convert = functools.partial(module.tensor, device=self.device)
        return list(map(convert, result)) if type(result) is list else convert(result)


NUMPY = ArrayBackend()
TORCH = ArrayBackend("torch")


def get_backend(array: object) -> ArrayBackend:
    if is_tensor(array):
        return TORCH if array.is_cpu else _get_torch_backend(array.device)
    if hasattr(array, "__array_namespace__"):
        return ArrayBackend(array.__array_namespace__().__name__)
    if is_foreign_cuda_array(array):
        return ArrayBackend(type(array).__module__.partition(".")[0])
    return NUMPY


@functools.cache
def _get_torch_backend(device: object) -> ArrayBackend:
    return ArrayBackend("torch", str(device))


def get_namespace(array: object) -> ModuleType:
    """Return the module torch for a tensor, and otherwise NumPy."""
    return sys.modules["torch"] if is_tensor(array) else np


def is_tensor(array: object) -> "TypeIs[Tensor]":
    return (torch := sys.modules.get("torch")) is not None and isinstance(array, torch.Tensor)


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def is_dlpack_only(array: object) -> bool:
    """Whether even the number of axes is available only through DLPack."""
    return hasattr(array, "__dlpack__") and not hasattr(array, "ndim")


def is_foreign_cuda_array(array: object) -> bool:
    """Whether `array` is on a CUDA device and belongs to a library other than torch."""
    return (
        not is_tensor(array)
        and hasattr(array, "__dlpack_device__")
        and array.__dlpack_device__()[0] == DLPACK_CUDA
    )

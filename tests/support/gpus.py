"""Runs tests on the GPU kernels: in the emulator, and on a real GPU if there is one."""

import functools
import shutil

import numpy as np
import pytest

import fastparse
from fastparse import _core
from fastparse.arrays import devices, score_batch
from fastparse.arrays.backends import NUMPY, ArrayBackend, get_backend, is_tensor
from fastparse.arrays.conversion import to_numpy
from fastparse.inference.kernels import decode_batch

HAS_CUDA = bool(fastparse.build_info()["cuda"] and shutil.which("nvidia-smi"))
GPUS = ["emulator", "cuda"] if HAS_CUDA else ["emulator"]
# An emulated block is (warps per block, warp size, bytes of shared memory). This one has a single
# thread, and so little shared memory that sentences of 30 words use global memory.
SINGLE_THREAD_BLOCK = 1, 1, 16384

_get_real_device = devices.get_kernel_device


class EmulatedDevice(devices.Device):
    """Sends tensors in host memory to the GPU kernels, compiled for the CPU."""

    def __init__(self, block=SINGLE_THREAD_BLOCK):
        import torch

        super().__init__(torch.device("cpu"))
        self.index = -1  # The index of the host in csrc/bindings/device_context.h.
        self.emulator_block = block


# The kernels compare devices by identity.
_open_emulated_device = functools.cache(EmulatedDevice)


def emulate_gpu(monkeypatch, block=SINGLE_THREAD_BLOCK):
    """Route CPU tensors to the emulator, or with a `block` of None back to the CPU kernels."""
    if block is None:
        monkeypatch.setattr(devices, "get_kernel_device", _get_real_device)
        return
    if not _core.HAS_EMULATOR:
        pytest.skip("the extension was built without FASTPARSE_EMULATOR")
    emulated_device = _open_emulated_device(block)

    def get_kernel_device(tensor):
        return emulated_device if tensor.is_cpu else _get_real_device(tensor)

    monkeypatch.setattr(devices, "get_kernel_device", get_kernel_device)


def _reject_implicit_conversion(tensor, *args, **kwargs):
    raise TypeError("a tensor on the emulated GPU cannot be converted to NumPy implicitly")


def use_gpu(name, monkeypatch):
    """Return the torch device whose tensors go to the GPU kernels of `name`, one of `GPUS`."""
    torch = pytest.importorskip("torch")
    if name == "emulator":
        emulate_gpu(monkeypatch)
        # NumPy cannot read a tensor on a real GPU implicitly, so it must not here.
        # torch.compile looks the attribute up, so it is replaced and not deleted.
        monkeypatch.setattr(torch.Tensor, "__array__", _reject_implicit_conversion)
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("torch detects no GPU")
    return "cuda"


class HostCopyBackend(ArrayBackend):
    """Copies a GPU's results to NumPy."""

    def convert_result(self, result):
        return list(map(to_numpy, result)) if type(result) is list else to_numpy(result)


def route_numpy_to_device(torch_device, monkeypatch):
    """Copy all NumPy scores to `torch_device`, and their results back."""
    import torch

    read_arrays = score_batch._read_arrays

    def copy_to_device(scores):
        if isinstance(scores, list):
            return list(map(copy_to_device, scores))
        if type(scores) is np.ndarray and scores.dtype.isnative:
            return torch.from_numpy(scores.copy(order="K")).to(torch_device)
        return scores

    def read_on_device(scores, lengths, **keywords):
        backend = get_backend(scores[0] if isinstance(scores, list) and scores else scores)
        scores = copy_to_device(scores)
        read = score_batch.read_scores if is_tensor(scores) else read_arrays
        batch = read(scores, lengths, **keywords)
        batch.backend = HostCopyBackend() if backend == NUMPY else backend
        return batch

    def decode_array(scores, options, *, check):
        batch = read_on_device(scores, None, keep_lengths_on_device=True)
        return decode_batch(batch, options, check=check)

    monkeypatch.setattr(_core, "decode_array", decode_array)
    monkeypatch.setattr(score_batch, "_read_arrays", read_on_device)

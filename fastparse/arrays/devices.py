"""Provides the GPU kernels with torch's current stream and memory."""

import functools
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import numpy as np

from fastparse import _core
from fastparse.arrays.types import Array, DoubleArray, IntArray

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# Bounds the temporary memory of `compute_group_moments`.
MAX_PRODUCT_COUNT = 1 << 24


class Device:
    """A GPU. csrc/bindings/device_context.h and batch.h call these methods by name."""

    def __init__(self, torch_device: "torch.device") -> None:
        import torch

        self.torch_device, self.index, self._torch = torch_device, torch_device.index, torch
        self.exchange_api = torch.Tensor.__dlpack_c_exchange_api__
        names = "uint8", "int64", "float16", "float32", "float64"
        self._dtypes = {np.dtype(name): getattr(torch, name) for name in names}
        self._dtypes[np.dtype("V2")] = torch.bfloat16

    def select_gpu(self) -> AbstractContextManager[object]:
        return self._torch.cuda.device(self.index)

    def allocate_tensor(self, shape: list[int], dtype: np.dtype) -> "Tensor":
        return self._torch.empty(shape, dtype=self._dtypes[dtype], device=self.torch_device)

    def to_tensor(self, array: object) -> "Tensor":
        return self._torch.as_tensor(array, device=self.torch_device)

    def split_sentences(
        self, packed: "Tensor", lengths: IntArray, axis_count: int
    ) -> list["Tensor"]:
        return split_packed_tensor(packed, lengths.tolist(), axis_count)

    def unpack_heads(self, packed: Array, lengths: IntArray, width: int, heads: "Tensor") -> None:
        """Write `packed` into `heads`, which is padded to `width`, or packed if that is 0."""
        if not width:
            heads.copy_(self.to_tensor(packed))
            return
        positions = self._torch.arange(width, device=self.torch_device)
        is_used = positions <= self.to_tensor(lengths)[:, None]
        heads.fill_(-1).view(-1, width).masked_scatter_(is_used, self.to_tensor(packed).long())

    def compute_group_moments(
        self, scores: Sequence["Tensor"], offsets: DoubleArray, inverse_temperature: float
    ) -> IntArray:
        """`_core.compute_group_moments`, for `[group, word]` tensors."""
        torch, fixed_point_scale, moments = self._torch, _core.FIXED_POINT_SCALE, []
        group_counts = [max(len(table), 1) for table in scores]
        offsets_by_tag = self.to_tensor(offsets).split_with_sizes(group_counts)
        for table, tag_offsets in zip(scores, offsets_by_tag, strict=True):
            if not len(table):
                moments.append(self.to_tensor([table.shape[1] * int(fixed_point_scale)]))
                continue
            sums = []
            # A row per word keeps each softmax's order of summation the same for any word count.
            for rows in torch.split(table.T, MAX_PRODUCT_COUNT // len(tag_offsets) ** 2):
                probabilities = ((rows.contiguous() + tag_offsets) * inverse_temperature).softmax(
                    dim=1
                )
                products = (
                    probabilities[:, :, None] * (probabilities * fixed_point_scale)[:, None, :]
                )
                products.diagonal(0, 1, 2).copy_(probabilities * fixed_point_scale)
                sums.append(products.round_().sum(dim=0, dtype=torch.int64))
            moments.append(torch.stack(sums).sum(dim=0).tril().flatten())
        return np.asarray(torch.cat(moments).numpy(force=True))


def split_packed_tensor(packed: "Tensor", lengths: list[int], axis_count: int) -> list["Tensor"]:
    """Return views of each sentence's heads (one axis) or marginals (two)."""
    vectors = packed.split_with_sizes([(length + 1) ** axis_count for length in lengths])
    if axis_count == 1:
        return list(vectors)
    return [vector.view(n + 1, n + 1) for vector, n in zip(vectors, lengths, strict=True)]


def get_kernel_device(tensor: "Tensor") -> Device | None:
    """Return the device whose kernels read `tensor` without copying, or None for the CPU.

    Call this through the module, because tests replace it to install an emulated GPU.
    """
    if not tensor.is_cuda:
        return None
    return _open_device(tensor.device) if _core.CUDA_VERSION else _warn_missing_kernels()


_open_device = functools.cache(Device)


@functools.cache
def _warn_missing_kernels() -> None:
    warnings.warn(
        "this build of fastparse has no GPU kernels, so CUDA tensors are copied to the CPU; with"
        " nvcc on PATH, rebuild it from its source directory: FASTPARSE_CUDA=ON pip install .",
        RuntimeWarning,
        stacklevel=2,
    )

"""The compiled counterparts of `label_reduction`. They skip padding, and have no gradient."""

from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from fastparse import _core
from fastparse.arrays import devices
from fastparse.arrays.backends import get_backend, is_tensor
from fastparse.arrays.buffers import expose_host_scores, expose_tensor, read_float64_operand
from fastparse.arrays.conversion import read_lengths
from fastparse.arrays.dtypes import has_kernel_dtype
from fastparse.arrays.score_batch import read_scores
from fastparse.arrays.tracing import needs_torch
from fastparse.arrays.types import Array
from fastparse.inference.label_reduction import has_labelled_shape

if TYPE_CHECKING:
    from torch import Tensor

_HAS_CUDA_KERNELS = bool(_core.CUDA_VERSION)


class LabelKernels:
    """Labelled scores, wrapped without copying. Results are in their library.

    Raises:
        ConversionRequiredError: `read_labelled_scores` must convert or reject the scores.
    """

    def __init__(self, scores: object, lengths: object) -> None:
        self.device = devices.get_kernel_device(scores) if is_tensor(scores) else None
        if self.device and is_tensor(scores):
            self.native = _wrap_device_scores(scores, lengths, self.device)
            self.backend = get_backend(scores)
        elif exposed := expose_host_scores(scores):
            word_counts = None if lengths is None else read_lengths(lengths)
            self.native, self.backend = _core.LabelledBatch(exposed[0], word_counts), exposed[1]
        else:
            raise _core.ConversionRequiredError

    def compute_arc_maxima(self) -> Any:
        return self.backend.convert_result(self.native.max_over_labels())

    def compute_arc_logsumexp(self) -> Any:
        return self.backend.convert_result(self.native.logsumexp_over_labels())

    def compute_label_marginals(self, arc_marginals: "_core.BatchResult") -> Any:
        operand = read_float64_operand(_pack_list(arc_marginals), self.device)
        return self.backend.convert_result(self.native.compute_label_marginals(operand))

    def select_best_labels(self, heads: "_core.BatchResult") -> object:
        """`heads` are decoded from `native.max_over_labels()`."""
        operand = heads.contiguous() if self.device and is_tensor(heads) else _pack_list(heads)
        return self.backend.convert_result(self.native.decode_labels(operand))

    def compute_cross_entropies(self, other: "LabelKernels") -> Any:
        """Compute the cross-entropy between the label distributions of each arc."""
        return self.backend.convert_result(self.native.compute_cross_entropies(other.native))


def try_create_label_kernels(
    scores: object, lengths: object, *, differentiable: bool
) -> LabelKernels | None:
    """Return None if the scores need conversion, or if torch must observe the call."""
    if needs_torch(scores, lengths, differentiable=differentiable):
        return None
    try:
        return LabelKernels(scores, lengths)
    except _core.ConversionRequiredError:
        return None


def has_label_operators(scores: object) -> "TypeGuard[Tensor]":
    """Whether `scores` is a tensor that the operators of `autograd.label_sums` accept."""
    return (
        is_tensor(scores)
        and (scores.is_cpu or (scores.is_cuda and _HAS_CUDA_KERNELS))
        and has_labelled_shape(scores)
        and has_kernel_dtype(scores)
    )


def _wrap_device_scores(
    scores: "Tensor", lengths: object, device: devices.Device
) -> _core.LabelledBatch:
    if not (has_labelled_shape(scores) and has_kernel_dtype(scores)) or scores.is_neg():
        raise _core.ConversionRequiredError
    first_label = read_scores(scores.detach().select(-1, 0), lengths, keep_lengths_on_device=True)
    return _core.LabelledBatch(first_label.native, expose_tensor(scores, device))


def _pack_list(arrays: "_core.BatchResult") -> Array:
    """Flatten and concatenate a list of NumPy arrays. One array is returned unchanged."""
    return np.concatenate(arrays, axis=None) if isinstance(arrays, list) else arrays

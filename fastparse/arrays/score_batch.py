"""Validates scores once, into the `ScoreBatch` that all kernels take."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastparse import _core
from fastparse.arrays import devices
from fastparse.arrays.backends import (
    TORCH,
    ArrayBackend,
    get_backend,
    is_array,
    is_dlpack_only,
    is_foreign_cuda_array,
    is_tensor,
)
from fastparse.arrays.buffers import (
    expose_array,
    expose_as_float64,
    expose_host_scores,
    expose_tensor,
)
from fastparse.arrays.conversion import read_lengths, view_as_tensor
from fastparse.arrays.devices import Device
from fastparse.arrays.dtypes import convert_to_float64, promote_scores, read_host_scores
from fastparse.arrays.ragged import Ragged
from fastparse.arrays.tracing import reject_transformed
from fastparse.arrays.types import Array, IntArray

if TYPE_CHECKING:
    from torch import Tensor


class ScoreBatch:
    """Scores whose dtype, shapes and lengths are valid. The kernels check the values.

    Attributes:
        native: The sentences, as views of the caller's memory.
        backend: The library and device of results.
        ragged_lengths: For packed scores, the word counts that split results into sentences.
        siblings: Sibling scores in the dtype of the arc scores, as `_core` reads them, or None.
    """

    __slots__ = "backend", "native", "ragged_lengths", "siblings"

    def __init__(
        self,
        native: _core.Batch,
        backend: ArrayBackend,
        ragged_lengths: IntArray | None = None,
        siblings: object = None,
    ) -> None:
        self.native = native
        self.backend = backend
        self.ragged_lengths = ragged_lengths
        self.siblings = siblings

    @property
    def device(self) -> Device | None:
        """The device whose kernels read the scores, or None for the CPU."""
        return self.native.device

    def get_lengths(self) -> IntArray:
        return self.native.get_lengths()

    def format_heads(self, heads: object) -> Any:
        """Convert a kernel's heads to the form, library and device of the scores."""
        result, lengths = self.backend.convert_result(heads), self.ragged_lengths
        return result if lengths is None else Ragged(result, lengths, axis_count=1)

    def format_marginals(self, marginals: object) -> Any:
        """Convert a kernel's marginals to the form, library and device of the scores."""
        result, lengths = self.backend.convert_result(marginals), self.ragged_lengths
        return result if lengths is None else Ragged(result, lengths, axis_count=2)


class ScoreSource:
    """The base class of containers that hold validated scores, such as `ScoredCorpus`."""

    def get_score_batch(self) -> ScoreBatch:
        """Return the scores in the form that the kernels take, without copying."""
        raise NotImplementedError


def read_scores(
    scores: object, lengths: object, *, keep_lengths_on_device: bool = False
) -> ScoreBatch:
    """Validate one matrix, a padded batch, an iterable of matrices or a `ScoreSource`.

    With `keep_lengths_on_device`, lengths on the scores' GPU are not copied to the host. The kernel
    validates them, and the batch has no `get_lengths`.
    """
    if type(scores) is not np.ndarray and is_tensor(scores):
        if scores.is_cpu and not (scores.is_neg() or devices.get_kernel_device(scores)):
            word_counts = None if lengths is None else read_lengths(lengths)
            try:  # The general path takes longer than decoding a short sentence does.
                capsule = sys.modules["torch"].to_dlpack(scores)
                return ScoreBatch(_core.make_batch(capsule, word_counts), TORCH)
            except _core.ConversionRequiredError:
                pass
        return _read_tensor(scores, lengths, keep_lengths_on_device=keep_lengths_on_device)
    if not isinstance(scores, ScoreSource):
        return _read_arrays(scores, lengths, keep_lengths_on_device=keep_lengths_on_device)
    if lengths is not None:
        raise ValueError(f"lengths must be None for a ScoredCorpus, got {type(lengths).__name__}")
    return scores.get_score_batch()


def read_padded_scores(
    arcs: object, siblings: object, lengths: object, *, on_host: bool = False
) -> ScoreBatch:
    """Validate one matrix or a padded batch, and its sibling scores unless those are None.

    The batch is on the device of a tensor `arcs`, unless `on_host` is set.
    """
    try:
        return _read_dense_scores(arcs, siblings, lengths, on_host=on_host)
    except RuntimeError:
        task = "sampling, k-best decoding or decoding with sibling scores"
        reject_transformed(task, arcs, siblings, lengths)
        raise


def _read_dense_scores(
    arcs: object, siblings: object, lengths: object, *, on_host: bool
) -> ScoreBatch:
    inputs = [arcs] if siblings is None else [arcs, siblings]
    for scores in inputs:
        if not is_array(scores):
            raise TypeError(
                f"scores must be one matrix or a padded batch, got {type(scores).__name__}"
            )
    device = devices.get_kernel_device(arcs) if is_tensor(arcs) and not on_host else None
    if device is None:
        arrays = promote_scores(list(map(read_host_scores, inputs)))
        _validate_sibling_shape(arrays)
        native = _core.make_batch(arrays[0], None if lengths is None else read_lengths(lengths))
        return ScoreBatch(native, get_backend(arcs), None, None if siblings is None else arrays[1])
    tensors = promote_scores(
        [device.to_tensor(x if is_tensor(x) else read_host_scores(x).copy()) for x in inputs]
    )
    _validate_sibling_shape(tensors)
    # Only the host checks lengths against the smaller maximum that applies with sibling scores.
    width = max(tensors[0].shape[-1:], default=0)
    is_within_limit = siblings is None or width <= _core.MAX_WORD_COUNT_WITH_SIBLINGS + 1
    batch = _read_tensor(tensors[0], lengths, keep_lengths_on_device=is_within_limit)
    batch.siblings = None if siblings is None else expose_tensor(tensors[1], device)
    return batch


def read_packed(vectors: Sequence[Array], lengths: object) -> _core.Batch:
    """Wrap packed scores without copying.

    Args:
        vectors: Contiguous 1-D arrays with one dtype and device, which hold flattened
            `[n+1, n+1]` matrices.
        lengths: `[sentence]` word counts, without ROOT.
    """
    device = devices.get_kernel_device(vectors[0]) if vectors and is_tensor(vectors[0]) else None
    exposed = tuple(expose_array(vector, device) for vector in vectors)
    return _core.make_packed_batch(exposed, read_lengths(lengths), device=device)


def can_read_lengths_on_device(scores: "Tensor", lengths: object) -> bool:
    """Whether a kernel on the device of `scores` can validate `lengths` without the host."""
    shape = scores.shape
    torch = sys.modules["torch"]
    # In `torch.export`, the comparison would put an upper bound on a dynamic width.
    if len(shape) not in (2, 3) or (
        not torch.compiler.is_exporting() and shape[-1] > _core.MAX_WORD_COUNT + 1
    ):
        return False
    return lengths is None or (
        is_tensor(lengths)
        and lengths.dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
        and lengths.device == scores.device
        and lengths.shape == shape[:-2]
    )


def _read_tensor(scores: "Tensor", lengths: object, *, keep_lengths_on_device: bool) -> ScoreBatch:
    device = devices.get_kernel_device(scores)
    native = None
    if device and keep_lengths_on_device:
        native = _wrap_with_device_lengths(scores, lengths, device)
    if native is None:
        native = _wrap_array(scores, lengths, device)
    return ScoreBatch(native, TORCH if scores.is_cpu else get_backend(scores))


def _wrap_with_device_lengths(
    scores: "Tensor", lengths: object, device: Device
) -> _core.Batch | None:
    """Return None if the host must read `lengths`."""
    scores = scores.resolve_neg() if scores.is_neg() else scores
    try:
        return _core.make_device_batch(scores, lengths, device)
    except _core.ConversionRequiredError:
        return _core.make_device_batch(convert_to_float64(scores), lengths, device)


def _read_arrays(scores: object, lengths: object, *, keep_lengths_on_device: bool) -> ScoreBatch:
    """Read an array that is not a tensor, or an iterable."""
    if exposed := expose_host_scores(scores):
        word_counts = None if lengths is None else read_lengths(lengths)
        try:
            return ScoreBatch(_core.make_batch(exposed[0], word_counts), exposed[1])
        except _core.ConversionRequiredError:
            pass
    if is_foreign_cuda_array(scores):
        tensor = view_as_tensor(scores)
        batch = _read_tensor(tensor, lengths, keep_lengths_on_device=keep_lengths_on_device)
        return ScoreBatch(batch.native, get_backend(scores))
    if not is_array(scores):
        if isinstance(scores, str | bytes) or not isinstance(scores, Iterable):
            raise TypeError(
                f"scores must be an array or an iterable of arrays, got {type(scores).__name__}"
            )
        scores = items = list(scores)
        if not items or is_dlpack_only(items[0]) or np.ndim(items[0]) > 1:
            return _read_matrices(items, lengths)
    return ScoreBatch(_wrap_array(scores, lengths, None), get_backend(scores))


def _read_matrices(matrices: list[object], lengths: object) -> ScoreBatch:
    backend = get_backend(matrices[0] if matrices else None)
    if matrices and is_foreign_cuda_array(matrices[0]):
        matrices = list(map(view_as_tensor, matrices))
    device = devices.get_kernel_device(matrices[0]) if matrices and is_tensor(matrices[0]) else None
    word_counts = None if lengths is None else read_lengths(lengths)
    try:
        native = _core.make_batch(
            [expose_array(x, device) for x in matrices], word_counts, device=device
        )
    except _core.ConversionRequiredError:
        native = _core.make_batch(
            [expose_as_float64(x, device) for x in matrices], word_counts, device=device
        )
    return ScoreBatch(native, backend)


def _wrap_array(scores: object, lengths: object, device: Device | None) -> _core.Batch:
    word_counts = None if lengths is None else read_lengths(lengths)
    try:
        return _core.make_batch(expose_array(scores, device), word_counts, device=device)
    except _core.ConversionRequiredError:
        return _core.make_batch(expose_as_float64(scores, device), word_counts, device=device)


def _validate_sibling_shape(arrays: Sequence[Array]) -> None:
    """`arrays` holds the arc scores, and optionally the sibling scores."""
    if len(arrays) == 1:
        return
    arcs, siblings = arrays
    if siblings.shape != (expected := (*arcs.shape, *arcs.shape[-1:])):
        raise ValueError(
            "sibling scores must be [..., dependent, head, sibling], of shape"
            f" {expected}, got {tuple(siblings.shape)}"
        )

"""Converts the arguments of `TreeDistribution`, in any library and form, to padded tensors."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from fastparse._core import MAX_WORD_COUNT
from fastparse.arrays import devices
from fastparse.arrays.backends import is_array
from fastparse.arrays.conversion import (
    collect_scores,
    convert_like,
    read_integers,
    to_numpy,
    view_as_tensor,
)
from fastparse.arrays.dtypes import copy_scores_to_device, has_kernel_dtype, widen_scores
from fastparse.arrays.score_batch import can_read_lengths_on_device, read_scores
from fastparse.arrays.tracing import is_transformed
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.distribution.potentials import BatchLengths
from fastparse.inference.label_reduction import validate_labelled_shape
from fastparse.inference.padding import pad_matrices, read_padded_positions
from fastparse.inference.restriction import restrict_array, restrict_matrices

_RESULT_DTYPES = torch.float32, torch.float64
_NUMPY_RESULT_DTYPES = np.dtype(np.float32), np.dtype(np.float64)


def read_score_tensor(scores: object) -> Tensor:
    """Convert one array to float32 or float64. Host arrays of other libraries are copied."""
    if type(scores) is np.ndarray and scores.dtype in _NUMPY_RESULT_DTYPES:
        return torch.from_numpy(scores.copy())
    if isinstance(scores, Tensor):
        return scores if scores.dtype in _RESULT_DTYPES else widen_scores(scores)
    if hasattr(scores, "__dlpack__") and not isinstance(scores, np.ndarray):
        try:  # torch cannot represent negative strides.
            scores = np.from_dlpack(scores)
        except (BufferError, RuntimeError):  # NumPy cannot read GPU memory or bfloat16.
            return widen_scores(view_as_tensor(scores))
    array = to_numpy(scores)
    array = array if has_kernel_dtype(array) else widen_scores(array)
    return widen_scores(copy_scores_to_device(array.copy(order="C"), "cpu"))


def read_padded_scores(
    scores: object, lengths: object, *, labelled: bool, fixed: object, forbidden: object
) -> tuple[Tensor, torch.Size, BatchLengths]:
    """Return the restricted, padded scores, their batch shape, and `[sentence]` word counts."""
    if type(scores) is not np.ndarray and not isinstance(scores, Tensor):
        if isinstance(scores, ScoredCorpus):
            scores, lengths = scores[:], read_scores(scores, lengths).get_lengths()
        scores = collect_scores(scores)
        # One matrix may itself be nested lists of numbers.
        if isinstance(scores, list) and (not scores or _is_matrix(scores[0], labelled=labelled)):
            scores, lengths = _pad_list(scores, lengths, fixed, forbidden, labelled=labelled)
            fixed = forbidden = None
    tensor = read_score_tensor(scores)
    shape = tensor.shape
    batch_rank = len(shape) - 2 - labelled
    if batch_rank < 0 or not shape[batch_rank] == shape[batch_rank + 1] > 0 or not shape[-1]:
        raise ValueError(_describe_invalid_shape(shape, labelled=labelled))
    batch_shape = shape[:batch_rank]
    if fixed is not None or forbidden is not None:
        tensor = _restrict_batch(tensor, batch_shape, fixed, forbidden, labelled=labelled)
    if lengths is None and (
        torch.compiler.is_compiling() or shape[batch_rank] <= MAX_WORD_COUNT + 1
    ):
        return tensor, batch_shape, None
    return tensor, batch_shape, _read_lengths(tensor, batch_shape, lengths, labelled=labelled)


def read_sibling_scores(siblings: object, scores: Tensor, *, labelled: bool) -> Tensor:
    tensor = read_score_tensor(siblings).to(scores.device)
    arc_shape = scores.shape[: scores.ndim - labelled]
    if tensor.shape != (shape := (*arc_shape, arc_shape[-1])):
        raise ValueError(f"siblings must have shape {shape}, got {tuple(tensor.shape)}")
    return tensor


def flatten_batch(tensor: Tensor, batch_rank: int) -> Tensor:
    """Replace the first `batch_rank` axes, which may be none, by one axis of sentences."""
    if batch_rank == 1:
        return tensor
    return tensor.flatten(0, batch_rank - 1) if batch_rank else tensor[None]


def _is_matrix(item: object, *, labelled: bool) -> bool:
    axis_count = item.ndim if isinstance(item, Tensor) else np.ndim(cast("np.ndarray", item))
    return axis_count > 1 + (labelled and not is_array(item))


def _describe_invalid_shape(shape: torch.Size, *, labelled: bool) -> str:
    if labelled:
        return (
            "labelled scores must be [..., dependent, head, label], with square matrices and at"
            f" least one label, got shape {tuple(shape)}"
        )
    hint = "; a last axis of labels requires labelled=True" if len(shape) > 2 else ""
    return (
        "scores must be square matrices [..., dependent, head] with a position for ROOT,"
        f" got shape {tuple(shape)}{hint}"
    )


def _pad_list(
    items: list[object], lengths: object, fixed: object, forbidden: object, *, labelled: bool
) -> tuple[Tensor, object]:
    """Restrict and pad a matrix per sentence. Return the batch and its word counts."""
    matrices = [read_score_tensor(item) for item in items]
    for matrix in matrices if labelled else ():
        validate_labelled_shape(matrix)
    if fixed is not None or forbidden is not None:
        matrices = restrict_matrices(matrices, fixed=fixed, forbidden=forbidden, labelled=labelled)
    if not matrices:
        return torch.zeros(0, *[1] * (3 if labelled else 2)), lengths
    return pad_matrices(matrices, lengths, labelled=labelled)


def _restrict_batch(
    scores: Tensor, batch_shape: torch.Size, fixed: object, forbidden: object, *, labelled: bool
) -> Tensor:
    if (batch_rank := len(batch_shape)) < 2:
        return restrict_array(scores, fixed=fixed, forbidden=forbidden, labelled=labelled)
    if fixed is not None:
        heads = read_padded_positions(fixed, scores.shape[: batch_rank + 1], scores, "fixed heads")
        fixed = flatten_batch(heads, batch_rank)
    if forbidden is not None:
        mask = convert_like(forbidden, scores)
        mask = _broadcast_argument(mask, scores.shape[: batch_rank + 2], "forbidden")
        forbidden = flatten_batch(mask, batch_rank)
    batch = flatten_batch(scores, batch_rank)
    batch = restrict_array(batch, fixed=fixed, forbidden=forbidden, labelled=labelled)
    return torch.unflatten(batch, 0, batch_shape)


def _read_lengths(
    scores: Tensor, batch_shape: torch.Size, lengths: object, *, labelled: bool
) -> BatchLengths:
    """Validate word counts on the host, unless the kernel has to: on a GPU or in a transform."""
    is_traced, batch_rank = is_transformed(scores, lengths), len(batch_shape)
    if lengths is not None and (is_traced or batch_rank > 1):
        lengths = _flatten_lengths(lengths, batch_shape)
    if is_traced:
        return cast("Tensor | None", lengths)
    arcs = scores[..., 0] if labelled else scores
    arcs = flatten_batch(arcs, batch_rank) if batch_rank > 1 else arcs
    if (
        isinstance(lengths, Tensor)
        and devices.get_kernel_device(arcs)
        and can_read_lengths_on_device(arcs, lengths)
    ):
        return lengths if lengths.ndim else lengths[None]
    return read_scores(arcs, lengths).get_lengths()


def _flatten_lengths(lengths: object, batch_shape: torch.Size) -> Tensor:
    """Convert to `[sentence]` int64, without reading the values."""
    if not isinstance(lengths, Tensor):
        lengths = read_integers(lengths, torch.empty(0, device="cpu"), "lengths")
    elif lengths.dtype != torch.int64:
        lengths = read_integers(lengths, lengths, "lengths")
    if len(batch_shape) > 1:
        return _broadcast_argument(lengths, batch_shape, "lengths").flatten()
    if lengths.ndim > 1 or lengths.numel() != (batch_shape[0] if batch_shape else 1):
        raise ValueError(
            f"lengths must have shape {tuple(batch_shape)}, got {tuple(lengths.shape)}"
        )
    return lengths if lengths.ndim else lengths[None]


def _broadcast_argument(values: Tensor, shape: torch.Size, name: str) -> Tensor:
    sizes = zip(reversed(values.shape), reversed(shape), strict=False)
    if values.ndim > len(shape) or any(size not in (1, expected) for size, expected in sizes):
        raise ValueError(
            f"{name} must broadcast to {tuple(shape)}, got shape {tuple(values.shape)}"
        )
    return values.expand(shape)

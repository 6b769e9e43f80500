"""Converts lists with an array per sentence to padded or packed arrays, in NumPy or torch."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from fastparse.arrays.backends import get_namespace, is_tensor
from fastparse.arrays.conversion import read_integers, read_lengths
from fastparse.arrays.score_batch import read_scores
from fastparse.arrays.tracing import needs_torch
from fastparse.arrays.types import Array
from fastparse.inference.values import call_on_values

if TYPE_CHECKING:
    from torch import Tensor


def convert_lengths(lengths: object) -> "Tensor | None":
    """Convert `lengths` to the tensor that operators take. Requires torch."""
    if lengths is None or is_tensor(lengths):
        return lengths
    torch = sys.modules["torch"]
    # A copy, since the caller may modify `lengths` before the backward pass.
    tensor: Tensor = (
        torch.tensor(lengths, device="cpu")
        if torch.compiler.is_compiling()
        else torch.from_numpy(read_lengths(lengths).copy())
    )
    return tensor


def read_list_lengths(matrices: "Collection[Array] | Tensor", lengths: object) -> list[int]:
    """Validate the shapes of `[dependent, head]` matrices, and return their word counts."""
    if not needs_torch(matrices, lengths, differentiable=False):
        word_counts: list[int] = read_scores(matrices, lengths).get_lengths().tolist()
        return word_counts
    # `_core` cannot read transformed tensors.
    if is_tensor(matrices):
        raise ValueError(f"scores must have 2 or 3 axes, not {matrices.ndim} axes")
    word_counts = [matrix.shape[0] - 1 for matrix in matrices]
    if is_tensor(lengths) and not sys.modules["torch"].compiler.is_compiling():
        lengths = call_on_values(_read_word_counts, lengths, len(matrices))
    if lengths is not None:
        word_counts = list(cast("Iterable[int]", lengths))
    for matrix, word_count in zip(matrices, word_counts, strict=True):
        if matrix.ndim != 2 or not 0 <= word_count < matrix.shape[0] == matrix.shape[1]:
            raise ValueError(
                "scores must be square matrices with a row for ROOT and for each word,"
                f" got shape {tuple(matrix.shape)} for {word_count} words"
            )
    return word_counts


def pad_matrices[A: (np.ndarray, "Tensor")](
    matrices: Sequence[A], lengths: object, *, labelled: bool
) -> tuple[A, list[int]]:
    """Stack scores into a padded batch. Gradients pass through.

    Args:
        matrices: At least one, each `[dependent, head]`, with a last axis if `labelled`.
        lengths: Word counts, or None if no matrix is padded.
        labelled: Whether the matrices have a label axis.

    Returns:
        The batch, as wide as the largest matrix, and the word counts.

    Raises:
        ValueError: A shape or a length is invalid.
    """
    for index, matrix in enumerate(matrices):
        if labelled and (matrix.ndim != 3 or matrix.shape[2] != matrices[0].shape[-1]):
            raise ValueError(
                f"sentence {index}: scores must be [dependent, head, label] with"
                f" {matrices[0].shape[-1]} labels, got shape {tuple(matrix.shape)}"
            )
    arcs = [matrix[..., 0] for matrix in matrices] if labelled else list(matrices)
    word_counts = read_list_lengths(arcs, lengths)
    width = max([len(matrix) for matrix in matrices])
    return _stack_padded(matrices, width, axis_count=2, fill_value=0), word_counts


def read_padded_positions[A: (np.ndarray, "Tensor")](
    values: object, shape: Sequence[int], like: A, name: str
) -> A:
    """Convert heads or labels as `read_integers` does, and require `shape`."""
    array = read_integers(values, like, name)
    if tuple(array.shape) != tuple(shape):
        raise ValueError(
            f"{name} must have shape {tuple(shape)}, including position 0 for ROOT,"
            f" got {tuple(array.shape)}"
        )
    return array


def pack_positions[A: (np.ndarray, "Tensor")](
    rows: object, lengths: Sequence[int], like: A, name: str
) -> A:
    """Concatenate each sentence's heads or labels, as int64 in the library of `like`."""
    xp, cropped = get_namespace(like), _crop_rows(rows, lengths, like, name)
    packed: A = xp.concatenate(cropped) if cropped else xp.empty(0, dtype=xp.int64)
    return packed


def pad_positions[A: (np.ndarray, "Tensor")](
    rows: object, lengths: Sequence[int], width: int, like: A, name: str
) -> A:
    """Stack at least one sentence's heads or labels into `[sentence, width]`, padded with -1."""
    return _stack_padded(_crop_rows(rows, lengths, like, name), width, axis_count=1, fill_value=-1)


def _read_word_counts(lengths: "Tensor", matrix_count: int) -> list[int]:
    word_counts: list[int] = read_lengths(lengths).tolist()
    if len(word_counts) != matrix_count:
        raise ValueError(
            f"got {len(word_counts)} lengths for a list of {matrix_count} matrices; vmap can map"
            " over lengths only if scores is one tensor"
        )
    return word_counts


def _crop_rows[A: (np.ndarray, "Tensor")](
    rows: object, lengths: Sequence[int], like: A, name: str
) -> list[A]:
    received = len(rows) if hasattr(rows, "__len__") else type(rows).__name__
    if received != len(lengths) or not hasattr(rows, "__getitem__"):
        raise ValueError(f"{name} must have {len(lengths)} rows, one per sentence, got {received}")
    cropped = []
    for index, length in enumerate(lengths):
        row = read_integers(rows[index], like, name)
        if row.ndim != 1 or len(row) <= length:
            raise ValueError(
                f"sentence {index}: {name} must have shape ({length + 1},), including position 0"
                f" for ROOT, got {tuple(row.shape)}"
            )
        cropped.append(row if len(row) == length + 1 else row[: length + 1])
    return cropped


def _stack_padded[A: (np.ndarray, "Tensor")](
    arrays: Sequence[A], width: int, *, axis_count: int, fill_value: int
) -> A:
    """Pad the first `axis_count` axes of each array to `width`."""
    first, xp = arrays[0], get_namespace(arrays[0])
    trailing_shape: tuple[int, ...] = tuple(first.shape[axis_count:])
    if is_tensor(first):
        no_padding = [0, 0] * len(trailing_shape)
        with xp.autocast(first.device.type, enabled=False):
            stacked: Tensor = xp.stack(
                [
                    xp.constant_pad_nd(x, no_padding + [0, width - len(x)] * axis_count, fill_value)
                    for x in arrays
                ]
            )
        return stacked
    dtype = np.result_type(*{array.dtype for array in arrays})
    padded = np.full((len(arrays), *[width] * axis_count, *trailing_shape), fill_value, dtype)
    for destination, array in zip(padded, arrays, strict=True):
        destination[(slice(len(array)),) * axis_count] = array
    return padded

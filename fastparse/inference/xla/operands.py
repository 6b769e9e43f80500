"""Validates the shapes and dtypes of a call's arguments, and converts them to padded JAX arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastparse import _core
from fastparse.arrays.backends import is_array
from fastparse.arrays.conversion import read_lengths, to_numpy
from fastparse.inference.padding import read_list_lengths
from fastparse.inference.xla.detection import has_tracer

_KERNEL_DTYPES = jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64


class Operands(NamedTuple):
    """One matrix or a padded batch. `word_counts` is None unless the scores were a list."""

    scores: Array
    lengths: Array
    word_counts: list[int] | None = None

    def collect_arrays(self, *gold: Array) -> list[Array]:
        """Return a primitive's operands. Under `shard_map`, all vary along the same mesh axes."""
        arrays = [self.scores, self.lengths, *gold]
        axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
        all_axes = frozenset().union(*axes)
        return [
            array if own == all_axes else jax.lax.pcast(array, tuple(all_axes - own), to="varying")
            for array, own in zip(arrays, axes, strict=True)
        ]

    def read_positions(self, values: object, name: str) -> Array:
        """Convert the gold heads or labels."""
        shape = self.scores.shape[: self.lengths.ndim + 1]
        if self.word_counts is not None:
            return _pad_rows(values, self.word_counts, shape[1], name)
        array = _read_integers(values, name)
        if array.shape != shape:
            raise ValueError(
                f"{name} must have shape {shape}, including position 0 for ROOT, got {array.shape}"
            )
        return array

    def restore_form(self, result: Array, axis_count: int) -> Array | list[Array]:
        """If the scores were a list, split `result`, and crop `axis_count` axes of each item."""
        if self.word_counts is None:
            return result
        return [result[i, *[slice(n + 1)] * axis_count] for i, n in enumerate(self.word_counts)]


def read_operands(scores: object, lengths: object, *, labelled: bool) -> Operands:
    """Raise ValueError or TypeError for a shape or a dtype. The kernels check the values."""
    labelled = bool(labelled)
    if isinstance(scores, (list, tuple)) and scores and is_array(scores[0]):
        return _pad_matrices([_read_scores(x) for x in scores], lengths, labelled=labelled)
    array = _read_scores(scores)
    _validate_shape(array.shape, (0, 1), "scores", labelled=labelled)
    batch_shape = array.shape[: array.ndim - 2 - labelled]
    if lengths is None:
        return Operands(array, jnp.full(batch_shape, array.shape[-2] - 1, np.int32))
    is_jax = isinstance(lengths, Array) or has_tracer(lengths)
    counts = _read_integers(lengths if is_jax else read_lengths(lengths), "lengths")
    if counts.shape != batch_shape and (batch_shape, counts.shape) not in (((), (1,)), ((1,), ())):
        raise ValueError(
            f"lengths must have shape {batch_shape}, one integer per sentence, got {counts.shape}"
        )
    return Operands(array, counts.reshape(batch_shape))


def _convert_array(values: object) -> Array | np.ndarray:
    if isinstance(values, Array):
        return values
    return jnp.asarray(values) if has_tracer(values) else to_numpy(values)


def _read_scores(scores: object) -> Array:
    array = _convert_array(scores)
    if array.dtype in _KERNEL_DTYPES:
        return jnp.asarray(array)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        raise TypeError(f"scores must be real numbers, got {array.dtype}")
    return jnp.asarray(array, jax.dtypes.canonicalize_dtype(float))


def _read_integers(values: object, name: str) -> Array:
    array = _convert_array(values)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers, got {array.dtype}")
    if isinstance(array, Array):
        return array if array.size else array.astype(np.int32)
    # Without x64, JAX would wrap a value that is out of range.
    return jnp.asarray(array.astype(np.int64).clip(-1, 2**31 - 1), np.int32)


def _validate_shape(
    shape: tuple[int, ...], batch_ranks: tuple[int, ...], name: str, *, labelled: bool
) -> None:
    rank = len(shape) - 2 - labelled
    if rank not in batch_ranks or shape[rank] != shape[rank + 1] or 0 in shape[rank:]:
        axes = "[dependent, head, label]" if labelled else "[dependent, head]"
        raise ValueError(
            f"{name} must be square {axes} with position 0 for ROOT"
            f"{', or a batch of those' if 1 in batch_ranks else ''}, got shape {shape}"
        )
    if shape[rank] > _core.MAX_WORD_COUNT + 1:
        raise ValueError(
            f"{name} must hold at most {_core.MAX_WORD_COUNT} words, got shape {shape}"
        )


def _pad_matrices(matrices: Sequence[Array], lengths: object, *, labelled: bool) -> Operands:
    """The results for a list have no padding, so `lengths` cannot be traced."""
    if has_tracer(lengths):
        raise TypeError("lengths must be concrete for a list of scores; pass one padded array")
    for index, matrix in enumerate(matrices):
        _validate_shape(matrix.shape, (0,), f"sentence {index}: scores", labelled=labelled)
        if matrix.shape[2:] != matrices[0].shape[2:]:
            raise ValueError(
                f"sentence {index}: scores must have {matrices[0].shape[2]} labels,"
                f" got shape {matrix.shape}"
            )
    placeholders = [np.broadcast_to(0.0, matrix.shape[:2]) for matrix in matrices]
    word_counts, width = read_list_lengths(placeholders, lengths), max(map(len, matrices))
    padded = [jnp.pad(x, [(0, width - len(x))] * 2 + [(0, 0)] * labelled) for x in matrices]
    return Operands(jnp.stack(padded), jnp.asarray(word_counts), word_counts)


def _pad_rows(rows: object, word_counts: Sequence[int], width: int, name: str) -> Array:
    if not isinstance(rows, (list, tuple, Array, np.ndarray)) or len(rows) != len(word_counts):
        received = len(rows) if hasattr(rows, "__len__") else type(rows).__name__
        raise ValueError(f"{name} must have {len(word_counts)} rows, got {received}")
    padded = []
    for index, word_count in enumerate(word_counts):
        row = _read_integers(rows[index], name)
        if row.ndim != 1 or len(row) <= word_count:
            raise ValueError(
                f"sentence {index}: {name} must have shape ({word_count + 1},), including position"
                f" 0 for ROOT, got {row.shape}"
            )
        padded.append(jnp.pad(row[: word_count + 1], (0, width - word_count - 1)))
    return jnp.stack(padded)

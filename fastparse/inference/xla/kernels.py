"""The native kernels as XLA custom calls. They have no derivatives, and require 64-bit types.

`scores` is a padded batch with one leading axis, and `lengths` is `[sentence]`. Integers are int64,
or on the CPU also int32. Results are laid out as in the extension's other functions, and an invalid
sentence gets NaN or -1.
"""

# mypy: allow-untyped-calls

from collections.abc import Sequence
from enum import IntEnum

import jax
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.typing import DTypeLike

from fastparse import _core
from fastparse.arrays.options import TREE_OPTIONS, Structure, TreeOptions

# Exported programs store this name, the attributes and the values of `Operation`.
TARGET_NAME = "fastparse_run_kernel"

_LABEL_OPTIONS = TREE_OPTIONS[Structure.NON_PROJECTIVE][False]  # The label kernel ignores them.


class Operation(IntEnum):
    """The values are those of csrc/bindings/xla_call.h, which lists operands and results."""

    DECODE_TREES = 0
    SUM_TREES = 1
    COMPUTE_CRF_LOSS = 2
    MAX_OVER_LABELS = 3
    LOGSUMEXP_OVER_LABELS = 4
    DECODE_LABELS = 5
    COMPUTE_LABEL_MARGINALS = 6


def get_result_dtype(score_dtype: DTypeLike) -> np.dtype:
    return np.dtype(np.float64 if score_dtype == np.float64 else np.float32)


def select_integer_dtype(operand_dtypes: Sequence[np.dtype], *, is_on_host: bool) -> np.dtype:
    """Select a dtype that holds every integer operand, and that the platform's handler reads."""
    has_float32_results = all(np.can_cast(x, np.int32) for x in operand_dtypes if x.kind in "iu")
    return np.dtype(np.int32 if is_on_host and has_float32_results else np.int64)


def decode_trees(scores: Array, lengths: Array, options: TreeOptions) -> Array:
    heads = ShapeDtypeStruct(scores.shape[:2], lengths.dtype)
    return _call_handler(Operation.DECODE_TREES, [scores, lengths], [heads], options)[0]


def sum_trees(
    scores: Array,
    lengths: Array,
    options: TreeOptions,
    *,
    with_marginals: bool = True,
    directions: Sequence[Array] = (),
) -> Sequence[Array]:
    """Return log-partitions, and marginals if requested.

    With `directions`, the marginals' derivative along them is the only result.
    """
    totals, cells = _describe_sums(scores)
    results = [cells] if directions else [totals, cells] if with_marginals else [totals]
    operands = [scores, lengths, *(direction.astype(np.float64) for direction in directions)]
    return _call_handler(Operation.SUM_TREES, operands, results, options)


def compute_crf_loss(
    scores: Array, lengths: Array, heads: Array, options: TreeOptions, *, with_gradient: bool
) -> Sequence[Array]:
    """Return the losses, and their gradient if requested."""
    results = _describe_sums(scores)[: 1 + with_gradient]
    return _call_handler(Operation.COMPUTE_CRF_LOSS, [scores, lengths, heads], results, options)


def max_over_labels(scores: Array, lengths: Array) -> Array:
    arcs = ShapeDtypeStruct(scores.shape[:3], get_result_dtype(scores.dtype))
    return _call_handler(Operation.MAX_OVER_LABELS, [scores, lengths], [arcs])[0]


def logsumexp_over_labels(scores: Array, lengths: Array) -> Array:
    """The result is float64, so that a large offset does not round away the labels' weights."""
    arcs = ShapeDtypeStruct(scores.shape[:3], np.float64)
    return _call_handler(Operation.LOGSUMEXP_OVER_LABELS, [scores, lengths], [arcs])[0]


def decode_labels(scores: Array, lengths: Array, heads: Array) -> Array:
    labels = ShapeDtypeStruct(heads.shape, heads.dtype)
    return _call_handler(Operation.DECODE_LABELS, [scores, lengths, heads], [labels])[0]


def compute_label_marginals(scores: Array, lengths: Array, arc_values: Array) -> Array:
    """Multiply each of the float64 `arc_values` by the softmax over that arc's labels."""
    operands, cells = [scores, lengths, arc_values], _describe_sums(scores)[1]
    return _call_handler(Operation.COMPUTE_LABEL_MARGINALS, operands, [cells])[0]


def _describe_sums(scores: Array) -> list[ShapeDtypeStruct]:
    dtype = get_result_dtype(scores.dtype)
    return [ShapeDtypeStruct(scores.shape[:1], dtype), ShapeDtypeStruct(scores.shape, dtype)]


def _call_handler(
    operation: Operation,
    operands: Sequence[Array],
    results: Sequence[ShapeDtypeStruct],
    options: TreeOptions = _LABEL_OPTIONS,
) -> Sequence[Array]:
    return jax.ffi.ffi_call(TARGET_NAME, results)(
        *operands,
        operation=np.int64(operation),
        structure=np.int64(options.structure),
        single_root=np.int64(options.single_root),
    )


for _platform in ("cpu", "CUDA"):
    if _handler := _core.XLA_HANDLERS.get(_platform):
        jax.ffi.register_ffi_target(TARGET_NAME, _handler, platform=_platform)

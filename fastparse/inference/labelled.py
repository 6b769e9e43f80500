"""Decoding and sums for labelled scores: reduce over labels, run a tree kernel, then expand."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastparse import _core
from fastparse.arrays.backends import NUMPY, get_backend, get_namespace, is_array, is_tensor
from fastparse.arrays.conversion import collect_scores, read_lengths, to_numpy
from fastparse.arrays.dtypes import convert_dtype, has_float32_results
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.tracing import can_unwrap_values, is_only_batched
from fastparse.inference.dispatch import decode_arcs, sum_arcs
from fastparse.inference.label_kernels import (
    LabelKernels,
    has_label_operators,
    try_create_label_kernels,
)
from fastparse.inference.label_reduction import (
    compute_best_label_scores,
    compute_label_marginals,
    read_labelled_scores,
    select_best_labels,
    sum_labels,
)
from fastparse.inference.labelled_masks import (
    compress_masks,
    has_huge_log_partition,
    has_huge_value,
    restore_huge_results,
)
from fastparse.inference.padding import convert_lengths
from fastparse.inference.values import call_on_values, call_unbatched

if TYPE_CHECKING:
    from torch import Tensor


# Maps arc scores to heads, log-partitions or marginals in the same form.
type TreeKernel = Callable[[object], _core.BatchResult]


class LabelledTrees[T](NamedTuple):
    """The heads and labels of trees, in the form and array library of the scores.

    Attributes:
        heads: int64 `[..., position]`, with -1 at position 0 and in padding.
        labels: Indices along the scores' label axis, with the same shape and the same -1 entries.
    """

    heads: T
    labels: T


class _LabelledInput:
    """Scores in any form, as a list of validated arrays for `label_reduction`."""

    def __init__(self, scores: object) -> None:
        inputs, self.is_list = [scores], False
        if not (is_tensor(scores) or is_array(scores)):
            if not isinstance(scores, Iterable) or isinstance(scores, str | bytes):
                raise TypeError(f"labelled scores must be arrays, got {type(scores).__name__}")
            items = list(scores)
            # torch.compile cannot trace np.ndim on a tensor.
            self.is_list = (
                not items or (items[0].ndim if is_tensor(items[0]) else np.ndim(items[0])) >= 3
            )
            inputs = items if self.is_list else [np.asarray(items)]
        # NumPy arrays or tensors, whichever the caller passed.
        self.arrays: list[Any] = [read_labelled_scores(array) for array in inputs]
        # Results for tensors are already tensors, and NUMPY converts nothing.
        self.backend = get_backend(inputs[0]) if inputs and not is_tensor(inputs[0]) else NUMPY

    def restore_form[T](self, items: list[T]) -> T | list[T]:
        """Convert an item per array to the form of the scores."""
        return items if self.is_list else items[0]

    def split_result(self, result: object) -> list[Any]:
        """The inverse of `restore_form`."""
        return result if isinstance(result, list) else [result]

    def crop_padding[A: (np.ndarray, "Tensor")](self, cells: A, result: A) -> A:
        """Results for a list have no padding, even if its matrices do."""
        return cells[: result.shape[0], : result.shape[0]] if self.is_list else cells

    def format_results[T](self, items: list[T]) -> object:
        return self.backend.convert_result(self.restore_form(items))


def decode_and_label(
    scores: object, lengths: object, decode_heads: TreeKernel
) -> LabelledTrees[object]:
    scores = collect_scores(scores)
    if kernels := try_create_label_kernels(scores, lengths, differentiable=False):
        return _decode_with_kernels(kernels, decode_heads)
    return _decode_with_arrays(scores, decode_heads)


def decode_labelled_trees(
    scores: object, lengths: object, options: TreeOptions, *, check: bool
) -> LabelledTrees[object]:
    def decode_heads(arcs: object) -> "_core.BatchResult":
        heads: _core.BatchResult = decode_arcs(arcs, lengths, options, check=check)
        return heads

    scores = collect_scores(scores)
    if kernels := try_create_label_kernels(scores, lengths, differentiable=False):
        return _decode_with_kernels(kernels, decode_heads)
    if has_label_operators(scores):
        from fastparse.inference.autograd.decoding import decode_labelled_tensor

        return LabelledTrees(*decode_labelled_tensor(scores, lengths, options, check=check))
    return _decode_with_arrays(scores, decode_heads)


def sum_labelled(
    scores: object, lengths: object, options: TreeOptions, *, check: bool, marginals: bool
) -> object:
    """Compute the marginals, or else the log-partitions.

    If a likely arc has a huge score, they are computed again from compressed masks.
    """
    if is_only_batched(scores) and has_label_operators(scores):
        compute_batch = partial(sum_labelled, options=options, check=check, marginals=marginals)
        return call_unbatched(compute_batch, scores, convert_lengths(lengths), matrix_ndim=3)
    scores, needs_compression = collect_scores(scores), False

    def sum_trees(arcs: object) -> "_core.BatchResult":
        result: _core.BatchResult = sum_arcs(
            arcs, lengths, options, check=check, marginals=marginals
        )
        return result

    def sum_and_detect_huge_scores(arcs: object) -> "_core.BatchResult":
        nonlocal needs_compression
        result = sum_trees(arcs)
        first = result[0] if type(result) is list and result else result
        if can_unwrap_values(first, may_synchronize=check):
            needs_compression = (
                _uses_huge_arc(arcs, result) if marginals else has_huge_log_partition(result)
            )
        return result

    compute = _compute_marginals if marginals else _compute_log_partitions
    result = compute(scores, lengths, sum_and_detect_huge_scores)
    if not needs_compression:
        return result
    inputs = _LabelledInput(scores)
    is_per_matrix = inputs.is_list and lengths is not None
    array_lengths = (
        call_on_values(read_lengths, lengths) if is_per_matrix else [lengths] * len(inputs.arrays)
    )
    compressed = [
        compress_masks(*pair)[0] for pair in zip(inputs.arrays, array_lengths, strict=True)
    ]
    precise = compute(inputs.restore_form(compressed), lengths, sum_trees)
    if marginals:
        pairs = zip(inputs.split_result(precise), inputs.arrays, strict=True)
        return inputs.format_results([convert_dtype(cells, array.dtype) for cells, array in pairs])
    if is_tensor(precise) and is_tensor(result):
        return restore_huge_results(precise, result)
    return inputs.backend.convert_result(restore_huge_results(to_numpy(precise), to_numpy(result)))


def compute_arc_logsumexp[A: (np.ndarray, "Tensor")](scores: A, lengths: object) -> A:
    """Compute only the arc scores of `sum_labels`, with the kernel if possible."""
    if is_tensor(scores) and has_label_operators(scores):
        return _sum_tensor_labels(scores, lengths)
    if not (kernels := try_create_label_kernels(scores, lengths, differentiable=True)):
        return sum_labels(scores)[0]
    arcs: A = kernels.compute_arc_logsumexp()
    return arcs


def distribute_marginals[A: (np.ndarray, "Tensor")](
    scores: A, lengths: object, arc_marginals: A
) -> A:
    """Distribute each arc's probability over its labels, with derivatives for tensors."""
    if is_tensor(scores) and has_label_operators(scores):
        from fastparse.inference.autograd.label_sums import distribute_over_labels

        return distribute_over_labels(scores, lengths, arc_marginals)
    return compute_label_marginals(arc_marginals, *sum_labels(scores)[1:])


def _decode_with_kernels(kernels: LabelKernels, decode_heads: TreeKernel) -> LabelledTrees[object]:
    heads = decode_heads(kernels.native.max_over_labels())
    return LabelledTrees(kernels.backend.convert_result(heads), kernels.select_best_labels(heads))


def _decode_with_arrays(scores: object, decode_heads: TreeKernel) -> LabelledTrees[object]:
    inputs = _LabelledInput(scores)
    arcs = inputs.restore_form([compute_best_label_scores(array) for array in inputs.arrays])
    rows = inputs.split_result(decode_heads(arcs))
    labels = [
        select_best_labels(inputs.crop_padding(array, row), row)
        for array, row in zip(inputs.arrays, rows, strict=True)
    ]
    return LabelledTrees(inputs.format_results(rows), inputs.format_results(labels))


def _sum_tensor_labels(scores: "Tensor", lengths: object) -> "Tensor":
    from fastparse.inference.autograd.label_sums import sum_tensor_labels

    return sum_tensor_labels(scores, lengths)


def _compute_marginals(scores: object, lengths: object, sum_trees: TreeKernel) -> object:
    if kernels := try_create_label_kernels(scores, lengths, differentiable=True):
        return kernels.compute_label_marginals(sum_trees(kernels.native.logsumexp_over_labels()))
    inputs = _LabelledInput(scores)
    array_lengths = None if inputs.is_list else lengths
    arcs = [compute_arc_logsumexp(array, array_lengths) for array in inputs.arrays]
    arc_marginals = inputs.split_result(sum_trees(inputs.restore_form(arcs)))
    marginals = [
        distribute_marginals(inputs.crop_padding(array, cells), array_lengths, cells)
        for array, cells in zip(inputs.arrays, arc_marginals, strict=True)
    ]
    return inputs.format_results(marginals)


def _compute_log_partitions(scores: object, lengths: object, sum_trees: TreeKernel) -> object:
    """Arc scores are float64, so the results are rounded to the dtype that `scores` calls for."""
    if kernels := try_create_label_kernels(scores, lengths, differentiable=True):
        log_partitions = sum_trees(kernels.native.logsumexp_over_labels())
        return kernels.backend.convert_result(
            _round_log_partitions(log_partitions, kernels.native.dtype.itemsize)
        )
    if has_label_operators(scores):
        log_partitions = sum_trees(_sum_tensor_labels(scores, lengths))
        return _round_log_partitions(log_partitions, 4 if has_float32_results(scores) else 8)
    inputs = _LabelledInput(scores)
    array_lengths = None if inputs.is_list else lengths
    arcs = [compute_arc_logsumexp(array, array_lengths) for array in inputs.arrays]
    log_partitions = sum_trees(inputs.restore_form(arcs))
    itemsize = max([array.dtype.itemsize for array in inputs.arrays] or [8])
    return inputs.backend.convert_result(_round_log_partitions(log_partitions, itemsize))


def _round_log_partitions(log_partitions: object, itemsize: int) -> object:
    if itemsize == 8:
        return log_partitions
    return (
        log_partitions.float()
        if is_tensor(log_partitions)
        else np.asarray(log_partitions, np.float32)
    )


def _uses_huge_arc(arcs: object, marginals: object) -> bool:
    """Both arguments are one array, or both are lists."""
    if not (isinstance(arcs, list) and isinstance(marginals, list)):
        return has_huge_value(arcs, marginals)
    if not marginals:
        return False
    cropped = [x[:size, :size] for x, size in zip(arcs, map(len, marginals), strict=True)]
    if not is_tensor(marginals[0]):
        return has_huge_value(*(np.concatenate(xs, axis=None) for xs in (cropped, marginals)))
    concatenate = get_namespace(marginals[0]).cat
    return has_huge_value(*(concatenate([x.flatten() for x in xs]) for xs in (cropped, marginals)))

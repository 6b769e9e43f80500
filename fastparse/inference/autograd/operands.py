"""Converts scores and lengths to the tensors that operators take, and those to a `ScoreBatch`."""

import functools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from fastparse.arrays.backends import get_backend
from fastparse.arrays.dtypes import convert_to_float64, has_float32_results, has_kernel_dtype
from fastparse.arrays.score_batch import ScoreBatch, read_packed, read_scores
from fastparse.inference.padding import convert_lengths, read_list_lengths


def convert_to_operands(
    scores: object, lengths: object
) -> tuple[Tensor, Tensor | None, list[int] | None]:
    """Return scores and lengths as tensors. A list is packed, and also returns its word counts."""
    if isinstance(scores, Tensor) and scores.ndim in (2, 3):
        return scores, convert_lengths(lengths), None
    assert isinstance(scores, (list, tuple, Tensor))
    word_counts = read_list_lengths(scores, lengths)
    # Even a slice of the whole matrix would have a backward pass.
    vectors = [
        torch.as_tensor(matrix if matrix.shape[0] == n + 1 else matrix[: n + 1, : n + 1]).flatten()
        for matrix, n in zip(scores, word_counts, strict=True)
    ]
    with torch.autocast(vectors[0].device.type, enabled=False):
        packed = torch.cat(vectors)
    packed = packed if has_kernel_dtype(packed) else convert_to_float64(packed)
    return packed, torch.tensor(word_counts, device="cpu"), word_counts


def read_operands(scores: Tensor, lengths: Tensor | None) -> ScoreBatch:
    """Results for packed scores stay packed."""
    if scores.ndim == 1:
        return ScoreBatch(read_packed([scores], lengths), get_backend(scores))
    return read_scores(scores, lengths, keep_lengths_on_device=True)


def allocate_result(scores: Tensor, shape: Sequence[int]) -> Tensor:
    return scores.new_empty(
        shape, dtype=torch.float32 if has_float32_results(scores) else torch.float64
    )


def allocate_sums(
    scores: Tensor, lengths: Tensor | None, *, with_cell_output: bool
) -> tuple[Tensor, Tensor]:
    """Allocate a value per sentence, and a value per score or an empty tensor."""
    batch_shape = lengths.shape if scores.ndim == 1 and lengths is not None else scores.shape[:-2]
    cell_shape = scores.shape if with_cell_output else [0]
    return allocate_result(scores, batch_shape), allocate_result(scores, cell_shape)


def add_terms(terms: Iterable[Tensor]) -> Tensor:
    """Add at least one tensor, without the copy that `sum` makes."""
    return functools.reduce(torch.add, terms)


def multiply_cells(weights: Tensor, direction: Tensor) -> Tensor:
    """Multiply elementwise. An unused cell has weight 0, and may have any `direction`, even NaN."""
    return weights * direction.where((weights != 0) | direction.isfinite(), 0).to(weights.dtype)


def dot_sentences(weights: Tensor, direction: Tensor, lengths: Tensor) -> Tensor:
    """Sum `multiply_cells` over each sentence. `lengths` is read only for packed cells."""
    products = multiply_cells(weights, direction)
    if products.ndim > 1:
        return products.sum((-2, -1))
    cell_counts = (lengths.to(products.device, non_blocking=True) + 1) ** 2
    sentences = torch.repeat_interleave(cell_counts, output_size=products.shape[0])
    return products.new_zeros(lengths.shape).index_add(0, sentences, products)


def scale_sentences(cells: Tensor, factors: Tensor, lengths: Tensor) -> Tensor:
    """Multiply each sentence's cells by its factor. `lengths` is read only for packed cells."""
    if cells.ndim == 3:
        return cells * factors.view(-1, 1, 1)
    if cells.ndim == 2:
        return cells * factors
    cell_counts = (lengths.to(cells.device, non_blocking=True) + 1) ** 2
    return cells * factors.repeat_interleave(cell_counts, output_size=cells.shape[0])

"""Fixed and forbidden arcs, as -inf in a copy of the scores."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

import numpy as np

from fastparse.arrays.backends import TORCH, get_namespace, is_array, is_tensor
from fastparse.arrays.conversion import convert_like, create_range, to_numpy
from fastparse.arrays.tracing import needs_torch
from fastparse.arrays.types import (
    ArrayInput,
    FloatArray,
    Integers,
    NestedList,
    SupportsDLPack,
)
from fastparse.inference.padding import read_padded_positions
from fastparse.inference.xla.detection import has_tracer

if TYPE_CHECKING:
    from torch import Tensor

type FixedHeads = Integers | Sequence[Integers | None] | None
type ForbiddenArcs = ArrayInput | NestedList[ArrayInput | bool | None] | None


class _RestrictKeywords(TypedDict, total=False):
    fixed: FixedHeads
    forbidden: ForbiddenArcs
    labelled: bool


# A tensor also satisfies SupportsDLPack, so the order of these overloads matters.
@overload
def restrict(scores: "Tensor", **keywords: Unpack[_RestrictKeywords]) -> "Tensor": ...  # type: ignore[overload-overlap]
@overload
def restrict(
    scores: SupportsDLPack | NestedList[float], **keywords: Unpack[_RestrictKeywords]
) -> FloatArray: ...
@overload
def restrict(  # type: ignore[overload-overlap]
    scores: "Sequence[Tensor]", **keywords: Unpack[_RestrictKeywords]
) -> "list[Tensor]": ...
@overload
def restrict(
    scores: Sequence[SupportsDLPack], **keywords: Unpack[_RestrictKeywords]
) -> list[FloatArray]: ...
def restrict(
    scores: object,
    *,
    fixed: FixedHeads = None,
    forbidden: ForbiddenArcs = None,
    labelled: bool = False,
) -> object:
    """Copy scores, with -inf on every arc that `fixed` or `forbidden` excludes.

    The result can be passed to any other function. Gradients pass through the remaining arcs.

    Args:
        scores: `[..., dependent, head]`: one matrix, a padded batch or a list of matrices.
        fixed: Integers `[..., position]`, laid out as `decode` returns heads. A word with a
            negative entry is free, and any other word keeps only that head. For a list of matrices,
            a list with an entry per matrix.
        forbidden: A boolean array that broadcasts to `[..., dependent, head]`, true on the arcs to
            exclude. For a list of matrices, a list with an entry per matrix.
        labelled: Whether `scores` has a last axis of labels. All labels of an arc are excluded.

    Returns:
        Scores of the same shape and form: a tensor for a tensor, and otherwise a NumPy array.

    Raises:
        ValueError: The matrices are not square, or `fixed` or `forbidden` does not fit their shape.
        TypeError: `fixed` is not integers, `forbidden` is not boolean, or JAX traces an argument.
    """
    if has_tracer(scores, fixed, forbidden):
        raise TypeError(
            "restrict takes concrete arrays, got a JAX tracer;"
            " use jnp.where(forbidden, -jnp.inf, scores) under a transform"
        )
    if isinstance(scores, list | tuple) and all(is_array(matrix) for matrix in scores):
        return restrict_matrices(scores, fixed=fixed, forbidden=forbidden, labelled=labelled)
    return _restrict_input(scores, fixed, forbidden, labelled=labelled)


@overload
def restrict_matrices(
    matrices: "Sequence[Tensor]", *, fixed: object, forbidden: object, labelled: bool
) -> "list[Tensor]": ...
@overload
def restrict_matrices(
    matrices: Sequence[object], *, fixed: object, forbidden: object, labelled: bool
) -> Sequence[object]: ...
def restrict_matrices(
    matrices: Sequence[object], *, fixed: object, forbidden: object, labelled: bool
) -> Sequence[object]:
    """`fixed` and `forbidden` are None, or have an entry per matrix."""
    restrictions = [
        _read_entries(fixed, len(matrices), "fixed"),
        _read_entries(forbidden, len(matrices), "forbidden"),
    ]
    views = _view_in_numpy(matrices, *restrictions)
    results = [
        _restrict_input(matrix, heads, mask, labelled=labelled)
        for matrix, heads, mask in zip(*(views or (matrices, *restrictions)), strict=True)
    ]
    return [TORCH.convert_result(result) for result in results] if views else results


def restrict_array[A: (np.ndarray, "Tensor")](
    scores: A, *, fixed: object = None, forbidden: object = None, labelled: bool = False
) -> A:
    shape = tuple(scores.shape[: scores.ndim - labelled])
    if len(shape) not in (2, 3) or shape[-1] != shape[-2]:
        raise ValueError(f"scores must be square matrices, got shape {tuple(scores.shape)}")
    xp, masks = get_namespace(scores), []
    if fixed is not None:
        heads = read_padded_positions(fixed, shape[:-1], scores, "fixed heads")
        is_other_head = heads[..., None] != create_range(shape[-1], heads)
        masks.append(is_other_head & (heads >= 0)[..., None])
    if forbidden is not None:
        mask = convert_like(forbidden, scores)
        if mask.dtype != xp.bool:
            raise TypeError(f"forbidden must be boolean, got {mask.dtype}")
        sizes = zip(reversed(mask.shape), reversed(shape), strict=False)
        if mask.ndim > len(shape) or any(mask_size not in (1, size) for mask_size, size in sizes):
            raise ValueError(f"forbidden must broadcast to {shape}, got shape {tuple(mask.shape)}")
        masks.append(mask)
    if not masks:
        return scores.clone() if is_tensor(scores) else scores.copy()
    for mask in masks:
        scores = xp.where(mask[..., None] if labelled else mask, -np.inf, scores)
    return scores


def _read_entries(values: object, matrix_count: int, name: str) -> Sequence[object]:
    if values is None:
        return [None] * matrix_count
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must have one entry for each matrix, got {type(values).__name__}")
    if len(entries := list(values)) != matrix_count:
        raise ValueError(
            f"{name} must have one entry for each of the {matrix_count} matrices,"
            f" got {len(entries)}"
        )
    return entries


def _restrict_input(scores: object, fixed: object, forbidden: object, *, labelled: bool) -> object:
    if not is_tensor(scores):
        return restrict_array(to_numpy(scores), fixed=fixed, forbidden=forbidden, labelled=labelled)
    if not (scores.is_floating_point() or scores.is_complex()):
        scores = scores.double()  # Combined with -inf, torch would round integers to float32.
    return restrict_array(scores, fixed=fixed, forbidden=forbidden, labelled=labelled)


def _view_in_numpy(
    matrices: Sequence[object], *restrictions: Sequence[object]
) -> list[list[object]] | None:
    """View tensors that need no gradient, and their rules. NumPy is faster on small matrices."""
    if not matrices or not is_tensor(matrices[0]) or needs_torch(matrices, differentiable=True):
        return None
    tensor_type: type[Tensor] = get_namespace(matrices[0]).Tensor
    if any(type(x) is not tensor_type or not x.is_floating_point() for x in matrices):
        return None
    try:
        return [
            [x.numpy() if type(x) is tensor_type else x for x in items]
            for items in (matrices, *restrictions)
        ]
    except (RuntimeError, TypeError):  # NumPy cannot view GPU memory or bfloat16.
        return None

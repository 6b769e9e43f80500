"""The operators for sums over projective trees with sibling scores, and for their derivatives."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from fastparse.arrays.dtypes import has_float32_results
from fastparse.arrays.options import TreeOptions, resolve_tree_options
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.arrays.tracing import needs_torch
from fastparse.inference.autograd.definition import (
    AutogradContext,
    Definition,
    Derivatives,
    OperatorPair,
)
from fastparse.inference.autograd.operands import add_terms, multiply_cells
from fastparse.inference.kernels import sum_sibling_batch
from fastparse.inference.padding import convert_lengths

type _Directions = Sequence[Tensor | None]  # Of arcs and of siblings. None is zero.


class _SiblingContext(AutogradContext, Protocol):
    has_marginals: bool


def sum_sibling_tensors(
    arcs: object,
    siblings: object,
    lengths: object,
    options: TreeOptions,
    *,
    check: bool,
    marginals: bool,
) -> tuple[Tensor, ...]:
    """`sum_sibling_batch` with derivatives. At least one of `arcs` and `siblings` is a tensor."""
    tensors = [scores for scores in (arcs, siblings) if isinstance(scores, Tensor)]
    if not any(needs_torch(tensor, lengths, differentiable=True) for tensor in tensors):
        batch = read_padded_scores(arcs, siblings, lengths)
        return sum_sibling_batch(batch, options, check=check, marginals=marginals)
    arcs, siblings = (torch.as_tensor(x, device=tensors[0].device) for x in (arcs, siblings))
    # The caller may modify `lengths` before the backward pass.
    counts = lengths.clone() if isinstance(lengths, Tensor) else convert_lengths(lengths)
    marginals = marginals or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
    # The host validates the lengths of a wide batch, so no call is declared capturable.
    outputs: tuple[Tensor, ...] = SIBLING_SUM_OPERATORS.call(
        arcs, counts, siblings, options.single_root, check, marginals, check=True
    )
    return outputs


def multiply_sibling_hessian(
    arcs: Tensor, siblings: Tensor, lengths: object, directions: _Directions, options: TreeOptions
) -> tuple[Tensor, ...]:
    """Compute the marginals' derivative along `directions`. By symmetry, it is their gradient."""
    filled = [
        torch.zeros(x.shape, dtype=torch.float64, device=x.device)
        if direction is None
        else direction
        for x, direction in zip((arcs, siblings), directions, strict=True)
    ]
    products: tuple[Tensor, ...] = SIBLING_DERIVATIVE_OPERATORS.call(
        arcs, convert_lengths(lengths), siblings, *filled, options.single_root, check=True
    )
    return products


def _run_sum(
    arcs: Tensor,
    lengths: Tensor | None,
    siblings: Tensor,
    single_root: bool,
    check: bool,
    with_marginals: bool,
) -> tuple[Tensor, ...]:
    batch = read_padded_scores(arcs, siblings, lengths)
    options = resolve_tree_options(projective=True, single_root=single_root)
    totals, *cells = sum_sibling_batch(batch, options, check=check, marginals=with_marginals)
    return totals, *[totals.new_empty(0) if x is None else x for x in cells]


def _allocate(arcs: Tensor, siblings: Tensor, *shapes: Sequence[int]) -> tuple[Tensor, ...]:
    dtype = (
        torch.float32
        if has_float32_results(arcs) and has_float32_results(siblings)
        else torch.float64
    )
    return tuple([arcs.new_empty(shape, dtype=dtype) for shape in shapes])


def _fake_sum(arcs: Tensor, _: object, siblings: Tensor, *flags: bool) -> tuple[Tensor, ...]:
    shapes = [x.shape if flags[-1] else (0,) for x in (arcs, siblings)]
    return _allocate(arcs, siblings, arcs.shape[:-2], *shapes)


def _save_sum(
    ctx: _SiblingContext,
    inputs: tuple[Tensor, Tensor | None, Tensor, bool, bool, bool],
    output: Sequence[Tensor],
) -> tuple[Tensor | None, ...]:
    ctx.options = resolve_tree_options(projective=True, single_root=inputs[3])
    ctx.has_marginals = inputs[5]
    return *inputs[:3], *output[1:]


def _get_marginals(ctx: _SiblingContext, saved: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the saved marginals, or compute them if the forward pass did not."""
    arcs, lengths, siblings, *cells = saved
    if ctx.has_marginals:
        return cells
    return sum_sibling_tensors(arcs, siblings, lengths, ctx.options, check=False, marginals=True)[
        1:
    ]


def _backpropagate_sum(
    ctx: _SiblingContext, grad_totals: Tensor | None, *grad_marginals: Tensor | None
) -> tuple[Tensor | None, ...]:
    saved, terms = ctx.saved_tensors, []
    arcs, lengths, siblings = saved[:3]
    if grad_totals is not None:
        arc_marginals, sibling_marginals = _get_marginals(ctx, saved)
        scale = grad_totals[..., None, None]
        terms.append([arc_marginals * scale, sibling_marginals * scale[..., None]])
    if ctx.has_marginals and any(gradient is not None for gradient in grad_marginals):
        terms.append(
            [*multiply_sibling_hessian(arcs, siblings, lengths, grad_marginals, ctx.options)]
        )
    if not terms:
        return (None,) * 6
    gradients = [add_terms(addends) for addends in zip(*terms, strict=True)]
    return gradients[0], None, gradients[1], None, None, None


def _push_forward_sum(
    ctx: _SiblingContext, saved: Sequence[Tensor], *tangents: Tensor | None
) -> tuple[Tensor, ...]:
    (arcs, lengths, siblings), directions = saved[:3], (tangents[0], tangents[2])
    total_tangents = add_terms(
        multiply_cells(cells, direction).flatten(arcs.ndim - 2).sum(-1)
        for cells, direction in zip(_get_marginals(ctx, saved), directions, strict=True)
        if direction is not None
    )
    if not ctx.has_marginals:
        return total_tangents, *_allocate(arcs, siblings, [0], [0])
    products = multiply_sibling_hessian(arcs, siblings, lengths, directions, ctx.options)
    return total_tangents, *products


SIBLING_SUM_OPERATORS = OperatorPair(
    "sum_sibling_trees",
    Definition(
        "(Tensor scores, Tensor? lengths, Tensor siblings, bool single_root, bool check,"
        " bool with_marginals) -> (Tensor, Tensor, Tensor)",
        _run_sum,
        _fake_sum,
        Derivatives(_save_sum, _backpropagate_sum, _push_forward_sum),
    ),
)


def _run_derivative(
    arcs: Tensor,
    lengths: Tensor | None,
    siblings: Tensor,
    arc_direction: Tensor,
    sibling_direction: Tensor,
    single_root: bool,
) -> tuple[Tensor, ...]:
    return sum_sibling_batch(
        read_padded_scores(arcs, siblings, lengths),
        resolve_tree_options(projective=True, single_root=single_root),
        check=False,
        marginals=True,
        direction=(arc_direction, sibling_direction),
    )[1:]


def _fake_derivative(arcs: Tensor, _: object, siblings: Tensor, *__: object) -> tuple[Tensor, ...]:
    return _allocate(arcs, siblings, arcs.shape, siblings.shape)


def _reject_derivative(*_: object) -> None:
    raise RuntimeError(
        "with siblings, marginals can be differentiated once, and log_partition twice"
    )


SIBLING_DERIVATIVE_OPERATORS = OperatorPair(
    "differentiate_sibling_marginals",
    Definition(
        "(Tensor scores, Tensor? lengths, Tensor siblings, Tensor arc_direction,"
        " Tensor sibling_direction, bool single_root) -> (Tensor, Tensor)",
        _run_derivative,
        _fake_derivative,
        Derivatives(lambda *_: (), _reject_derivative, _reject_derivative),
    ),
)

"""The operator `fastparse::compute_crf_loss`."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from fastparse import _core
from fastparse.arrays.options import TREE_OPTIONS, TreeOptions
from fastparse.inference.autograd.definition import (
    AutogradContext,
    Definition,
    Derivatives,
    OperatorPair,
)
from fastparse.inference.autograd.operands import (
    allocate_result,
    allocate_sums,
    convert_to_operands,
    dot_sentences,
    read_operands,
    scale_sentences,
)
from fastparse.inference.autograd.sums import NO_MARGINALS, call_sum_operator, multiply_hessian
from fastparse.inference.autograd.totals import compute_eager_totals
from fastparse.inference.padding import convert_lengths, pack_positions, read_padded_positions
from fastparse.inference.restriction import restrict_array

_CHECK_LEVELS = tuple(_core.LossCheck)


class _LossContext(AutogradContext, Protocol):
    has_gradient: bool


def compute_tensor_losses(
    scores: object,
    heads: object,
    lengths: object,
    options: TreeOptions,
    *,
    check_level: _core.LossCheck,
) -> Tensor:
    """Compute the unlabelled loss of a tensor or a list of tensors."""
    tensor, counts, word_counts = convert_to_operands(scores, lengths)
    if word_counts is not None:
        heads = pack_positions(heads, word_counts, tensor, "heads")
    elif not (
        isinstance(heads, Tensor)
        and heads.dtype == torch.int64
        and heads.device == tensor.device
        and heads.shape == tensor.shape[:-1]
    ):
        heads = read_padded_positions(heads, tensor.shape[:-1], tensor, "heads")
    level = int(check_level)
    settings = options.projective, options.single_root, True, level
    if (
        losses := compute_eager_totals(tensor, (LOSS_OPERATORS, (counts, heads), settings))
    ) is None:
        return _call_loss_operator(tensor, counts, heads, options, level, needs_gradient=False)[0]
    return losses


def compute_loss_and_gradient(
    scores: Tensor, heads: Tensor, lengths: object, options: TreeOptions
) -> tuple[Tensor, Tensor]:
    """Compute the unchecked loss of a padded batch and its gradient. Both are differentiable."""
    return _call_loss_operator(
        scores, convert_lengths(lengths), heads, options, 0, needs_gradient=True
    )


def _call_loss_operator(
    scores: Tensor,
    lengths: Tensor | None,
    heads: Tensor,
    options: TreeOptions,
    check_level: int,
    *,
    needs_gradient: bool,
) -> tuple[Tensor, Tensor]:
    settings = options.projective, options.single_root, needs_gradient, check_level
    outputs: tuple[Tensor, Tensor] = LOSS_OPERATORS.call(
        scores, lengths, heads, *settings, check=check_level != 0
    )
    return outputs


def _run_loss(
    scores: Tensor,
    lengths: Tensor | None,
    heads: Tensor,
    projective: bool,
    single_root: bool,
    needs_gradient: bool,
    check_level: int,
) -> tuple[Tensor, Tensor]:
    """Return the losses, and their gradient or an empty tensor."""
    batch = read_operands(scores, lengths)
    losses, gradient = _core.compute_crf_loss(
        batch.native,
        TREE_OPTIONS[projective][single_root],
        heads.contiguous() if batch.native.device else heads.numpy(force=True),
        with_gradient=needs_gradient,
        check=_CHECK_LEVELS[check_level],
    )
    convert = batch.backend.convert_result
    return convert(losses), convert(gradient) if needs_gradient else allocate_result(scores, [0])


def _fake_loss(scores: Tensor, lengths: Tensor | None, *others: object) -> tuple[Tensor, Tensor]:
    *_, needs_gradient, _ = others
    return allocate_sums(scores, lengths, with_cell_output=bool(needs_gradient))


def _request_gradient(*inputs: object) -> tuple[object, ...]:
    return *inputs[:-2], True, inputs[-1]


def _save_loss(
    ctx: _LossContext,
    inputs: tuple[Tensor, Tensor | None, Tensor, bool, bool, bool, int],
    output: tuple[Tensor, Tensor],
) -> tuple[Tensor | None, ...]:
    scores, lengths, heads, projective, single_root, ctx.has_gradient, _ = inputs
    ctx.options = TREE_OPTIONS[projective][single_root]
    return scores, lengths, heads, output[1]


def _backpropagate_loss(
    ctx: _LossContext, grad_losses: Tensor | None, grad_gradient: Tensor | None
) -> tuple[Tensor | None, ...]:
    saved, result = ctx.saved_tensors, None
    if grad_losses is not None:
        result = scale_sentences(_get_gradient(ctx, saved), grad_losses, saved[1])
    if grad_gradient is not None and ctx.has_gradient:
        product = _multiply_loss_hessian(saved, grad_gradient, ctx.options)
        result = product if result is None else result + product
    return result, None, None, None, None, None, None


def _push_forward_loss(
    ctx: _LossContext, saved: Sequence[Tensor], tangent: Tensor, *_: None
) -> tuple[Tensor, Tensor]:
    loss_tangents = dot_sentences(_get_gradient(ctx, saved), tangent, saved[1])
    if not ctx.has_gradient:
        return loss_tangents, allocate_result(saved[0], [0])
    return loss_tangents, _multiply_loss_hessian(saved, tangent, ctx.options)


def _get_gradient(ctx: _LossContext, saved: Sequence[Tensor]) -> Tensor:
    """Return the saved gradient, or compute it if the forward pass did not."""
    scores, lengths, heads, gradient = saved
    if ctx.has_gradient:
        return gradient
    return _call_loss_operator(scores, lengths, heads, ctx.options, 0, needs_gradient=True)[1]


def _multiply_loss_hessian(
    saved: Sequence[Tensor], direction: Tensor, options: TreeOptions
) -> Tensor:
    """The loss is log Z minus the log Z of the trees that have the known heads."""
    scores, lengths, heads, _ = saved
    if scores.ndim == 1:
        sizes = lengths.to(scores.device, non_blocking=True) + 1
        row_sizes = sizes.repeat_interleave(sizes, output_size=heads.shape[0])
        rows = torch.repeat_interleave(row_sizes, output_size=scores.shape[0])
        row_offsets = row_sizes.cumsum(0) - row_sizes
        columns = torch.arange(scores.shape[0], device=scores.device) - row_offsets[rows]
        restricted = scores.masked_fill((heads[rows] >= 0) & (heads[rows] != columns), -torch.inf)
    else:
        restricted = restrict_array(scores, fixed=heads)
    # A sentence with impossible heads has a gradient of 0, like one whose heads are all unknown.
    log_partitions, _ = call_sum_operator(
        restricted.detach(), lengths, options, marginals_mode=NO_MARGINALS
    )
    is_unrestricted = scale_sentences(torch.ones_like(scores), log_partitions.isnan(), lengths) > 0
    restricted = scores.where(is_unrestricted, restricted)
    product = multiply_hessian(scores, lengths, direction, options)
    return product - multiply_hessian(restricted, lengths, direction, options)


LOSS_OPERATORS = OperatorPair(
    "compute_crf_loss",
    Definition(
        "(Tensor scores, Tensor? lengths, Tensor heads, bool projective, bool single_root,"
        " bool needs_gradient, SymInt check) -> (Tensor, Tensor)",
        _run_loss,
        _fake_loss,
        Derivatives(_save_loss, _backpropagate_loss, _push_forward_loss, _request_gradient),
    ),
)

"""A short path for a value per sentence whose kernel also returns its gradient.

For one sentence, autograd takes longer than the kernel, and its time grows with each input and
output. So the function here has one of each.
"""

from typing import Protocol

import torch
from torch import Tensor

from fastparse.arrays.tracing import has_tangent, is_transformed
from fastparse.inference.autograd.definition import AutogradContext, OperatorPair
from fastparse.inference.autograd.operands import scale_sentences

# An operator, its tensors after the scores, and its other inputs when it returns the gradient.
type _Call = tuple[OperatorPair, tuple[Tensor | None, ...], tuple[object, ...]]


class _TotalsContext(AutogradContext, Protocol):
    call: _Call


def compute_eager_totals(scores: Tensor, call: _Call) -> Tensor | None:
    """Return the operator's first output, or None unless only eager autograd observes the call."""
    needs_gradient = scores.requires_grad and torch.is_grad_enabled()
    if not needs_gradient or is_transformed(scores, *call[1]) or has_tangent(scores):
        return None
    try:
        totals: Tensor = _Totals.apply(scores, call)
    except RuntimeError:  # A `vmap` that batches no input rejects the function.
        return None
    return totals


class _Totals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _TotalsContext, scores: Tensor, call: _Call) -> Tensor:
        operators, tensors, settings = ctx.call = call
        outputs: tuple[Tensor, Tensor] = operators.kernel(scores, *tensors, *settings)
        ctx.save_for_backward(outputs[1], scores, *tensors)
        return outputs[0]

    @staticmethod
    def backward(ctx: _TotalsContext, grad_totals: Tensor) -> tuple[Tensor, None]:
        gradient, *tensors = ctx.saved_tensors
        if torch.is_grad_enabled():  # The saved gradient is not differentiable.
            operators, _, settings = ctx.call
            gradient = operators.call(*tensors, *settings, check=False)[1]
        return scale_sentences(gradient, grad_totals, tensors[1]), None

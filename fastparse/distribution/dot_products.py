"""Per-sentence dot products of weights and scores, in which masks cancel exactly.

Each operand is a sequence of `[sentence, ...]` tensors: one for arcs, and optionally one for
siblings.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# In float64, a score of this magnitude amplifies a marginal's rounding error to about 1e-7.
MASK_MODULUS = 2.0**30
# A bound on the total rounding error of float64 marginals, per position.
MARGINAL_ERROR = 1e-12


def compute_dot_products(weights: Sequence[Tensor], scores: Sequence[Tensor]) -> Tensor:
    first, *rest = ((x * y).sum(_get_inner_axes(x)) for x, y in zip(weights, scores, strict=True))
    return sum(rest, first)


def compute_cancelling_dot_products(
    weights: Sequence[Tensor], scores: Sequence[Tensor], is_exact: Tensor | None = None
) -> tuple[Tensor, Sequence[Tensor]]:
    """Compute dot products in which masks that cancel up to rounding error cancel exactly.

    Args:
        weights: float64 tensors.
        scores: Tensors of the same dtype and shapes. They are ignored where the weight is 0.
        is_exact: Boolean `[sentence]`: where even a tiny weight on a mask is not rounding error.

    Returns:
        The dot products, and the scores that they used: 0 where the weight is 0, and modulo
        `MASK_MODULUS` in the sentences whose masks cancel.
    """
    scores = [score.where(weight != 0, 0) for weight, score in zip(weights, scores, strict=True)]
    quotients = [score.div(MASK_MODULUS, rounding_mode="trunc") for score in scores]
    first, *rest = (torch.linalg.vector_norm(x, math.inf, _get_inner_axes(x)) for x in quotients)
    error_bound = sum(rest, first) * (MARGINAL_ERROR * scores[0].shape[-1])
    is_cancelled = compute_dot_products(weights, quotients).abs() < error_bound
    if is_exact is not None:
        is_cancelled = is_cancelled & ~is_exact
    scores = [
        score.sub(quotient, alpha=MASK_MODULUS).where(view_per_sentence(is_cancelled, score), score)
        for score, quotient in zip(scores, quotients, strict=True)
    ]
    return compute_dot_products(weights, scores), scores


def view_per_sentence(values: Tensor, target: Tensor) -> Tensor:
    """View `[sentence]` values so that they broadcast against `target`."""
    return values.view(-1, *[1] * (target.ndim - 1))


def _get_inner_axes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(range(1, tensor.ndim))

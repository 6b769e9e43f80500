"""Entropies, cross-entropies and KL divergences of unlabelled trees, without GPU synchronization.

For any tree T, the cross-entropy H(p, q) is q's loss on T minus the dot product of q's scores with
(p's marginals - T's indicators). With q's best tree as T, the loss is small and comes from the loss
kernel. The dot product is computed in float64, where offsets cancel, and with exact cancellation of
masks. On the CPU, scores of moderate magnitude need no T. The gradient for p is one Hessian-vector
product.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastparse.arrays.types import Array
from fastparse.distribution import moderate_scores
from fastparse.distribution.dot_products import (
    MASK_MODULUS,
    compute_cancelling_dot_products,
    view_per_sentence,
)
from fastparse.distribution.losses import compute_losses
from fastparse.distribution.moderate_scores import ArcSums
from fastparse.distribution.potentials import TreePotentials
from fastparse.inference.autograd.loss import compute_loss_and_gradient

# Up to this many scores, torch uses one thread, and NumPy's lower cost per call makes it faster.
MAX_NUMPY_SIZE = 2**15


@dataclass(frozen=True, eq=False)
class _BestTree:
    """A distribution's best tree and its loss, in float64 and without autograd."""

    potentials: TreePotentials
    heads: Tensor
    loss: Tensor
    residuals: tuple[Tensor, ...]  # The marginals minus `indicators`: the gradient of `loss`.

    @cached_property
    def indicators(self) -> tuple[Tensor, ...]:
        return self.potentials.compute_indicators(self.heads)

    @cached_property
    def marginals(self) -> tuple[Tensor, ...]:
        return tuple(x + y for x, y in zip(self.residuals, self.indicators, strict=True))


class EntropyCache:
    """The intermediate results that all entropies and divergences of one distribution reuse."""

    def __init__(self, potentials: TreePotentials) -> None:
        self.potentials = potentials
        self._arc_sums: dict[torch.dtype, ArcSums] = {}

    @cached_property
    def best_tree(self) -> _BestTree:
        heads = self.potentials.decode_heads()
        potentials = self.potentials.with_dtype(torch.float64)
        if potentials.siblings is None:
            loss, gradient = compute_loss_and_gradient(
                potentials.arcs, heads, potentials.lengths, potentials.options
            )
            return _BestTree(potentials, heads, loss, (gradient,))
        marginals = potentials.compute_marginals()
        residuals = _subtract_tensors(marginals, potentials.compute_indicators(heads))
        return _BestTree(potentials, heads, compute_losses(potentials, heads), residuals)

    def get_arc_sums(self, dtype: torch.dtype) -> ArcSums:
        """Return sums in `dtype`, for potentials on the host without siblings."""
        if (sums := self._arc_sums.get(dtype)) is None:
            potentials = self.potentials
            arcs: Array = potentials.arcs
            arcs = arcs if arcs.dtype == dtype else potentials.arcs.to(dtype)
            if isinstance(arcs, Tensor) and arcs.numel() <= MAX_NUMPY_SIZE:
                arcs = arcs.numpy(force=True)
            sums = self._arc_sums[dtype] = moderate_scores.compute_arc_sums(
                arcs, potentials.lengths, potentials.options, check=potentials.check
            )
        return sums


class CrossEntropyResult(NamedTuple):
    """H(p, q), or KL(p || q), and the inputs of its gradient if those were requested."""

    value: Tensor
    # Finite, and equivalent to the scores of q, minus those of p for a divergence.
    directions: Sequence[Tensor] = ()
    marginals: tuple[Sequence[Tensor], Sequence[Tensor]] | None = None  # Of p and of q.
    is_infinite: Tensor | None = None


def compute_cross_entropy(p: EntropyCache, q: EntropyCache, *, subtract_entropy: bool) -> Tensor:
    """Return `[sentence]` values, differentiable in both arguments. For the entropy, `q is p`."""
    tensors = p.potentials.tensors if q is p else p.potentials.tensors + q.potentials.tensors
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        result: Tensor = _CrossEntropy.apply(p, q, subtract_entropy, *tensors)
        return result
    return evaluate_cross_entropy(
        p, q, subtract_entropy=subtract_entropy, with_gradient=False
    ).value


def evaluate_cross_entropy(
    p: EntropyCache, q: EntropyCache, *, subtract_entropy: bool, with_gradient: bool
) -> CrossEntropyResult:
    """Compute the value in the dtype of p. Autograd must not be recording p or q."""
    value, directions, marginals, is_infinite = _evaluate_term(p, q, with_gradient=with_gradient)
    if subtract_entropy:
        entropy = _evaluate_term(p, p, with_gradient=with_gradient)
        value = value - entropy.value
        directions = _subtract_tensors(directions, entropy.directions) if with_gradient else ()
    value, dtype = value.relu(), p.potentials.arcs.dtype
    value = value if value.dtype == dtype else value.to(dtype)
    return CrossEntropyResult(value, directions, marginals, is_infinite)


def maximize_gain(potentials: TreePotentials, gains: Sequence[Tensor]) -> Tensor:
    """Return the maximum total of `gains` over the trees that have a finite score."""
    restricted_gains = (
        gain.masked_fill(scores == -math.inf, -math.inf)
        for gain, scores in zip(gains, potentials.tensors, strict=True)
    )
    potentials = potentials.with_tensors(*restricted_gains).without_checks()
    return potentials.compute_tree_scores(potentials.decode_heads())


class _CrossEntropy(torch.autograd.Function):
    """`tensors` are those of p, followed by those of q unless `q is p`."""

    @staticmethod
    def forward(
        ctx: Any, p: EntropyCache, q: EntropyCache, subtract_entropy: bool, *tensors: Tensor
    ) -> Tensor:
        value, directions, marginals, is_infinite = evaluate_cross_entropy(
            p, q, subtract_entropy=subtract_entropy, with_gradient=True
        )
        ctx.save_for_backward(*tensors)
        ctx.state = p.potentials, q.potentials, subtract_entropy, directions, marginals, is_infinite
        return value

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        p, q, subtract_entropy, directions, marginals, is_infinite = ctx.state
        tensors, p_tensor_count = ctx.saved_tensors, len(p.tensors)
        needs_gradient, creates_graph = ctx.needs_input_grad[3:], torch.is_grad_enabled()
        if is_infinite is not None:
            output_gradient = output_gradient.masked_fill(is_infinite, 0)
        factors = -output_gradient
        if creates_graph:
            directions = _attach_gradient(directions, q.tensors, 1)
            directions = _attach_gradient(directions, p.tensors, -subtract_entropy)
        products: list[Tensor | None] = [None] * len(tensors)
        if any(needs_gradient[:p_tensor_count]):
            products[:p_tensor_count] = p.multiply_hessian(directions)
        if any(needs_gradient[p_tensor_count:]):
            if creates_graph:
                marginals = [x.without_checks().compute_marginals() for x in (p, q)]
            products[p_tensor_count:] = _subtract_tensors(*marginals)
        gradients = (None if x is None else x * view_per_sentence(factors, x) for x in products)
        return None, None, None, *gradients


def _evaluate_term(p: EntropyCache, q: EntropyCache, *, with_gradient: bool) -> CrossEntropyResult:
    if p.potentials.is_on_host and (
        result := _evaluate_cross_entropy_directly(p, q, with_gradient=with_gradient)
    ):
        return result
    p_best, q_best = p.best_tree, q.best_tree
    if q is p:
        expectation, scores = compute_cancelling_dot_products(
            p_best.residuals, p_best.potentials.tensors
        )
        return CrossEntropyResult(p_best.loss - expectation, scores)
    q_scores = q_best.potentials.tensors
    is_infinite, uses_mask = _find_excluded_trees(p_best.potentials, p_best.marginals, q_scores)
    # A mask can cancel only against a mask in q's best tree.
    best_has_mask = q_best.potentials.gather_scores(q_best.heads).abs().amax(-1) >= MASK_MODULUS
    expectation, scores = compute_cancelling_dot_products(
        _subtract_tensors(p_best.marginals, q_best.indicators),
        [tensor.nan_to_num(0, 0, 0) for tensor in q_scores],
        is_exact=uses_mask & ~best_has_mask,
    )
    value = q_best.loss - expectation
    value = value.masked_fill(is_infinite & ~value.isnan(), math.inf)
    return CrossEntropyResult(value, scores, (p_best.marginals, q_best.marginals), is_infinite)


def _evaluate_cross_entropy_directly(
    p: EntropyCache, q: EntropyCache, *, with_gradient: bool
) -> CrossEntropyResult | None:
    """Return q's log-partition minus its expected score, or None if that would be inaccurate."""
    p_arcs, q_arcs = p.potentials.arcs, q.potentials.arcs
    if p.potentials.siblings is not None or not p_arcs.numel():
        return None
    for dtype in (torch.float32, torch.float64):
        if dtype.itemsize < max(p_arcs.itemsize, q_arcs.itemsize):
            continue
        if not moderate_scores.has_moderate_totals(q_sums := q.get_arc_sums(dtype)):
            continue
        p_sums = p.get_arc_sums(dtype)
        if q is not p and moderate_scores.adds_mask(p_sums.scores, q_sums.scores):
            return None
        if (values := moderate_scores.compute_moderate_cross_entropies(p_sums, q_sums)) is None:
            continue
        if not with_gradient:
            return CrossEntropyResult(_view_as_tensor(values))
        # An unused mask could overflow the gradient.
        direction = torch.threshold_(q_arcs.to(dtype).nan_to_num(0, 0, 0), -MASK_MODULUS, 0)
        marginals = [_view_as_tensor(p_sums.marginals)], [_view_as_tensor(q_sums.marginals)]
        return CrossEntropyResult(_view_as_tensor(values), [direction], marginals)
    return None


def _view_as_tensor(array: Array) -> Tensor:
    return array if isinstance(array, Tensor) else torch.from_numpy(array)


def _find_excluded_trees(
    p: TreePotentials, p_marginals: Sequence[Tensor], q_scores: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return whether q forbids a tree of p, and whether it masks one of nonzero probability.

    Marginals cannot decide this: that of a rare arc underflows, and that of an unusable arc may be
    rounding error, which a mask would amplify. One decoding pass decides both, with gains of
    different magnitudes.
    """
    max_term_count = 2 * p.position_count
    gains = [
        (scores.abs() >= MASK_MODULUS)
        .float()
        .masked_fill_(marginals == 0, -max_term_count)
        .masked_fill_(scores == -math.inf, 2 * max_term_count**2)
        for marginals, scores in zip(p_marginals, q_scores, strict=True)
    ]
    total_gains = maximize_gain(p, gains)
    return total_gains > max_term_count, total_gains > 0


def _attach_gradient(
    values: Sequence[Tensor], inputs: Sequence[Tensor], derivative: int
) -> list[Tensor]:
    """Return `values`, with `derivative` added to their elementwise derivative in `inputs`."""
    zeros = ((x - x.detach()).nan_to_num(0) for x in inputs)
    return [value + derivative * zero for value, zero in zip(values, zeros, strict=True)]


def _subtract_tensors(
    minuends: Sequence[Tensor], subtrahends: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    return tuple(x - y for x, y in zip(minuends, subtrahends, strict=True))

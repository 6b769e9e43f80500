"""Cross-entropies with sibling scores, and their gradient, for unwrapped tensors on the host."""

from collections.abc import Sequence
from functools import reduce
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fastparse import _core
from fastparse.arrays import devices
from fastparse.arrays.backends import get_backend
from fastparse.arrays.dtypes import read_host_scores
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.arrays.tracing import is_transformed, needs_torch
from fastparse.inference.autograd.definition import AutogradContext
from fastparse.inference.autograd.sibling_sums import multiply_sibling_hessian, sum_sibling_tensors

# `_core.compute_expected_scores` returns NaN if a tree could use a score at or below this.
MASK_THRESHOLD = -(2.0**18)

type ScorePair = tuple[Tensor, Tensor]  # Arc scores and sibling scores.


class _SiblingContext(AutogradContext, Protocol):
    lengths: object
    is_self: list[bool]


def compute_sibling_cross_entropies(
    pair: ScorePair, other_pairs: Sequence[ScorePair], lengths: object, options: TreeOptions
) -> Tensor | None:
    """Compute `[other, sentence]` float64 cross-entropies without forming the n³ marginals.

    An item of `other_pairs` that is `pair` itself yields the entropy.

    Returns:
        None if the general method is needed: the dtypes differ, the call is traced, a sentence is
        invalid or has masks that matter, or the scores are on a GPU, where testing for the last two
        would synchronize.
    """
    pairs = pair, *other_pairs
    tensors = [tensor for scores in pairs for tensor in scores]
    if len({tensor.dtype for tensor in tensors}) > 1 or is_transformed(*tensors):
        return None
    if any(devices.get_kernel_device(arcs) for arcs, _ in pairs):
        return None

    def compute_expected_scores(
        scores: tuple[np.ndarray, np.ndarray], others: list[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        batch = read_padded_scores(*scores, lengths)
        return _core.compute_expected_scores(batch.native, options, scores[1], others)

    is_self = [other is pair for other in other_pairs]
    arrays, *other_arrays = [(read_host_scores(x), read_host_scores(y)) for x, y in pairs]
    log_partition, *expected_scores = compute_expected_scores(arrays, other_arrays)
    if np.isnan(expected_scores).any():
        return None
    log_partitions = [
        log_partition if is_same else compute_expected_scores(other, [])[0]
        for other, is_same in zip(other_arrays, is_self, strict=True)
    ]
    differences = np.subtract(log_partitions, expected_scores)
    if np.isnan(differences).any():
        return None
    results: Tensor = get_backend(pair[0]).convert_result(differences)
    if any(needs_torch(tensor, differentiable=True) for tensor in tensors):
        results = _CrossEntropies.apply(results, (lengths, options, is_self), *tensors)
    return results


class _CrossEntropies(torch.autograd.Function):
    """Attaches a gradient to cross-entropies. It costs nothing until the backward pass.

    H(p, q) is q's log-partition minus the dot product of q's scores with p's marginals. `scores`
    holds the arc and sibling scores of p and then of each q. `is_self` marks each q that is p.
    """

    @staticmethod
    def forward(
        ctx: _SiblingContext,
        results: Tensor,
        settings: tuple[object, TreeOptions, list[bool]],
        *scores: Tensor,
    ) -> Tensor:
        ctx.lengths, ctx.options, ctx.is_self = settings
        ctx.save_for_backward(*scores)
        return results.clone()

    @staticmethod
    def backward(ctx: _SiblingContext, grad_results: Tensor) -> tuple[Tensor | None, ...]:
        def compute_marginals(arcs: Tensor, siblings: Tensor) -> tuple[Tensor, ...]:
            return sum_sibling_tensors(
                arcs, siblings, ctx.lengths, ctx.options, check=True, marginals=True
            )[1:]

        scores, needs_gradient = ctx.saved_tensors, ctx.needs_input_grad[2:]
        gradients: list[Tensor | None] = [None] * len(scores)
        directions, p_marginals = [], None
        for i, (weight, is_self) in enumerate(zip(grad_results, ctx.is_self, strict=True), 1):
            q_indices = slice(2 * i, 2 * i + 2)
            weights = weight[:, None, None], weight[:, None, None, None]
            if any(needs_gradient[:2]):
                unmasked = (
                    torch.threshold(x, MASK_THRESHOLD, 0).double() for x in scores[q_indices]
                )
                directions.append([x.mul_(-w) for x, w in zip(unmasked, weights, strict=True)])
            if not is_self and any(needs_gradient[q_indices]):
                p_marginals = p_marginals or compute_marginals(*scores[:2])
                q_marginals = compute_marginals(*scores[q_indices])
                gradients[q_indices] = [
                    (q - p).mul_(w.to(q.dtype))
                    for p, q, w in zip(p_marginals, q_marginals, weights, strict=True)
                ]
        if directions:
            direction = [reduce(Tensor.add_, addends) for addends in zip(*directions, strict=True)]
            gradients[:2] = multiply_sibling_hessian(
                scores[0], scores[1], ctx.lengths, direction, ctx.options
            )
        return None, None, *gradients

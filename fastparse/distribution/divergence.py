"""The cross-entropy of two models: a term for the unlabelled trees, plus a term for the labels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fastparse.distribution import entropy
from fastparse.distribution.dot_products import compute_dot_products
from fastparse.distribution.labelled_tree_model import LabelledTreeModel
from fastparse.distribution.potentials import TreePotentials
from fastparse.distribution.tree_model import TreeModel
from fastparse.inference.autograd.sibling_entropies import compute_sibling_cross_entropies


def compute_cross_entropy(p: TreeModel, q: TreeModel, *, subtract_entropy: bool) -> Tensor:
    """Return `[sentence]` H(p, q), or KL(p || q) with `subtract_entropy`. `q` may be `p`."""
    result = _compute_sibling_term(
        p.precise_potentials, q.precise_potentials, subtract_entropy=subtract_entropy
    )
    if result is None:
        result = entropy.compute_cross_entropy(
            p.entropy_cache, q.entropy_cache, subtract_entropy=subtract_entropy
        )
    if not (isinstance(p, LabelledTreeModel) and isinstance(q, LabelledTreeModel)):
        return result
    if q is not p and q.precise_potentials is not q.logsumexp_potentials:
        result = result + _compute_compression_error(p, q)
    return (result + _compute_label_term(p, q, subtract_entropy=subtract_entropy)).clamp(min=0)


def compute_directions(p: TreeModel, q: TreeModel, *, subtract_entropy: bool) -> Sequence[Tensor]:
    """Return finite scores, whose expectation has the negated gradient of the tree term in p.

    Autograd must not be recording the models.
    """

    def evaluate_directions(
        cache: entropy.EntropyCache, *, subtract_entropy: bool
    ) -> Sequence[Tensor]:
        return entropy.evaluate_cross_entropy(
            p.entropy_cache, cache, subtract_entropy=subtract_entropy, with_gradient=True
        ).directions

    directions = evaluate_directions(q.entropy_cache, subtract_entropy=subtract_entropy)
    if (
        q is p
        or not isinstance(q, LabelledTreeModel)
        or q.precise_potentials is q.logsumexp_potentials
    ):
        return directions
    original, compressed = (
        evaluate_directions(cache, subtract_entropy=False) for cache in _cache_label_maxima(q)
    )
    return [x + (y - z) for x, y, z in zip(directions, original, compressed, strict=True)]


def compute_label_values(
    p: LabelledTreeModel, q: LabelledTreeModel, *, subtract_entropy: bool
) -> Tensor:
    """Return the cross-entropy, or the divergence, of each arc's labels."""
    arc_values = _compute_label_cross_entropies(p, q)
    return arc_values - _compute_label_cross_entropies(p, p) if subtract_entropy else arc_values


def compute_expectation(marginals: Tensor, arc_values: Tensor) -> Tensor:
    return compute_dot_products([marginals], [arc_values.where(marginals != 0, 0)])


def _compute_sibling_term(
    p: TreePotentials, q: TreePotentials, *, subtract_entropy: bool
) -> Tensor | None:
    """Use the kernel that does not store the O(n³) marginals. Return None if it does not apply."""
    if p.siblings is None or q.siblings is None:
        return None
    p_scores = p.arcs, p.siblings
    q_scores = p_scores if q is p else (q.arcs, q.siblings)
    targets = [q_scores, p_scores] if subtract_entropy else [q_scores]
    results = compute_sibling_cross_entropies(p_scores, targets, p.lengths, p.options)
    if results is None:
        return None
    return (results[0] - results[1] if subtract_entropy else results[0]).clamp(min=0)


def _compute_compression_error(p: LabelledTreeModel, q: LabelledTreeModel) -> Tensor:
    """Return the amount by which the compression of q's masks lowers the cross-entropy.

    It is the same for the maxima over labels, which have no rounding error, as for the sums.
    """
    original, compressed = (
        entropy.compute_cross_entropy(p.entropy_cache, cache, subtract_entropy=False)
        for cache in _cache_label_maxima(q)
    )
    return (original - compressed).where(compressed.isfinite(), 0)


def _cache_label_maxima(model: LabelledTreeModel) -> list[entropy.EntropyCache]:
    """Return the maxima over labels of the original scores, and those of the compressed ones."""
    return [
        entropy.EntropyCache(x.max_potentials.without_grad().with_dtype(torch.float64))
        for x in (model, model.compressed)
    ]


def _compute_label_term(
    p: LabelledTreeModel, q: LabelledTreeModel, *, subtract_entropy: bool
) -> Tensor:
    """Return the expected sum over arcs of the cross-entropy, or divergence, of their labels."""
    arc_values = compute_label_values(p, q, subtract_entropy=subtract_entropy)
    potentials, marginals = p.precise_potentials, p.unlabelled_marginals[0]
    if q is p or (potentials.is_on_host and not arc_values.isinf().any()):
        return compute_expectation(marginals, arc_values)
    # The result is inf if any tree has an arc whose value is inf, even if its marginal underflows.
    is_infinite = arc_values == math.inf
    result = compute_expectation(marginals, arc_values.masked_fill(is_infinite, 0))
    gains = [is_infinite.float(), *(torch.zeros_like(x).float() for x in potentials.tensors[1:])]
    return result.masked_fill(entropy.maximize_gain(potentials, gains) > 0, math.inf)


def _compute_label_cross_entropies(p: LabelledTreeModel, q: LabelledTreeModel) -> Tensor:
    """Return the `[sentence, dependent, head]` cross-entropies of each arc's labels."""
    p_kernels = p.try_create_kernels()
    q_kernels = p_kernels if q is p else q.try_create_kernels()
    if p_kernels and q_kernels and p.scores.dtype == q.scores.dtype:
        result: Tensor = p_kernels.compute_cross_entropies(q_kernels)
        return result
    p_log_probs, q_log_probs = p.label_log_probs, q.label_log_probs
    p_probs, is_forbidden = p_log_probs.exp(), q_log_probs == -math.inf
    result = -(p_probs * q_log_probs.masked_fill(is_forbidden | (p_probs == 0), 0)).sum(-1)
    if q is p:
        return result
    return result.masked_fill((is_forbidden & (p_log_probs > -math.inf)).any(-1), math.inf)

"""What each primitive computes, from `kernels` and array operations. Nothing differentiates these.

They are traced with 64-bit types enabled. `scores` is `[sentence, dependent, head]`, or has a last
axis of labels. `gold` is empty for log-partitions, and otherwise has the heads and any labels of a
CRF loss. Integer arguments have one dtype, which `kernels` accepts.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fastparse.arrays.options import TreeOptions
from fastparse.inference.xla import kernels
from fastparse.inference.xla.labelled_loss import compute_labelled_loss, mark_excluded


def decode_trees(scores: Array, lengths: Array, *, options: TreeOptions) -> Sequence[Array]:
    """Return the best heads, and their labels if `scores` has labels."""
    if scores.ndim == 3:
        return [kernels.decode_trees(scores, lengths, options)]
    heads = kernels.decode_trees(kernels.max_over_labels(scores, lengths), lengths, options)
    return [heads, kernels.decode_labels(scores, lengths, heads)]


def sum_trees(
    scores: Array, lengths: Array, *gold: Array, options: TreeOptions, with_gradient: bool
) -> Sequence[Array]:
    """Return log-partitions or losses, and their gradient if requested."""
    if len(gold) == 2:
        heads, labels = gold
        return compute_labelled_loss(
            scores, lengths, heads, labels, options, with_gradient=with_gradient
        )
    if gold:
        return kernels.compute_crf_loss(
            scores, lengths, gold[0], options, with_gradient=with_gradient
        )
    if scores.ndim == 3:
        return kernels.sum_trees(scores, lengths, options, with_marginals=with_gradient)
    arcs = kernels.logsumexp_over_labels(scores, lengths)
    totals, *marginals = kernels.sum_trees(arcs, lengths, options, with_marginals=with_gradient)
    return [totals, *(kernels.compute_label_marginals(scores, lengths, x) for x in marginals)]


def differentiate_gradient(
    scores: Array, lengths: Array, *operands: Array, options: TreeOptions, order: int
) -> Sequence[Array]:
    """Differentiate the gradient of `sum_trees`. `operands` are `gold`, then `order` directions."""
    gold, directions = operands[:-order], operands[-order:]
    derivative = _differentiate_marginals(scores, lengths, directions, options)
    if gold:
        is_excluded = mark_excluded(gold[0], scores.shape[2])
        if len(gold) == 2:
            is_other_label = mark_excluded(gold[1], scores.shape[3])
            is_excluded = is_excluded[..., None] | is_other_label[:, :, None]
        restricted = jnp.where(is_excluded, -jnp.inf, scores)
        gold_term = _differentiate_marginals(restricted, lengths, directions, options)
        # If only the restricted scores have no tree, the loss is +inf with a gradient of 0.
        derivative -= jnp.where(jnp.isnan(gold_term), derivative, gold_term)
    # A direction of 0 gives 0 for an invalid sentence too, as in `multiply_nonzero`.
    for direction in directions:
        is_zero = (direction == 0).all(range(1, scores.ndim), keepdims=True)
        derivative = jnp.where(is_zero, 0, derivative)
    return [derivative]


def multiply_nonzero(first: Array, second: Array) -> Sequence[Array]:
    """Multiply elementwise, where 0 times NaN or infinity is 0."""
    return [jnp.where((first == 0) | (second == 0), 0, first * second)]


def _differentiate_marginals(
    scores: Array, lengths: Array, directions: Sequence[Array], options: TreeOptions
) -> Array:
    """Labelled marginals are arc marginals times a softmax over labels: apply the product rule."""
    if scores.ndim == 3:
        return kernels.sum_trees(scores, lengths, options, directions=directions)[0]
    arcs = kernels.logsumexp_over_labels(scores, lengths)
    softmax = kernels.compute_label_marginals(scores, lengths, jnp.ones_like(arcs))
    # Normalized again in float64, so that an offset in a direction cancels.
    is_used, softmax = softmax > 0, softmax.astype(jnp.float64)
    softmax = jnp.where(is_used, softmax / softmax.sum(-1, keepdims=True), 0)

    def average_labels(cells: Array) -> Array:
        return jnp.where(is_used, softmax * cells, 0).sum(-1)

    def differentiate_arcs(*arc_directions: Array) -> Array:
        return kernels.sum_trees(arcs, lengths, options, directions=arc_directions)[-1][..., None]

    means = [average_labels(direction) for direction in directions]
    centered = [
        jnp.where(is_used, direction - mean[..., None], 0)
        for direction, mean in zip(directions, means, strict=True)
    ]
    arc_marginals = differentiate_arcs()
    if len(directions) == 1:
        return softmax * (differentiate_arcs(*means) + arc_marginals * centered[0])
    product = centered[0] * centered[1]
    covariance = average_labels(product)
    return softmax * (
        differentiate_arcs(*means)
        + differentiate_arcs(covariance)
        + differentiate_arcs(means[0]) * centered[1]
        + differentiate_arcs(means[1]) * centered[0]
        + arc_marginals * (product - covariance[..., None])
    )

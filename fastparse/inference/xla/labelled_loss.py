"""The CRF loss of labelled trees with its gradient, for `computations`.

`inference.label_loss` explains the reduction to unlabelled losses. Here no step branches on values:
a sentence that does not need a kernel passes it a length of 0.
"""

# mypy: allow-untyped-calls

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from fastparse.arrays.options import TreeOptions
from fastparse.inference.xla import kernels


def mark_excluded(gold: Array, class_count: int) -> Array:
    """Return `[..., class]` booleans that are true where a known head or label is another one."""
    return (gold[..., None] >= 0) & (gold[..., None] != jnp.arange(class_count))


def compute_labelled_loss(
    scores: Array,
    lengths: Array,
    heads: Array,
    labels: Array,
    options: TreeOptions,
    *,
    with_gradient: bool,
) -> Sequence[Array]:
    """Return the losses, and their gradient if requested: +inf and 0 for impossible gold arcs."""
    sentence_count, width, _, label_count = scores.shape
    sentences, positions = jnp.arange(sentence_count)[:, None], jnp.arange(width)
    is_word = (positions > 0) & (positions <= lengths[:, None])
    has_label = is_word & (labels >= 0)
    is_impossible = (has_label & (labels >= label_count)).any(-1)
    labels = labels.clip(0, label_count - 1)
    arcs = kernels.logsumexp_over_labels(scores, lengths)

    # A label whose head is unknown reweights that word's heads.
    lacks_head = has_label & (heads < 0)
    is_reweighted = lacks_head.any(-1)
    reweighted_lengths = jnp.where(is_reweighted, lengths, 0)
    # Adding log(label_count) makes a huge mask round identically here and in `arcs`.
    label_scores = scores[sentences, positions, :, labels].astype(arcs.dtype)
    reweighted = jnp.where(lacks_head[..., None], label_scores + math.log(label_count), arcs)
    reweighted = jnp.where(mark_excluded(heads, width), -jnp.inf, reweighted)
    best_heads = kernels.decode_trees(reweighted, reweighted_lengths, options)
    heads = jnp.where(is_reweighted[:, None], best_heads, heads)
    is_impossible |= is_reweighted & (is_word & (heads < 0)).any(-1)

    full, restricted = (
        kernels.compute_crf_loss(*operands, heads, options, with_gradient=with_gradient)
        for operands in ((arcs, lengths), (reweighted, reweighted_lengths))
    )
    gold_arc_scores = scores[sentences, positions, heads.clip(0, width - 1)]
    label_losses = jnp.where(has_label, _compute_softmax_losses(gold_arc_scores, labels), 0)
    is_impossible |= jnp.isinf(full[0]) | jnp.isinf(label_losses).any(-1)
    is_impossible &= ~jnp.isnan(full[0])
    dtype = kernels.get_result_dtype(scores.dtype)
    losses = (full[0] - restricted[0] + label_losses.sum(-1)).clip(0, jnp.finfo(dtype).max)
    losses = jnp.where(is_impossible, jnp.inf, losses)
    if not with_gradient:
        return [losses]

    # For a word with a known label, the gold term of each head has only that label.
    is_possible = ~is_impossible[:, None, None]
    gold_marginals = restricted[1] + (heads[..., None] == positions)
    gold_marginals = jnp.where(is_possible & has_label[..., None], gold_marginals, 0)
    arc_gradient = jnp.where(is_possible, full[1] - restricted[1] + gold_marginals, 0)
    gradient = kernels.compute_label_marginals(scores, lengths, arc_gradient)
    gradient = gradient.at[sentences, positions, :, labels].add(
        -gold_marginals.astype(dtype), indices_are_sorted=True, unique_indices=True
    )
    return [losses, gradient]


def _compute_softmax_losses(label_scores: Array, labels: Array) -> Array:
    """Compute float64 losses from `[..., label]` scores, whose offset cancels exactly."""
    best = label_scores.max(-1, keepdims=True).astype(jnp.float64)
    relative = jnp.where(jnp.isfinite(best), label_scores - best, 0)
    weights = jnp.exp(relative.astype(kernels.get_result_dtype(label_scores.dtype)))
    return jnp.log(weights.sum(-1)) - jnp.take_along_axis(relative, labels[..., None], -1)[..., 0]

"""Reduces the CRF loss of labelled trees to that of unlabelled ones, in NumPy or torch.

Labels are independent given the tree. So the loss is that of the heads under the arcs' summed label
weights, plus a softmax loss for each known label. A label whose head is unknown also reweights that
word's heads. The difference of the two log-partitions is then taken through a tree that both sums
contain, so that offsets and masks cancel in the kernels.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastparse.arrays.backends import get_namespace, is_tensor
from fastparse.arrays.conversion import create_range, read_integers, read_lengths
from fastparse.arrays.dtypes import convert_dtype, ignore_float_errors
from fastparse.arrays.tracing import can_unwrap_values, is_recording, is_tracing
from fastparse.inference.label_reduction import sum_labels
from fastparse.inference.labelled_masks import has_huge_value
from fastparse.inference.restriction import restrict_array
from fastparse.inference.values import has_true_value

if TYPE_CHECKING:
    from torch import Tensor


def compute_labelled_losses[A: (np.ndarray, "Tensor")](
    scores: A,
    arcs: A,
    heads: A,
    labels: A,
    is_word: A,
    compute_losses: Callable[[A, A], A],
    decode: Callable[[A], A],
    *,
    may_synchronize: bool,
    compute_selected_losses: Callable[[A, A, A], A] | None = None,
) -> A:
    """Compute `[tree]` losses in the dtype of `scores`: +inf with gradient 0 for impossible trees.

    Args:
        scores: `[sentence, dependent, head, label]`, in float32 or float64.
        arcs: `[sentence, dependent, head]`, from `compute_arc_logsumexp`.
        heads: int64 `[tree, position]`, negative where unknown. Trees cycle through the sentences.
        labels: The same for labels.
        is_word: Boolean `[tree, position]`.
        compute_losses: Returns the unlabelled losses of (arcs, heads), with +inf for impossible
            ones. Its arcs have a matrix per sentence, or one per tree.
        decode: Returns the best heads of arcs, or -1 where there is no tree.
        may_synchronize: Whether values on a GPU may be read, to skip work.
        compute_selected_losses: As `compute_losses`, but it skips the trees where a third, boolean
            argument is false, and returns 0 for them.
    """
    xp = get_namespace(scores)
    sentence_count, width, _, label_count = scores.shape
    trees = create_range(heads.shape[0], heads)[:, None]
    sentences, positions = trees % max(sentence_count, 1), create_range(width, heads)
    has_label = is_word & (labels >= 0)
    is_impossible = (has_label & (labels >= label_count)).any(-1)
    labels = labels.clip(0, label_count - 1)

    lacks_head = has_label & (heads < 0)
    if can_unwrap_values(heads, may_synchronize=may_synchronize) and not has_true_value(lacks_head):
        losses = compute_losses(arcs, heads)
        label_scores = None
    else:
        label_scores = convert_dtype(_select_labels(scores, labels, sentences), arcs.dtype)
        repeated = arcs if arcs.shape[0] == heads.shape[0] else arcs[sentences[:, 0]]
        # Adding log(label_count) makes a huge mask round identically here and in `arcs`.
        restricted = xp.where(lacks_head[..., None], label_scores + math.log(label_count), repeated)
        restricted = restrict_array(restricted, fixed=heads)
        is_reweighted = lacks_head.any(-1) | (compute_selected_losses is None)
        best_heads = decode(restricted)
        has_no_tree = (is_word & (best_heads < 0)).any(-1)
        is_impossible = is_impossible | has_no_tree
        restricted = xp.where(has_no_tree.reshape(-1, 1, 1), repeated, restricted)
        heads = xp.where(is_reweighted[:, None], best_heads, heads)
        losses = compute_losses(arcs, heads) - (
            compute_losses(restricted, heads)
            if compute_selected_losses is None
            else compute_selected_losses(restricted, heads, is_reweighted)
        )

    columns = heads.clip(0, width - 1)
    source = scores if label_scores is None else _detach(scores)
    _, relative, weight_sums = sum_labels(source[sentences, positions, columns])
    label_losses = xp.log(weight_sums) - relative[trees, positions, labels]
    label_losses = convert_dtype(label_losses, arcs.dtype)
    if is_tensor(label_scores):
        # The same function, with less precision. Its gradient needs no other array like `scores`.
        differences = (repeated - label_scores).gather(-1, columns[..., None])[..., 0]
        label_losses = label_losses + (differences - differences.detach()).nan_to_num(0)
    label_losses = xp.where(has_label, label_losses, 0)
    is_impossible = is_impossible | xp.isinf(losses) | xp.isinf(label_losses).any(-1)
    with ignore_float_errors(losses):
        total: A = (losses + label_losses.sum(-1)).clip(None, xp.finfo(scores.dtype).max)
    # Rounding may leave a difference of losses below 0, where its gradient is still correct.
    total = total - _detach(total).clip(None, 0)
    result: A = xp.where(is_impossible & ~xp.isnan(losses), math.inf, total)
    return convert_dtype(result, scores.dtype)


def needs_compressed_masks[A: (np.ndarray, "Tensor")](
    losses: A, arcs: A, heads: A, is_word: A, decode: Callable[[A], A]
) -> bool:
    """Whether `losses`, one per sentence, may depend on arcs with huge scores. Reads values."""
    if has_huge_value(losses):
        return True
    if not has_huge_value(arcs):
        return False
    if has_true_value(is_word & (heads < 0)):
        heads = decode(arcs)
    sentence_count, width = heads.shape
    sentences, positions = create_range(sentence_count, heads)[:, None], create_range(width, heads)
    return has_huge_value(_detach(arcs)[sentences, positions, heads.clip(0, width - 1)], is_word)


def build_word_mask[A: (np.ndarray, "Tensor")](lengths: object, like: A) -> A:
    """Return booleans that are true at words, in the shape `[sentence, position]` of `like`."""
    positions = create_range(like.shape[1], like)
    if lengths is None:
        is_word: A = get_namespace(like).broadcast_to(positions > 0, like.shape)
        return is_word
    if not is_tensor(like) or not (is_tensor(lengths) or is_tracing()):
        lengths = read_lengths(lengths)
    word_counts = read_integers(lengths, like, "lengths").flatten()[:, None]
    if word_counts.shape[0] != like.shape[0]:
        raise ValueError(f"got {len(word_counts)} lengths for {len(like)} sentences")
    return (positions > 0) & (positions <= word_counts)


def _select_labels[A: (np.ndarray, "Tensor")](scores: A, labels: A, sentences: A) -> A:
    """Return the `[tree, dependent, head]` scores of each dependent's label."""
    if is_tensor(scores) and labels.shape[0] == scores.shape[0] and is_recording(scores):
        from fastparse.inference.autograd.label_sums import select_label_scores

        return select_label_scores(scores, labels)
    selected: A = scores[sentences, create_range(labels.shape[1], labels), :, labels]
    return selected


def _detach[A: (np.ndarray, "Tensor")](array: A) -> A:
    return array.detach() if is_tensor(array) else array

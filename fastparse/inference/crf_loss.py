"""The negative log-likelihood of gold trees under a tree CRF (Koo et al., 2007; Paskin, 2001)."""

from typing import TYPE_CHECKING, NoReturn, TypedDict, Unpack, cast, overload

import numpy as np

from fastparse._core import ImpossibleGoldError, LossCheck
from fastparse.arrays.backends import get_backend, get_namespace, is_array, is_tensor
from fastparse.arrays.conversion import collect_scores, to_numpy
from fastparse.arrays.options import TreeOptions, resolve_tree_options
from fastparse.arrays.score_batch import ScoreSource
from fastparse.arrays.tracing import can_unwrap_values, is_only_batched
from fastparse.arrays.types import (
    Array,
    FloatArray,
    Integers,
    Lengths,
    Matrices,
    NestedList,
    Scores,
    SupportsDLPack,
    SupportsScoreBatch,
)
from fastparse.inference.dispatch import compute_arc_losses, decode_arcs
from fastparse.inference.label_loss import (
    build_word_mask,
    compute_labelled_losses,
    needs_compressed_masks,
)
from fastparse.inference.label_reduction import read_labelled_scores
from fastparse.inference.labelled import compute_arc_logsumexp
from fastparse.inference.labelled_masks import compress_masks, restore_huge_results
from fastparse.inference.padding import (
    convert_lengths,
    pad_matrices,
    pad_positions,
    read_padded_positions,
)
from fastparse.inference.values import call_on_values, call_unbatched, has_true_value
from fastparse.inference.xla.detection import needs_xla

if TYPE_CHECKING:
    from torch import Tensor


class _LossKeywords(TypedDict, total=False):
    labels: Integers | None
    projective: bool
    single_root: bool
    check: bool


@overload
def compute_crf_loss(
    scores: np.ndarray | NestedList[float] | Matrices[np.ndarray] | SupportsScoreBatch[np.ndarray],
    heads: Integers,
    lengths: Lengths = None,
    **keywords: Unpack[_LossKeywords],
) -> FloatArray: ...
@overload
def compute_crf_loss(
    scores: "Tensor", heads: Integers, lengths: Lengths = None, **keywords: Unpack[_LossKeywords]
) -> "Tensor": ...
@overload
def compute_crf_loss[A: SupportsDLPack](
    scores: Matrices[A] | SupportsScoreBatch[A],
    heads: Integers,
    lengths: Lengths = None,
    **keywords: Unpack[_LossKeywords],
) -> A: ...
@overload
def compute_crf_loss[A: SupportsDLPack](
    scores: A, heads: Integers, lengths: Lengths = None, **keywords: Unpack[_LossKeywords]
) -> A: ...
def compute_crf_loss(
    scores: Scores,
    heads: Integers,
    lengths: Lengths = None,
    *,
    labels: Integers | None = None,
    projective: bool = False,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Compute each sentence's negative log-probability of the trees that have the gold arcs.

    The loss of a complete tree and its gradient take one sum over trees, and those of a partial
    tree two. Offsets and masks cancel before the loss is rounded. For tensors, the loss has the
    derivatives of `log_partition`.

    To train a projective model on a treebank with crossing arcs, pass `check=False` and sum
    `losses.nan_to_num(nan=math.nan, posinf=0)`, which skips those sentences.

    Args:
        scores: `[..., dependent, head]` in any form that `decode` takes. With `labels`, they have a
            last axis of labels, and cannot be a `ScoredCorpus`.
        heads: Integers `[..., position]`, laid out as `decode` returns them. A negative head is
            unknown, and is summed over. Position 0 and padding are ignored.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        labels: Gold labels, laid out like `heads`. A negative label is unknown.
        projective: Whether only trees without crossing arcs count.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, no sentence raises and a call on a GPU does not synchronize. Invalid scores
            or a sentence without a tree then yield NaN, in the gradient too. Gold arcs that no tree
            has yield +inf and a gradient of 0.

    Returns:
        `[sentence]`, or a scalar for one matrix, in the library and on the device of `scores`. It
        is float32 for float16, bfloat16 and float32 scores, and otherwise float64.

    Raises:
        ValueError: A shape, a length or a score is invalid, as in `decode`. Or no tree has a
            sentence's gold arcs: a head or label is out of range or scores -inf, or there is a
            cycle, a second root with `single_root`, or a crossing arc with `projective`. A compiled
            call with `labels` cannot raise for gold arcs, and returns +inf.
        TypeError: `scores` are not real numbers, or `heads` or `labels` are not integers.
    """
    options = resolve_tree_options(projective, single_root)
    if needs_xla(scores, heads, labels, lengths):
        from fastparse.inference.xla.functions import compute_array_losses

        return compute_array_losses(
            scores, heads, labels, lengths, options, compute_crf_loss, check=check
        )
    if labels is not None:
        return _compute_labelled_loss(scores, heads, labels, lengths, options, check=bool(check))
    check_level = LossCheck.SCORES_AND_HEADS if check else LossCheck.NONE
    return compute_arc_losses(scores, heads, lengths, options, check_level=check_level)


def _compute_labelled_loss(
    scores: object,
    heads: object,
    labels: object,
    lengths: object,
    options: TreeOptions,
    *,
    check: bool,
) -> object:
    if isinstance(scores, ScoreSource):
        raise TypeError("a ScoredCorpus has no label scores; pass arrays as scores, or omit labels")
    scores = collect_scores(scores)
    is_list = isinstance(scores, list) and (not scores or is_array(scores[0]))
    inputs = scores if is_list and isinstance(scores, list) else [scores]
    if not inputs:
        return compute_arc_losses(scores, heads, lengths, options, check_level=LossCheck.NONE)
    gold, arrays = {"heads": heads, "labels": labels}, [read_labelled_scores(x) for x in inputs]
    if is_tensor(arrays[0]):
        tensors = cast("list[Tensor]", arrays)
        return _pad_and_compute_losses(
            tensors, gold, lengths, options, is_list=is_list, check=check
        )
    losses = _pad_and_compute_losses(
        cast("list[np.ndarray]", arrays), gold, lengths, options, is_list=is_list, check=check
    )
    return get_backend(inputs[0]).convert_result(losses)


def _pad_and_compute_losses[A: (np.ndarray, "Tensor")](
    arrays: list[A],
    gold: dict[str, object],
    lengths: object,
    options: TreeOptions,
    *,
    is_list: bool,
    check: bool,
) -> A:
    """`arrays` has a matrix per sentence if `is_list`, and otherwise one matrix or padded batch."""
    if is_list:
        scores, counts = pad_matrices(arrays, lengths, labelled=True)
        lengths, width = counts, scores.shape[1]
        heads, labels = (pad_positions(x, counts, width, scores, name) for name, x in gold.items())
    else:
        scores, shape = arrays[0], arrays[0].shape[:-2]
        heads, labels = (read_padded_positions(x, shape, scores, name) for name, x in gold.items())
    if is_only_batched(scores):
        losses = call_unbatched(
            lambda x, n, *y: _compute_labelled_loss(x, y[0], y[1], n, options, check=check),
            *(scores, convert_lengths(lengths), heads, labels),
            matrix_ndim=3,
        )
        return cast("A", losses)
    if scores.ndim == 4:
        return _compute_padded_losses(scores, heads, labels, lengths, options, check=check)
    lengths = lengths.flatten() if is_tensor(lengths) else lengths
    scores, heads, labels = scores[None], heads[None], labels[None]
    return _compute_padded_losses(scores, heads, labels, lengths, options, check=check).reshape(())


def _compute_padded_losses[A: (np.ndarray, "Tensor")](
    scores: A, heads: A, labels: A, lengths: object, options: TreeOptions, *, check: bool
) -> A:
    arcs, is_word = compute_arc_logsumexp(scores, lengths), build_word_mask(lengths, heads)
    check_level = LossCheck.SCORES if check else LossCheck.NONE

    def decode(arcs: "A") -> "A":
        best_heads: A = decode_arcs(arcs, lengths, options, check=False)
        return best_heads

    def compute_head_losses(arcs: "A", heads: "A") -> "A":
        losses: A = compute_arc_losses(arcs, heads, lengths, options, check_level=check_level)
        return losses

    def compute_selected_losses(arcs: "A", heads: "A", is_selected: "A") -> "A":
        word_counts = is_word.sum(-1) * is_selected
        losses: A = compute_arc_losses(arcs, heads, word_counts, options, check_level=check_level)
        return losses

    def compute_losses(scores: "A", arcs: "A") -> "A":
        return compute_labelled_losses(
            scores,
            arcs,
            heads,
            labels,
            is_word,
            compute_head_losses,
            decode,
            may_synchronize=check,
            compute_selected_losses=compute_selected_losses,
        )

    losses = compute_losses(scores, arcs)
    if not can_unwrap_values(losses, may_synchronize=check):
        return losses
    if needs_compressed_masks(losses, arcs, heads, is_word, decode):
        [compressed] = compress_masks(scores, lengths)
        precise = compute_losses(compressed, compute_arc_logsumexp(compressed, lengths))
        losses = restore_huge_results(precise, losses)
    if check and has_true_value(is_impossible := get_namespace(losses).isinf(losses)):
        # This raises if the heads are impossible whatever the labels.
        compute_arc_losses(arcs, heads, lengths, options, check_level=LossCheck.SCORES_AND_HEADS)
        call_on_values(_raise_label_error, is_impossible, scores, heads, labels, is_word)
    return losses


def _raise_label_error(is_impossible: Array, *batch: Array) -> NoReturn:
    """Raise for the first impossible sentence, whose heads are possible without their labels."""
    index = int(to_numpy(is_impossible).argmax())
    scores, heads, labels, is_word = (to_numpy(array[index]) for array in batch)
    label_count = scores.shape[-1]
    for word in np.flatnonzero(is_word & (labels >= 0)):
        prefix = f"sentence {index}: the gold label of word {word} is {labels[word]}"
        if labels[word] >= label_count:
            raise ImpossibleGoldError(f"{prefix}, but there are only {label_count} labels")
        if heads[word] >= 0 and scores[word, heads[word], labels[word]] == -np.inf:
            raise ImpossibleGoldError(f"{prefix}, but with head {heads[word]} it scores -inf")
    raise ImpossibleGoldError(
        f"sentence {index}: every tree with the known gold heads and labels has a score of -inf"
    )

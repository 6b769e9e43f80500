"""Projective trees with scores for adjacent siblings: second-order Eisner, in O(n³).

`sibling_scores[..., dependent, head, sibling]` counts when `sibling` is the head's next dependent
inwards on the same side. The dependent nearest to its head has no sibling score, so only cells with
the sibling strictly between the other two are read; with a single root, none of ROOT's are.

Otherwise scores and results are as in `fastparse.search`. A sentence has at most 512 words. CUDA
tensors stay on their GPU, except in `topk`.
"""

from typing import TYPE_CHECKING, TypedDict, Unpack, overload

import numpy as np

from fastparse.arrays.options import TreeOptions, resolve_tree_options
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.arrays.types import ArrayInput, FloatArray, IntArray, Lengths, SupportsDLPack
from fastparse.inference.dispatch import sum_with_siblings
from fastparse.inference.kernels import decode_k_best_batch, decode_sibling_batch, sample_batch

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["decode", "log_partition", "marginals", "sample", "topk"]


class _Keywords(TypedDict, total=False):
    single_root: bool
    check: bool


@overload
def decode(
    arc_scores: np.ndarray,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> IntArray: ...
@overload
def decode(
    arc_scores: "Tensor",
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> "Tensor": ...
@overload
def decode[A: SupportsDLPack](
    arc_scores: A,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> A: ...
def decode(
    arc_scores: ArrayInput,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Find the highest-scoring projective tree of each sentence.

    Args:
        arc_scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        sibling_scores: `[..., dependent, head, sibling]`, with the batch axis of `arc_scores`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets heads of -1 instead of
            raising.

    Returns:
        int64 heads `[..., position]`, with -1 at position 0 and in padding.

    Raises:
        ValueError: The input is invalid as for `fastparse.decode`, the two shapes do not match, or
            a sentence has more than 512 words.
        TypeError: The scores are not arrays of real numbers.
    """
    options = _resolve_options(sibling_scores, single_root=single_root)
    batch = read_padded_scores(arc_scores, sibling_scores, lengths)
    return decode_sibling_batch(batch, options, check=bool(check))


@overload
def topk(
    arc_scores: np.ndarray,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    k: int,
    **keywords: Unpack[_Keywords],
) -> tuple[IntArray, FloatArray]: ...
@overload
def topk(
    arc_scores: "Tensor",
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    k: int,
    **keywords: Unpack[_Keywords],
) -> "tuple[Tensor, Tensor]": ...
@overload
def topk[A: SupportsDLPack](
    arc_scores: A,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    k: int,
    **keywords: Unpack[_Keywords],
) -> tuple[A, A]: ...
def topk(
    arc_scores: ArrayInput,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    k: int,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Find the `k` best distinct projective trees of each sentence, on the CPU.

    Args:
        arc_scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        sibling_scores: `[..., dependent, head, sibling]`, with the batch axis of `arc_scores`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        k: The number of trees per sentence.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets -1 and NaN instead of
            raising.

    Returns:
        Heads `[k, ..., position]` and tree scores `[k, ...]`, as in `fastparse.search.topk`.

    Raises:
        ValueError: The input is invalid as for `decode`, or `k` is not in [1, 2**31).
        TypeError: The scores are not arrays of real numbers.
    """
    options = _resolve_options(sibling_scores, single_root=single_root)
    batch = read_padded_scores(arc_scores, sibling_scores, lengths, on_host=True)
    return decode_k_best_batch(batch, options, k=k, check=bool(check))


@overload
def sample(
    arc_scores: np.ndarray,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    **keywords: Unpack[_Keywords],
) -> IntArray: ...
@overload
def sample(
    arc_scores: "Tensor",
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    **keywords: Unpack[_Keywords],
) -> "Tensor": ...
@overload
def sample[A: SupportsDLPack](
    arc_scores: A,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    **keywords: Unpack[_Keywords],
) -> A: ...
def sample(
    arc_scores: ArrayInput,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Draw independent projective trees, as `fastparse.search.sample` does.

    Sentences with the same arc scores count as copies of each other.

    Args:
        arc_scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        sibling_scores: `[..., dependent, head, sibling]`, with the batch axis of `arc_scores`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        count: The number of trees per sentence.
        seed: An integer of any size. With None, every call differs.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets heads of -1 instead of
            raising.

    Returns:
        int64 heads `[count, ..., position]`, with -1 at position 0 and in padding.

    Raises:
        ValueError: The input is invalid as for `decode`, or `count` is not in [0, 2**31).
        TypeError: The scores are not arrays of real numbers.
    """
    options = _resolve_options(sibling_scores, single_root=single_root)
    batch = read_padded_scores(arc_scores, sibling_scores, lengths)
    return sample_batch(batch, options, count=count, seed=seed, check=bool(check))


@overload
def log_partition(
    arc_scores: np.ndarray,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> FloatArray: ...
@overload
def log_partition(
    arc_scores: "Tensor",
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> "Tensor": ...
@overload
def log_partition[A: SupportsDLPack](
    arc_scores: A,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> A: ...
def log_partition(
    arc_scores: ArrayInput,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Compute, for each sentence, the log of the sum of exp(score) over its projective trees.

    For tensors, the result can be differentiated twice, with respect to both arrays of scores.

    Args:
        arc_scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        sibling_scores: `[..., dependent, head, sibling]`, with the batch axis of `arc_scores`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets NaN instead of
            raising.

    Returns:
        `[sentence]`, or a scalar for one matrix. It is float32 if both arrays are float16, bfloat16
        or float32, and otherwise float64.

    Raises:
        ValueError: The input is invalid as for `decode`.
        TypeError: The scores are not arrays of real numbers.
    """
    options = _resolve_options(sibling_scores, single_root=single_root)
    return sum_with_siblings(
        arc_scores, sibling_scores, lengths, options, check=bool(check), marginals=False
    )[0]


@overload
def marginals(
    arc_scores: np.ndarray,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> tuple[FloatArray, FloatArray]: ...
@overload
def marginals(
    arc_scores: "Tensor",
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> "tuple[Tensor, Tensor]": ...
@overload
def marginals[A: SupportsDLPack](
    arc_scores: A,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    **keywords: Unpack[_Keywords],
) -> tuple[A, A]: ...
def marginals(
    arc_scores: ArrayInput,
    sibling_scores: ArrayInput,
    lengths: Lengths = None,
    *,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Compute the probabilities of arcs and of adjacent siblings.

    For tensors, they can be differentiated once.

    Args:
        arc_scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        sibling_scores: `[..., dependent, head, sibling]`, with the batch axis of `arc_scores`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets NaN instead of
            raising.

    Returns:
        Arc marginals and sibling marginals, shaped like their scores, with 0 in unused cells.

    Raises:
        ValueError: The input is invalid as for `decode`.
        TypeError: The scores are not arrays of real numbers.
    """
    options = _resolve_options(sibling_scores, single_root=single_root)
    return sum_with_siblings(
        arc_scores, sibling_scores, lengths, options, check=bool(check), marginals=True
    )[1:]


def _resolve_options(sibling_scores: object, *, single_root: bool) -> TreeOptions:
    if sibling_scores is None:
        raise TypeError("sibling_scores must be an array, got None")
    return resolve_tree_options(projective=True, single_root=single_root)

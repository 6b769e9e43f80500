"""Exact samples of trees, and the k best trees. Neither needs torch.

Scores are one matrix or a padded batch, under the rules of `fastparse.decode`. Results are in the
scores' library and on their device, and are not differentiable.
"""

from typing import TYPE_CHECKING, TypedDict, Unpack, overload

import numpy as np

from fastparse.arrays.options import resolve_tree_options
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.arrays.types import ArrayInput, FloatArray, IntArray, Lengths, SupportsDLPack
from fastparse.inference.kernels import decode_k_best_batch, sample_batch

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["sample", "topk"]


class _Keywords(TypedDict, total=False):
    projective: bool
    single_root: bool
    check: bool


@overload
def sample(
    scores: np.ndarray,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    **keywords: Unpack[_Keywords],
) -> IntArray: ...
@overload
def sample(
    scores: "Tensor",
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    **keywords: Unpack[_Keywords],
) -> "Tensor": ...
@overload
def sample[A: SupportsDLPack](
    scores: A,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    **keywords: Unpack[_Keywords],
) -> A: ...
def sample(
    scores: ArrayInput,
    lengths: Lengths = None,
    *,
    count: int = 1,
    seed: int | None = None,
    projective: bool = False,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Draw independent trees, with probabilities exactly proportional to exp(score).

    A sentence's samples depend on `seed` and its scores, but not on the thread count, the padding
    or the other sentences. Copies of a sentence within a batch get independent samples. CUDA
    tensors are sampled on their GPU, where a seed need not produce the same trees as on the CPU.

    Args:
        scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        count: The number of trees per sentence. A larger count extends the same sequence.
        seed: An integer of any size. With None, every call differs.
        projective: Whether arcs may not cross.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets heads of -1 instead of
            raising, and a call on a GPU does not synchronize.

    Returns:
        int64 heads `[count, ..., position]`, with -1 at position 0 and in padding.

    Raises:
        ValueError: The input is invalid as for `fastparse.decode`, or `count` is not in [0, 2**31).
        TypeError: `scores` is not one array of real numbers.
    """
    options = resolve_tree_options(projective, single_root)
    batch = read_padded_scores(scores, None, lengths)
    return sample_batch(batch, options, count=count, seed=seed, check=bool(check))


@overload
def topk(
    scores: np.ndarray, lengths: Lengths = None, *, k: int, **keywords: Unpack[_Keywords]
) -> tuple[IntArray, FloatArray]: ...
@overload
def topk(
    scores: "Tensor", lengths: Lengths = None, *, k: int, **keywords: Unpack[_Keywords]
) -> "tuple[Tensor, Tensor]": ...
@overload
def topk[A: SupportsDLPack](
    scores: A, lengths: Lengths = None, *, k: int, **keywords: Unpack[_Keywords]
) -> tuple[A, A]: ...
def topk(
    scores: ArrayInput,
    lengths: Lengths = None,
    *,
    k: int,
    projective: bool = False,
    single_root: bool = True,
    check: bool = True,
) -> object:
    """Find the `k` best distinct trees of each sentence, on the CPU.

    Among trees with equal scores, the first need not be the one that `fastparse.decode` returns.

    Args:
        scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        k: The number of trees per sentence.
        projective: Whether arcs may not cross.
        single_root: Whether exactly one word depends on ROOT.
        check: If false, a sentence with an invalid score or no tree gets heads of -1 and scores of
            NaN instead of raising.

    Returns:
        int64 heads `[k, ..., position]` and tree scores `[k, ...]`, best first. If a sentence has
        fewer than `k` trees, the remaining entries have heads of -1 and a score of -inf.

    Raises:
        ValueError: The input is invalid as for `fastparse.decode`, or `k` is not in [1, 2**31).
        TypeError: `scores` is not one array of real numbers.
    """
    options = resolve_tree_options(projective, single_root)
    batch = read_padded_scores(scores, None, lengths, on_host=True)
    return decode_k_best_batch(batch, options, k=k, check=bool(check))

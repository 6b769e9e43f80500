"""The public functions for best trees, log-partitions and marginals."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np

from fastparse import _core
from fastparse.arrays.options import resolve_tree_options
from fastparse.arrays.tracing import reject_transformed
from fastparse.arrays.types import (
    FloatArray,
    IntArray,
    Lengths,
    Matrices,
    NestedList,
    Scores,
    SupportsDLPack,
    SupportsScoreBatch,
    TagSequences,
)
from fastparse.corpus.offset_decoding import decode_with_offsets
from fastparse.corpus.offsets import Offsets, override_tree_options
from fastparse.inference.dispatch import decode_arcs, sum_arcs
from fastparse.inference.labelled import (
    LabelledTrees,
    decode_and_label,
    decode_labelled_trees,
    sum_labelled,
)
from fastparse.inference.xla.detection import has_tracer, needs_xla

if TYPE_CHECKING:
    from torch import Tensor


class _DecodeKeywords(TypedDict, total=False):
    projective: bool | None
    single_root: bool | None
    offsets: Offsets | None
    tags: TagSequences | None
    check: bool


class _SumKeywords(TypedDict, total=False):
    projective: bool
    single_root: bool
    tree: bool
    check: bool
    labelled: bool


@overload
def decode(
    scores: np.ndarray | NestedList[float],
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> IntArray: ...
@overload
def decode(
    scores: "Tensor",
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> "Tensor": ...
@overload
def decode[A: SupportsDLPack](
    scores: A,
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> A: ...
@overload
def decode(
    scores: Matrices[np.ndarray],
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> list[IntArray]: ...
@overload
def decode[A: SupportsDLPack](
    scores: Matrices[A],
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> list[A]: ...
@overload
def decode(
    scores: SupportsScoreBatch[np.ndarray],
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> Sequence[IntArray]: ...
@overload
def decode[A](
    scores: SupportsScoreBatch[A],
    lengths: Lengths = None,
    *,
    labelled: Literal[False] = False,
    **keywords: Unpack[_DecodeKeywords],
) -> Sequence[A]: ...
@overload
def decode(
    scores: np.ndarray | NestedList[float],
    lengths: Lengths = None,
    *,
    labelled: Literal[True],
    **keywords: Unpack[_DecodeKeywords],
) -> LabelledTrees[IntArray]: ...
@overload
def decode(
    scores: "Tensor",
    lengths: Lengths = None,
    *,
    labelled: Literal[True],
    **keywords: Unpack[_DecodeKeywords],
) -> "LabelledTrees[Tensor]": ...
@overload
def decode[A: SupportsDLPack](
    scores: A,
    lengths: Lengths = None,
    *,
    labelled: Literal[True],
    **keywords: Unpack[_DecodeKeywords],
) -> LabelledTrees[A]: ...
@overload
def decode(
    scores: Matrices[np.ndarray],
    lengths: Lengths = None,
    *,
    labelled: Literal[True],
    **keywords: Unpack[_DecodeKeywords],
) -> LabelledTrees[list[IntArray]]: ...
@overload
def decode[A: SupportsDLPack](
    scores: Matrices[A],
    lengths: Lengths = None,
    *,
    labelled: Literal[True],
    **keywords: Unpack[_DecodeKeywords],
) -> LabelledTrees[list[A]]: ...
@overload
def decode(
    scores: Scores, lengths: Lengths = None, *, labelled: bool, **keywords: Unpack[_DecodeKeywords]
) -> Any: ...
def decode(
    scores: Scores,
    lengths: Lengths = None,
    *,
    projective: bool | None = None,
    single_root: bool | None = None,
    offsets: Offsets | None = None,
    tags: TagSequences | None = None,
    check: bool = True,
    labelled: bool = False,
) -> object:
    """Find the highest-scoring tree of each sentence.

    Non-projective trees use Chu-Liu-Edmonds, in O(n²), and projective ones Eisner's algorithm, in
    O(n³). A sentence's tree does not depend on the batch, padding, thread count, instruction set or
    device, ties included. Ctrl-C stops a long call on the CPU.

    Args:
        scores: `[..., dependent, head]` logits or log-probabilities, with ROOT at position 0: one
            matrix, a padded batch, a list of matrices or a `ScoredCorpus`. NumPy, torch and other
            DLPack arrays of float16, bfloat16, float32 or float64 are read without copying, with
            any strides, and are never modified. Other real dtypes, and lists that mix dtypes, are
            copied to float64. `-inf` forbids an arc. Padding, row 0 and the diagonal are ignored.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded. It
            must be None for a `ScoredCorpus`.
        projective: Whether arcs may not cross. None means false, or the setting of `offsets`.
        single_root: Whether exactly one word depends on ROOT. None means true, or the setting of
            `offsets`.
        offsets: The `offsets` of a `constrained_decode` result, which adjust the scores as in that
            solve. They require `check`, and cannot be compiled by `torch.compile`.
        tags: For `offsets`, a sequence per sentence with a tag per word, without ROOT. A
            `ScoredCorpus` that has tags supplies them.
        check: If false, a sentence with an invalid score or no tree gets heads of -1 instead of
            raising, and a call on a GPU does not synchronize.
        labelled: Whether `scores` is `[..., dependent, head, label]`.

    Returns:
        int64 heads `[..., position]`, with -1 at position 0 and in padding, in the form, library
        and device of `scores`. A list returns a list, and a `ScoredCorpus` a sequence with an array
        per sentence. With `labelled`, a `LabelledTrees` of heads and labels in that layout.

    Raises:
        ValueError: A used score is NaN or `+inf`, a sentence has no possible tree or more than
            4,096 words, a matrix is not square, a length is negative or exceeds its matrix, or
            `tags` do not match the lengths. The message names the first such sentence.
        TypeError: `scores` are not real numbers, are a NumPy masked array (pass
            `.filled(-np.inf)`), or are a tensor without data.
    """
    if offsets is None:
        options, check = resolve_tree_options(projective, single_root), bool(check)
        if not labelled and lengths is None and type(scores) is np.ndarray:
            try:  # For one short sentence, building a ScoreBatch takes longer than decoding does.
                return _core.decode_array(scores, options, check=check)
            except _core.ConversionRequiredError:
                pass
        if needs_xla(scores, lengths):
            from fastparse.inference.xla.functions import decode_arrays

            return decode_arrays(scores, lengths, options, check=check, labelled=labelled)
        if labelled:
            return decode_labelled_trees(scores, lengths, options, check=check)
        return decode_arcs(scores, lengths, options, check=check)
    if not isinstance(offsets, Offsets):
        raise TypeError(
            "offsets must be a result's .offsets, or come from Offsets.load,"
            f" got {type(offsets).__name__}"
        )
    if has_tracer(scores, lengths):
        raise TypeError("decoding with offsets requires concrete arrays, got a JAX tracer")
    if not check:
        raise ValueError(f"check must be True with offsets, got {check!r}")
    offsets = override_tree_options(offsets, projective=projective, single_root=single_root)
    try:
        if not labelled:
            return decode_with_offsets(scores, lengths, tags, offsets)
        decode_heads = partial(decode_with_offsets, lengths=lengths, tags=tags, offsets=offsets)
        return decode_and_label(scores, lengths, decode_heads)
    except RuntimeError:
        reject_transformed("decoding with offsets", scores, lengths)
        raise


@overload
def log_partition(
    scores: np.ndarray | NestedList[float] | Matrices[np.ndarray] | SupportsScoreBatch[np.ndarray],
    lengths: Lengths = None,
    **keywords: Unpack[_SumKeywords],
) -> FloatArray: ...
@overload
def log_partition(
    scores: "Tensor", lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> "Tensor": ...
@overload
def log_partition[A: SupportsDLPack](
    scores: Matrices[A] | SupportsScoreBatch[A],
    lengths: Lengths = None,
    **keywords: Unpack[_SumKeywords],
) -> A: ...
@overload
def log_partition[A: SupportsDLPack](
    scores: A, lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> A: ...
def log_partition(
    scores: Scores,
    lengths: Lengths = None,
    *,
    projective: bool = False,
    single_root: bool = True,
    tree: bool = True,
    check: bool = True,
    labelled: bool = False,
) -> object:
    """Compute, for each sentence, the log of the sum of exp(score) over its trees.

    Non-projective trees use the matrix-tree theorem, and projective ones the inside algorithm, both
    in O(n³). For tensors, the result can be differentiated three times, and its gradient is
    `marginals`. Autocast, forward mode, `torch.func`, `torch.compile` and `torch.export` work.
    For JAX arrays, `jit`, `grad`, `jvp` and `vmap` work, and a traced call behaves as if `check`
    were false. That also holds for `decode`, `marginals` and `compute_crf_loss`.

    Args:
        scores: `[..., dependent, head]`, in any form that `decode` takes.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        projective: Whether only trees without crossing arcs count.
        single_root: Whether exactly one word depends on ROOT.
        tree: If false, each word selects its head independently, and `single_root` is ignored.
        check: If false, a sentence with an invalid score or no tree gets NaN, in its gradient too,
            instead of raising, and a call on a GPU does not synchronize.
        labelled: Whether `scores` is `[..., dependent, head, label]`. The sum is then over
            labelled trees.

    Returns:
        `[sentence]`, or a scalar for one matrix, in the library and on the device of `scores`. It
        is float32 for float16, bfloat16 and float32 scores, and otherwise float64.

    Raises:
        ValueError: The input is invalid as for `decode`, or `projective` is set with `tree=False`.
        TypeError: As for `decode`.
    """
    options = resolve_tree_options(projective, single_root, tree)
    if needs_xla(scores, lengths):
        from fastparse.inference.xla.functions import sum_arrays

        return sum_arrays(scores, lengths, options, check=check, labelled=labelled, marginals=False)
    if labelled:
        return sum_labelled(scores, lengths, options, check=bool(check), marginals=False)
    return sum_arcs(scores, lengths, options, check=bool(check), marginals=False)


@overload
def marginals(
    scores: np.ndarray | NestedList[float],
    lengths: Lengths = None,
    **keywords: Unpack[_SumKeywords],
) -> FloatArray: ...
@overload
def marginals(
    scores: "Tensor", lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> "Tensor": ...
@overload
def marginals[A: SupportsDLPack](
    scores: A, lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> A: ...
@overload
def marginals(
    scores: Matrices[np.ndarray], lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> list[FloatArray]: ...
@overload
def marginals[A: SupportsDLPack](
    scores: Matrices[A], lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> list[A]: ...
@overload
def marginals(
    scores: SupportsScoreBatch[np.ndarray],
    lengths: Lengths = None,
    **keywords: Unpack[_SumKeywords],
) -> Sequence[FloatArray]: ...
@overload
def marginals[A](
    scores: SupportsScoreBatch[A], lengths: Lengths = None, **keywords: Unpack[_SumKeywords]
) -> Sequence[A]: ...
def marginals(
    scores: Scores,
    lengths: Lengths = None,
    *,
    projective: bool = False,
    single_root: bool = True,
    tree: bool = True,
    check: bool = True,
    labelled: bool = False,
) -> object:
    """Compute each arc's probability, where a tree's probability is proportional to exp(score).

    The cost is O(n³). For tensors, the gradient is an exact Hessian-vector product, computed in
    float64, and can itself be differentiated once.

    Args:
        scores: `[..., dependent, head]`, in any form that `decode` takes.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        projective: Whether only trees without crossing arcs count.
        single_root: Whether exactly one word depends on ROOT.
        tree: If false, each word selects its head independently, and `single_root` is ignored.
        check: If false, a sentence with an invalid score or no tree gets NaN, in its gradient too,
            instead of raising, and a call on a GPU does not synchronize.
        labelled: Whether `scores` is `[..., dependent, head, label]`. The result then has a
            probability for each labelled arc.

    Returns:
        Probabilities in the shape, form, library and device of `scores`, with 0 in row 0, on the
        diagonal and in padding. Matrices in a list have no padding. The dtype is that of
        `log_partition`.

    Raises:
        ValueError: The input is invalid as for `decode`, or `projective` is set with `tree=False`.
        TypeError: As for `decode`.
    """
    options = resolve_tree_options(projective, single_root, tree)
    if needs_xla(scores, lengths):
        from fastparse.inference.xla.functions import sum_arrays

        return sum_arrays(scores, lengths, options, check=check, labelled=labelled, marginals=True)
    if labelled:
        return sum_labelled(scores, lengths, options, check=bool(check), marginals=True)
    return sum_arcs(scores, lengths, options, check=bool(check), marginals=True)

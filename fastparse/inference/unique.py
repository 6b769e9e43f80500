"""Labelled decoding in which a head has at most one dependent with each of certain labels."""

import functools
import operator
from collections.abc import Iterable
from typing import (
    TYPE_CHECKING,
    NamedTuple,
    Required,
    SupportsIndex,
    TypedDict,
    Unpack,
    cast,
    overload,
)

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.backends import get_backend
from fastparse.arrays.conversion import collect_scores
from fastparse.arrays.dtypes import read_host_scores, widen_scores
from fastparse.arrays.options import resolve_tree_options
from fastparse.arrays.tracing import reject_transformed
from fastparse.arrays.types import (
    IntArray,
    Lengths,
    Matrices,
    NestedList,
    ScoreArrays,
    SupportsDLPack,
)
from fastparse.inference.label_reduction import validate_labelled_shape
from fastparse.inference.labelled import LabelledTrees, decode_labelled_trees
from fastparse.inference.unique_search import search_unique_tree

if TYPE_CHECKING:
    from torch import Tensor

type LabelGroups = Iterable[SupportsIndex | Iterable[SupportsIndex]]


class UniqueTrees[T, B](NamedTuple):
    """The result of `decode_unique`, in the array library of the scores.

    Attributes:
        heads: int64 `[..., position]`, with -1 at position 0 and in padding.
        labels: Indices along the scores' label axis, laid out like `heads`.
        optimal: Boolean `[sentence]`, or a scalar for one matrix: whether the tree is proved to be
            the best that satisfies the constraint.
    """

    heads: T
    labels: T
    optimal: B


class _UniqueKeywords(TypedDict, total=False):
    unique: Required[LabelGroups]
    projective: bool
    single_root: bool
    budget: int


@overload
def decode_unique(
    scores: np.ndarray | NestedList[float],
    lengths: Lengths = None,
    **keywords: Unpack[_UniqueKeywords],
) -> UniqueTrees[IntArray, NDArray[np.bool_]]: ...
@overload
def decode_unique(
    scores: "Tensor", lengths: Lengths = None, **keywords: Unpack[_UniqueKeywords]
) -> "UniqueTrees[Tensor, Tensor]": ...
@overload
def decode_unique[A: SupportsDLPack](
    scores: A, lengths: Lengths = None, **keywords: Unpack[_UniqueKeywords]
) -> UniqueTrees[A, A]: ...
@overload
def decode_unique(
    scores: Matrices[np.ndarray], lengths: Lengths = None, **keywords: Unpack[_UniqueKeywords]
) -> UniqueTrees[list[IntArray], NDArray[np.bool_]]: ...
@overload
def decode_unique[A: SupportsDLPack](
    scores: Matrices[A], lengths: Lengths = None, **keywords: Unpack[_UniqueKeywords]
) -> UniqueTrees[list[A], A]: ...
def decode_unique(
    scores: ScoreArrays,
    lengths: Lengths = None,
    *,
    unique: LabelGroups,
    projective: bool = False,
    single_root: bool = True,
    budget: int = 1000,
) -> object:
    """Find the best labelled trees in which no head has two dependents with a label of `unique`.

    The problem is NP-hard. A sentence whose best tree violates the constraint goes to a
    branch-and-bound search on the CPU. The result always satisfies the constraint.

    Args:
        scores: `[..., dependent, head, label]`: one sentence, a padded batch or a list.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        unique: Indices along the label axis. A nested list makes several labels count as one, such
            as those of `nsubj` and `csubj`.
        projective: Whether arcs may not cross.
        single_root: Whether exactly one word depends on ROOT.
        budget: The maximum number of further decodes per sentence.

    Returns:
        Heads, labels and, for each sentence, whether its tree is proved optimal.

    Raises:
        ValueError: The scores are invalid as for `decode`, `budget` is negative, or `unique`
            repeats a label or has one out of range. Or the search finds no tree for a sentence,
            which requires an arc on which only labels of `unique` are possible.
        TypeError: `unique` is not a list of indices, or `scores` are not real numbers.
    """
    if operator.index(budget) < 0:
        raise ValueError(f"budget must not be negative, got {budget}")
    groups, options = _read_label_groups(unique), resolve_tree_options(projective, single_root)
    group_by_label = {label: index for index, group in enumerate(groups) for label in group}
    collected = collect_scores(scores)
    is_list = isinstance(collected, list) and all(np.ndim(item) > 2 for item in collected)
    inputs = collected if is_list and isinstance(collected, list) else [collected]
    backend = get_backend(inputs[0] if inputs else None)
    try:
        arrays = list(map(read_host_scores, inputs))
    except RuntimeError:
        reject_transformed("decode_unique", inputs)
        raise
    for array in arrays:
        validate_labelled_shape(array)
        if any(not 0 <= label < array.shape[-1] for label in group_by_label):
            raise ValueError(
                f"unique must have label indices below"
                f" {array.shape[-1]} and not negative, got {list(group_by_label)}"
            )
    batch = arrays if is_list else arrays[0]
    trees = cast(
        "LabelledTrees[np.ndarray]", decode_labelled_trees(batch, lengths, options, check=True)
    )
    is_one_sentence = not is_list and arrays[0].ndim == 3
    rows = (
        [(arrays[0], *trees)]
        if is_one_sentence
        else list(zip(batch, trees.heads, trees.labels, strict=True))
    )
    is_optimal = np.ones(len(rows), bool)
    list_group_labels = functools.cache(functools.partial(_list_group_labels, groups))
    for index, (matrix, heads, labels) in enumerate(rows):
        arcs = zip(heads.tolist(), labels.tolist(), strict=True)
        keys = [(head, group_by_label[label]) for head, label in arcs if label in group_by_label]
        if len(set(keys)) == len(keys):
            continue
        size = 1 + int((heads >= 0).sum())
        tree, is_optimal[index] = search_unique_tree(
            widen_scores(matrix[:size, :size]),
            heads[1:size].copy(),
            list_group_labels(matrix.shape[-1]),
            options,
            budget,
        )
        if tree is None:
            outcome = "exists" if is_optimal[index] else f"was found within a budget of {budget}"
            raise ValueError(f"sentence {index}: no tree with unique labels {outcome}")
        heads[1:size], labels[1:size] = tree
    optimal = is_optimal.reshape(() if is_one_sentence else -1)
    return UniqueTrees(*map(backend.convert_result, (*trees, optimal)))


def _read_label_groups(unique: object) -> list[list[int]]:
    def convert_array(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else value

    def read_label(value: object) -> int:
        if type(label := convert_array(value)) is bool or not hasattr(label, "__index__"):
            raise TypeError(f"unique must list indices on the label axis, got the entry {label!r}")
        return operator.index(label)

    if not isinstance(entries := convert_array(unique), Iterable) or isinstance(entries, str):
        raise TypeError(f"unique must list indices on the label axis, got {entries!r}")
    groups = [
        sorted({*map(read_label, entry)})
        if isinstance(entry, Iterable) and not isinstance(entry, str)
        else [read_label(entry)]
        for entry in map(convert_array, entries)
    ]
    labels = [label for group in groups for label in group]
    if len(set(labels)) < len(labels) or not all(groups):
        raise ValueError(f"unique must name each label once, and have no empty group, got {groups}")
    return groups


def _list_group_labels(groups: list[list[int]], label_count: int) -> list[IntArray]:
    """Prepend group 0, which holds the labels that may repeat."""
    repeatable = sorted(set(range(label_count)).difference(*groups))
    return [np.array(group, np.int64) for group in (repeatable, *groups)]

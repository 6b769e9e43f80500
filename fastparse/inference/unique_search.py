"""Finds one sentence's best tree in which no head has two dependents with labels of one group.

The problem is NP-hard, so this is a best-first branch and bound with a budget. The bound is the
best unconstrained tree. If two dependents of a head conflict in it, then either the first may not
use the group under that head, or no other word may. Relabelling trees yields feasible solutions.

Group 0 holds the labels that may repeat.
"""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from fastparse import _core
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.types import IntArray

type Cost = tuple[float, float]  # A negated score and its rounding error, which masks make large.
type Exclusion = tuple[int, int | IntArray, int]  # A group, one or more dependents, and a head.
type Conflict = tuple[int, int, int]  # A group, the first dependent that uses it, and their head.

INFEASIBLE_COST = math.inf, 0.0


class SearchResult(NamedTuple):
    tree: tuple[IntArray, IntArray] | None  # [word] heads and labels, if any tree is feasible.
    is_exhaustive: bool


def search_unique_tree(
    scores: np.ndarray,
    best_heads: IntArray,
    group_labels: list[IntArray],
    options: TreeOptions,
    budget: int,
) -> SearchResult:
    """Branch and bound, with at most `budget` calls to the decoder.

    Args:
        scores: `[dependent, head, label]` in float32 or float64, without padding.
        best_heads: `[word]`, the best unconstrained tree.
        group_labels: The labels of each group.
        options: The set of trees.
        budget: The maximum number of decodes.
    """
    words, insertion_order = np.arange(1, len(scores)), itertools.count()
    queue: list[tuple[Cost, int, tuple[Exclusion, ...], Conflict]] = []
    incumbent: tuple[Cost, IntArray, IntArray] = INFEASIBLE_COST, words, words

    def decode_branch(group_scores: np.ndarray, exclusions: tuple[Exclusion, ...]) -> None:
        allowed = group_scores.copy()
        for exclusion in exclusions:
            allowed[exclusion] = -np.inf
        heads = _core.decode_array(allowed.max(0), options, check=False)[1:]
        if heads[0] >= 0:
            evaluate_tree(heads, allowed[:, words, heads], exclusions)

    def evaluate_tree(
        heads: IntArray, arc_scores: np.ndarray, exclusions: tuple[Exclusion, ...]
    ) -> None:
        nonlocal incumbent
        groups, conflict = _assign_groups(arc_scores, heads)
        if (cost := _compute_cost(arc_scores[groups, words - 1])) < incumbent[0]:
            incumbent = cost, heads, groups
        if conflict:
            bound = _compute_cost(arc_scores.max(0))
            heapq.heappush(queue, (bound, next(insertion_order), exclusions, conflict))

    evaluate_tree(best_heads, _compute_group_scores(scores[words, best_heads], group_labels), ())
    group_scores = None  # Computed on demand: where labels tie, relabelling is often enough.
    while (can_improve := bool(queue) and queue[0][0] < incumbent[0]) and budget >= 2:
        budget -= 2
        *_, exclusions, (group, word, head) = heapq.heappop(queue)
        if group_scores is None:
            group_scores = _compute_group_scores(scores, group_labels)
        decode_branch(group_scores, (*exclusions, (group, word, head)))
        decode_branch(group_scores, (*exclusions, (group, words[words != word], head)))
    cost, heads, groups = incumbent
    if cost == INFEASIBLE_COST:
        return SearchResult(None, is_exhaustive=not can_improve)
    labels = _select_labels(groups, scores[words, heads], group_labels)
    return SearchResult((heads, labels), is_exhaustive=not can_improve)


def _compute_group_scores(scores: np.ndarray, group_labels: list[IntArray]) -> np.ndarray:
    """Return `[group, ...]` maxima, since only the best label of each group matters."""
    return np.array([scores[..., labels].max(-1, initial=-np.inf) for labels in group_labels])


def _select_labels(
    groups: IntArray, label_scores: np.ndarray, group_labels: list[IntArray]
) -> IntArray:
    """Return each word's best label within its group. `label_scores` is `[word, label]`."""
    labels = np.empty_like(groups)
    for group in set(groups.tolist()):
        is_in_group, candidates = groups == group, group_labels[group]
        labels[is_in_group] = candidates[label_scores[is_in_group][:, candidates].argmax(-1)]
    return labels


def _assign_groups(arc_scores: np.ndarray, heads: IntArray) -> tuple[IntArray, Conflict | None]:
    """Greedily assign each word a feasible group, and return the first conflict.

    The words that would lose most in group 0 choose first. `arc_scores` is `[group, word]`.
    """
    groups = arc_scores.argmax(0)
    constrained_words = np.flatnonzero(groups)
    score_changes = (
        arc_scores[0, constrained_words] - arc_scores[groups[constrained_words], constrained_words]
    )
    assigned_words: dict[tuple[int, int], int] = {}
    conflict = None
    for word in constrained_words[score_changes.argsort(kind="stable")].tolist():
        head = int(heads[word])
        for group in (-arc_scores[:, word]).argsort(kind="stable").tolist():
            if group == 0 or assigned_words.setdefault((group, head), word) == word:
                groups[word] = group
                break
            conflict = conflict or (group, assigned_words[group, head] + 1, head)
    return groups, conflict


def _compute_cost(scores: np.ndarray) -> Cost:
    values = scores.tolist()
    if -math.inf in values:
        return INFEASIBLE_COST
    # Scaled, so that a sum of the most negative floats does not overflow.
    values = [value * -(2.0**-16) for value in values]
    total = math.fsum(values)
    return total, math.fsum([*values, -total])

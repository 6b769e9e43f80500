"""The differences between unconstrained and constrained trees, accumulated block by block."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastparse.arrays.types import DoubleArray
from fastparse.constraints.counting import count_arcs
from fastparse.constraints.groups import divide_counts
from fastparse.constraints.ratios import Constraint
from fastparse.treebank import Sentence

MAX_RETAINED_CHANGES = 12
MAX_RETAINED_LENGTH = 200
# Shorter sentences are ranked as if they had this length, or two-word ones would always rank first.
MIN_RANKING_LENGTH = 12


class Change(NamedTuple):
    """A sentence whose tree the constraints changed.

    Attributes:
        sentence_number: Its position in the text, counted from 1.
        before: The tree without constraints.
        after: The tree with constraints.
        changed_head_count: The number of words whose head differs.
    """

    sentence_number: int
    before: Sentence
    after: Sentence
    changed_head_count: int


class RatioCounter:
    """Accumulates the `[2, constraint]` numerators and denominators of constraints' ratios."""

    def __init__(self, constraints: Sequence[Constraint]) -> None:
        self.constraints = constraints
        self.counts: DoubleArray = np.zeros((2, len(constraints)))

    def add_trees(self, trees: Sequence[Sentence]) -> None:
        heads, tags = [tree.heads for tree in trees], [tree.tags for tree in trees]
        self.counts += count_arcs(self.constraints, heads, tags=tags)

    @property
    def ratios(self) -> list[float | None]:
        """As `count_ratios` returns them."""
        return divide_counts(self.counts[0], self.counts[1])


class Changes:
    """The effect of the constraints on a text, as `parse_files` passes it to `report`.

    Args:
        constraints: The constraints whose ratios are counted.

    Attributes:
        sentence_count: The number of sentences.
        word_count: The number of words.
        changed_sentence_count: The number of sentences with a changed head.
        changed_head_count: The number of words with a changed head.
        largest_changes: The 12 sentences with the highest fraction of changed heads, in descending
            order. A sentence counts as at least 12 words, and one of over 200 words is omitted.
    """

    def __init__(self, constraints: Sequence[Constraint]) -> None:
        self.sentence_count = self.word_count = 0
        self.changed_sentence_count = self.changed_head_count = 0
        self.largest_changes: list[Change] = []
        self._unconstrained_counter = RatioCounter(constraints)

    @property
    def ratios_before(self) -> list[float | None]:
        """Each constraint's ratio in the unconstrained trees, or `None` for 0/0.

        Unlike `Result.ratios_before`, these exclude the effect of hints.
        """
        return self._unconstrained_counter.ratios

    def add_sentences(self, before: Sequence[Sentence], after: Sequence[Sentence]) -> None:
        """Count the next sentences of the text.

        Args:
            before: Their trees without constraints.
            after: Their trees with constraints.

        Raises:
            ValueError: The two sequences differ in length.
        """
        changes = [
            Change(number, old, new, sum(map(int.__ne__, old.heads, new.heads)))
            for number, (old, new) in enumerate(zip(before, after, strict=True), start=1)
            if old.heads != new.heads
        ]
        self._retain_largest(
            change for change in changes if len(change.after) <= MAX_RETAINED_LENGTH
        )
        self._unconstrained_counter.add_trees(before)
        self.sentence_count += len(after)
        self.word_count += sum(map(len, after))
        self.changed_sentence_count += len(changes)
        self.changed_head_count += sum(change.changed_head_count for change in changes)

    def merge_changes(self, other: "Changes") -> None:
        """Add the counts of another part of the text.

        Args:
            other: The changes in the sentences that follow those counted so far.
        """
        self._retain_largest(other.largest_changes)
        self._unconstrained_counter.counts += other._unconstrained_counter.counts
        self.sentence_count += other.sentence_count
        self.word_count += other.word_count
        self.changed_sentence_count += other.changed_sentence_count
        self.changed_head_count += other.changed_head_count

    def _retain_largest(self, changes: Iterable[Change]) -> None:
        """`changes` are numbered from the first sentence that has not been counted yet."""
        renumbered = [
            change._replace(sentence_number=change.sentence_number + self.sentence_count)
            for change in changes
        ]
        self.largest_changes = heapq.nlargest(
            MAX_RETAINED_CHANGES, self.largest_changes + renumbered, key=_compute_changed_fraction
        )


def _compute_changed_fraction(change: Change) -> float:
    return change.changed_head_count / max(len(change.after), MIN_RANKING_LENGTH)

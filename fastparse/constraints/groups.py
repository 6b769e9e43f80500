"""Constraints in matrix form.

An arc's class is the triple (dependent tag, head tag, direction). A group is a maximal set of
classes that have one dependent tag and belong to the same arc sets. Every ratio is a function of
the arc counts per group.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.types import DoubleArray, IntArray
from fastparse.constraints.arc_sets import ArcSet, build_class_mask, collect_table_tags
from fastparse.constraints.ratios import Constraint


class ArcGroups:
    """The partition of the arc classes by the sets of `constraints`, and by `extra_sets`.

    Attributes:
        tags: The tags that have an index in the table.
        shape: The table's shape, [dependent tag, head tag, direction]. Its cells are the classes.
        class_to_group: [class] group indices. The groups of one dependent tag are consecutive.
        class_to_local_group: [class] the same, counted from the dependent tag's first group.
        dependent_tags: [group] the index of the dependent tag.
        tag_splits: [tag + 1] row splits of the groups by dependent tag.
        pair_splits: [tag + 1] row splits of packed [group, group] matrices, one per tag.
        diagonal_indices: [group] the index of each group's diagonal cell in those matrices.
        numerators: [constraint, group] 1 if the group is in the numerator, and otherwise 0.
        denominators: [constraint, group] the same for the denominator.
    """

    def __init__(
        self, constraints: Sequence[Constraint], extra_sets: Iterable[ArcSet] = ()
    ) -> None:
        arc_sets = [
            arc_set
            for constraint in constraints
            for arc_set in (constraint.numerator, constraint.denominator)
        ]
        constraint_set_count = len(arc_sets)
        arc_sets += extra_sets
        self.tags = collect_table_tags(arc_sets)
        axis_size = len(self.tags) + 2
        self.shape = (axis_size, axis_size, 2)
        masks = np.array([build_class_mask(arc_set, self.tags) for arc_set in arc_sets], np.bool_)
        masks = masks.reshape(len(arc_sets), 2 * axis_size * axis_size)

        # The dependent tag is the first byte of the sort key.
        class_tags = np.repeat(np.arange(axis_size, dtype=np.uint8), 2 * axis_size)
        keys = np.ascontiguousarray(np.vstack([class_tags, np.packbits(masks, axis=0)]).T)
        _, first_classes, self.class_to_group = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        self.dependent_tags = class_tags[first_classes]
        self.tag_splits = compute_row_splits(np.bincount(self.dependent_tags))
        local_groups = self.class_to_group - self.tag_splits[class_tags]
        self.class_to_local_group = local_groups.astype(np.int32)
        group_counts = np.diff(self.tag_splits)
        self.pair_splits = compute_row_splits(group_counts**2)
        local_diagonal = local_groups[first_classes] * (group_counts[self.dependent_tags] + 1)
        self.diagonal_indices = self.pair_splits[self.dependent_tags] + local_diagonal
        self.numerators = masks[0:constraint_set_count:2, first_classes].astype(np.float64)
        self.denominators = masks[1:constraint_set_count:2, first_classes].astype(np.float64)

    def __len__(self) -> int:
        return len(self.dependent_tags)

    def sum_by_group(self, histogram: np.ndarray) -> DoubleArray:
        """Convert arc counts per class to arc counts per group."""
        counts = np.bincount(self.class_to_group, weights=histogram.ravel())
        return counts.astype(np.float64, copy=False)

    def build_table(self, group_offsets: DoubleArray) -> DoubleArray:
        """Convert offsets per group to a table of offsets per class."""
        return group_offsets[self.class_to_group].reshape(self.shape)

    def compute_ratios(
        self, counts: DoubleArray, negligible_count: float = 0
    ) -> list[float | None]:
        """Return each constraint's ratio, from the arc count of each group."""
        return divide_counts(self.numerators @ counts, self.denominators @ counts, negligible_count)


def classify_arcs(
    heads: IntArray, lengths: IntArray, tag_indices: NDArray[np.uint8], axis_size: int
) -> IntArray:
    """Return the flat class index of each word's arc.

    Args:
        heads: [word] packed heads, without ROOT's position.
        lengths: [sentence] word counts.
        tag_indices: [word] indices along a tag axis of the table.
        axis_size: The size of a tag axis.
    """
    sentence_starts = np.repeat(compute_row_splits(lengths)[:-1], lengths)
    head_indices = sentence_starts + heads - 1
    head_tags = np.where(heads > 0, tag_indices.take(head_indices, mode="clip"), 0)
    precedes_head = head_indices > np.arange(len(heads))
    classes: IntArray = (tag_indices.astype(np.int64) * axis_size + head_tags) * 2 + precedes_head
    return classes


def divide_counts(
    numerators: DoubleArray, denominators: DoubleArray, negligible_count: float = 0
) -> list[float | None]:
    """Return each pair's ratio, or None if neither count exceeds `negligible_count`."""
    return [
        None
        if max(numerator, denominator) <= negligible_count
        else (float(numerator) / float(denominator) if denominator > 0 else np.inf)
        for numerator, denominator in zip(numerators, denominators, strict=True)
    ]

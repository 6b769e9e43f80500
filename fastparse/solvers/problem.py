"""The solvers' view of the constraints: linear inequalities over the arc counts per group."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.tags import Tag
from fastparse.arrays.types import Array, DoubleArray
from fastparse.constraints.groups import ArcGroups
from fastparse.constraints.matching import find_vacuous
from fastparse.constraints.ratios import Constraint

# In arcs. It absorbs only rounding errors.
SLACK_TOLERANCE = 1e-7


class HessianTerm(NamedTuple):
    """The indices that one dependent tag with several groups contributes to the dual's Hessian."""

    tag: int
    pair_range: slice  # Of the tag's [group, group] matrix, within the packed matrices.
    hessian_indices: tuple[np.ndarray, np.ndarray]  # Of the inequalities that involve the tag.
    coefficients: DoubleArray  # [those inequalities, the tag's groups]


class Problem:
    """One inequality, `coefficients[i] @ counts >= 0`, for each bound of each constraint.

    The left-hand side is the inequality's slack, in arcs. Each inequality has a multiplier, and
    `multipliers @ coefficients` is the offset that is added to the arc scores of each group.

    Attributes:
        is_vacuous: [constraint] whether it holds trivially because a tag is absent.
        constraint_indices: [inequality] the index in `constraints`.
        coefficients: [inequality, group]
        denominators: [inequality, group] the indicator of the constraint's denominator.
        strengths: [inequality] the penalty per arc of violation.
        is_hard: [inequality] whether the strength is infinite.
        is_prohibition: [inequality] whether no coefficient is positive, as for a ratio of 0 or 1.
            The optimal multiplier is then the largest one allowed.
        max_insets: [inequality] the distance from the bound to the middle of the feasible interval.
    """

    def __init__(
        self,
        constraints: Sequence[Constraint],
        groups: ArcGroups,
        corpus_tags: Collection[Tag],
        *,
        hard_only: bool = False,
    ) -> None:
        self.constraints = constraints
        self.groups = groups
        self.corpus_tags = corpus_tags
        self.is_vacuous = find_vacuous(constraints, groups, corpus_tags)
        is_fraction = np.asarray((groups.numerators <= groups.denominators).all(axis=1))

        inequalities = [
            (index, sign, bound, constraint.strength, constraint.high - constraint.low)
            for index, constraint in enumerate(constraints)
            for sign, bound, trivial_bound in (
                (1, constraint.low, 0),
                (-1, constraint.high, 1 if is_fraction[index] else np.inf),
            )
            if sign * bound > sign * trivial_bound
            and not self.is_vacuous[index]
            and (constraint.strength == np.inf or not hard_only)
        ]
        indices, signs, bounds, self.strengths, widths = np.array(inequalities).reshape(-1, 5).T
        self.constraint_indices = indices = indices.astype(np.int64)
        self.denominators: DoubleArray = groups.denominators[indices]
        self.coefficients: DoubleArray = signs[:, None] * (
            groups.numerators[indices] - bounds[:, None] * self.denominators
        )
        self.is_hard = self.strengths == np.inf
        self.forbids_arcs = self.coefficients.max(axis=1) <= 0
        # The distance from the bound to the opposite end of the ratio's domain.
        max_widths = np.where(signs < 0, bounds, np.where(is_fraction[indices], 1 - bounds, np.inf))
        self.max_bound_margins = np.minimum(widths, max_widths) / 2

    @cached_property
    def hessian_terms(self) -> list[HessianTerm]:
        tag_splits, pair_splits = self.groups.tag_splits.tolist(), self.groups.pair_splits.tolist()
        terms = []
        for tag in range(len(tag_splits) - 1):
            coefficients = self.coefficients[:, tag_splits[tag] : tag_splits[tag + 1]]
            if coefficients.shape[1] > 1 and len(rows := np.flatnonzero(coefficients.any(axis=1))):
                pair_range = slice(pair_splits[tag], pair_splits[tag + 1])
                terms.append(
                    HessianTerm(tag, pair_range, (rows[:, None], rows), coefficients[rows])
                )
        return terms

    def count_denominators(self, counts: DoubleArray) -> DoubleArray:
        """Return each inequality's denominator arc count, clamped to at least 1."""
        denominator_counts: DoubleArray = np.maximum(self.denominators @ counts, 1)
        return denominator_counts

    def find_violations(self, counts: DoubleArray, tolerance: float = 0) -> NDArray[np.bool_]:
        """Return, per inequality, whether the ratio is beyond its bound by over `tolerance`."""
        min_slacks = -SLACK_TOLERANCE - tolerance * self.count_denominators(counts)
        is_violated: NDArray[np.bool_] = self.coefficients @ counts < min_slacks
        return is_violated

    def find_hard_violations(self, counts: DoubleArray, tolerance: float = 0) -> NDArray[np.bool_]:
        is_violated: NDArray[np.bool_] = self.find_violations(counts, tolerance) & self.is_hard
        return is_violated

    def find_met_constraints(self, counts: DoubleArray) -> list[bool]:
        """Return, per constraint, whether all of its inequalities hold."""
        violated = set(self.constraint_indices[self.find_violations(counts)].tolist())
        return [index not in violated for index in range(len(self.constraints))]

    def has_feasible_integer_counts(self, counts: DoubleArray) -> bool:
        """Return False if a hard constraint has a fixed denominator and no feasible numerator.

        A denominator is fixed if it depends only on the dependents' tags.
        """
        groups = self.groups
        first_groups = groups.tag_splits[groups.dependent_tags]
        is_fixed = (groups.denominators == groups.denominators[:, first_groups]).all(axis=1)
        return not any(
            np.ceil(constraint.low * count - SLACK_TOLERANCE)
            > constraint.high * count + SLACK_TOLERANCE
            for constraint, count, is_fixed_count in zip(
                self.constraints, groups.denominators @ counts, is_fixed, strict=True
            )
            if is_fixed_count and count and constraint.strength == np.inf
        )

    def build_table(self, multipliers: DoubleArray) -> DoubleArray:
        return self.groups.build_table(multipliers @ self.coefficients)


class Solution(NamedTuple):
    heads: Sequence[Array]  # Per chunk, on the host or on the scores' device.
    counts: DoubleArray  # [group] arcs in `heads`, over all ranks.
    table: DoubleArray
    converged: bool
    gap: float | None = None  # The duality gap of the whole corpus.
    expected_counts: DoubleArray | None = None  # [group] under the regularized posterior.
    mixed: Sequence[int] = ()  # The sentences whose trees are not the best under `table`.

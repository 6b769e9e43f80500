"""Constraints on the target's trees, inside the Frank-Wolfe step.

They are linear in the trees, so the problem stays convex. An augmented Lagrangian updates their
multipliers at every step (Gidel, Pedregosa and Lacoste-Julien, 2018), so a step still decodes only
once, with an offset per class of arcs.
"""

from collections.abc import Sequence

import numpy as np

from fastparse.arrays.tags import Tags
from fastparse.arrays.types import DoubleArray, FloatArray
from fastparse.constraints.groups import ArcGroups
from fastparse.constraints.ratios import Constraint
from fastparse.induction.features import IndexArray, compute_arc_classes
from fastparse.induction.text import TrainingText
from fastparse.solvers.problem import Problem

# Offsets per unit of violation: that of the quadratic penalty, and that of a dual ascent step.
PENALTY_WEIGHT = 0.3
DUAL_STEP_SIZE = 0.1
# The `Constraint.strength` that allows a multiplier of 1.
STRENGTH_UNIT = 10.0
# Scores are between 0 and 1, so a constraint that this multiplier cannot enforce is infeasible.
MAX_MULTIPLIER = 5.0


class AugmentedLagrangian:
    """The arc counts of the current y, and the constraints' multipliers."""

    def __init__(
        self, constraints: Sequence[Constraint], text: TrainingText, tag_names: Sequence[str]
    ) -> None:
        self.constraints, self.text = constraints, text
        self.groups = groups = ArcGroups(constraints)
        tags = Tags(tuple(tag_names), np.arange(len(tag_names), dtype=np.int32))
        indices = np.array([0, *tags.get_table_indices(groups.tags), len(groups.tags) + 1])
        self.class_to_group = groups.class_to_group.reshape(groups.shape)[indices][:, indices]

    def initialize_counts(
        self, pairs: IndexArray, arc_counts: FloatArray, tree_cells: IndexArray
    ) -> None:
        """Start from the arcs `tree_cells`. `pairs` and `arc_counts` have one entry per cell."""
        classes = compute_arc_classes(np.arange(pairs.max() + 1), len(self.class_to_group))
        self.cell_to_group = self.class_to_group[classes].take(pairs)
        self.arc_counts = arc_counts
        self.group_counts = self._count_groups(tree_cells)
        denominators = self.groups.denominators @ self.group_counts
        widened = tuple(map(Constraint.with_sampling_margin, self.constraints, denominators))
        self.problem = Problem(widened, self.groups, self.text.tag_counts)
        self.upper_bounds = np.minimum(self.problem.strengths / STRENGTH_UNIT, MAX_MULTIPLIER)
        self.dual_variables = self.multipliers = np.zeros(len(self.upper_bounds))

    def update_multipliers(self, tree_cells: IndexArray, step_size: float) -> None:
        """Apply a Frank-Wolfe step towards the arcs `tree_cells`, then a dual ascent step."""
        self.group_counts += step_size * (self._count_groups(tree_cells) - self.group_counts)
        slacks = self.problem.coefficients @ self.group_counts
        violations = -slacks / self.problem.count_denominators(self.group_counts)
        self.dual_variables = np.clip(
            self.dual_variables + DUAL_STEP_SIZE * violations, 0, self.upper_bounds
        )
        self.multipliers = np.clip(
            self.dual_variables + PENALTY_WEIGHT * violations, 0, self.upper_bounds
        )

    @property
    def cell_offsets(self) -> FloatArray:
        return self._gather_offsets(self.cell_to_group)

    @property
    def offset_table(self) -> FloatArray:
        """`[dependent tag, head tag, dependent precedes head]`."""
        return self._gather_offsets(self.class_to_group)

    def compute_cost_and_gap(self) -> tuple[float, float]:
        """Return the constraints' terms of the objective and of its gap, in units of arcs."""
        slacks = self.problem.coefficients @ self.group_counts
        cost = float(self.upper_bounds @ np.maximum(-slacks, 0))
        return cost, cost + float(self.multipliers @ slacks)

    def _gather_offsets(self, groups: IndexArray) -> FloatArray:
        offsets: FloatArray = (self.multipliers @ self.problem.coefficients).take(groups)
        return offsets

    def _count_groups(self, tree_cells: IndexArray) -> DoubleArray:
        groups, counts = self.cell_to_group.take(tree_cells), self.arc_counts.take(tree_cells)
        return np.asarray(np.bincount(groups, counts, len(self.groups)), np.float64)

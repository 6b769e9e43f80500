"""The iterates of Lagrangian relaxation, and the primal and dual bounds that they prove.

Scores are relative to the unconstrained trees. The primal objective is the score, minus each
inequality's maximum multiplier for every arc of violation. The dual value at any multipliers within
their maxima is an upper bound on it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastparse.arrays.types import Array, DoubleArray
from fastparse.corpus.pass_runner import DecodedTrees, PassRunner
from fastparse.solvers.problem import SLACK_TOLERANCE, Problem


class SearchParams(NamedTuple):
    max_multipliers: DoubleArray
    cost_scale: float  # See `HeadModel.estimate_scales`.
    max_gap: float  # The duality gap of the whole corpus at which the search stops.
    max_passes: int


class Iterate(NamedTuple):
    """Trees for the whole corpus. `heads` and `gains` cover this rank, as in `DecodedTrees`."""

    multipliers: DoubleArray | None  # None unless the trees maximize the Lagrangian for them.
    heads: Sequence[Array]
    gains: Sequence[DoubleArray]  # Without the prior's bonuses. Empty for the unconstrained trees.
    counts: DoubleArray
    score: float
    dual_value: float  # Infinite without multipliers.
    negative_slacks: DoubleArray  # 0 for the inequalities that hold.
    is_feasible: bool

    def compute_objective(self, max_multipliers: DoubleArray) -> float:
        return self.score + float(max_multipliers @ self.negative_slacks)


class IterateHistory:
    """`iterates[0]` has the unconstrained trees."""

    def __init__(self, problem: Problem, runner: PassRunner, unconstrained: DecodedTrees) -> None:
        self.problem, self.runner, self.reference_heads = problem, runner, unconstrained.heads
        groups = problem.groups
        self.group_bonuses = np.zeros(len(groups))
        if not runner.scores_are_marginals:
            bonus_table = runner.base_table + runner.offsets.bonuses
            self.group_bonuses[groups.class_to_group] = bonus_table.ravel()
        self._unconstrained_counts = groups.sum_by_group(unconstrained.histogram)
        self.iterates: list[Iterate] = []
        self.add_trees(np.zeros(len(problem.coefficients)), unconstrained)

    def run_pass(self, multipliers: DoubleArray) -> Iterate:
        """Maximize the Lagrangian for `multipliers`, and record the result."""
        table = self.problem.build_table(multipliers)
        return self.add_trees(multipliers, self.runner.decode_trees(table, self.reference_heads))

    def add_trees(self, multipliers: DoubleArray | None, trees: DecodedTrees) -> Iterate:
        counts = self.problem.groups.sum_by_group(trees.histogram)
        return self.add_iterate(multipliers, trees.heads, trees.gains, trees.total_gain, counts)

    def add_iterate(
        self,
        multipliers: DoubleArray | None,
        heads: Sequence[Array],
        gains: Sequence[DoubleArray],
        total_gain: float,
        counts: DoubleArray,
    ) -> Iterate:
        score = total_gain + float(self.group_bonuses @ (counts - self._unconstrained_counts))
        slacks = self.problem.coefficients @ counts
        dual_value = np.inf if multipliers is None else score + float(multipliers @ slacks)
        is_violated = slacks < -SLACK_TOLERANCE
        is_feasible = not (is_violated & self.problem.is_hard).any()
        iterate = Iterate(
            multipliers, heads, gains, counts, score, dual_value, slacks * is_violated, is_feasible
        )
        self.iterates.append(iterate)
        return iterate

    def find_best_dual(self) -> Iterate:
        return min(self.iterates, key=lambda iterate: iterate.dual_value)

    def find_best_primal(self, max_multipliers: DoubleArray) -> Iterate:
        return max(
            self.iterates,
            key=lambda iterate: (iterate.is_feasible, iterate.compute_objective(max_multipliers)),
        )

    def compute_gap(self, max_multipliers: DoubleArray) -> float:
        """Return the duality gap, which is infinite if no iterate is feasible."""
        best = self.find_best_primal(max_multipliers)
        if not best.is_feasible:
            return np.inf
        return max(self.find_best_dual().dual_value - best.compute_objective(max_multipliers), 0.0)

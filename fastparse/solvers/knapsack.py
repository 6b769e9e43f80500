"""A multiple-choice knapsack problem with several penalized inequalities.

It selects one option from each block. The objective is the total score, minus a penalty for each
unit by which the total slack of an inequality is negative.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.types import DoubleArray, IntArray
from fastparse.solvers.problem import SLACK_TOLERANCE

# For each of the beam search's two rankings.
BEAM_WIDTH = 96


@dataclass(frozen=True)
class RelaxedSolution:
    objective: float
    multipliers: DoubleArray  # [inequality]
    option_weights: DoubleArray  # [option] They sum to 1 in each block.
    is_violated: NDArray[np.bool_]  # [inequality]


@dataclass(frozen=True)
class Knapsack:
    block_indices: IntArray  # [option], in ascending order.
    scores: DoubleArray  # [option]
    slacks: DoubleArray  # [option, inequality]
    penalties: DoubleArray  # [inequality]
    is_hard: NDArray[np.bool_]  # [inequality]
    cost_scale: float  # A typical difference between scores.

    def solve_relaxation(self) -> RelaxedSolution:
        """Solve the linear programming relaxation."""
        from scipy import optimize, sparse  # Slow to import, and rarely needed for large corpora.

        option_count, inequality_count = self.slacks.shape
        block_count = self.block_indices[-1] + 1
        scale = max(self.cost_scale, self.penalties.max() / 1e7)
        # The variables are the option weights, followed by the violation of each inequality.
        result = optimize.linprog(
            c=np.r_[-self.scores, self.penalties] / scale,
            A_ub=-np.hstack([self.slacks.T, np.eye(inequality_count)]),
            b_ub=np.zeros(inequality_count),
            A_eq=sparse.csr_array(
                (np.ones(option_count), (self.block_indices, np.arange(option_count))),
                shape=(block_count, option_count + inequality_count),
            ),
            b_eq=np.ones(block_count),
            options={"presolve": False},
        )
        if not result.success:
            raise RuntimeError(f"the linear program over the passes failed: {result.message}")
        return RelaxedSolution(
            objective=-result.fun * scale,
            multipliers=np.clip(-result.ineqlin.marginals * scale, 0, self.penalties),
            option_weights=result.x[:option_count],
            is_violated=result.x[option_count:] > 1e-6,
        )

    def search_integer_solution(self, relaxed: RelaxedSolution, target: float) -> IntArray:
        """Return the [block] option indices of a good solution, preferring a feasible one.

        The search rounds `relaxed`, and then revises one block at a time by beam search, in
        ascending order of reduced cost. It stops once a feasible objective reaches `target`.
        """
        block_splits = np.flatnonzero(np.diff(self.block_indices, prepend=-1, append=-1))
        block_starts = block_splits[:-1]
        values = self.scores + self.slacks @ relaxed.multipliers
        reduced_costs = np.maximum.reduceat(values, block_starts)[self.block_indices] - values
        rounded = np.lexsort((-relaxed.option_weights, self.block_indices))[block_starts]
        reduced_costs[rounded] = np.inf
        min_change_costs = np.minimum.reduceat(reduced_costs, block_starts)
        reduced_costs[rounded] = 0

        # The first ranking uses the full penalties. The second retains slightly infeasible entries.
        capped_penalties = np.minimum(self.penalties, 2 * (relaxed.multipliers + self.cost_scale))
        penalties = np.stack([self.penalties, capped_penalties])
        hash_weights = np.random.default_rng(0).random(len(self.penalties))
        beam = rounded[None]
        scores, slacks = self.scores[rounded].sum()[None], self.slacks[rounded].sum(axis=0)[None]
        incumbent = -np.inf  # The best feasible objective.
        for block in np.argsort(min_change_costs, kind="stable"):
            if incumbent >= target or min_change_costs[block] >= relaxed.objective - incumbent:
                break
            options = np.arange(block_splits[block], block_splits[block + 1])
            options = options[reduced_costs[options] <= max(relaxed.objective - incumbent, 0)]
            score_changes = self.scores[options] - self.scores[rounded[block]]
            scores = (scores[:, None] + score_changes).ravel()
            slacks = slacks[:, None] + (self.slacks[options] - self.slacks[rounded[block]])
            slacks = slacks.reshape(len(scores), -1)

            negative_slacks = slacks * (slacks < -SLACK_TOLERANCE)
            objectives, capped_objectives = scores + penalties @ negative_slacks.T
            is_feasible = negative_slacks @ self.is_hard == 0
            incumbent = objectives[is_feasible].max(initial=incumbent)
            hashes = (slacks @ hash_weights).round(7)
            best = np.argmax(
                np.where(is_feasible, objectives, -np.inf) if is_feasible.any() else objectives
            )
            top = np.union1d(
                _select_top_distinct(objectives, hashes),
                _select_top_distinct(capped_objectives, hashes),
            )
            retained = np.concatenate([[best], top[top != best]])
            scores, slacks = scores[retained], slacks[retained]
            beam = beam[retained // len(options)]
            beam[:, block] = options[retained % len(options)]
        solution: IntArray = beam[0]
        return solution


def _select_top_distinct(objectives: DoubleArray, hashes: DoubleArray) -> NDArray[np.intp]:
    """Return the indices of the `BEAM_WIDTH` highest objectives, with at most one per hash."""
    top = np.argpartition(-objectives, min(4 * BEAM_WIDTH, len(objectives) - 1))[: 4 * BEAM_WIDTH]
    top = top[np.argsort(-objectives[top], kind="stable")]
    _, first_indices = np.unique(hashes[top], return_index=True)
    return top[np.sort(first_indices)[:BEAM_WIDTH]]

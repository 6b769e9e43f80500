"""Completes Lagrangian relaxation where the dual is not smooth: small corpora, repeated sentences.

Each block of sentences may take its trees from any earlier pass. The linear relaxation of that
master problem provides the next multipliers (Dantzig and Wolfe, 1960), until the dual is solved. An
integer solution then combines trees that meet the constraints, even if no single pass does.
"""

from typing import NamedTuple

import numpy as np

from fastparse.arrays.types import DoubleArray
from fastparse.solvers.blocks import BlockPartition
from fastparse.solvers.iterates import IterateHistory, SearchParams
from fastparse.solvers.knapsack import Knapsack, RelaxedSolution

# Per round: the number of perturbed passes, and their noise as a multiple of the cost scale.
PERTURBATION_ROUNDS = (0, 0), (16, 1), (32, 4), (40, 32)
# Up to this many sentences, unperturbed passes yield too few columns, so round 0 is skipped.
SMALL_CORPUS_SENTENCE_COUNT = 8
# A perturbed pass splits each tag into variants with independent noise.
MAX_VARIANT_COUNT = 6
# The assignment of variants to words repeats with this period, which is a prime.
VARIANT_PERIOD = 65537


def run_column_generation(history: IterateHistory, params: SearchParams) -> bool:
    """Add iterates that reduce the duality gap, and return whether the dual was solved."""
    master = _MasterProblem(history, params)
    problem, runner = history.problem, history.runner
    max_multipliers, cost_scale, max_gap, max_passes = params
    while True:
        relaxed = master.knapsack.solve_relaxation()
        relaxation_gap = history.find_best_dual().dual_value - relaxed.objective
        is_solved = relaxation_gap <= max_gap / 2 + 1e-6 * abs(relaxed.objective)
        if is_solved or runner.pass_count >= max_passes:
            break
        history.run_pass(relaxed.multipliers)
        if history.compute_gap(max_multipliers) <= max_gap:
            return True
        # Without an improving column, the remaining gap is rounding error.
        if is_solved := not master.add_columns():
            break

    may_be_feasible = not (relaxed.is_violated & problem.is_hard).any()
    may_be_feasible &= problem.has_feasible_integer_counts(history.iterates[0].counts)
    is_small = runner.shard_position.total_sentence_count <= SMALL_CORPUS_SENTENCE_COUNT
    rounds = PERTURBATION_ROUNDS[int(is_small) :] if may_be_feasible else PERTURBATION_ROUNDS[:1]
    rng = np.random.default_rng(0)
    for pass_count, noise_factor in rounds:
        for _ in range(min(pass_count, max_passes - runner.pass_count)):
            _run_perturbed_pass(history, noise_factor * cost_scale, rng)
        if pass_count and master.add_columns():
            relaxed = master.knapsack.solve_relaxation()
        master.add_integer_solution(relaxed)
        if history.compute_gap(max_multipliers) < np.inf:
            break
    return is_solved or history.compute_gap(max_multipliers) <= max_gap


def _run_perturbed_pass(
    history: IterateHistory, noise_scale: float, rng: "np.random.Generator"
) -> None:
    """Decode near the best multipliers, with noise that differs among the words of one tag."""
    problem, runner = history.problem, history.runner
    multipliers = history.find_best_dual().multipliers
    assert multipliers is not None
    groups, axis_size = problem.groups, problem.groups.shape[0]
    variant_count = min(MAX_VARIANT_COUNT, 256 // axis_size)  # Tag indices are uint8.
    noise = rng.normal(0, noise_scale * 2 ** rng.uniform(-1, 1), (variant_count, len(groups)))
    tables = [groups.build_table(offsets) for offsets in multipliers @ problem.coefficients + noise]
    word_count = int(runner.shard_position.total_word_counts.sum())
    variants = rng.integers(variant_count, size=min(word_count, VARIANT_PERIOD))
    table = np.tile(np.concatenate(tables), (1, variant_count, 1))
    trees = runner.decode_trees(table, history.reference_heads, variants.astype(np.uint8))
    histogram = trees.histogram.reshape(variant_count, axis_size, variant_count, axis_size, 2)
    history.add_trees(None, trees._replace(histogram=histogram.sum(axis=(0, 2))))


class _Column(NamedTuple):
    """The trees of one block in one iterate."""

    score: float
    iterate_index: int
    slacks: DoubleArray


class _MasterProblem:
    """Holds, for each block, the highest-scoring column for each distinct vector of slacks."""

    def __init__(self, history: IterateHistory, params: SearchParams) -> None:
        self._history, self._params = history, params
        self._blocks = BlockPartition(history.runner, history.problem.groups)
        self._unconstrained_counts = self._blocks.count_arcs(history.reference_heads)
        self._columns: list[dict[bytes, _Column]] = [{} for _ in self._unconstrained_counts]
        self._processed_iterate_count = 0
        self.add_columns()

    def add_columns(self) -> bool:
        """Rebuild `knapsack` with the new iterates, and return whether it gained a column."""
        history, problem, has_improved = self._history, self._history.problem, False
        for index in range(self._processed_iterate_count, len(history.iterates)):
            iterate = history.iterates[index]
            counts = self._blocks.count_arcs(iterate.heads)
            scores: DoubleArray = (counts - self._unconstrained_counts) @ history.group_bonuses
            scores += self._blocks.sum_gains(iterate.gains)
            slacks = (counts @ problem.coefficients.T).round(10) + 0.0  # This converts -0.0 to 0.0.
            for columns, score, row in zip(self._columns, scores.tolist(), slacks, strict=True):
                previous = columns.get(key := row.tobytes())
                if score > (-np.inf if previous is None else previous.score):
                    columns[key] = _Column(score, index, row)
                    has_improved = True
        self._processed_iterate_count = len(history.iterates)
        all_columns = [column for columns in self._columns for column in columns.values()]
        scores, self._iterate_indices, slacks = map(np.array, zip(*all_columns, strict=True))
        block_indices = np.repeat(np.arange(len(self._columns)), list(map(len, self._columns)))
        penalties, cost_scale = self._params.max_multipliers, self._params.cost_scale
        self.knapsack = Knapsack(
            block_indices, scores, slacks, penalties, problem.is_hard, cost_scale
        )
        return has_improved

    def add_integer_solution(self, relaxed: RelaxedSolution) -> None:
        """Search for one column per block, and add the combination to the history."""
        history, blocks = self._history, self._blocks
        target = history.find_best_dual().dual_value - self._params.max_gap
        sources = self._iterate_indices[self.knapsack.search_integer_solution(relaxed, target)]
        all_heads = [iterate.heads for iterate in history.iterates]
        all_gains = [iterate.gains for iterate in history.iterates]
        heads = blocks.select_values(all_heads, sources, are_heads=True)
        gains = blocks.select_values(all_gains, sources, are_heads=False)
        total_gain = float(blocks.sum_gains(gains).sum())
        history.add_iterate(None, heads, gains, total_gain, blocks.count_arcs(heads).sum(axis=0))

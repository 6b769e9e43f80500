"""Lagrangian relaxation: the highest-scoring trees whose ratios meet the constraints.

On a large corpus the dual is nearly smooth, and a few Newton steps reach feasible trees. If the
counts change discontinuously with the multipliers, `repair` and `column_generation` continue.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.types import Array, DoubleArray
from fastparse.corpus.pass_runner import DecodedTrees, PassRunner
from fastparse.solvers.column_generation import run_column_generation
from fastparse.solvers.head_model import IndependentHeadModel, build_sampled_max_model
from fastparse.solvers.iterates import Iterate, IterateHistory, SearchParams
from fastparse.solvers.newton import Bounds, DualPoint, minimize_dual
from fastparse.solvers.problem import Problem, Solution
from fastparse.solvers.repair import repair_feasibility

MAX_NEWTON_PASSES = 12
# The Newton phase ends after this many consecutive passes that reduce the residual too little.
MAX_STALLED_PASSES = 3
# A step targets each ratio at most this far inside its bound.
MAX_BOUND_MARGIN = 0.004


def solve_lagrangian(
    problem: Problem,
    runner: PassRunner,
    unconstrained: DecodedTrees,
    tolerance: float,
    max_passes: int,
) -> Solution:
    """Run passes until the duality gap per word is at most `tolerance`, or cannot be reduced."""
    history = IterateHistory(problem, runner, unconstrained)
    if not problem.find_violations(history.iterates[0].counts).any():
        return _build_solution(history, np.zeros(len(problem.coefficients)), 0, is_solved=True)

    model = build_sampled_max_model(problem, runner)
    cost_scale, max_multipliers = model.estimate_scales()
    max_gap = tolerance * int(unconstrained.histogram.sum()) * min(cost_scale, 1.0)
    params = SearchParams(max_multipliers, cost_scale, max_gap, max_passes)
    model = replace(model, inverse_temperature=4 / cost_scale)
    _take_newton_steps(history, model, params)
    repair_feasibility(history, model, params)
    is_solved = history.compute_gap(max_multipliers) <= max_gap
    if not is_solved:
        is_solved = run_column_generation(history, params)
    return _build_solution(history, max_multipliers, max_gap, is_solved=is_solved)


def find_changed_sentences(
    runner: PassRunner, heads: Sequence[Array], other_heads: Sequence[Array]
) -> list[int]:
    """Return the indices in this rank's shard of the sentences whose per-chunk heads differ."""
    changed = []
    for sentence_range, lengths, positions in zip(
        runner.shard.ranges,
        runner.chunk_lengths,
        map(_find_differences, heads, other_heads),
        strict=True,
    ):
        row_splits = compute_row_splits(lengths + 1)
        sentences = np.unique(np.searchsorted(row_splits, positions, "right") - 1)
        changed += (sentence_range.sentences.start + sentences).tolist()
    return changed


def _take_newton_steps(
    history: IterateHistory, model: IndependentHeadModel, params: SearchParams
) -> None:
    problem, max_multipliers = history.problem, params.max_multipliers
    surrogate = _Surrogate(model)
    current, multipliers = history.iterates[0], np.zeros(len(max_multipliers))
    min_multipliers, radius = max_multipliers * problem.forbids_arcs, 2 * params.cost_scale
    min_residual, stalled_count = np.inf, 0
    for _ in range(min(MAX_NEWTON_PASSES, params.max_passes - history.runner.pass_count)):
        # Each arc of slack adds its multiplier to the gap, which limits the margins.
        denominator_counts = problem.count_denominators(current.counts)
        gap_per_margin = multipliers @ (denominator_counts * ~problem.forbids_arcs)
        max_bound_margin = min(MAX_BOUND_MARGIN, params.max_gap / (2 * gap_per_margin + 1e-300))
        bound_margins = np.minimum(problem.max_bound_margins, max_bound_margin)
        lower = np.maximum(min_multipliers, multipliers - radius)
        upper = np.maximum(lower, np.minimum(max_multipliers, multipliers + radius))
        proposal = surrogate.propose_multipliers(
            multipliers, current.counts, bound_margins, (lower, upper), radius
        )
        if np.array_equal(proposal, multipliers):
            return
        trial = history.run_pass(proposal)
        if history.compute_gap(max_multipliers) <= params.max_gap:
            return

        step = (proposal - multipliers) * ~problem.forbids_arcs
        derivative, trial_derivative = (
            step @ problem.coefficients @ iterate.counts for iterate in (current, trial)
        )
        surrogate.update_sensitivity(step, trial_derivative - derivative)
        step_norm = np.abs(step).max()
        if trial_derivative > -derivative:
            radius = step_norm / 2
        elif trial_derivative < derivative / 4:
            radius = max(radius, 2 * step_norm)
        current, multipliers = trial, proposal

        residual = _compute_residual(problem, current, multipliers, max_multipliers, bound_margins)
        stalled_count = 0 if residual < 0.8 * min_residual else stalled_count + 1
        min_residual = min(min_residual, residual)
        if stalled_count == MAX_STALLED_PASSES:
            return


def _compute_residual(
    problem: Problem,
    iterate: Iterate,
    multipliers: DoubleArray,
    max_multipliers: DoubleArray,
    bound_margins: DoubleArray,
) -> float:
    """Return the L1 distance of the ratios from their targets, where a multiplier can reduce it."""
    counts = iterate.counts
    errors = problem.coefficients @ counts / problem.count_denominators(counts) - bound_margins
    is_free = np.where(errors > 0, multipliers > 0, multipliers < max_multipliers)
    return float(np.abs(errors) @ is_free)


class _Surrogate:
    """Predicts the counts of a pass with the head model, calibrated on the latest pass."""

    def __init__(self, model: IndependentHeadModel) -> None:
        self._model = model
        self._group_biases = np.zeros(len(model.problem.groups))
        self._sensitivity = 1.0  # The observed change in the counts per unit of predicted change.
        self._predicted_slack_changes = np.zeros(len(model.problem.coefficients))

    def propose_multipliers(
        self,
        multipliers: DoubleArray,
        counts: DoubleArray,
        bound_margins: DoubleArray,
        bounds: Bounds,
        radius: float,
    ) -> DoubleArray:
        """Return multipliers within `bounds` for which the predicted ratios are at the margins."""
        model, problem = self._model, self._model.problem
        tightened_coefficients = (
            problem.coefficients - bound_margins[:, None] * problem.denominators
        )
        # Biasing each group toward its observed count corrects the number of words that can still
        # change their group. The remaining error is added to every prediction.
        offsets = multipliers @ problem.coefficients
        predicted, _ = model.compute_moments(offsets + self._group_biases)
        self._group_biases += np.log((counts + 0.5) / (predicted + 0.5)) / model.inverse_temperature
        predicted, hessian = model.compute_moments(offsets + self._group_biases)
        count_errors = counts - predicted

        def evaluate_dual(trial: DoubleArray) -> DualPoint:
            offset_changes = self._sensitivity * (trial - multipliers) @ problem.coefficients
            expected, hessian = model.compute_moments(offsets + self._group_biases + offset_changes)
            trial_counts = expected + count_errors
            slacks = tightened_coefficients @ trial_counts
            return DualPoint(trial, trial_counts, slacks, self._sensitivity * hessian)

        start = np.clip(multipliers, *bounds)
        point = DualPoint(
            start, counts, tightened_coefficients @ counts, self._sensitivity * hessian
        )
        if not np.array_equal(start, multipliers):
            point = evaluate_dual(start)
        tolerance = bound_margins.max() / 4 + 1e-5
        point, _ = minimize_dual(
            problem, evaluate_dual, point, bounds, radius, tolerance, max_steps=5
        )
        self._predicted_slack_changes = problem.coefficients @ (point.counts - counts)
        return point.multipliers

    def update_sensitivity(self, step: DoubleArray, observed_change: float) -> None:
        """`observed_change` is that of the dual's directional derivative along `step`."""
        if (predicted_change := step @ self._predicted_slack_changes) > 0:
            self._sensitivity *= min(max(float(observed_change / predicted_change), 0.5), 2.0)


def _build_solution(
    history: IterateHistory, max_multipliers: DoubleArray, max_gap: float, *, is_solved: bool
) -> Solution:
    best, gap = history.find_best_primal(max_multipliers), history.compute_gap(max_multipliers)
    # The table comes from the near-optimal dual iterate whose heads differ least from `best`.
    dual_tolerance = max_gap if gap == np.inf else 1.001 * gap + 1e-9
    max_dual_value = history.find_best_dual().dual_value + dual_tolerance
    candidates = [iterate for iterate in history.iterates if iterate.dual_value <= max_dual_value]
    mixed: list[int] = []
    source = next((iterate for iterate in candidates if iterate is best), None)
    if source is None:
        local_distances = [
            sum(map(len, map(_find_differences, iterate.heads, best.heads)))
            for iterate in candidates
        ]
        distances = history.runner.communicator.all_reduce_sum(np.array(local_distances)).tolist()
        _, source = min(
            zip(distances, candidates, strict=True), key=lambda pair: (pair[0], pair[1].dual_value)
        )
        mixed = find_changed_sentences(history.runner, source.heads, best.heads)
    assert source.multipliers is not None
    return Solution(
        best.heads,
        best.counts,
        history.problem.build_table(source.multipliers),
        converged=is_solved and gap < np.inf,
        gap=gap if gap < np.inf else None,
        mixed=mixed,
    )


def _find_differences(heads: Array, other_heads: Array) -> NDArray[np.intp]:
    return np.flatnonzero(to_numpy(heads) != to_numpy(other_heads))

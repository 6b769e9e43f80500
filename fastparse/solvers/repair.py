"""Finds feasible trees for Lagrangian relaxation with many constraints.

Counts are integers, so near the dual's optimum each bound is violated in about half of the passes,
and no pass meets all of many bounds. This heuristic raises only the violated ones' multipliers.
"""

import numpy as np

from fastparse.solvers.head_model import IndependentHeadModel
from fastparse.solvers.iterates import IterateHistory, SearchParams

# With fewer constraints, column generation finds better trees in fewer passes.
MIN_CONSTRAINT_COUNT = 8
MAX_REPAIR_PASSES = 50


def repair_feasibility(
    history: IterateHistory, model: IndependentHeadModel, params: SearchParams
) -> None:
    """Add iterates until one is feasible, using at most two thirds of the remaining passes."""
    problem, max_multipliers = history.problem, params.max_multipliers
    if (
        len(problem.constraints) < MIN_CONSTRAINT_COUNT
        or history.compute_gap(max_multipliers) < np.inf
    ):
        return
    current = history.find_best_dual()
    multipliers = current.multipliers
    assert multipliers is not None
    _, hessian = model.compute_moments(multipliers @ problem.coefficients)
    curvatures = np.maximum(hessian.diagonal(), 1 / params.cost_scale)
    # [inequality, inequality]: whether they are the two bounds of one constraint.
    is_opposite = problem.constraint_indices[:, None] == problem.constraint_indices
    np.fill_diagonal(is_opposite, False)
    step_factors = np.ones(len(max_multipliers))
    remaining_pass_count = params.max_passes - history.runner.pass_count
    for _ in range(min(MAX_REPAIR_PASSES, 2 * remaining_pass_count // 3)):
        is_violated = (current.negative_slacks < 0) & problem.is_hard
        is_violated &= multipliers < max_multipliers
        if not is_violated.any():
            return
        steps = is_violated * step_factors * (0.5 - current.negative_slacks) / curvatures
        # A step first lowers the multiplier of the opposite bound.
        decrements = np.minimum(multipliers, is_opposite @ steps)
        multipliers = multipliers + steps - decrements - is_opposite @ decrements
        multipliers = np.clip(multipliers, 0, max_multipliers)
        trial = history.run_pass(multipliers)
        has_overshot = is_violated & (is_opposite @ trial.negative_slacks < 0)
        has_stalled = is_violated & (trial.negative_slacks <= current.negative_slacks / 2)
        step_factors[has_overshot | is_opposite @ has_overshot] *= 0.5
        step_factors[has_stalled] *= 1.5
        current = trial

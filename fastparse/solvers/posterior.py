"""Posterior regularization (Ganchev et al., 2010).

It finds the distribution that is closest in KL divergence to the scores' distribution, among those
whose expected ratios meet the constraints.
"""

import numpy as np

from fastparse.arrays.types import DoubleArray
from fastparse.corpus.pass_runner import DecodedTrees, PassRunner
from fastparse.solvers.enforcement import enforce_hard_constraints
from fastparse.solvers.head_model import build_exact_model, subsample_model
from fastparse.solvers.newton import DualPoint, minimize_dual
from fastparse.solvers.problem import Problem, Solution

# Tolerances on expected ratios. Tree marginals may be computed in single precision.
INDEPENDENT_TOLERANCE = 1e-7
TREE_TOLERANCE = 2e-6
# Emptying both sets satisfies any bound. Below this expected count, their ratio is reported as 0/0.
NEGLIGIBLE_COUNT = 1e-3
# A step with independent heads takes no pass.
MAX_INDEPENDENT_STEPS = 300


def solve_posterior(
    problem: Problem, runner: PassRunner, tolerance: float, max_passes: int, *, tree_marginals: bool
) -> Solution:
    """Solve the dual, decode, and correct the trees with `tolerance` as the gap per word."""
    model = build_exact_model(problem, runner)
    cost_scale, max_multipliers = subsample_model(model, runner).estimate_scales()
    bounds = max_multipliers * problem.forbids_arcs, max_multipliers
    radius = max(cost_scale, 2.0)

    def evaluate_dual(multipliers: DoubleArray) -> DualPoint:
        counts, hessian = model.compute_moments(multipliers @ problem.coefficients)
        return DualPoint(multipliers, counts, problem.coefficients @ counts, hessian)

    start = evaluate_dual(bounds[0])
    point, is_solved = minimize_dual(
        problem, evaluate_dual, start, bounds, radius, INDEPENDENT_TOLERANCE, MAX_INDEPENDENT_STEPS
    )
    if tree_marginals:
        tree_dual = _TreeDual(problem, runner, point.hessian)
        start = tree_dual(point.multipliers)
        # Trees are a subset of the head assignments: if those are infeasible, so are trees.
        max_steps = max_passes - runner.pass_count - 1 if _is_feasible(problem, point) else 0
        point, is_solved = minimize_dual(
            problem, tree_dual, start, bounds, radius, TREE_TOLERANCE, max_steps
        )
    converged = is_solved and _is_feasible(problem, point)
    solution, trees = decode_posterior(
        problem, runner, point.multipliers, point.counts, converged=converged
    )
    return enforce_hard_constraints(problem, runner, solution, trees, tolerance, max_passes)


def decode_posterior(
    problem: Problem,
    runner: PassRunner,
    multipliers: DoubleArray,
    expected_counts: DoubleArray,
    *,
    converged: bool,
) -> tuple[Solution, DecodedTrees]:
    table = problem.build_table(multipliers)
    trees = runner.decode_trees(table)
    counts = problem.groups.sum_by_group(trees.histogram)
    return Solution(trees.heads, counts, table, converged, expected_counts=expected_counts), trees


def _is_feasible(problem: Problem, point: DualPoint) -> bool:
    return not problem.find_hard_violations(point.counts, TREE_TOLERANCE).any()


class _TreeDual:
    """Evaluates the dual over trees in one pass, with a BFGS approximation of its Hessian.

    The initial Hessian is that of independent heads at their optimum. At the multipliers for trees,
    peaked scores can make independent heads deterministic, and their Hessian zero.
    """

    def __init__(self, problem: Problem, runner: PassRunner, hessian: DoubleArray) -> None:
        self._problem, self._runner, self._hessian = problem, runner, hessian
        self._previous: DualPoint | None = None

    def __call__(self, multipliers: DoubleArray) -> DualPoint:
        problem = self._problem
        histogram = self._runner.compute_expected_counts(problem.build_table(multipliers))
        counts = problem.groups.sum_by_group(histogram)
        slacks = problem.coefficients @ counts
        if self._previous is not None:
            step, change = multipliers - self._previous.multipliers, slacks - self._previous.slacks
            predicted = self._hessian @ step
            if min(step @ change, step @ predicted) > 1e-12:
                self._hessian = self._hessian + np.outer(change, change) / (step @ change)
                self._hessian -= np.outer(predicted, predicted) / (step @ predicted)
        self._previous = DualPoint(multipliers, counts, slacks, self._hessian)
        return self._previous

"""Minimizes a smooth convex dual under box constraints, by trust-region Newton steps.

Steps are accepted by their gradients only: on a large corpus, rounding error exceeds the change in
the dual's value.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastparse.arrays.types import DoubleArray
from fastparse.solvers.problem import Problem

type Bounds = tuple[DoubleArray, DoubleArray]  # Lower and upper.


class DualPoint(NamedTuple):
    multipliers: DoubleArray
    counts: DoubleArray
    slacks: DoubleArray  # The dual's gradient.
    hessian: DoubleArray


def minimize_dual(
    problem: Problem,
    evaluate_dual: Callable[[DoubleArray], DualPoint],
    point: DualPoint,
    bounds: Bounds,
    radius: float,
    tolerance: float,
    max_steps: int,
) -> tuple[DualPoint, bool]:
    """Return the last accepted point, and whether its ratios are within `tolerance` of optimal."""
    lower, upper = bounds

    def compute_residual(point: DualPoint) -> float:
        """Return the largest component of the projected gradient, in units of ratio."""
        is_free = np.where(point.slacks > 0, point.multipliers > lower, point.multipliers < upper)
        errors = np.abs(point.slacks) * is_free / problem.count_denominators(point.counts)
        return float(errors.max(initial=0))

    residual = compute_residual(point)
    for _ in range(max_steps):
        if residual <= tolerance:
            break
        start = point.multipliers
        trust_region = np.maximum(lower, start - radius), np.minimum(upper, start + radius)
        trial = evaluate_dual(_minimize_quadratic(point.slacks, point.hessian, start, trust_region))
        step = trial.multipliers - start
        derivative, trial_derivative = point.slacks @ step, trial.slacks @ step
        step_norm = np.abs(step).max()
        if derivative >= 0:
            break
        trial_residual = compute_residual(trial)
        # By convexity, a negative directional derivative at the trial point proves a decrease. A
        # small positive one is the usual overshoot of a Newton step.
        if trial_derivative <= 0 or (
            trial_derivative < -derivative / 2 and trial_residual < residual
        ):
            point, residual = trial, trial_residual
            radius = max(radius, (3 if trial_derivative < derivative / 4 else 1.5) * step_norm)
        else:
            radius = step_norm * min(max(derivative / (derivative - trial_derivative), 0.1), 0.7)
    return point, residual <= tolerance


def _minimize_quadratic(
    start_gradient: DoubleArray, hessian: DoubleArray, start: DoubleArray, bounds: Bounds
) -> DoubleArray:
    """Minimize a convex quadratic within `bounds`, by an active-set method."""
    lower, upper = bounds
    # The two inequalities of a constraint are nearly opposite, so the Hessian is ill-conditioned.
    hessian = hessian + np.diag(1e-9 * hessian.diagonal() + 1e-12)
    point = start.copy()
    is_free = np.zeros(len(start), dtype=np.bool_)
    is_subspace_minimum = True
    for _ in range(5 * len(start) + 5):
        gradient = start_gradient + hessian @ (point - start)
        if is_subspace_minimum:
            can_descend = np.where(gradient > 0, point > lower, (point < upper) & (gradient < 0))
            is_released = ~is_free & can_descend
            if not is_released.any():
                break
            is_free |= is_released | ((point > lower) & (point < upper))
        step = np.zeros(len(start))
        step[is_free] = np.linalg.solve(hessian[is_free][:, is_free], -gradient[is_free])
        next_bounds = np.where(step > 0, upper, lower)
        max_step_sizes = np.divide(
            next_bounds - point, step, out=np.full(len(start), np.inf), where=step != 0
        )
        step_size = min(max_step_sizes.min(), 1.0)
        is_blocked = max_step_sizes <= step_size
        point = np.where(is_blocked, next_bounds, point + step_size * step)
        is_free &= ~is_blocked
        is_subspace_minimum = step_size == 1 or not is_free.any()
    return np.clip(point, lower, upper)

"""Convex-MST by the Frank-Wolfe algorithm (Grave and Elhadad, 2015), for any `Objective`.

Each sentence's y ranges over the convex hull of its projective trees. Step k decodes the trees that
maximize the negative gradient, and moves y towards them with the step size 2/(k+2).

Late steps barely change the optimal weights, so the regression is solved only when the step sizes
since the last solve sum to `SOLVE_INTERVAL`, and the weights are extrapolated in between. That
reaches the same objective value with 35 solves instead of 200. The final weights are exact, and the
duality gap is computed with them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastparse import _core
from fastparse.arrays.options import Structure, TreeOptions
from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.score_batch import read_packed
from fastparse.arrays.types import FloatArray
from fastparse.induction.design import Design, TextMatrix
from fastparse.induction.features import IndexArray, Weights, compute_arc_classes
from fastparse.induction.lagrangian import AugmentedLagrangian
from fastparse.induction.normal_equations import NormalEquations
from fastparse.induction.objective import Objective
from fastparse.induction.text import TrainingText

DECODING_OPTIONS = TreeOptions(Structure.PROJECTIVE, single_root=True)
SOLVE_INTERVAL = 0.2
# After WARMUP_STEPS, the weights are extrapolated by this fraction of their last change.
EXTRAPOLATION_FACTOR = 0.5
WARMUP_STEPS = 6


@dataclass(frozen=True, eq=False)
class Solution:
    weights: list[Weights]  # Per trained model.
    trees: list[FloatArray]  # y per fitted text, in the order of `TrainingText.group_by_length`.
    value: float
    gap: float  # `value - gap` is a lower bound on the objective.


def minimize_objective(
    objective: Objective,
    texts: Sequence[TrainingText],
    tag_names: Sequence[str],
    bonuses: FloatArray,
    step_count: int,
    *,
    source_weights: Weights | None = None,
    lagrangian: AugmentedLagrangian | None = None,
    progress: Callable[[], object] | None = None,
) -> Solution:
    """Run `step_count` Frank-Wolfe steps.

    Args:
        objective: The quadratic to minimize.
        texts: One per row of `objective.fit`.
        tag_names: The known tags.
        bonuses: μu, as a table `[dependent tag, head tag, dependent precedes head]`.
        step_count: The number of steps.
        source_weights: Frozen weights of the last model.
        lagrangian: Constraints on the trees of the first text.
        progress: Called after each step.
    """
    design = Design(texts, tag_names, objective.text_weights)
    regression = _Regression(objective, design, source_weights)
    pair_bonuses = bonuses[compute_arc_classes(design.pairs, design.tag_count)]
    mixtures = [
        _TreeMixture(design, matrix, fit, pair_bonuses)
        for matrix, fit in zip(design.matrices, objective.fit, strict=True)
        if fit.any()
    ]
    arcs_per_weight = texts[0].word_count / objective.text_weights[0]
    if lagrangian:
        target = mixtures[0]
        pairs = design.pairs.repeat(design.block_widths).take(target.matrix.feature_indices[:, 0])
        arc_counts = arcs_per_weight * target.matrix.cell_weights
        lagrangian.initialize_counts(pairs, arc_counts, np.flatnonzero(target.weighted_counts))
        target.lagrangian = lagrangian

    step_size_sum, weights = SOLVE_INTERVAL, regression.base_weights
    for step in range(step_count):
        if step_size_sum >= SOLVE_INTERVAL:
            step_size_sum, previous_weights, weights = 0, weights, regression.fit_weights(mixtures)
            factor = EXTRAPOLATION_FACTOR * (step >= WARMUP_STEPS)
            for mixture in mixtures:
                mixture.set_weights(weights + factor * (weights - previous_weights))
        for mixture in mixtures:
            mixture.take_step(step)
        step_size_sum += 2 / (step + 2)
        if progress:
            progress()

    weights = regression.fit_weights(mixtures)
    tree_terms = sum(np.array(mixture.compute_value_and_gap(weights)) for mixture in mixtures)
    constraint_terms = lagrangian.compute_cost_and_gap() if lagrangian else (0, 0)
    value, gap = tree_terms + np.divide(constraint_terms, arcs_per_weight)
    trained_weights = list(map(design.unpack_weights, weights[: regression.trained_count]))
    value += regression.compute_quadratic_term(weights)
    gap = max(0.0, gap)  # At the optimum, rounding may make it slightly negative.
    trees = [mixture.trees for mixture in mixtures]
    return Solution(trained_weights, trees, float(value), float(gap))


class _TreeMixture:
    """y for one text. Initially each word's head is the preceding word.

    The step sizes make y a weighted mean of the decoded trees, with weight k+1 for step k. The
    weighted arc counts are integers that float32 represents exactly.
    """

    def __init__(
        self, design: Design, matrix: TextMatrix, fit: FloatArray, pair_bonuses: FloatArray
    ) -> None:
        self.design, self.matrix, self.fit, self.pair_bonuses = design, matrix, fit, pair_bonuses
        self.lagrangian: AugmentedLagrangian | None = None
        sizes = matrix.lengths + 1
        positions = np.arange(sizes.sum()) - compute_row_splits(sizes)[:-1].repeat(sizes)
        self.word_indices = np.flatnonzero(positions)  # Into packed heads, which include ROOT.
        self.row_starts = compute_row_splits(sizes.repeat(sizes))[self.word_indices]
        self.weighted_counts = np.zeros(len(matrix.cell_weights), np.float32)
        self.weighted_counts[self.row_starts + positions[self.word_indices] - 1] = 1
        self.total_weight = 1
        self.negative_gradient = np.empty_like(self.weighted_counts)
        self.batch = read_packed([self.negative_gradient], matrix.lengths)

    @property
    def trees(self) -> FloatArray:
        return np.divide(self.weighted_counts, self.total_weight, dtype=np.float64)

    def set_weights(self, weights: FloatArray) -> None:
        self.scores = self._compute_scores(weights).astype(np.float32)

    def take_step(self, step: int) -> None:
        scale = np.float32(-self.fit.sum() / self.total_weight)
        np.multiply(self.weighted_counts, scale, out=self.negative_gradient)
        self.negative_gradient += self.scores
        if self.lagrangian:
            self.negative_gradient += self.lagrangian.cell_offsets
        tree_cells = self._decode_cells(self.batch)
        if step == 0:
            self.weighted_counts[:], self.total_weight = 0, 0
        np.add.at(self.weighted_counts, tree_cells, np.float32(step + 1))
        self.total_weight += step + 1
        if self.lagrangian:
            self.lagrangian.update_multipliers(tree_cells, 2 / (step + 2))

    def compute_value_and_gap(self, weights: FloatArray) -> tuple[float, float]:
        """Return the objective's terms that depend on these trees, and their part of the gap."""
        trees, scores = self.trees, self._compute_scores(weights)
        cell_weights, scaled_trees = self.matrix.cell_weights, self.fit.sum() * trees
        offsets = self.lagrangian.cell_offsets if self.lagrangian else 0
        negative_gradient = scores - scaled_trees + offsets
        tree_cells = self._decode_cells(read_packed([negative_gradient], self.matrix.lengths))
        maximum = cell_weights[tree_cells] @ negative_gradient[tree_cells]
        gap = maximum - cell_weights @ (negative_gradient * trees)
        return float(cell_weights @ (trees * (scaled_trees / 2 - scores))), float(gap)

    def _compute_scores(self, weights: FloatArray) -> FloatArray:
        """Return the negative gradient at y = 0, per cell."""
        folded = self.design.fold_unigrams(np.dot(self.fit, weights))
        folded[self.design.block_starts] += self.pair_bonuses
        scores: FloatArray = self.matrix.features @ folded
        return scores

    def _decode_cells(self, batch: _core.Batch) -> IndexArray:
        """Return the cell of each word's arc in the best projective trees."""
        heads = np.asarray(_core.decode_trees(batch, DECODING_OPTIONS))
        cells: IndexArray = self.row_starts + heads.take(self.word_indices)
        return cells


class _Regression:
    """The optimal `[model, feature]` weights as a function of the trees."""

    def __init__(
        self, objective: Objective, design: Design, source_weights: Weights | None
    ) -> None:
        self.design, self.ridge = design, objective.ridge
        self.couplings = [np.diag(fit) + objective.edges for fit in objective.fit]
        self.trained_count = len(self.ridge) - (source_weights is not None)
        trained = slice(self.trained_count)
        couplings = [coupling[trained, trained] for coupling in self.couplings]
        self.equations = NormalEquations(design, couplings, self.ridge[trained, trained])
        # The optimal weights for y = 0.
        self.base_weights: FloatArray = np.zeros((len(self.ridge), design.vector_size))
        if source_weights is not None:
            self.base_weights[-1] = design.pack_weights(source_weights)
            right_side = self._multiply_matrix(self.base_weights)[trained].T
            self.base_weights[trained] = -self.equations.solve_system(right_side).T

    def fit_weights(self, mixtures: Sequence[_TreeMixture]) -> FloatArray:
        right_side = sum(
            np.outer(
                mixture.fit[: self.trained_count] / mixture.total_weight,
                self.design.count_features(mixture.matrix, mixture.weighted_counts),
            )
            for mixture in mixtures
        )
        weights = self.base_weights.copy()
        weights[: self.trained_count] += self.equations.solve_system(np.transpose(right_side)).T
        return weights

    def compute_quadratic_term(self, weights: FloatArray) -> float:
        """Return the objective's terms that depend only on the weights."""
        return float(np.vdot(weights, self._multiply_matrix(weights)) / 2)

    def _multiply_matrix(self, weights: FloatArray) -> FloatArray:
        """Multiply by the matrix of the normal equations, frozen model included."""
        product: FloatArray = self.ridge @ weights
        for matrix, coupling in zip(self.design.matrices, self.couplings, strict=True):
            for row, coupled_weights in zip(product, coupling @ weights, strict=True):
                if coupled_weights.any():
                    scores = matrix.features @ self.design.fold_unigrams(coupled_weights)
                    row += self.design.count_features(matrix, scores)
        return product

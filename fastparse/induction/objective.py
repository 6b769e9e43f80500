"""The objectives of Convex-MST for one language and for two (Jiang, Han and Tu, 2019).

All are instances of one quadratic. With y_l the trees of text l, X_l its features, N_l its word
count, m_l its weight, u_l its arcs that match a rule, and w_i the weights of model i, it is

    Σ_l m_l/N_l (Σ_i fit_li/2 ‖y_l - X_l w_i‖² + Σ_ij edges_ij/2 X_l w_i·X_l w_j - μ u_l·y_l)
        + Σ_ij ridge_ij/2 w_i·w_j

Index 0 is the target language's text and model.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastparse.arrays.types import FloatArray
from fastparse.induction.settings import Regularizer

SQUARED_DIFFERENCE = np.array([[1.0, -1.0], [-1.0, 1.0]])  # The quadratic form ‖w_0 - w_1‖².
OFF_DIAGONAL = np.array([[0.0, 1.0], [1.0, 0.0]])


@dataclass(frozen=True, eq=False)
class Objective:
    """The coefficients of the quadratic."""

    text_weights: tuple[float, ...]
    fit: FloatArray  # [text, model]
    edges: FloatArray  # [model, model]
    ridge: FloatArray  # [model, model]

    @staticmethod
    def create_separate(ridge: float, text_weights: tuple[float, ...] = (1,)) -> "Objective":
        """Use an independent model for each text."""
        identity = np.eye(len(text_weights))
        return Objective(text_weights, identity, 0 * identity, ridge * np.diag(text_weights))

    @staticmethod
    def create_combined(ridge: float, word_counts: tuple[int, ...]) -> "Objective":
        """Use one model for all texts, with the same weight for every word."""
        text_weights = tuple(word_count / sum(word_counts) for word_count in word_counts)
        fit = np.ones((len(word_counts), 1))
        return replace(Objective.create_separate(ridge), text_weights=text_weights, fit=fit)

    def add_coupling(self, regularizer: Regularizer, coupling: float) -> "Objective":
        """Penalize the difference between two models' weights, edge scores or trees."""
        match regularizer:
            case "w":
                return replace(self, ridge=self.ridge + coupling * SQUARED_DIFFERENCE)
            case "e":
                return replace(self, edges=self.edges + coupling * SQUARED_DIFFERENCE)
            case "t":
                return replace(self, fit=self.fit + coupling * OFF_DIAGONAL)

    def drop_source_trees(self) -> "Objective":
        """Remove the terms of the source's trees, for training with a frozen source model."""
        return replace(self, fit=self.fit * [[1], [0]])

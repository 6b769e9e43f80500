"""Exact ridge regression on the features of Convex-MST, for one model or for coupled models.

The matrix is Σ A_l ⊗ C_l + I ⊗ R, where A_l = XᵀX/N for text l, and C_l and R have a row per model.
No arc has features of two pairs, so it is block-diagonal except for the unigram features. The
blocks are inverted once. Eliminating them leaves a small system per distance (the Schur
complement), which is also inverted. A solve is then one product with each inverse, at a cost that
is independent of the size of the texts.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations, pairwise, product

import numpy as np

from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.types import FloatArray
from fastparse.induction.design import Design, TextMatrix
from fastparse.induction.features import DISTANCE_COUNT


class NormalEquations:
    """The system with C_l = `couplings[l]` and R = `ridge`. Vectors are `[feature, model]`."""

    def __init__(self, design: Design, couplings: Sequence[FloatArray], ridge: FloatArray) -> None:
        self.design, self.ridge, model_count = design, ridge, len(ridge)
        self.block_inverses = _invert_blocks(design, couplings, ridge)

        # Within a block, a unigram feature equals the pair feature except for the ridge. So a unit
        # of unigram weight removes a unit of the pair's weight, and adds `correction` to the block.
        pair_columns = np.concatenate(
            [inverse[..., :model_count].reshape(-1, model_count) for inverse in self.block_inverses]
        )
        self.correction = (pair_columns @ ridge).reshape(-1, model_count, model_count)
        pair_terms = ridge - ridge @ self.correction[design.block_starts]
        size = 2 * design.tag_count  # Unigram features per distance.
        schur = np.zeros((DISTANCE_COUNT * size, size, model_count, model_count))
        for rows, columns in product(design.unigram_indices, repeat=2):
            np.add.at(schur, (rows, columns % size), pair_terms)
        schur = schur.reshape(DISTANCE_COUNT, size, size, model_count, model_count).swapaxes(2, 3)
        self.schur_inverse = np.linalg.inv(
            schur.reshape(DISTANCE_COUNT, size * model_count, -1) + np.kron(np.eye(size), ridge)
        )

    def solve_system(self, right_side: FloatArray) -> FloatArray:
        design, right_side = self.design, np.ascontiguousarray(right_side)
        solution, start = np.empty_like(right_side), 0
        for inverse in self.block_inverses:
            end, shape = start + inverse[:, 0].size, (len(inverse), -1, 1)
            output = solution.ravel()[start:end].reshape(shape)
            np.matmul(inverse, right_side.ravel()[start:end].reshape(shape), out=output)
            start = end

        eliminated_terms = (
            right_side[design.block_starts] - solution[design.block_starts] @ self.ridge
        )
        eliminated_by_unigram = np.stack(
            list(map(design.sum_by_unigram, eliminated_terms.T)), axis=1
        )
        residual = right_side[design.unigram_start :] - eliminated_by_unigram
        unigrams = solution[design.unigram_start :]
        products = self.schur_inverse @ residual.reshape(DISTANCE_COUNT, -1, 1)
        unigrams[:] = products.reshape(residual.shape)

        pair_sums = unigrams.take(design.unigram_indices, axis=0).sum(axis=0)
        solution[design.block_starts] -= pair_sums
        for row, column in product(range(len(self.ridge)), repeat=2):
            repeated = pair_sums[:, column].repeat(design.block_widths)
            solution[: design.unigram_start, row] += self.correction[:, row, column] * repeated
        return solution


def _invert_blocks(
    design: Design, couplings: Sequence[FloatArray], ridge: FloatArray
) -> list[FloatArray]:
    """Return one `[block, width * model_count, width * model_count]` array per block width."""
    widths, model_count = design.block_widths, len(ridge)
    gram_splits = compute_row_splits(widths**2)
    grams = [_compute_half_gram(design, matrix) for matrix in design.matrices]
    inverses: list[FloatArray] = []
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(widths)) + 1), len(widths)]):
        width, block_count = widths[start], end - start
        entries = slice(gram_splits[start], gram_splits[end])
        blocks = np.empty((block_count, width, model_count, width, model_count))
        for i, j in product(range(model_count), repeat=2):
            terms = zip(grams, couplings, strict=True)
            half = reduce(np.add, (gram[entries] * coupling[i, j] for gram, coupling in terms))
            half.reshape(block_count, -1)[:, :: width + 1] += ridge[i, j] / 2
            half = half.reshape(block_count, width, width)
            np.add(half, half.swapaxes(1, 2), out=blocks[:, :, i, :, j])
        inverses.append(np.linalg.inv(blocks.reshape(block_count, width * model_count, -1)))
    return inverses


def _compute_half_gram(design: Design, matrix: TextMatrix) -> FloatArray:
    """Return packed matrices H, one per pair, such that H + Hᵀ is that pair's block of XᵀX/N."""
    widths = design.block_widths
    row_splits = compute_row_splits(widths.repeat(widths))  # One row per feature.
    columns = np.arange(design.unigram_start) - design.block_starts.repeat(widths)
    half_grams = np.zeros(row_splits[-1])
    contexts = matrix.feature_indices.T[1:].astype(np.intp, order="C")
    for (row_start, _), (_, column) in combinations(
        zip(row_splits.take(contexts), columns.take(contexts), strict=True), 2
    ):
        np.add.at(half_grams, row_start + column, matrix.cell_weights)
    counts = matrix.features.T @ matrix.cell_weights
    half_grams[row_splits[:-1]] = counts  # An arc with a context feature also has its pair feature.
    half_grams[row_splits[:-1] + columns] = counts / 2
    return half_grams

"""The design matrices of the training texts, with one index for the features that occur in them.

A feature vector has one block per pair: the pair feature, then its context features. The unigram
features follow the last block. Blocks are padded and sorted by width, so that those of one width
form an array: see `NormalEquations`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.types import FloatArray, IntArray
from fastparse.induction.features import (
    CONTEXT_TEMPLATE_COUNT,
    DISTANCE_COUNT,
    IndexArray,
    Weights,
    compute_arc_features,
    compute_unigram_indices,
    count_pair_columns,
)
from fastparse.induction.text import TrainingText

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BLOCK_ALIGNMENT = 4
FEATURES_PER_CELL = 1 + CONTEXT_TEMPLATE_COUNT


class TextMatrix(NamedTuple):
    """One text's distinct sentences. A cell is an entry of their packed score matrices."""

    lengths: IntArray
    cell_weights: FloatArray  # In the objective. 0 for a cell that is not an arc.
    features: "csr_array"  # X, for folded weights. Rows of cells that are not arcs are arbitrary.

    @property
    def feature_indices(self) -> NDArray[np.int32]:
        """`[cell, 5]`: the pair feature and the context features."""
        return np.reshape(self.features.indices, (-1, FEATURES_PER_CELL))


class Design:
    """The layout of feature vectors, and a `TextMatrix` per text.

    Args:
        texts: The training texts.
        tag_names: The known tags.
        text_weights: The total weight of each text's words in the objective.
    """

    def __init__(
        self,
        texts: Sequence[TrainingText],
        tag_names: Sequence[str],
        text_weights: Sequence[float],
    ) -> None:
        from scipy.sparse import csr_array  # Slow to import, and scoring does not need it.

        self.tag_count = tag_count = len(tag_names) + 2
        column_count = count_pair_columns(tag_count)
        extracted = [_extract_features(text, tag_names) for text in texts]
        is_observed = np.zeros((DISTANCE_COUNT * tag_count**2, column_count), np.bool_)
        for _, _, table_indices in extracted:
            is_observed.ravel()[table_indices] = True

        pairs = np.flatnonzero(is_observed[:, 0])
        feature_counts = is_observed[pairs].sum(axis=1)
        order = np.argsort(feature_counts, kind="stable")
        self.pairs, feature_counts = pairs[order], feature_counts[order]
        self.block_widths = -(-feature_counts // BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT
        block_splits = compute_row_splits(self.block_widths)
        self.block_starts, self.unigram_start = block_splits[:-1], int(block_splits[-1])
        self.unigram_indices = compute_unigram_indices(self.pairs, tag_count)
        self.vector_size = self.unigram_start + DISTANCE_COUNT * 2 * tag_count

        # Each observed feature's index in `Weights.paired.ravel()`, and in a feature vector.
        blocks, columns = np.nonzero(is_observed[self.pairs])
        self._table_indices = self.pairs[blocks] * column_count + columns
        preceding_padding = self.block_starts - compute_row_splits(feature_counts)[:-1]
        self._vector_indices = np.arange(len(blocks)) + preceding_padding[blocks]
        table_to_vector = np.zeros(is_observed.size, np.int32)
        table_to_vector[self._table_indices] = self._vector_indices

        self.matrices = []
        for text, text_weight, (lengths, arc_counts, table_indices) in zip(
            texts, text_weights, extracted, strict=True
        ):
            row_splits = np.arange(0, table_indices.size + 1, FEATURES_PER_CELL, dtype=np.int32)
            entries = np.ones(table_indices.size), table_to_vector.take(table_indices), row_splits
            features = csr_array(entries, shape=(len(arc_counts), self.unigram_start))
            cell_weights = arc_counts * (text_weight / text.word_count)
            self.matrices.append(TextMatrix(lengths, cell_weights, features))

    def fold_unigrams(self, vector: FloatArray) -> FloatArray:
        """Return the blocks, with each pair's two unigram weights added to its pair feature."""
        folded, unigrams = vector[: self.unigram_start].copy(), vector[self.unigram_start :]
        folded[self.block_starts] += unigrams.take(self.unigram_indices).sum(axis=0)
        return folded

    def count_features(self, matrix: TextMatrix, cell_values: FloatArray) -> FloatArray:
        """Return Xᵀy/N for y = `cell_values`."""
        counts = matrix.features.T @ (matrix.cell_weights * cell_values)
        return np.concatenate([counts, self.sum_by_unigram(counts[self.block_starts])])

    def sum_by_unigram(self, pair_values: FloatArray) -> FloatArray:
        """Return, for each unigram feature, the sum over the pairs that have it."""
        unigram_count = self.vector_size - self.unigram_start
        return np.bincount(self.unigram_indices.ravel(), np.tile(pair_values, 2), unigram_count)

    def pack_weights(self, weights: Weights) -> FloatArray:
        vector = np.zeros(self.vector_size)
        vector[self._vector_indices] = weights.paired.take(self._table_indices)
        vector[self.unigram_start :] = weights.unigram.ravel()
        return vector

    def unpack_weights(self, vector: FloatArray) -> Weights:
        weights = Weights.create_zeros(self.tag_count)
        weights.paired.put(self._table_indices, vector[self._vector_indices])
        weights.unigram.ravel()[:] = vector[self.unigram_start :]
        return weights


def _extract_features(
    text: TrainingText, tag_names: Sequence[str]
) -> tuple[IntArray, IntArray, IndexArray]:
    """Return the lengths, each cell's count as an arc, and its 5 indices in `Weights.paired`."""
    tag_count = len(tag_names) + 2
    lengths, arc_counts, table_indices = [], [], []
    for tags, sentence_counts in text.group_by_length(tag_names):
        pairs, context_columns = compute_arc_features(tags, tag_count)
        pairs *= count_pair_columns(tag_count)
        features = np.stack([pairs, *(pairs + column for column in context_columns)], axis=-1)
        is_arc = ~np.eye(tags.shape[1] + 1, dtype=np.bool_)
        is_arc[0] = False
        features[:, ~is_arc] = features[0, 1, 0]  # Those of a real arc, so that none is added.
        table_indices.append(features.ravel())
        arc_counts.append(np.outer(sentence_counts, is_arc).ravel())
        lengths.append(np.full(len(tags), tags.shape[1], np.int64))
    return np.concatenate(lengths), np.concatenate(arc_counts), np.concatenate(table_indices)

"""An induced model: its weights, and arc scores for sentences of any length."""

__lazy_modules__ = ["safetensors", "safetensors.numpy"]

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.tags import CONJUNCTION_TAG, LEGACY_CONJUNCTION_TAG
from fastparse.arrays.types import FloatArray, IntArray
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.induction.features import (
    Weights,
    compute_arc_classes,
    compute_arc_features,
    compute_unigram_indices,
)
from fastparse.induction.punctuation import score_punctuation
from fastparse.parsing import ProgressCallback
from fastparse.treebank import Sentence

# The regression's scores are near 0 and 1. This factor gives them the range of log-probabilities.
SCORE_SCALE = 3.0
MAX_BATCH_CELLS = 1 << 16
PUNCTUATION_INDEX = 0


class InducedModel:
    """The parameters of Convex-MST, and its scoring function.

    Attributes:
        tags: The tag vocabulary, without punctuation.
        weights: The feature weights.
        bonuses: `[dependent tag, head tag, dependent precedes head]` offsets from the rules and
            the constraints. Index 0 is ROOT, and the last index is any unknown tag.
        punctuation: The punctuation tags.
        training: The settings and the statistics of the training run.
    """

    def __init__(
        self,
        tags: Sequence[str],
        weights: Weights,
        bonuses: FloatArray,
        punctuation: Sequence[str],
        training: Mapping[str, object],
    ) -> None:
        self.tags, self.punctuation = list(tags), list(punctuation)
        self.weights = Weights(
            weights.unigram.astype(np.float32), weights.paired.astype(np.float32)
        )
        self.bonuses = bonuses.astype(np.float32)
        self.training: dict[str, Any] = dict(training)

    @property
    def gap(self) -> float:
        """The duality gap: an upper bound on the final objective's distance from the minimum."""
        return float(self.training["gap"])

    @property
    def fingerprint(self) -> str:
        """A hash of the tags and the weights."""
        names = json.dumps([self.tags, self.punctuation]).encode()
        return hashlib.sha256(names + self._serialize_weights()).hexdigest()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.tags)} tags>"

    def score_arcs(
        self, sentences: Sequence[Sentence], progress: ProgressCallback = None
    ) -> ScoredCorpus:
        """Score every arc, those of punctuation included, without validating the sentences.

        Args:
            sentences: Sentences with normalized tags.
            progress: Called with the word count of each batch that has been scored.

        Returns:
            A float32 corpus with tags, and an `[n + 1, n + 1]` matrix per sentence of n words.
        """
        lengths, tags = list(map(len, sentences)), [sentence.tags for sentence in sentences]
        packed = np.zeros(sum((length + 1) ** 2 for length in lengths), np.float32)
        self.add_scores(packed, sentences, SCORE_SCALE, with_punctuation=True, progress=progress)
        return ScoredCorpus.from_packed(packed, lengths, tags=tags)

    def add_scores(
        self,
        packed: FloatArray,
        sentences: Sequence[Sentence],
        weight: float,
        *,
        with_punctuation: bool = False,
        progress: ProgressCallback = None,
    ) -> None:
        """Add the regression's scores to packed score matrices, in place.

        Args:
            packed: The sentences' flattened `[n + 1, n + 1]` matrices, concatenated.
            sentences: Sentences with normalized tags.
            weight: Multiplies the regression's scores, which are near 0 and 1.
            with_punctuation: Also score the arcs from and to punctuation.
            progress: Called with the word count of each batch that has been scored.
        """
        lengths = np.array(list(map(len, sentences)), dtype=np.int64)
        cell_splits = compute_row_splits((lengths + 1) ** 2).tolist()
        table = self._weight_table
        for sentence_indices, tags in self._iter_batches(sentences, lengths):
            size = tags.shape[1] + 1
            is_punctuation = np.zeros((len(tags), size), np.bool_)
            is_punctuation[:, 1:] = tags == PUNCTUATION_INDEX
            scores = np.empty((len(tags), size, size), np.float32)
            row_count = max(MAX_BATCH_CELLS // is_punctuation.size, 1)
            row_blocks = [slice(row, row + row_count) for row in range(0, size, row_count)]
            for rows in row_blocks:
                pairs, context_columns = compute_arc_features(tags, len(self.bonuses), rows)
                pairs *= table.shape[1]
                scores[:, rows] = table.take(pairs)
                for column in context_columns:
                    scores[:, rows] += table.take(pairs + column)
            scores *= weight
            scores[is_punctuation] = scores.swapaxes(1, 2)[is_punctuation] = 0
            if with_punctuation and is_punctuation.any():
                forms = [sentences[index].forms for index in sentence_indices]
                score_punctuation(scores, is_punctuation, forms, row_blocks)
            for index, cells in zip(sentence_indices, scores.reshape(len(tags), -1), strict=True):
                packed[cell_splits[index] : cell_splits[index + 1]] += cells
            if progress:
                progress(tags.size)

    @cached_property
    def _weight_table(self) -> FloatArray:
        """`weights.paired`, with every term that depends only on the pair added to column 0."""
        table, tag_count = self.weights.paired.copy(), len(self.bonuses)
        pairs = np.arange(len(table))
        table[:, 0] += self.weights.unigram.take(compute_unigram_indices(pairs, tag_count)).sum(
            axis=0
        )
        table[:, 0] += self.bonuses[compute_arc_classes(pairs, tag_count)]
        return table

    def _iter_batches(
        self, sentences: Sequence[Sentence], lengths: IntArray
    ) -> Iterator[tuple[list[int], NDArray[np.uint8]]]:
        """Yield the indices of equally long sentences, and their `[sentence, word]` tag indices."""
        tag_indices = {tag: index for index, tag in enumerate(self.tags, start=1)}
        if LEGACY_CONJUNCTION_TAG in tag_indices:  # Input tags are normalized to the new name.
            tag_indices[CONJUNCTION_TAG] = tag_indices[LEGACY_CONJUNCTION_TAG]
        tag_indices |= dict.fromkeys(self.punctuation, PUNCTUATION_INDEX)
        unknown_index = len(self.tags) + 1
        packed_tags = np.array(
            [tag_indices.get(tag, unknown_index) for item in sentences for tag in item.tags],
            np.uint8,
        )
        word_splits = compute_row_splits(lengths)
        for length in np.unique(lengths).tolist():
            indices = np.flatnonzero(lengths == length)
            batch_size = MAX_BATCH_CELLS // (length + 1) ** 2 + 1
            for batch in np.split(indices, range(batch_size, len(indices), batch_size)):
                yield batch.tolist(), packed_tags[word_splits[batch, None] + np.arange(length)]

    def _serialize_weights(self) -> bytes:
        """`paired` is stored sparsely, with the flat indices of its entries under "places"."""
        indices = np.flatnonzero(self.weights.paired).astype(np.uint32)
        arrays = {"single": self.weights.unigram, "bonuses": self.bonuses, "places": indices}
        return safetensors.numpy.save({**arrays, "paired": self.weights.paired.take(indices)})

"""The features of Convex-MST (Grave and Elhadad, 2015), as index arrays.

Each of seven templates is conjoined with an arc's signed length, clipped at 10: the head's tag, the
dependent's tag, both tags, and both with the tag before or after the head or the dependent. The
length and the two tags are called the arc's *pair*. It determines the two *unigram* features and
the pair feature. The four *context* features refine it.

Tags are indices into an axis of `tag_count` entries, as in a table of offsets: ROOT, the known
tags, and one entry for unknown tags. Index 0 also encodes both sentence boundaries, which is
unambiguous because the pair and the template determine which of the three it means.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.types import FloatArray

MAX_DISTANCE = 10
DISTANCE_COUNT = 2 * MAX_DISTANCE + 1
CONTEXT_TEMPLATE_COUNT = 4


type IndexArray = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Weights:
    """One weight per feature. Features that did not occur in training have weight 0."""

    unigram: FloatArray  # [distance, head or dependent, tag]
    paired: FloatArray  # [pair, column]. Column 0 is the pair feature, and the rest are contexts.

    @staticmethod
    def create_zeros(tag_count: int) -> "Weights":
        paired_shape = DISTANCE_COUNT * tag_count**2, count_pair_columns(tag_count)
        return Weights(np.zeros((DISTANCE_COUNT, 2, tag_count)), np.zeros(paired_shape))


def count_pair_columns(tag_count: int) -> int:
    return 1 + CONTEXT_TEMPLATE_COUNT * tag_count


def compute_arc_features(
    tags: NDArray[np.uint8], tag_count: int, dependents: slice = slice(None)
) -> tuple[IndexArray, list[IndexArray]]:
    """Return each cell's row of `Weights.paired`, and the columns of its four context features.

    `tags` is `[sentence, word]`. All five results broadcast to `[sentence, dependent, head]`, with
    ROOT at position 0. Words with tag 0 are skipped, and their cells hold arbitrary indices.
    """
    sentence_count, word_count = tags.shape
    position_tags = np.zeros((sentence_count, word_count + 1), np.intp)
    position_tags[:, 1:] = tags
    positions = np.cumsum(position_tags > 0, axis=1)
    compacted_tags = np.zeros((sentence_count, word_count + 2), np.intp)
    sentences = np.arange(sentence_count)[:, None]
    compacted_tags[sentences, positions * (position_tags > 0)] = position_tags
    previous_tags = compacted_tags[sentences, positions - 1]
    next_tags = compacted_tags[sentences, positions + 1]

    pairs = (positions[:, None] + MAX_DISTANCE) - positions[:, dependents, None]
    pairs.clip(0, DISTANCE_COUNT - 1, out=pairs)
    pairs *= tag_count**2
    pairs += position_tags[:, None] * tag_count
    pairs += position_tags[:, dependents, None]
    context_tags = (
        previous_tags[:, None],
        next_tags[:, None],
        previous_tags[:, dependents, None],
        next_tags[:, dependents, None],
    )
    return pairs, [1 + template * tag_count + tag for template, tag in enumerate(context_tags)]


def compute_unigram_indices(pairs: IndexArray, tag_count: int) -> IndexArray:
    """Return `[2, pair]` indices into `Weights.unigram.ravel()`: the head's and the dependent's."""
    distances, heads, dependents = np.unravel_index(pairs, (DISTANCE_COUNT, tag_count, tag_count))
    return np.stack(
        [2 * distances * tag_count + heads, (2 * distances + 1) * tag_count + dependents]
    )


def compute_arc_classes(
    pairs: IndexArray, tag_count: int
) -> tuple[IndexArray, IndexArray, IndexArray]:
    """Return each pair's index into `[dependent tag, head tag, dependent precedes head]`."""
    distances, heads, dependents = np.unravel_index(pairs, (DISTANCE_COUNT, tag_count, tag_count))
    return dependents, heads, (distances > MAX_DISTANCE).astype(np.intp)

"""Convex-MST in NumPy, SciPy and Numba, as a baseline for timings.

X is a sparse matrix with a row per arc. The weights come from a few steps of preconditioned
conjugate gradients, started from the last weights, and trees from the Eisner of `numba_baseline`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.numba_baseline import decode_corpus
from fastparse.arrays.tags import UNIVERSAL_TAGS
from fastparse.typology import load_rules

TAG_NAMES = ["ROOT", "BOS", "EOS", *sorted(UNIVERSAL_TAGS)]
ROOT, BOS, EOS = range(3)
TAG_COUNT, MAX_DISTANCE = len(TAG_NAMES), 10
RIDGE, RULE_WEIGHT = 0.01, 0.3
FEATURE_COUNT = 7 * (2 * MAX_DISTANCE + 1) * TAG_COUNT**3


class Arcs(NamedTuple):
    sizes: np.ndarray  # Per sentence, with ROOT.
    cells: np.ndarray  # Per arc: its index in the packed score matrices.
    features: np.ndarray  # [arc, 7]
    rules: np.ndarray  # Per arc: whether it follows a rule.
    initial: np.ndarray  # Per arc: whether the head is the word before.


def extract_arcs(sentences: Sequence[Sequence[str]]) -> Arcs:
    tag_indices = {name: index for index, name in enumerate(TAG_NAMES)}
    tags = np.array([t for s in sentences for t in (BOS, ROOT, *map(tag_indices.get, s), EOS)])
    sizes = np.array([len(sentence) + 1 for sentence in sentences])
    sentence_indices = np.repeat(np.arange(len(sizes)), sizes**2)
    cell_offsets = (
        np.arange(len(sentence_indices)) - (np.cumsum(sizes**2) - sizes**2)[sentence_indices]
    )
    dependents, heads = np.divmod(cell_offsets, sizes[sentence_indices])
    cells = np.flatnonzero((dependents > 0) & (dependents != heads))
    roots = (np.cumsum(sizes + 2) - sizes - 1)[sentence_indices[cells]]
    h, m = roots + heads[cells], roots + dependents[cells]

    pair = tags[h] * TAG_COUNT + tags[m]
    context_features = [
        pair * TAG_COUNT + tags[position] for position in (h - 1, h + 1, m - 1, m + 1)
    ]
    distance = np.clip(h - m, -MAX_DISTANCE, MAX_DISTANCE)[:, None] + MAX_DISTANCE
    features = np.stack([tags[h], tags[m], pair, *context_features], axis=1)
    features += (distance * 7 + np.arange(7)) * TAG_COUNT**3
    rules = np.zeros((TAG_COUNT, TAG_COUNT))
    for head, dependents in load_rules().items():
        rules[tag_indices[head], [tag_indices[tag] for tag in dependents]] = 1
    return Arcs(sizes, cells, features, rules.ravel()[pair], (h == m - 1).astype(np.float64))


def decode(arcs: Arcs, scores: np.ndarray) -> np.ndarray:
    """Heads, with an entry for each ROOT."""
    packed = np.zeros((arcs.sizes**2).sum())
    packed[arcs.cells] = scores
    return decode_corpus(packed, arcs.sizes, True)


def train(sentences: Sequence[Sequence[str]], steps: int = 100) -> tuple[np.ndarray, float]:
    """The weight of every feature, and the duality gap. Sentences have no punctuation."""
    arcs, word_count = extract_arcs(sentences), sum(map(len, sentences))
    counts = np.bincount(arcs.features.ravel(), minlength=FEATURE_COUNT)
    is_observed = counts > 0
    columns = (np.cumsum(is_observed, dtype=np.int32) - 1)[arcs.features.ravel()]
    row_splits = np.arange(0, len(columns) + 1, 7, dtype=np.int32)
    x = sparse.csr_array((np.ones(len(columns)), columns, row_splits))
    transposed = x.T  # As CSC, which is quicker here than a CSR copy.
    diagonal = counts[is_observed] / word_count + RIDGE
    rows = np.repeat(arcs.sizes, arcs.sizes)
    rows = np.cumsum(rows) - rows

    def update_weights(w: np.ndarray, scores: np.ndarray, y: np.ndarray, iterations: int) -> None:
        """Updates `w`, and with it `scores`, which is Xw."""
        residual = transposed @ (y - scores) / word_count - RIDGE * w
        direction = residual / diagonal
        residual_norm = residual @ direction
        for remaining in reversed(range(iterations)):
            score_direction = x @ direction
            step_size = residual_norm / (
                score_direction @ score_direction / word_count + RIDGE * (direction @ direction)
            )
            w += step_size * direction
            scores += step_size * score_direction
            if remaining:
                residual -= step_size * (
                    transposed @ score_direction / word_count + RIDGE * direction
                )
                scaled = residual / diagonal
                previous_norm, residual_norm = residual_norm, residual @ scaled
                direction = scaled + residual_norm / previous_norm * direction

    def find_best_trees(gradient: np.ndarray) -> np.ndarray:
        heads, indicators = decode(arcs, gradient), np.zeros((arcs.sizes**2).sum())
        indicators[(rows + heads)[heads >= 0]] = 1
        return indicators[arcs.cells]

    y, rule_scores = arcs.initial, RULE_WEIGHT * arcs.rules
    w, scores = np.zeros(x.shape[1]), np.zeros(len(y))
    for step in range(steps):
        update_weights(w, scores, y, 3 if step else 30)
        y += 2 / (step + 2) * (find_best_trees(scores + rule_scores - y) - y)
    update_weights(w, scores, y, 30)
    gradient = scores + rule_scores - y
    weights = np.zeros(FEATURE_COUNT)
    weights[is_observed] = w
    return weights, gradient @ (find_best_trees(gradient) - y) / word_count


def parse(weights: np.ndarray, sentences: Sequence[Sequence[str]]) -> np.ndarray:
    arcs = extract_arcs(sentences)
    return decode(arcs, weights[arcs.features].sum(axis=1) + RULE_WEIGHT * arcs.rules)

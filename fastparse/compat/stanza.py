"""A replacement for the decoder of Stanza and Trankit."""

import numpy as np

from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import ArrayInput, IntArray
from fastparse.inference.trees import decode


def chuliu_edmonds_one_root(scores: ArrayInput) -> IntArray:
    """Decode the best single-root tree of one sentence.

    Args:
        scores: `[dependent, head]` scores, with ROOT at position 0.

    Returns:
        `[dependent]` int64 heads, with 0 at ROOT.

    Raises:
        ValueError: `scores` is not a square matrix, has NaN or `+inf`, or allows no tree.
    """
    if type(scores) is not np.ndarray:
        scores = to_numpy(scores)
    if scores.ndim != 2:
        raise ValueError(f"scores must be the matrix of one sentence, got shape {scores.shape}")
    heads: IntArray = decode(scores)
    heads[0] = 0
    return heads

"""A replacement for ufal.chu_liu_edmonds, the decoder of UDPipe 2."""

import numpy as np

from fastparse import _core
from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import ArrayInput


def chu_liu_edmonds(score_matrix: ArrayInput) -> tuple[list[int], float]:
    """Decode the best tree of one sentence, with any number of roots.

    Args:
        score_matrix: `[dependent, head]` scores, with ROOT at position 0. NaN forbids an arc.

    Returns:
        The `[dependent]` heads, with -1 at ROOT, and the tree's score.

    Raises:
        ValueError: `score_matrix` is not a square matrix, has `+inf`, or allows no tree.
    """
    try:
        return _core.decode_with_score(score_matrix)
    except _core.ConversionRequiredError:
        matrix = to_numpy(score_matrix).astype(np.float64, casting="same_kind")
        return _core.decode_with_score(matrix)

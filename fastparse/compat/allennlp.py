"""A replacement for the decoder of AllenNLP and MaChAmp."""

import operator
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from fastparse import _core
from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import ArrayInput
from fastparse.inference.trees import decode

_POSITIONS = np.arange(_core.MAX_WORD_COUNT + 1)


def decode_mst(
    energy: ArrayInput, length: SupportsIndex, has_labels: bool = True
) -> tuple[NDArray[np.int32], NDArray[np.int32] | None]:
    """Decode the best tree of one sentence, with any number of roots.

    Args:
        energy: `[label, head, dependent]` scores, or `[head, dependent]` without `has_labels`.
        length: The number of positions, including ROOT.
        has_labels: Whether `energy` has a label axis.

    Returns:
        int32 heads and labels, each `[dependent]`. Heads are -1 at ROOT and 0 in padding. Labels
            are 1 in padding, and are `None` without `has_labels`.

    Raises:
        ValueError: `energy` has the wrong number of axes, `length` is out of range, or the scores
            are invalid.
    """
    if type(energy) is not np.ndarray:
        energy = to_numpy(energy)
    length = operator.index(length)
    shape = energy.shape
    if len(shape) != (axis_count := 3 if has_labels else 2):
        raise ValueError(
            f"energy must have {axis_count} axes with {has_labels=}, got shape {shape}"
        )
    if not 1 <= length <= shape[-1] or length > shape[-2]:
        raise ValueError(
            f"length, which includes ROOT, must be in [1, {min(shape[-2:])}] for energy of shape"
            f" {shape}, got {length}"
        )
    unpadded = energy[..., :length, :length]
    arc_scores = np.maximum.reduce(unpadded) if has_labels else unpadded
    heads = decode(arc_scores.T, single_root=False)
    if not has_labels:
        return _pad_vector(heads, shape[-1], 0), None
    # ROOT's label is meaningless. AllenNLP also reads it from the row of head -1.
    labels = unpadded.T[_POSITIONS[:length], heads].argmax(1)
    return _pad_vector(heads, shape[-1], 0), _pad_vector(labels, shape[-1], 1)


def _pad_vector(values: np.ndarray, size: int, fill_value: int) -> NDArray[np.int32]:
    if len(values) == size:
        return values.astype(np.int32)
    padded = np.empty(size, np.int32)
    padded.fill(fill_value)
    padded[: len(values)] = values
    return padded

"""Cross-entropies as a log-partition minus an expected score, where those are small enough.

Arrays are on the host: NumPy arrays, or tensors of a batch.
"""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import read_scores
from fastparse.arrays.types import Array
from fastparse.distribution.losses import MASK_THRESHOLD
from fastparse.inference.kernels import sum_batch

# By item size, the largest sums with an error under about 1e-4 in float32, and 1e-8 in float64.
MAX_MODERATE_SUM = {4: 2.0**9, 8: 2.0**25}


class ArcSums(NamedTuple):
    scores: Array  # [sentence, dependent, head]
    log_partitions: Array
    marginals: Array


def compute_arc_sums(
    scores: Array, lengths: object, options: TreeOptions, *, check: bool
) -> ArcSums:
    batch = read_scores(scores, lengths)
    return ArcSums(
        scores, *sum_batch(batch, options, check=check, log_partitions=True, marginals=True)
    )


def has_moderate_totals(sums: ArcSums) -> bool:
    return _is_moderate(sums.log_partitions)


@np.errstate(invalid="ignore", over="ignore")
def adds_mask(p_scores: Array, q_scores: Array) -> bool:
    """Whether q masks an arc that p does not."""
    differences = p_scores - q_scores
    if isinstance(differences, Tensor):
        return bool(differences.nan_to_num_(0).max() > -MASK_THRESHOLD / 2)
    return bool(np.fmax.reduce(differences, None) > -MASK_THRESHOLD / 2)


def compute_moderate_cross_entropies(p: ArcSums, q: ArcSums) -> Array | None:
    """Return `[sentence]` values, or None if the expected scores are too large."""
    scores, log_partitions, _ = q
    if isinstance(scores, Tensor) and isinstance(p.marginals, Tensor):
        products = scores.nan_to_num(0, 0, 0).mul_(p.marginals)
        values = log_partitions - products.sum((1, 2))
        return values if _is_moderate(products.abs_().sum((1, 2))) else None
    weights = p.marginals.reshape(len(scores), -1)
    terms = _zero_nonfinite(np.asarray(scores)).reshape(weights.shape)
    with np.errstate(over="ignore"):
        magnitudes = np.vecdot(weights, np.abs(terms))
    return log_partitions - np.vecdot(weights, terms) if _is_moderate(magnitudes) else None


def compute_moderate_cross_entropy(
    p_marginals: np.ndarray, q_scores: np.ndarray, q_log_partition: float
) -> float:
    """The same for one matrix, in a third of the time. Return NaN if it is not moderate."""
    terms, limit = _zero_nonfinite(q_scores), MAX_MODERATE_SUM[q_scores.itemsize]
    if abs(q_log_partition) > limit or not np.vdot(p_marginals, np.abs(terms)) <= limit:
        return math.nan
    return q_log_partition - float(np.vdot(p_marginals, terms))


def _zero_nonfinite(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scores), scores, 0)


def _is_moderate(values: Array) -> bool:
    """NaN counts as moderate."""
    limit = MAX_MODERATE_SUM[values.itemsize]
    return not any(abs(value) > limit for value in values.tolist())

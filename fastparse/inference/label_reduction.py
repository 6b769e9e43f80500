"""Reduces labelled scores `[..., dependent, head, label]` to arc scores, in NumPy or torch.

Labels are independent given the tree. An arc's score is therefore its best label's for decoding,
and the log-sum-exp over its labels for sums. A value that is not finite passes through to the tree
kernels, which ignore it in padding and reject it elsewhere.

These array operations serve the dtypes and devices that `label_kernels` cannot read.
"""

from typing import TYPE_CHECKING, overload

import numpy as np

from fastparse.arrays.backends import get_namespace, is_tensor
from fastparse.arrays.conversion import create_range, to_numpy
from fastparse.arrays.dtypes import convert_dtype, ignore_float_errors, widen_scores
from fastparse.arrays.types import Array

if TYPE_CHECKING:
    from torch import Tensor


@overload
def read_labelled_scores(scores: "Tensor") -> "Tensor": ...
@overload
def read_labelled_scores(scores: np.ndarray) -> np.ndarray: ...
@overload
def read_labelled_scores(scores: object) -> Array: ...
def read_labelled_scores(scores: object) -> Array:
    """Validate one array, and convert it to float32 or float64. Only a tensor stays in torch."""
    array = widen_scores(scores) if is_tensor(scores) else widen_scores(to_numpy(scores))
    validate_labelled_shape(array)
    return array


def has_labelled_shape(scores: Array) -> bool:
    shape = scores.shape
    return len(shape) in (3, 4) and shape[-3] == shape[-2] and shape[-1] > 0


def validate_labelled_shape(scores: Array) -> None:
    if not has_labelled_shape(scores):
        raise ValueError(
            "labelled scores must be [dependent, head, label], or a batch of those, with at least"
            f" one label, got shape {tuple(scores.shape)}"
        )


def compute_best_label_scores[A: (np.ndarray, "Tensor")](scores: A) -> A:
    """The result has no gradient."""
    best_scores: A = scores.detach().amax(-1) if is_tensor(scores) else scores.max(-1)
    return best_scores


def sum_labels[A: (np.ndarray, "Tensor")](scores: A) -> tuple[A, A, A]:
    """Return arc scores, the scores relative to each arc's best label, and their summed weights.

    Arc scores are float64, so that a large offset does not round away the other labels' weights.
    """
    xp, best = get_namespace(scores), compute_best_label_scores(scores)
    with ignore_float_errors(scores):
        relative_scores = xp.where(xp.isfinite(best)[..., None], scores - best[..., None], 0)
        weight_sums = xp.exp(relative_scores).sum(-1)
        return convert_dtype(best, xp.float64) + xp.log(weight_sums), relative_scores, weight_sums


def compute_label_marginals[A: (np.ndarray, "Tensor")](
    arc_marginals: A, relative_scores: A, weight_sums: A
) -> A:
    """Distribute each arc's probability over its labels, using the results of `sum_labels`."""
    factors = convert_dtype(arc_marginals, weight_sums.dtype) / weight_sums
    marginals: A = get_namespace(relative_scores).exp(relative_scores) * factors[..., None]
    return marginals


def gather_label_scores[A: (np.ndarray, "Tensor")](scores: A, heads: A) -> A:
    """Return the `[..., position, label]` scores of each word's arc. `heads` may have more axes."""
    positions = create_range(scores.shape[-2], scores)
    if scores.ndim == 3:
        unbatched: A = scores[positions, heads]
        return unbatched
    batched: A = scores[create_range(scores.shape[0], scores)[:, None], positions, heads]
    return batched


def select_best_labels[A: (np.ndarray, "Tensor")](scores: A, heads: A) -> A:
    best_labels = gather_label_scores(scores, heads).argmax(-1)
    labels: A = get_namespace(scores).where(heads < 0, -1, best_labels)
    return labels

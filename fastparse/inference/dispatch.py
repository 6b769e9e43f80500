"""Inference on unlabelled scores in any form, with options that are already resolved.

A call that autograd or a tracer observes goes to `autograd`, whose import needs torch. Other
calls validate their scores and run the kernel directly.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from fastparse import _core
from fastparse.arrays.backends import is_array, is_tensor
from fastparse.arrays.conversion import collect_scores
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import ScoreSource, read_padded_scores, read_scores
from fastparse.arrays.tracing import is_on_host, is_only_batched, needs_torch
from fastparse.inference.kernels import decode_batch, sum_batch, sum_sibling_batch
from fastparse.inference.padding import convert_lengths, pack_positions, read_padded_positions
from fastparse.inference.values import call_unbatched

_HOST_ARRAY = np.empty(0)  # Passed as `like`, it selects NumPy.


def decode_arcs(scores: object, lengths: object, options: TreeOptions, *, check: bool) -> Any:
    if needs_torch(scores, lengths, differentiable=False):
        if is_only_batched(scores) and scores.ndim in (2, 3):
            decode = partial(decode_arcs, options=options, check=check)
            return call_unbatched(decode, scores, convert_lengths(lengths), matrix_ndim=2)
        from fastparse.inference.autograd.decoding import decode_tensors

        return decode_tensors(scores, lengths, options, check=check)
    batch = read_scores(scores, lengths, keep_lengths_on_device=True)
    return decode_batch(batch, options, check=check)


def sum_arcs(
    scores: object, lengths: object, options: TreeOptions, *, check: bool, marginals: bool
) -> Any:
    """Compute the marginals, or else the log-partitions."""
    if not (is_array(scores) or isinstance(scores, (list, str, bytes, ScoreSource))):
        scores = list(scores) if isinstance(scores, Iterable) else scores
    if needs_torch(scores, lengths, differentiable=True):
        if is_only_batched(scores) and scores.ndim in (2, 3):
            compute = partial(sum_arcs, options=options, check=check, marginals=marginals)
            return call_unbatched(compute, scores, convert_lengths(lengths), matrix_ndim=2)
        from fastparse.inference.autograd.sums import sum_tensors

        return sum_tensors(scores, lengths, options, check=check, marginals=marginals)
    batch = read_scores(scores, lengths, keep_lengths_on_device=True)
    log_partitions, probabilities = sum_batch(
        batch, options, check=check, log_partitions=not marginals, marginals=marginals
    )
    return probabilities if marginals else log_partitions


def compute_arc_losses(
    scores: object,
    heads: object,
    lengths: object,
    options: TreeOptions,
    *,
    check_level: _core.LossCheck,
) -> Any:
    """Compute the CRF loss without labels."""
    if not (has_tensors := is_tensor(scores)) and not isinstance(scores, ScoreSource):
        scores = scores if type(scores) is list else collect_scores(scores)
        has_tensors = isinstance(scores, list) and bool(scores) and is_tensor(scores[0])
    if has_tensors and not _is_direct_host_call(scores, heads, lengths):
        if is_only_batched(scores) and scores.ndim in (2, 3):
            return call_unbatched(
                lambda x, n, y: compute_arc_losses(x, y, n, options, check_level=check_level),
                scores,
                convert_lengths(lengths),
                read_padded_positions(heads, scores.shape[:-1], scores, "heads"),
                matrix_ndim=2,
            )
        from fastparse.inference.autograd.loss import compute_tensor_losses

        return compute_tensor_losses(scores, heads, lengths, options, check_level=check_level)
    batch = read_scores(scores, lengths, keep_lengths_on_device=True)
    if (shape := batch.native.heads_shape) is None:
        gold_heads = pack_positions(heads, batch.get_lengths().tolist(), _HOST_ARRAY, "heads")
    else:
        gold_heads = read_padded_positions(heads, shape, _HOST_ARRAY, "heads")
    losses, _ = _core.compute_crf_loss(batch.native, options, gold_heads, check=check_level)
    return batch.backend.convert_result(losses)


def sum_with_siblings(
    arcs: object,
    siblings: object,
    lengths: object,
    options: TreeOptions,
    *,
    check: bool,
    marginals: bool,
) -> tuple[Any, ...]:
    """Return log-partitions, arc marginals and sibling marginals, which are None if not needed."""
    if is_tensor(arcs) or is_tensor(siblings):
        from fastparse.inference.autograd.sibling_sums import sum_sibling_tensors

        return sum_sibling_tensors(
            arcs, siblings, lengths, options, check=check, marginals=marginals
        )
    batch = read_padded_scores(arcs, siblings, lengths)
    return sum_sibling_batch(batch, options, check=check, marginals=marginals)


def _is_direct_host_call(scores: object, heads: object, lengths: object) -> bool:
    """Whether the CPU kernel can read a tensor `scores` without torch observing the call."""
    return (
        is_tensor(scores)
        and not scores.requires_grad
        and is_tensor(heads)
        and not needs_torch(scores, heads, lengths, differentiable=True)
        and is_on_host(scores)
    )

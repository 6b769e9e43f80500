"""Runs the compiled kernels on a `ScoreBatch`, without autograd.

Results have the form, library and device of the batch's scores, which are known only at run time.
"""

import operator
import secrets
from typing import Any

from fastparse import _core
from fastparse.arrays.buffers import read_float64_operand
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import ScoreBatch
from fastparse.arrays.types import Array


def decode_batch(batch: ScoreBatch, options: TreeOptions, *, check: bool) -> Any:
    return batch.format_heads(_core.decode_trees(batch.native, options, check=check))


def sum_batch(
    batch: ScoreBatch,
    options: TreeOptions,
    *,
    check: bool,
    log_partitions: bool = False,
    marginals: bool = False,
) -> tuple[Any, ...]:
    """Return log-partitions and marginals, or None for an output that is not requested."""
    totals, probabilities = _core.sum_trees(
        batch.native,
        options,
        with_log_partitions=log_partitions,
        with_marginals=marginals,
        check=check,
    )
    return (
        batch.backend.convert_result(totals) if log_partitions else None,
        batch.format_marginals(probabilities) if marginals else None,
    )


def sample_batch(
    batch: ScoreBatch, options: TreeOptions, *, count: int, seed: int | None, check: bool
) -> Any:
    heads = _core.sample_trees(
        batch.native,
        options,
        sample_count=_read_count("count", count, minimum=0),
        seed=secrets.randbits(64) if seed is None else operator.index(seed) % 2**64,
        sibling_scores=batch.siblings,
        check=check,
    )
    return batch.backend.convert_result(heads)


def decode_k_best_batch(
    batch: ScoreBatch, options: TreeOptions, *, k: int, check: bool
) -> tuple[Any, ...]:
    """Return the heads and scores of the `k` best trees. The batch must be on the host."""
    k = _read_count("k", k, minimum=1)
    heads, tree_scores = _core.decode_k_best_trees(
        batch.native, options, k=k, sibling_scores=batch.siblings, check=check
    )
    return batch.backend.convert_result(heads), batch.backend.convert_result(tree_scores)


def compute_batch_max_marginals(batch: ScoreBatch, options: TreeOptions, *, check: bool) -> object:
    """The batch must be on the host."""
    result = _core.compute_max_marginals(batch.native, options, check=check)
    return batch.backend.convert_result(result)


def decode_sibling_batch(batch: ScoreBatch, options: TreeOptions, *, check: bool) -> Any:
    heads, _ = _core.decode_k_best_trees(
        batch.native, options, k=1, sibling_scores=batch.siblings, check=check
    )
    return batch.backend.convert_result(heads[0])


def sum_sibling_batch(
    batch: ScoreBatch,
    options: TreeOptions,
    *,
    check: bool,
    marginals: bool,
    direction: tuple[Array, Array] | None = None,
) -> tuple[Any, ...]:
    """Return log-partitions, then arc and sibling marginals if requested, and otherwise None twice.

    With a `direction`, the marginals' derivatives along it replace the marginals.
    """
    if direction is not None:
        arcs, siblings = (read_float64_operand(part, batch.device) for part in direction)
        direction = arcs, siblings
    results = _core.sum_sibling_trees(
        batch.native,
        options,
        batch.siblings,
        with_marginals=marginals,
        direction=direction,
        check=check,
    )
    return tuple([None if x is None else batch.backend.convert_result(x) for x in results])


def _read_count(name: str, value: int, *, minimum: int) -> int:
    if not minimum <= (count := operator.index(value)) < 2**31:
        raise ValueError(f"{name} must be at least {minimum} and below 2**31, got {value}")
    return count

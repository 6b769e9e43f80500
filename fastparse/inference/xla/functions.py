"""The public functions, for the calls that `detection.needs_xla` selects.

A custom call cannot raise for a sentence. An eager call with `check` therefore inspects its result,
and repeats a failed call with NumPy arrays, which raises the error.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fastparse.arrays.options import TreeOptions
from fastparse.inference.dispatch import decode_arcs, sum_arcs
from fastparse.inference.labelled import LabelledTrees, decode_labelled_trees, sum_labelled
from fastparse.inference.xla.detection import has_tracer
from fastparse.inference.xla.operands import read_operands
from fastparse.inference.xla.primitives import DECODE, SUM


def decode_arrays(
    scores: object, lengths: object, options: TreeOptions, *, check: bool, labelled: bool
) -> object:
    operands = read_operands(scores, lengths, labelled=labelled)
    results = DECODE.bind(*jax.lax.stop_gradient(operands.collect_arrays()), options=options)
    if check and not has_tracer(scores, results[0]):
        head_counts = (results[0] >= 0).sum(-1)
        if (head_counts != operands.lengths).any():
            decode_on_host = decode_labelled_trees if labelled else decode_arcs
            decode_on_host(np.asarray(scores), np.asarray(operands.lengths), options, check=True)
    rows = [operands.restore_form(result, axis_count=1) for result in results]
    return LabelledTrees(*rows) if labelled else rows[0]


def sum_arrays(
    scores: object,
    lengths: object,
    options: TreeOptions,
    *,
    check: bool,
    labelled: bool,
    marginals: bool,
) -> object:
    """Compute the marginals, or else the log-partitions."""
    operands = read_operands(scores, lengths, labelled=labelled)
    results = SUM.bind(*operands.collect_arrays(), options=options, with_gradient=marginals)
    if check and not has_tracer(scores, results[0]) and jnp.isnan(results[0]).any():
        sum_on_host = sum_labelled if labelled else sum_arcs
        host_operands = np.asarray(scores), np.asarray(operands.lengths)
        sum_on_host(*host_operands, options, check=True, marginals=False)
    return operands.restore_form(results[1], axis_count=2) if marginals else results[0]


def compute_array_losses(
    scores: object,
    heads: object,
    labels: object,
    lengths: object,
    options: TreeOptions,
    compute_on_host: Callable[..., object],
    *,
    check: bool,
) -> Array:
    """`compute_on_host` is `compute_crf_loss`, whose module imports this one."""
    operands = read_operands(scores, lengths, labelled=labels is not None)
    gold = {"heads": heads} if labels is None else {"heads": heads, "labels": labels}
    arrays = {name: operands.read_positions(values, name) for name, values in gold.items()}
    losses: Array = SUM.bind(
        *operands.collect_arrays(*arrays.values()), options=options, with_gradient=False
    )[0]
    if check and not has_tracer(scores, losses) and not jnp.isfinite(losses).all():
        arrays |= {"scores": operands.scores, "lengths": operands.lengths}
        compute_on_host(
            **{name: np.asarray(array) for name, array in arrays.items()},
            projective=options.projective,
            single_root=options.single_root,
        )
    return losses

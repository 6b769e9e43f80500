"""Entropies and divergences under `torch.func`, forward mode and tracers.

Those cannot follow a branch on a value, and the accuracy of `divergence` depends on such branches.
So an operator runs that code on unwrapped tensors, and a surrogate supplies the derivatives.

With p's marginals m, and any tree T, H(p, q) = loss_q(T) - <m - indicators(T), scores_q>. The
surrogate is this expression, with the operator's finite direction as the value of q's scores.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fastparse.arrays.tracing import has_tangent, is_only_batched, is_transformed
from fastparse.distribution import divergence
from fastparse.distribution.dot_products import compute_dot_products
from fastparse.distribution.labelled_tree_model import LabelledTreeModel
from fastparse.distribution.losses import compute_losses
from fastparse.distribution.potentials import OPERAND_SCHEMA, Operands, TreePotentials
from fastparse.distribution.tree_model import TreeModel
from fastparse.inference.autograd.definition import Definition, OperatorPair
from fastparse.inference.padding import convert_lengths
from fastparse.inference.values import call_unbatched


def compute_cross_entropy(p: TreeModel, q: TreeModel, *, subtract_entropy: bool) -> Tensor:
    """As `divergence.compute_cross_entropy`, to which it passes eager calls."""
    tensors = [p.scores] if p.siblings is None else [p.scores, p.siblings]
    if q is not p:
        tensors += [q.scores] if q.siblings is None else [q.scores, q.siblings]
    if not (is_transformed(*tensors, p.lengths, q.lengths) or any(map(has_tangent, tensors))):
        try:
            return divergence.compute_cross_entropy(p, q, subtract_entropy=subtract_entropy)
        except RuntimeError as error:
            # A `vmap` that batches no input is detectable only by this rejection of a function.
            if "setup_context" not in str(error):
                raise
    if is_only_batched(p.scores) or is_only_batched(q.scores):
        return _compute_unbatched(p, q, subtract_entropy=subtract_entropy)
    q_scores, _, q_siblings, *_ = q.get_operands()
    operators = _LABELLED_OPERATORS if isinstance(p, LabelledTreeModel) else _OPERATORS
    outputs: tuple[Tensor, Tensor, Tensor] = operators.call(
        *p.get_operands(),
        *((None, None) if q is p else (q_scores, q_siblings)),
        q.check,
        subtract_entropy,
        check=p.check or q.check or p.siblings is not None,
    )
    values, directions = outputs[0], outputs[1 : 2 if p.siblings is None else 3]
    surrogate = _compute_surrogate(p, q, directions, subtract_entropy=subtract_entropy)
    return values + (surrogate - surrogate.detach()).where(values != math.inf, 0)


def _compute_unbatched(p: TreeModel, q: TreeModel, *, subtract_entropy: bool) -> Tensor:
    """Compute all examples of a `vmap` as one batch, which then needs no surrogate."""

    def compute_merged(
        scores: Tensor, lengths: Tensor | None, siblings: Tensor | None, *q_tensors: Tensor
    ) -> Tensor:
        p_merged = q_merged = type(p)(scores, siblings, lengths, p.options, check=p.check)
        if q_tensors:
            q_merged = type(p)(q_tensors[0], q_tensors[1], lengths, p.options, check=q.check)
        return compute_cross_entropy(p_merged, q_merged, subtract_entropy=subtract_entropy)

    inputs = p.scores, convert_lengths(p.lengths), p.siblings
    q_inputs = () if q is p else (q.scores, q.siblings)
    return call_unbatched(compute_merged, *inputs, *q_inputs, matrix_ndim=p.scores.ndim - 1)


def _compute_surrogate(
    p: TreeModel, q: TreeModel, directions: Sequence[Tensor], *, subtract_entropy: bool
) -> Tensor:
    """Return `[sentence]` values that have the derivatives of the result, up to the second."""
    p_potentials = _convert_to_float64(p.precise_potentials)
    marginals = p_potentials.compute_marginals()
    is_entropy = q is p and not subtract_entropy
    if is_entropy or subtract_entropy:
        # This adds p's log-partition minus its expected score, expanded in the change of p.
        changes = zip(directions, _compute_changes(p_potentials), strict=True)
        directions = [x + change * (0.5 if is_entropy else -0.5) for x, change in changes]
    surrogate = -compute_dot_products([x - x.detach() for x in marginals], directions)
    if not is_entropy:
        q_potentials = _convert_to_float64(q.precise_potentials)
        heads = q_potentials.decode_heads()
        pairs = zip(marginals, q_potentials.compute_indicators(heads), strict=True)
        expectation = compute_dot_products(
            [x - y for x, y in pairs], _compute_changes(q_potentials)
        )
        surrogate = surrogate + compute_losses(q_potentials, heads) - expectation
    if not (isinstance(p, LabelledTreeModel) and isinstance(q, LabelledTreeModel)):
        return surrogate
    arc_values = divergence.compute_label_values(p, q, subtract_entropy=subtract_entropy)
    return surrogate + divergence.compute_expectation(
        marginals[0], arc_values.masked_fill(arc_values == math.inf, 0)
    )


def _convert_to_float64(potentials: TreePotentials) -> TreePotentials:
    """In float32, a direction with an offset would be rounded when a gradient scales it."""
    return potentials.without_checks().with_dtype(torch.float64)


def _compute_changes(potentials: TreePotentials) -> list[Tensor]:
    """Return zeros that have the derivatives of the scores, where those are finite."""
    return [(x - x.detach()).where(x.isfinite(), 0) for x in potentials.tensors]


def _run_cross_entropy(
    *inputs: *tuple[*Operands, Tensor | None, Tensor | None, bool, bool],
) -> tuple[Tensor, ...]:
    """Return float64 values, and directions for arcs and siblings. The last may be empty."""
    scores, lengths, _, structure, single_root, _ = inputs[:6]
    q_scores, q_siblings, q_check, subtract_entropy = inputs[6:]
    model_class = LabelledTreeModel if scores.ndim == 4 else TreeModel
    p = q = model_class.from_operands(*inputs[:6])
    if q_scores is not None:
        q = model_class.from_operands(
            q_scores, lengths, q_siblings, structure, single_root, q_check
        )
    outputs = [divergence.compute_cross_entropy(p, q, subtract_entropy=subtract_entropy)]
    outputs += divergence.compute_directions(p, q, subtract_entropy=subtract_entropy)
    outputs += [scores.new_empty(0) for _ in range(3 - len(outputs))]
    return tuple([x.double().contiguous() for x in outputs])


def _fake_cross_entropy(
    scores: Tensor, _: object, siblings: Tensor | None, *__: object
) -> tuple[Tensor, ...]:
    shapes = scores.shape[:1], scores.shape[:3], (0,) if siblings is None else siblings.shape
    return tuple([scores.new_empty(shape, dtype=torch.float64) for shape in shapes])


_DEFINITION = Definition(
    f"({OPERAND_SCHEMA}, Tensor? other_scores, Tensor? other_siblings, bool other_check,"
    " bool subtract_entropy) -> (Tensor, Tensor, Tensor)",
    _run_cross_entropy,
    _fake_cross_entropy,
)
_OPERATORS = OperatorPair("compute_cross_entropy", _DEFINITION)
_LABELLED_OPERATORS = OperatorPair(
    "compute_labelled_cross_entropy", replace(_DEFINITION, labelled=True)
)

"""The operators that sum over each arc's labels, distribute a weight over them, or select one.

They take one `[dependent, head, label]` matrix or a padded batch, in a dtype of the kernels.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastparse.inference.autograd.definition import (
    AutogradContext,
    Definition,
    Derivatives,
    OperatorPair,
)
from fastparse.inference.autograd.operands import (
    add_terms,
    allocate_result,
    multiply_cells,
)
from fastparse.inference.label_kernels import LabelKernels
from fastparse.inference.padding import convert_lengths


def sum_tensor_labels(scores: Tensor, lengths: object) -> Tensor:
    """Compute float64 arc scores: the log-sum-exp over labels."""
    arcs: Tensor = LABEL_SUM_OPERATORS.call(scores, convert_lengths(lengths), check=False)
    return arcs


def distribute_over_labels(scores: Tensor, lengths: object, weights: Tensor) -> Tensor:
    """Multiply each arc's weight by the softmax over its labels. Unused cells get 0."""
    cells: Tensor = DISTRIBUTION_OPERATORS.call(
        scores, convert_lengths(lengths), weights, check=False
    )
    return cells


def select_label_scores(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the `[..., dependent, head]` scores of each dependent's label, which must be in range.

    Unlike that of indexing, the gradient is elementwise, so a compiler can fuse it with others.
    """
    selected: Tensor = SELECTION_OPERATORS.call(scores, None, labels, check=False)
    return selected


def _compute_label_probabilities(scores: Tensor, lengths: Tensor) -> Tensor:
    ones = torch.ones(scores.shape[:-1], dtype=torch.float64, device=scores.device)
    return distribute_over_labels(scores, lengths, ones)


def _save_inputs(
    ctx: AutogradContext, inputs: Sequence[Tensor | None], output: Tensor
) -> Sequence[Tensor | None]:
    return inputs


def _run_label_sum(scores: Tensor, lengths: Tensor | None) -> object:
    return LabelKernels(scores.resolve_neg(), lengths).compute_arc_logsumexp()


def _fake_label_sum(scores: Tensor, lengths: Tensor | None) -> Tensor:
    return scores.new_empty(scores.shape[:-1], dtype=torch.float64)


def _backpropagate_label_sum(
    ctx: AutogradContext, grad_arcs: Tensor | None
) -> tuple[Tensor | None, None]:
    scores, lengths = ctx.saved_tensors
    return None if grad_arcs is None else distribute_over_labels(scores, lengths, grad_arcs), None


def _push_forward_label_sum(
    ctx: AutogradContext, saved: Sequence[Tensor], tangent: Tensor, _: None
) -> Tensor:
    return multiply_cells(_compute_label_probabilities(*saved), tangent).sum(-1).double()


LABEL_SUM_OPERATORS = OperatorPair(
    "sum_labels",
    Definition(
        "(Tensor scores, Tensor? lengths) -> Tensor",
        _run_label_sum,
        _fake_label_sum,
        Derivatives(_save_inputs, _backpropagate_label_sum, _push_forward_label_sum),
        labelled=True,
    ),
)


def _run_distribution(scores: Tensor, lengths: Tensor | None, weights: Tensor) -> object:
    return LabelKernels(scores.resolve_neg(), lengths).compute_label_marginals(weights)


def _fake_distribution(scores: Tensor, *_: object) -> Tensor:
    return allocate_result(scores, scores.shape)


def _differentiate_softmax(saved: Sequence[Tensor], direction: Tensor) -> tuple[Tensor, Tensor]:
    """Return the derivative in the scores, which is symmetric, and each arc's mean `direction`."""
    scores, lengths, weights = saved
    probabilities = _compute_label_probabilities(scores, lengths)
    products = multiply_cells(probabilities, direction)
    means = products.sum(-1, keepdim=True)
    deviations = torch.addcmul(products, probabilities, means, value=-1)
    return deviations * weights.to(deviations.dtype)[..., None], means[..., 0]


def _backpropagate_distribution(
    ctx: AutogradContext, gradient: Tensor | None
) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return None, None, None
    grad_scores, grad_weights = _differentiate_softmax(ctx.saved_tensors, gradient)
    return grad_scores, None, grad_weights


def _push_forward_distribution(
    ctx: AutogradContext, saved: Sequence[Tensor], *tangents: Tensor | None
) -> Tensor:
    score_tangent, _, weight_tangent = tangents
    terms = [] if score_tangent is None else [_differentiate_softmax(saved, score_tangent)[0]]
    if weight_tangent is not None:
        terms.append(distribute_over_labels(saved[0], saved[1], weight_tangent))
    return add_terms(terms)


DISTRIBUTION_OPERATORS = OperatorPair(
    "distribute_over_labels",
    Definition(
        "(Tensor scores, Tensor? lengths, Tensor weights) -> Tensor",
        _run_distribution,
        _fake_distribution,
        Derivatives(_save_inputs, _backpropagate_distribution, _push_forward_distribution),
        labelled=True,
    ),
)


def _run_selection(scores: Tensor, _: None, labels: Tensor) -> Tensor:
    return scores.gather(-1, labels[..., None, None].expand(*scores.shape[:-1], 1)).squeeze(-1)


def _fake_selection(scores: Tensor, *_: object) -> Tensor:
    return scores.new_empty(scores.shape[:-1])


def _backpropagate_selection(
    ctx: AutogradContext, gradient: Tensor | None
) -> tuple[Tensor | None, ...]:
    if gradient is None:
        return None, None, None
    scores, _, labels = ctx.saved_tensors
    indices = torch.arange(scores.shape[-1], dtype=torch.int32, device=scores.device)
    return gradient[..., None].where(labels.int()[..., None, None] == indices, 0), None, None


def _push_forward_selection(
    ctx: AutogradContext, saved: Sequence[Tensor], tangent: Tensor, *_: None
) -> Tensor:
    return select_label_scores(tangent, saved[2])


SELECTION_OPERATORS = OperatorPair(
    "select_label_scores",
    Definition(
        "(Tensor scores, Tensor? lengths, Tensor labels) -> Tensor",
        _run_selection,
        _fake_selection,
        Derivatives(_save_inputs, _backpropagate_selection, _push_forward_selection),
        labelled=True,
    ),
)

"""The operators `fastparse::sum_trees` and `fastparse::differentiate_marginals`."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from fastparse import _core
from fastparse.arrays.devices import split_packed_tensor
from fastparse.arrays.options import TREE_OPTIONS, TreeOptions
from fastparse.inference.autograd.definition import (
    AutogradContext,
    Definition,
    Derivatives,
    OperatorPair,
)
from fastparse.inference.autograd.operands import (
    add_terms,
    allocate_result,
    allocate_sums,
    convert_to_operands,
    dot_sentences,
    read_operands,
    scale_sentences,
)
from fastparse.inference.autograd.totals import compute_eager_totals
from fastparse.inference.padding import convert_lengths

# The second output of `sum_trees`: an empty tensor, marginals that are saved as the gradient of the
# log-partitions, or marginals that the caller receives and may modify.
NO_MARGINALS, SAVED_MARGINALS, RETURNED_MARGINALS = range(3)

_ORDER_MESSAGE = "marginals can be differentiated twice, and log_partition three times"

_SumInputs = tuple[Tensor, Tensor | None, int, bool, bool, int]


class _SumContext(AutogradContext, Protocol):
    marginals_mode: int


def sum_tensors(
    scores: object, lengths: object, options: TreeOptions, *, check: bool, marginals: bool
) -> Tensor | list[Tensor]:
    """Compute the marginals, or else the log-partitions, of a tensor or a list of tensors."""
    tensor, counts, word_counts = convert_to_operands(scores, lengths)
    if marginals:
        cells = call_sum_operator(tensor, counts, options, check=check)[1]
        return cells if word_counts is None else split_packed_tensor(cells, word_counts, 2)
    settings = *options, check, SAVED_MARGINALS
    if (totals := compute_eager_totals(tensor, (SUM_OPERATORS, (counts,), settings))) is None:
        return call_sum_operator(tensor, counts, options, check=check, marginals_mode=NO_MARGINALS)[
            0
        ]
    return totals


def call_sum_operator(
    scores: Tensor,
    lengths: Tensor | None,
    options: TreeOptions,
    *,
    check: bool = False,
    marginals_mode: int = RETURNED_MARGINALS,
) -> tuple[Tensor, Tensor]:
    """Return differentiable log-partitions and marginals."""
    structure, single_root = options
    outputs: tuple[Tensor, Tensor] = SUM_OPERATORS.call(
        scores, lengths, int(structure), single_root, check, marginals_mode, check=check
    )
    return outputs


def multiply_hessian(
    scores: Tensor,
    lengths: object,
    direction: Tensor,
    options: TreeOptions,
    *,
    second_direction: Tensor | None = None,
) -> Tensor:
    """Compute the derivative of the marginals along one direction, or the mixed one along two."""
    operands = scores, convert_lengths(lengths), direction, second_direction
    derivative: Tensor = DERIVATIVE_OPERATORS.call(
        *operands, int(options.structure), options.single_root, check=False
    )
    return derivative


def _run_sum(
    scores: Tensor,
    lengths: Tensor | None,
    structure: int,
    single_root: bool,
    check: bool,
    marginals_mode: int,
) -> tuple[Tensor, Tensor]:
    has_marginals = marginals_mode != NO_MARGINALS
    batch, options = read_operands(scores, lengths), TREE_OPTIONS[structure][single_root]
    totals, cells = _core.sum_trees(
        batch.native, options, with_marginals=has_marginals, check=check
    )
    convert = batch.backend.convert_result
    return convert(totals), convert(cells) if has_marginals else allocate_result(scores, [0])


def _fake_sum(scores: Tensor, lengths: Tensor | None, *others: int) -> tuple[Tensor, Tensor]:
    return allocate_sums(scores, lengths, with_cell_output=bool(others[-1] != NO_MARGINALS))


def _request_marginals(*inputs: object) -> tuple[object, ...]:
    return (*inputs[:-1], SAVED_MARGINALS) if inputs[-1] == NO_MARGINALS else inputs


def _save_sum(
    ctx: _SumContext, inputs: _SumInputs, output: tuple[Tensor, Tensor]
) -> tuple[Tensor | None, ...]:
    scores, lengths, structure, single_root, _, mode = inputs
    ctx.options, ctx.marginals_mode = TREE_OPTIONS[structure][single_root], mode
    return scores, lengths, output[1] if mode == SAVED_MARGINALS else None


def _backpropagate_sum(
    ctx: _SumContext, grad_log_partitions: Tensor | None, grad_marginals: Tensor | None
) -> tuple[Tensor | None, ...]:
    scores, lengths, marginals = ctx.saved_tensors
    gradient = None
    if grad_log_partitions is not None:
        if ctx.marginals_mode != SAVED_MARGINALS:
            _, marginals = call_sum_operator(scores, lengths, ctx.options)
        gradient = scale_sentences(marginals, grad_log_partitions, lengths)
    if grad_marginals is not None and ctx.marginals_mode != NO_MARGINALS:
        product = multiply_hessian(scores, lengths, grad_marginals, ctx.options)
        gradient = product if gradient is None else gradient + product
    return gradient, None, None, None, None, None


def _push_forward_sum(
    ctx: _SumContext, saved: Sequence[Tensor], tangent: Tensor, *_: None
) -> tuple[Tensor, Tensor]:
    scores, lengths, marginals = saved
    if ctx.marginals_mode != SAVED_MARGINALS:
        marginals = call_sum_operator(scores, lengths, ctx.options)[1]
    total_tangents = dot_sentences(marginals, tangent, lengths)
    if ctx.marginals_mode == NO_MARGINALS:
        return total_tangents, allocate_result(scores, [0])
    return total_tangents, multiply_hessian(scores, lengths, tangent, ctx.options)


SUM_OPERATORS = OperatorPair(
    "sum_trees",
    Definition(
        "(Tensor scores, Tensor? lengths, SymInt structure, bool single_root, bool check,"
        " SymInt wanted) -> (Tensor, Tensor)",
        _run_sum,
        _fake_sum,
        Derivatives(_save_sum, _backpropagate_sum, _push_forward_sum, _request_marginals),
    ),
)


def _run_derivative(
    scores: Tensor,
    lengths: Tensor | None,
    first_direction: Tensor,
    second_direction: Tensor | None,
    structure: int,
    single_root: bool,
) -> Tensor:
    """These are derivatives of log Z, and therefore symmetric: they also serve as gradients."""
    batch = read_operands(scores, lengths)
    tensors = [
        x.double().contiguous() for x in (first_direction, second_direction) if x is not None
    ]
    _, cells = _core.sum_trees(
        batch.native,
        TREE_OPTIONS[structure][single_root],
        with_log_partitions=False,
        directions=tuple(tensors if batch.device else [x.numpy(force=True) for x in tensors]),
        check=False,
    )
    derivative: Tensor = batch.backend.convert_result(cells)
    return derivative


def _fake_derivative(scores: Tensor, *_: object) -> Tensor:
    return allocate_result(scores, scores.shape)


def _save_derivative(
    ctx: AutogradContext,
    inputs: tuple[Tensor, Tensor | None, Tensor, Tensor | None, int, bool],
    output: Tensor,
) -> tuple[Tensor | None, ...]:
    ctx.options = TREE_OPTIONS[inputs[4]][inputs[5]]
    return inputs[:4]


def _backpropagate_derivative(
    ctx: AutogradContext, gradient: Tensor | None
) -> tuple[Tensor | None, ...]:
    scores, lengths, direction, second_direction = ctx.saved_tensors
    if second_direction is not None:
        raise RuntimeError(_ORDER_MESSAGE)
    grad_scores = grad_direction = None
    if gradient is not None and ctx.needs_input_grad[0]:
        grad_scores = multiply_hessian(
            scores, lengths, direction, ctx.options, second_direction=gradient
        )
    if gradient is not None and ctx.needs_input_grad[2]:
        grad_direction = multiply_hessian(scores, lengths, gradient, ctx.options)
    return grad_scores, None, grad_direction, None, None, None


def _push_forward_derivative(
    ctx: AutogradContext, saved: Sequence[Tensor], *tangents: Tensor | None
) -> Tensor:
    scores, lengths, direction, second_direction = saved
    if second_direction is not None:
        raise RuntimeError(_ORDER_MESSAGE)
    return add_terms(
        multiply_hessian(scores, lengths, tangent, ctx.options, second_direction=other)
        for tangent, other in ((tangents[0], direction), (tangents[2], None))
        if tangent is not None
    )


DERIVATIVE_OPERATORS = OperatorPair(
    "differentiate_marginals",
    Definition(
        "(Tensor scores, Tensor? lengths, Tensor first, Tensor? second, SymInt structure,"
        " bool single_root) -> Tensor",
        _run_derivative,
        _fake_derivative,
        Derivatives(_save_derivative, _backpropagate_derivative, _push_forward_derivative),
    ),
)

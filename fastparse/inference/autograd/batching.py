"""The vmap rule of all operators: the mapped axis joins the sentence axis, for one kernel call."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor


class VmapInfo(Protocol):
    batch_size: int


def call_merged(
    function: Callable[..., object],
    inputs: Sequence[object],
    in_dims: Sequence[int | None],
    size: int,
    *,
    matrix_ndim: int,
) -> tuple[object, int | None]:
    """Call `function` once for all `size` examples, and return its output and the mapped axis.

    Args:
        function: Its tensor inputs and outputs have the sentences on their first axis, unless the
            scores are one matrix.
        inputs: Scores, lengths or None, and any other arguments.
        in_dims: The mapped axis of each input. An input with None is shared by all examples.
        size: The number of examples.
        matrix_ndim: The number of axes of one sentence's scores.
    """
    merged = list(inputs)
    for index, (value, axis) in enumerate(zip(inputs, in_dims, strict=True)):
        if isinstance(value, Tensor) and axis != 0:
            merged[index] = value.movedim(axis, 0) if axis else value.expand(size, *value.shape)
    scores, lengths, *_ = *merged, None
    assert isinstance(scores, Tensor)
    has_sentence_axis = scores.ndim != matrix_ndim + 1
    if isinstance(lengths, Tensor) and lengths.ndim == 2 and not has_sentence_axis:
        merged[1] = lengths.flatten()
    if has_sentence_axis:
        merged = [x.flatten(0, 1) if isinstance(x, Tensor) and x.ndim > 1 else x for x in merged]

    def split_examples(output: Tensor) -> Tensor:
        if size == 0:
            return torch.unflatten(output, 0, (0, scores.shape[1])) if has_sentence_axis else output
        if has_sentence_axis or output.shape[0] == 0:  # An output that is not requested is empty.
            return torch.unflatten(output, 0, (size, output.shape[0] // size))
        return output

    output = function(*merged)
    if isinstance(output, tuple):
        return tuple([split_examples(tensor) for tensor in output]), 0
    return (split_examples(output), 0) if isinstance(output, Tensor) else (output, None)


def cache_signature[F: Callable[..., object]](forward: F) -> F:
    """`autograd.Function.apply` inspects `forward` in each call, which is slow without this."""
    vars(forward)["__signature__"] = inspect.signature(forward)
    return forward


class Unwrap(torch.autograd.Function):
    """Calls a function on the tensors inside the wrappers of `torch.func`.

    It has no derivative rules. Autograd records the function's own operations if `vmap` unwraps.
    """

    @staticmethod
    @cache_signature
    def forward(call: "UnwrappedCall", *inputs: object) -> object:
        return call.function(*inputs)

    @staticmethod
    def setup_context(*_: object) -> None:
        """Nothing is saved."""

    @staticmethod
    def vmap(
        info: VmapInfo, in_dims: Sequence[int | None], call: "UnwrappedCall", *inputs: object
    ) -> tuple[object, int | None]:
        function = call.function if call.is_reentrant else partial(Unwrap.apply, call)
        size = info.batch_size
        return call_merged(function, inputs, in_dims[1:], size, matrix_ndim=call.matrix_ndim)


@dataclass(slots=True)
class UnwrappedCall:
    """One argument for `Unwrap`, whose time grows with the number of its arguments."""

    function: Callable[..., object]
    matrix_ndim: int
    is_reentrant: bool  # Whether `function` accepts tensors that an outer `vmap` has batched.

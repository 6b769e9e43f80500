"""Runs code on the tensors inside the wrappers of `torch.func`.

Under `vmap` one call covers all examples, so a branch covers them as it does a batch's sentences.
"""

from collections.abc import Callable
from typing import cast

from fastparse.arrays.backends import is_tensor
from fastparse.arrays.tracing import is_transformed
from fastparse.arrays.types import Array


def call_on_values[T](function: Callable[..., T], *inputs: object, matrix_ndim: int = -1) -> T:
    """Call `function` on unwrapped arrays, where `can_unwrap_values` allows. Derivatives are lost.

    Args:
        function: Under `vmap`, the first axis of its tensors has the sentences of all examples.
        inputs: Its arguments. Under `vmap`, lengths must be a tensor or None, and come second.
        matrix_ndim: The number of axes at which the first input is one sentence, if it can be.
    """
    if not (is_tensor(inputs[0]) and is_transformed(*inputs)):
        return function(*inputs)
    from fastparse.inference.autograd.batching import Unwrap, UnwrappedCall

    detached = [value.detach() if is_tensor(value) else value for value in inputs]
    return cast(
        "T", Unwrap.apply(UnwrappedCall(function, matrix_ndim, is_reentrant=False), *detached)
    )


def call_unbatched[T](function: Callable[..., T], *inputs: object, matrix_ndim: int) -> T:
    """As `call_on_values`, for one `vmap` level where `is_only_batched(inputs[0])`.

    Derivatives are kept. `function` is the caller, which then pays for `vmap` once, and not in
    each of its operations.
    """
    from fastparse.inference.autograd.batching import Unwrap, UnwrappedCall

    return cast("T", Unwrap.apply(UnwrappedCall(function, matrix_ndim, is_reentrant=True), *inputs))


def has_true_value(mask: Array) -> bool:
    return call_on_values(_has_true_value, mask)


def _has_true_value(mask: Array) -> bool:
    return bool(mask.any())

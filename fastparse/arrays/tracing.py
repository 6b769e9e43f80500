"""Tests whether autograd, a `torch.func` transform or a torch tracer observes the current call.

The functions that take tensors, or nothing, require torch to be imported.
"""

import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from fastparse.arrays import devices
from fastparse.arrays.backends import is_tensor

if TYPE_CHECKING:
    from torch import Tensor

_probes: list["Tensor"] = []  # One tensor that no transform has wrapped.


def create_probe() -> None:
    """Call this once, when the operators are registered."""
    empty = sys.modules["torch"].empty
    # The import may happen inside a transform or a tracer, which a new thread does not inherit.
    thread = threading.Thread(target=lambda: _probes.append(empty(0, device="cpu")))
    thread.start()
    thread.join()


def is_recording(*values: object) -> bool:
    """Whether torch is recording a graph, or `values` has a fake tensor. No value is then known."""
    torch = sys.modules["torch"]
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")  # That of `make_fx`.
    if proxies is not None and proxies.get_proxy_mode() is not None:
        return True
    return bool(values) and any(map(_is_fake, values))


def is_tracing() -> bool:
    """Whether torch is recording a graph, or a `torch.func` transform is differentiating."""
    return is_transformed()


def is_transformed(*values: object) -> bool:
    """Whether `is_tracing()`, or one of `values` is a tensor that is batched or fake."""
    # Outside `grad` and `jvp`, which wrap every operand, `positive` returns its operand.
    if is_recording() or (probe := _probes[0]).positive() is not probe:
        return True
    unwrap = sys.modules["torch"].func.debug_unwrap  # Only the identity of its result is used.
    for value in values:
        if type(value) is type(probe):
            if unwrap(value, recurse=False) is not value:
                return True
        elif value is not None and _is_fake(value):
            return True
    return False


def is_only_batched(value: object) -> "TypeGuard[Tensor]":
    """Whether `vmap` has batched `value`, and `is_tracing()` is false."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor or torch.compiler.is_compiling():
        return False
    return torch.func.debug_unwrap(value, recurse=False) is not value and not is_tracing()


def has_tangent(tensor: "Tensor") -> bool:
    """Whether `tensor`, which is not batched, is a dual tensor of forward-mode differentiation."""
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor)[1] is not None


def needs_torch(scores: object, *others: object, differentiable: bool) -> bool:
    """Whether a call on `scores` is transformed or, if it is `differentiable`, differentiated.

    `others` are the call's other arguments that `vmap` may batch.
    """
    if type(scores) is np.ndarray:
        return False
    if isinstance(scores, (list, tuple)):
        return bool(scores) and _list_needs_torch(scores, others, differentiable=differentiable)
    if not is_tensor(scores):
        return False
    if differentiable and scores.requires_grad and sys.modules["torch"].is_grad_enabled():
        return True
    return is_transformed(scores, *others) or (differentiable and has_tangent(scores))


def reject_transformed(task: str, scores: object, *others: object) -> None:
    """Raise TypeError if a transform explains the RuntimeError that reading `scores` raised."""
    if needs_torch(scores, *others, differentiable=False):
        raise TypeError(
            f"{task} cannot read tensors inside a torch.func transform or a tracer; call it outside"
        ) from None


def can_read_values(array: object, *, may_synchronize: bool) -> bool:
    """Whether the host may branch on the values of `array`. On a GPU that synchronizes."""
    if not is_tensor(array):
        return True
    return (may_synchronize or is_on_host(array)) and not is_transformed(array)


def can_unwrap_values(array: object, *, may_synchronize: bool) -> bool:
    """As `can_read_values`, for a branch through `call_on_values`, which `torch.func` allows."""
    if not is_tensor(array):
        return True
    return not is_recording(array) and (may_synchronize or is_on_host(array))


def _is_fake(value: object) -> bool:
    """Whether `value` has a tensor subclass, and a mode gives new tensors one too."""
    torch = sys.modules["torch"]
    if type(value) in (torch.Tensor, torch.nn.Parameter) or not isinstance(value, torch.Tensor):
        return False
    return type(torch.empty(0, device="cpu")) is not torch.Tensor


def _list_needs_torch(
    matrices: Sequence[object], others: Sequence[object], *, differentiable: bool
) -> bool:
    if not is_tensor(first := matrices[0]):
        return False
    if is_transformed(first, *others):
        return True
    torch = sys.modules["torch"]
    try:
        list(map(torch.Tensor.data_ptr, matrices))
    except (RuntimeError, TypeError):  # A later item is batched, or is not a tensor.
        if is_transformed(*matrices):
            return True
    if not differentiable:
        return False
    if torch.is_grad_enabled():
        for matrix in matrices:
            if getattr(matrix, "requires_grad", False):
                return True
    # Outside a dual level, `unpack_dual` returns its operand.
    return torch.autograd.forward_ad.unpack_dual(first)[0] is not first and any(
        is_tensor(matrix) and has_tangent(matrix) for matrix in matrices
    )


def is_on_host(tensor: "Tensor") -> bool:
    """Whether the CPU kernels read `tensor` without a copy."""
    return tensor.is_cpu and devices.get_kernel_device(tensor) is None

"""Defines an operator from a kernel and its derivative rules, and selects how a call reaches it.

An eager call runs the kernel directly, or in a minimal `autograd.Function`, because the dispatcher
takes longer than a short sentence does. A recorded call uses the operator. `torch.func` and forward
mode use an `autograd.Function` with all rules, which `torch.library` cannot register.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fastparse import _core
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import can_read_lengths_on_device
from fastparse.arrays.tracing import create_probe, has_tangent, is_recording, is_transformed
from fastparse.inference.autograd.batching import VmapInfo, cache_signature, call_merged

_HAS_CUDA_KERNELS = bool(_core.CUDA_VERSION)
_LIBRARY = torch.library.Library("fastparse", "FRAGMENT")  # type: ignore[no-untyped-call]
_register_kernel: Callable[..., None] = _LIBRARY.impl

create_probe()


class AutogradContext(Protocol):
    """The object in which autograd keeps state between a forward and a backward pass."""

    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    options: TreeOptions

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...
    def save_for_forward(self, *tensors: Tensor | None) -> None: ...
    def set_materialize_grads(self, value: bool) -> None: ...


@dataclass(frozen=True)
class Derivatives:
    """An operator's rules. A gradient or tangent that is zero may be None.

    Attributes:
        save: Takes the context, inputs and output, and returns the tensors that the rules need.
        backward: Takes the context and the outputs' gradients, and returns the inputs'.
        jvp: Takes the context, saved tensors and the inputs' tangents, and returns the outputs'.
        request_gradient: Changes the inputs so that the kernel also returns the gradient, which
            takes less time than a second call in the backward pass.
    """

    save: Callable[..., Sequence[Tensor | None]]
    backward: Callable[..., object]
    jvp: Callable[..., object]
    request_gradient: Callable[..., tuple[object, ...]] | None = None

    def setup_context(self, ctx: AutogradContext, inputs: Sequence[object], output: object) -> None:
        ctx.save_for_backward(*self.save(ctx, inputs, output))
        ctx.set_materialize_grads(False)


@dataclass(frozen=True)
class Definition:
    """What both operators of a pair share. torch passes arguments in `schema`'s order.

    Attributes:
        schema: It starts with scores, lengths and any other tensors.
        kernel: Computes the outputs from unwrapped tensors.
        fake_kernel: Allocates the outputs.
        derivatives: None if the outputs are integers. The scores must then be detached.
        labelled: Whether the scores have a label axis.
        scale_sizes: Takes the number of examples that `vmap` merges and the inputs, and returns
            the inputs with the sizes among them multiplied.
    """

    schema: str
    kernel: Callable[..., object]
    fake_kernel: Callable[..., object]
    derivatives: Derivatives | None = None
    _: KW_ONLY
    labelled: bool = False
    scale_sizes: Callable[..., tuple[object, ...]] | None = None


class OperatorPair:
    """`fastparse::NAME`, which may synchronize with a GPU, and `fastparse::NAME_capturable`.

    The compiler keeps the first out of CUDA graphs.
    """

    def __init__(self, name: str, definition: Definition) -> None:
        self.labelled = definition.labelled
        self.kernel: Callable[..., Any] = definition.kernel
        arguments = definition.schema.partition("->")[0]
        # The number of arguments up to the last tensor.
        self.tensor_count = arguments.rpartition("Tensor")[0].count(",") + 1
        self.synchronizing = _Operator(name, definition, [torch.Tag.cudagraph_unsafe])
        self.capturable = _Operator(f"{name}_capturable", definition, [])

    def call(self, scores: Tensor, lengths: Tensor | None, *others: object, check: bool) -> Any:
        """Compute the outputs. `check` is whether the kernel synchronizes to validate scores."""
        inputs = scores, lengths, *others
        if not is_transformed(*(tensors := inputs[: self.tensor_count])):
            return self.synchronizing.call_eagerly(inputs, tensors)
        is_capturable = (
            not check
            and (_HAS_CUDA_KERNELS or not scores.is_cuda)
            and can_read_lengths_on_device(scores[..., 0] if self.labelled else scores, lengths)
        )
        operator = self.capturable if is_capturable else self.synchronizing
        return operator.call_transformed(inputs)


class _Operator:
    def __init__(self, name: str, definition: Definition, tags: list[torch.Tag]) -> None:
        kernel, derivatives = definition.kernel, definition.derivatives
        self.kernel, self.derivatives = kernel, derivatives
        self.request_gradient = derivatives.request_gradient if derivatives else None
        self.registered = torch.library.custom_op(
            f"fastparse::{name}", kernel, mutates_args=(), schema=definition.schema, tags=tags
        )
        self.registered.register_fake(definition.fake_kernel)
        if derivatives:
            self.registered.register_autograd(
                derivatives.backward, setup_context=derivatives.setup_context
            )
            self.apply_backward_rule = _define_backward_function(name, kernel, derivatives)
        self.apply_all_rules = _define_transform_function(name, definition, self)
        # Under this key, a compiled or exported graph reaches the rules inside any transform.
        _register_kernel(name, self.apply_all_rules, "FuncTorchDynamicLayerFrontMode")
        for key in ("AutogradCPU", "AutogradCUDA") if derivatives else ():
            _register_forward_mode(name, key, self.apply_all_rules)

    def call_eagerly(self, inputs: tuple[object, ...], tensors: Sequence[Any]) -> object:
        """Compute the outputs for tensors that are neither recorded nor wrapped."""
        if self.derivatives is None:
            return self.kernel(*inputs)
        requires_grad = False
        for tensor in tensors:
            if tensor is not None and tensor.is_floating_point():
                try:
                    tensor.data_ptr()
                except RuntimeError:  # `is_grads_batched` has batched it, so the dispatcher loops.
                    return self.registered(*inputs)
                if has_tangent(tensor):
                    return self.apply_all_rules(*self._add_gradient_request(inputs))
                requires_grad = requires_grad or tensor.requires_grad
        if not (requires_grad and torch.is_grad_enabled()):
            return self.kernel(*inputs)
        if self.request_gradient:
            inputs = self.request_gradient(*inputs)
        try:
            return self.apply_backward_rule(*inputs)
        except RuntimeError:  # A `vmap` that batches no input rejects the minimal function.
            pass
        return self.apply_all_rules(*inputs)

    def call_transformed(self, inputs: tuple[object, ...]) -> object:
        inputs = self._add_gradient_request(inputs)
        return (self.registered if is_recording(*inputs[:2]) else self.apply_all_rules)(*inputs)

    def call_any(self, *inputs: object) -> object:
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        if is_transformed(*tensors):
            return self.call_transformed(inputs)
        return self.call_eagerly(inputs, tensors)

    def _add_gradient_request(self, inputs: tuple[object, ...]) -> tuple[object, ...]:
        scores = inputs[0]
        needs_gradient = isinstance(scores, Tensor) and scores.requires_grad
        if self.request_gradient and needs_gradient and torch.is_grad_enabled():
            return self.request_gradient(*inputs)
        return inputs


def _register_forward_mode(name: str, key: str, apply_all_rules: Callable[..., object]) -> None:
    """Send dual tensors to the rules. The kernel of `register_autograd` drops their tangents."""
    backward_kernel = torch.library.get_kernel(f"fastparse::{name}", key)

    def select_rules(keyset: torch.DispatchKeySet, *inputs: object) -> object:
        if any(isinstance(x, Tensor) and _unpack_dual(x)[1] is not None for x in inputs):
            return apply_all_rules(*inputs)
        return backward_kernel.call_boxed(keyset, *inputs)

    _register_kernel(name, select_rules, key, with_keyset=True)


def _define_backward_function(
    name: str, kernel: Callable[..., object], derivatives: Derivatives
) -> Callable[..., object]:
    """Without `setup_context`, `apply` takes a sixth of the time, but `torch.func` rejects it."""
    setup_context = derivatives.setup_context

    def forward(ctx: AutogradContext, *inputs: object) -> object:
        setup_context(ctx, inputs, output := kernel(*inputs))
        return output

    return _define_function(name, forward=forward, backward=derivatives.backward)


def _define_transform_function(
    name: str, definition: Definition, operator: _Operator
) -> Callable[..., object]:
    derivatives = operator.derivatives

    def forward(*inputs: object) -> object:
        return (operator.registered if is_transformed(*inputs) else operator.kernel)(*inputs)

    def setup_context(ctx: AutogradContext, inputs: Sequence[object], output: object) -> None:
        if derivatives:
            derivatives.setup_context(ctx, inputs, output)
            ctx.save_for_forward(*derivatives.save(ctx, inputs, output))

    def jvp(ctx: AutogradContext, *tangents: Tensor | None) -> object:
        assert derivatives is not None
        # torch turns forward mode off in this rule, so an outer `jvp` would take its result for a
        # constant. Leaving inference mode is the public way to turn it on; it also sets grad mode.
        is_grad_enabled = torch.is_grad_enabled()
        with torch.inference_mode(mode=False), torch.set_grad_enabled(is_grad_enabled):
            return derivatives.jvp(ctx, [_unpack_dual(x)[0] for x in ctx.saved_tensors], *tangents)

    def vmap(info: VmapInfo, in_dims: Sequence[int | None], *inputs: object) -> object:
        size = info.batch_size
        if definition.scale_sizes:
            inputs = definition.scale_sizes(size, *inputs)
        matrix_ndim = 2 + definition.labelled
        return call_merged(operator.call_any, inputs, in_dims, size, matrix_ndim=matrix_ndim)

    rules = {"backward": derivatives.backward, "jvp": jvp} if derivatives else {}
    return _define_function(name, forward=forward, setup_context=setup_context, vmap=vmap, **rules)


def _define_function(name: str, **methods: Callable[..., object]) -> Callable[..., object]:
    """Return the `apply` of a new `autograd.Function`."""
    cache_signature(methods["forward"])
    attributes = {key: staticmethod(method) for key, method in methods.items()}
    function: type[torch.autograd.Function] = type(
        name.title().replace("_", ""), (torch.autograd.Function,), attributes
    )
    apply: Callable[..., object] = function.apply
    return apply


def _unpack_dual(tensor: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    if tensor is None or not tensor.is_floating_point():
        return tensor, None
    # torch has one dual level. A compiled graph enters it without setting the default `level`.
    primal, tangent = forward_ad.unpack_dual(tensor, level=0)  # type: ignore[no-untyped-call]
    return primal, tangent

"""A cached property for differentiable results."""

from collections.abc import Callable
from functools import cached_property, wraps

import torch


def cached_with_grad[Owner, Value](method: Callable[[Owner], Value]) -> "cached_property[Value]":
    """Cache a result that autograd records even if the first access is under `no_grad`."""
    method_with_grad = torch.enable_grad()(method)

    @wraps(method)
    def compute_value(self: Owner) -> Value:
        return (method if torch.is_grad_enabled() else method_with_grad)(self)

    return cached_property(compute_value)

"""The error for sampling and k-best search under a transform, whose kernels are not operators."""

import torch
from torch import Tensor

from fastparse.arrays.tracing import is_recording


def check_search_supported(member_name: str, *inputs: object) -> None:
    """The search kernels can read the tensors of `torch.func.grad` and `jvp`, but no others.

    `torch.compile` gets no error, because it can split its graph around a kernel.
    """
    if not torch.compiler.is_dynamo_compiling() and (
        is_recording(*inputs) or any(map(_is_batched, inputs))
    ):
        raise RuntimeError(
            f"{member_name} cannot run under vmap or torch.export; call it outside, where scores"
            " may have any batch axes"
        )


def _is_batched(value: object) -> bool:
    return isinstance(value, Tensor) and torch.func.debug_unwrap(value).ndim > value.ndim

"""Tests whether a call must run through XLA. Importing this module does not import JAX."""

import sys

import numpy as np

from fastparse.arrays.backends import is_foreign_cuda_array, is_tensor


def needs_xla(scores: object, *integers: object) -> bool:
    """Whether JAX traces an argument, or `scores` is a JAX array on a GPU.

    The kernels read other JAX arrays as they do NumPy's, which requires no compilation.
    """
    if (jax := sys.modules.get("jax")) is None:
        return False
    if type(scores) is np.ndarray:  # This path must be fast for one short sentence.
        for value in integers:
            if value is not None and type(value) is not np.ndarray:
                return has_tracer(*integers)
        return False
    if is_tensor(scores):
        return False
    if has_tracer(scores, *integers):
        return True
    return isinstance(scores, jax.Array) and is_foreign_cuda_array(scores)


def has_tracer(*values: object) -> bool:
    """Whether a value, or an item of a list or tuple, is a JAX tracer."""
    if (jax := sys.modules.get("jax")) is None:
        return False
    tracer_type = jax.core.Tracer
    for value in values:
        if isinstance(value, tracer_type):
            return True
        if isinstance(value, (list, tuple)) and any(
            issubclass(item_type, tracer_type) for item_type in set(map(type, value))
        ):
            return True
    return False

"""Inference on JAX arrays, through XLA's foreign function interface.

`functions` binds `primitives`, which have the derivative and batching rules. A primitive is lowered
to a function of `computations`, which calls the native `kernels`. Only `detection` can be imported
without JAX.
"""

"""The JAX primitives, with their rules for lowering, batching and differentiation.

All operands of a primitive have the same leading axes, which are the axes of `lengths`. Lowering
flattens them, so nested `vmap` is one kernel call. The derivatives of a log-partition or loss are
symmetric, so a directional derivative is its own transpose.
"""

# mypy: allow-untyped-calls

import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir, xla

from fastparse.arrays.options import TreeOptions
from fastparse.inference.xla import computations, kernels

MAX_ORDER = 2  # Of the kernels' derivatives of marginals.

type Computation = Callable[..., Sequence[Array]]
type Tangent = Array | ad.Zero


def _define_primitive(
    name: str, compute: Computation, describe_results: Callable[..., list[ShapedArray]]
) -> Primitive:
    primitive = Primitive(f"fastparse_{name}")
    primitive.multiple_results = True
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(describe_results)
    batching.primitive_batchers[primitive] = functools.partial(_bind_batched, primitive)

    mlir.register_lowering(primitive, functools.partial(_lower, compute, is_on_host=False))
    mlir.register_lowering(primitive, functools.partial(_lower, compute, is_on_host=True), "cpu")
    return primitive


def _lower(
    compute: Computation,
    context: mlir.LoweringRuleContext,
    *operands: object,
    is_on_host: bool,
    **params: object,
) -> "Sequence[ir.Value[ir.Type]]":
    avals = cast("Sequence[ShapedArray]", context.avals_in)
    integer_dtype = kernels.select_integer_dtype([x.dtype for x in avals], is_on_host=is_on_host)

    def compute_results(*arrays: Array) -> list[Array]:
        converted = [x.astype(integer_dtype) if x.dtype.kind in "iu" else x for x in arrays]
        pairs = zip(compute(*converted, **params), context.avals_out, strict=True)
        return [x.reshape(aval.shape).astype(aval.dtype) for x, aval in pairs]

    function: Computation = compute_results
    if avals[0].sharding.mesh.explicit_axes:  # XLA shards the intermediate arrays.
        function = jax.sharding.auto_axes(
            compute_results, out_sharding=[aval.sharding for aval in context.avals_out]
        )
    # The kernels take int64 and float64 even if the caller has disabled those types.
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        results: Sequence[ir.Value[ir.Type]] = mlir.lower_fun(function)(context, *operands)
    return results


def _flatten_operands(compute: Computation) -> Computation:
    """Adapt a function of `computations` to any leading axes."""

    def compute_flattened(*operands: Array, **params: object) -> Sequence[Array]:
        batch_shape = operands[1].shape
        arrays = [x.reshape(math.prod(batch_shape), *x.shape[len(batch_shape) :]) for x in operands]
        return compute(*arrays, **params)

    return compute_flattened


def _bind_batched(
    primitive: Primitive, operands: Sequence[Array], axes: Sequence[int | None], **params: object
) -> tuple[Sequence[Array], list[int]]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    results = primitive.bind(
        *(batching.bdim_at_front(x, axis, size) for x, axis in pairs), **params
    )
    return results, [0] * len(results)


def _describe_result(scores: ShapedArray, axis_count: int, dtype: object) -> ShapedArray:
    """Describe an array with the first `axis_count` axes of `scores`, and their sharding."""
    spec = jax.P(*scores.sharding.spec[:axis_count])
    result: ShapedArray = scores.update(
        shape=scores.shape[:axis_count],
        dtype=dtype,
        weak_type=False,
        sharding=scores.sharding.update(spec=spec),
    )
    return result


def _describe_trees(scores: ShapedArray, lengths: ShapedArray, **_: object) -> list[ShapedArray]:
    heads = _describe_result(scores, lengths.ndim + 1, jax.dtypes.canonicalize_dtype(int))
    return [heads] * (scores.ndim - heads.ndim)


def _describe_sums(
    scores: ShapedArray, lengths: ShapedArray, *_: ShapedArray, with_gradient: bool, **__: object
) -> list[ShapedArray]:
    axis_counts = [lengths.ndim, scores.ndim][: 1 + with_gradient]
    return [
        _describe_result(scores, n, kernels.get_result_dtype(scores.dtype)) for n in axis_counts
    ]


def _describe_cells(scores: ShapedArray, *_: ShapedArray, **__: object) -> list[ShapedArray]:
    return [_describe_result(scores, scores.ndim, kernels.get_result_dtype(scores.dtype))]


DECODE = _define_primitive(
    "decode_trees", _flatten_operands(computations.decode_trees), _describe_trees
)
SUM = _define_primitive("sum_trees", _flatten_operands(computations.sum_trees), _describe_sums)
DERIVATIVE = _define_primitive(
    "differentiate_gradient",
    _flatten_operands(computations.differentiate_gradient),
    _describe_cells,
)
# With an ordinary product, the NaN gradient of an invalid sentence would reach shared parameters
# even if its loss is masked out, and so would a NaN tangent in padding.
MULTIPLY = _define_primitive("multiply_nonzero", computations.multiply_nonzero, _describe_cells)


def _differentiate_sum(
    operands: Sequence[Array],
    tangents: Sequence[Array],
    *,
    options: TreeOptions,
    with_gradient: bool,
) -> tuple[list[Array], list[Array]]:
    totals, gradient = SUM.bind(*operands, options=options, with_gradient=True)
    direction = ad.instantiate_zeros(tangents[0]).astype(gradient.dtype)
    [products] = MULTIPLY.bind(gradient, direction)
    total_tangents = products.sum(range(totals.ndim, products.ndim))
    if not with_gradient:
        return [totals], [total_tangents]
    [gradient_tangent] = DERIVATIVE.bind(*operands, direction, options=options, order=1)
    return [totals, gradient], [total_tangents, gradient_tangent]


def _differentiate_multilinear(
    primitive: Primitive, operands: Sequence[Array], tangents: Sequence[Tangent], **params: object
) -> list[Array]:
    """Return the product rule's term for each nonzero tangent of the last operands."""
    return [
        primitive.bind(*operands[:index], tangent, *operands[index + 1 :], **params)[0]
        for index, tangent in enumerate(tangents, len(operands) - len(tangents))
        if not isinstance(tangent, ad.Zero)
    ]


def _differentiate_derivative(
    operands: Sequence[Array], tangents: Sequence[Tangent], *, options: TreeOptions, order: int
) -> tuple[list[Array], list[Array]]:
    [result] = DERIVATIVE.bind(*operands, options=options, order=order)
    terms = _differentiate_multilinear(
        DERIVATIVE, operands, tangents[-order:], options=options, order=order
    )
    if not isinstance(tangents[0], ad.Zero):
        if order == MAX_ORDER:
            raise NotImplementedError(
                "marginals can be differentiated twice, and log_partition and compute_crf_loss"
                " three times"
            )
        direction = tangents[0].astype(result.dtype)
        terms += DERIVATIVE.bind(*operands, direction, options=options, order=order + 1)
    return [result], [functools.reduce(jnp.add, terms)]


def _differentiate_product(
    operands: Sequence[Array], tangents: Sequence[Tangent]
) -> tuple[list[Array], list[Array]]:
    terms = _differentiate_multilinear(MULTIPLY, operands, tangents)
    return MULTIPLY.bind(*operands), [functools.reduce(jnp.add, terms)]


def _transpose_symmetric(
    primitive: Primitive, cotangents: Sequence[Tangent], *operands: object, **params: object
) -> list[Array | None]:
    """Transpose by substituting the cotangent for the one operand that is linear."""
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(operands)
    substituted = [cotangents[0] if ad.is_undefined_primal(x) else x for x in operands]
    [result] = primitive.bind(*substituted, **params)
    return [result if ad.is_undefined_primal(x) else None for x in operands]


ad.primitive_jvps[SUM] = _differentiate_sum
ad.primitive_jvps[DERIVATIVE] = _differentiate_derivative
ad.primitive_jvps[MULTIPLY] = _differentiate_product
for _primitive in (DERIVATIVE, MULTIPLY):
    ad.primitive_transposes[_primitive] = functools.partial(_transpose_symmetric, _primitive)

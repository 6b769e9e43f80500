"""The four functions under JAX's transforms, against enumeration and against NumPy calls."""

import multiprocessing
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import fastparse
from fastparse import _core
from tests.support.enumerated_loss import enumerate_loss
from tests.support.enumeration import TreeEnumeration

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads
kernels = pytest.importorskip("fastparse.inference.xla.kernels")

assert_close = partial(np.testing.assert_allclose, rtol=2e-6, atol=5e-6)
with_and_without_labels = pytest.mark.parametrize("labelled", [False, True])

LENGTHS = np.array([3, 3, 2, 3, 0])
# Complete, partial, padded, cyclic and empty. Word 1 of sentence 1 has a label but no head.
HEADS = np.array([[-1, 2, 0, 2], [-1, -1, -1, 2], [9, 0, 1, 9], [-1, 2, 1, 0], [-1, 7, 7, 7]])
LABELS = np.array([[-1, 1, 0, -1], [-1, 1, -1, 0], [9, 0, 1, 9], [-1, 0, 0, 0], [-1, 7, 7, 7]])


def draw_scores(*, labelled, dtype=np.float32, seed=0):
    """Return a batch for `LENGTHS`, with one forbidden arc and with NaN in every unused cell."""
    scores = np.random.default_rng(seed).standard_normal((5, 4, 4, 2)[: 3 + labelled]).astype(dtype)
    dependent, head = np.ogrid[:4, :4]
    is_padding = np.maximum(dependent, head) > LENGTHS[:, None, None]
    scores[is_padding | (dependent == 0) | (dependent == head)] = np.nan
    scores[0, 3, 1] = -np.inf
    return scores


def compute_results(scores, lengths, heads, labels, **options):
    """Return the results of all four functions, without checks."""
    keywords = {"labelled": labels is not None, "check": False, **options}
    return {
        "trees": fastparse.decode(scores, lengths, **keywords),
        "log_partitions": fastparse.log_partition(scores, lengths, **keywords),
        "marginals": fastparse.marginals(scores, lengths, **keywords),
        "losses": fastparse.compute_crf_loss(
            scores, heads, lengths, labels=labels, check=False, **options
        ),
    }


def compute_loss_and_gradient(scores, lengths, heads, labels, **options):
    losses, pull_back = jax.vjp(
        lambda x: fastparse.compute_crf_loss(x, heads, lengths, labels=labels, **options), scores
    )
    return losses, pull_back(jnp.ones_like(losses))[0]


def assert_trees_close(actual, expected):
    jax.tree.map(assert_close, actual, expected)


def count_custom_calls(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text().count("custom_call @fastparse_run_kernel")


@pytest.fixture(params=["cpu", "emulator"])
def handler(request, monkeypatch):
    """Lowers kernels to the CPU handler, or to the device handler with the emulator."""
    if request.param == "cpu":
        yield
        return
    if not _core.HAS_EMULATOR:
        pytest.skip("the extension was built without FASTPARSE_EMULATOR")
    jax.ffi.register_ffi_target("fastparse_emulator", _core.XLA_HANDLERS["emulator"])
    monkeypatch.setattr(kernels, "TARGET_NAME", "fastparse_emulator")
    select_dtype = kernels.select_integer_dtype
    monkeypatch.setattr(
        kernels, "select_integer_dtype", lambda x, is_on_host: select_dtype(x, is_on_host=False)
    )
    jax.clear_caches()
    with jax.default_device(jax.devices("cpu")[0]):
        yield
    jax.clear_caches()


@pytest.mark.usefixtures("handler")
@pytest.mark.parametrize(
    ("labelled", "dtype", "options"),
    [
        (False, np.float16, {"projective": True}),
        (False, np.float64, {"single_root": False}),
        (True, jnp.bfloat16, {}),
        (True, np.float64, {"projective": True, "single_root": False}),
    ],
)
def test_jitted_results_match_numpy(labelled, dtype, options):
    arguments = draw_scores(labelled=labelled, dtype=dtype), LENGTHS, HEADS
    labels, is_x64 = LABELS if labelled else None, dtype == np.float64
    with (
        jax.enable_x64(is_x64),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        actual = jax.jit(partial(compute_results, **options))(*arguments, labels)
    assert_trees_close(actual, compute_results(*arguments, labels, **options))
    expected_dtypes = {"int64", "float64"} if is_x64 else {"int32", "float32"}
    assert {x.dtype.name for x in jax.tree.leaves(actual)} == expected_dtypes


@pytest.mark.usefixtures("handler")
@with_and_without_labels
def test_loss_and_gradient_match_enumeration_with_offsets_and_masks(labelled):
    options, labels = {"projective": labelled}, LABELS if labelled else None
    compute = jax.jit(partial(compute_loss_and_gradient, **options))
    for index, offset in [
        (np.s_[:], 0),
        (np.s_[:], 8e5),
        (np.s_[:, :, 0], -1e9),
        (np.s_[:, :, 0], -1e32),
        (np.s_[:, 1], -1e32),
        (np.s_[:, 3, 0], np.finfo(np.float32).min),
    ]:
        scores = draw_scores(labelled=labelled)
        scores[index] += offset
        losses, gradient = map(np.array, compute(scores, LENGTHS, HEADS, labels))
        for i, size in enumerate(LENGTHS[:-1] + 1):
            gold_labels = labels[i, :size] if labelled else None
            loss, cells = enumerate_loss(
                scores[i, :size, :size], HEADS[i, :size], options, gold_labels
            )
            assert_close(losses[i], loss)
            gradient[i, :size, :size] -= cells
        assert losses[-1] == 0
        assert_close(gradient, 0)


@pytest.mark.parametrize("options", [{}, {"projective": True}, {"tree": False}])
def test_log_partition_gradient_matches_enumeration(options):
    scores = draw_scores(labelled=False)[0] + np.float32(8e5)
    expected = TreeEnumeration(scores, **options)
    actual = jax.jit(jax.value_and_grad(partial(fastparse.log_partition, **options)))(scores)
    assert_trees_close(actual, (expected.log_partition, expected.marginals))


@with_and_without_labels
@pytest.mark.parametrize("name", ["log_partition", "marginals", "compute_crf_loss"])
def test_two_derivatives_match_finite_differences(name, labelled):
    gold = {"heads": HEADS, "labels": LABELS if labelled else None}
    keywords = gold if name == "compute_crf_loss" else {"labelled": labelled}

    def compute(scores):
        function = getattr(fastparse, name)
        result = function(scores, lengths=LENGTHS, projective=labelled, check=False, **keywords)
        return jnp.where(jnp.isinf(result), 0, result)

    scores = np.nan_to_num(draw_scores(labelled=labelled, dtype=np.float64), neginf=-1e9)
    with jax.enable_x64(True):
        check_grads(compute, (scores,), order=2)


@pytest.mark.usefixtures("handler")
@with_and_without_labels
def test_hessian_ignores_unused_cells_and_offsets_without_x64(labelled):
    def multiply_hessian(scores, direction):
        compute = partial(fastparse.marginals, lengths=LENGTHS, labelled=labelled)
        return jax.jvp(compute, (scores,), (direction,))[1]

    scores = draw_scores(labelled=labelled) + np.float32(8e5)
    direction = draw_scores(labelled=labelled, seed=1)
    step = 1e-4 * np.nan_to_num(direction, neginf=0).astype(np.float64)
    upper, lower = (
        fastparse.marginals(scores + x, LENGTHS, labelled=labelled) for x in (step, -step)
    )
    assert_close(jax.jit(multiply_hessian)(scores, direction), (upper - lower) / 2e-4)


def test_derivative_beyond_the_kernels_raises():
    def compute(scale):
        return fastparse.log_partition(scale * np.eye(3, k=-1))

    with pytest.raises(NotImplementedError, match="differentiated twice"):
        jax.eval_shape(jax.grad(jax.grad(jax.grad(jax.grad(compute)))), 1.0)


@with_and_without_labels
def test_nested_vmap_is_one_batched_call(labelled):
    scores = np.stack([draw_scores(labelled=labelled, seed=seed) for seed in range(2)], axis=1)
    gold = LENGTHS, HEADS, LABELS if labelled else None
    mapped = jax.vmap(jax.vmap(compute_results), in_axes=(1, None, None, None))
    expected = [compute_results(scores[:, i], *gold) for i in range(2)]
    actual = jax.jit(mapped)(scores, *gold)
    assert_trees_close(actual, jax.tree.map(lambda *xs: np.stack(xs), *expected))
    assert count_custom_calls(mapped, scores, *gold) == count_custom_calls(
        compute_results, scores[:, 0], *gold
    )
    assert "while" not in jax.jit(mapped).lower(scores, *gold).as_text()


def test_only_integers_may_be_traced():
    scores = draw_scores(labelled=False)[1]
    actual = jax.vmap(partial(fastparse.log_partition, scores))(jnp.arange(4))
    assert_close(actual, [fastparse.log_partition(scores, length) for length in range(4)])
    actual = jax.vmap(partial(fastparse.compute_crf_loss, scores))(HEADS[:2])
    assert_close(actual, [fastparse.compute_crf_loss(scores, heads) for heads in HEADS[:2]])


def test_gradients_take_one_kernel_call_and_the_dtype_of_the_scores():
    scores = draw_scores(labelled=False, dtype=jnp.bfloat16)
    compute = jax.vmap(jax.value_and_grad(fastparse.compute_crf_loss))
    assert count_custom_calls(compute, scores, HEADS, LENGTHS) == 1
    assert jax.eval_shape(compute, scores, HEADS, LENGTHS)[1].dtype == jnp.bfloat16


def test_decoded_heads_can_be_used_under_grad():
    def compute_best_score(scores):
        return scores[jnp.arange(1, 4), fastparse.decode(scores)[1:]].sum()

    scores = draw_scores(labelled=False)[1]
    gradient = jax.jit(jax.grad(compute_best_score))(scores)
    assert np.array_equal(gradient.argmax(-1)[1:], fastparse.decode(scores)[1:])


@pytest.mark.usefixtures("handler")
@with_and_without_labels
def test_invalid_sentences_give_nan_and_leave_the_others(labelled):
    scores, labels = draw_scores(labelled=labelled), LABELS if labelled else None
    expected = compute_results(scores, LENGTHS, HEADS, labels)
    scores[1, 2, 1], scores[3, 1] = np.nan, -np.inf
    lengths = np.array([3, 3, 4, 3, -1])

    def compute_valid_total(weight):
        results = compute_results(weight + scores, lengths, HEADS, labels)
        total = results["losses"][0] + results["marginals"][0, 1, 2].sum()
        return total, results

    gradient, actual = jax.jit(jax.grad(compute_valid_total, has_aux=True))(0.0)
    assert_close(gradient, 0)  # An offset on all scores changes neither term.
    assert_trees_close(*jax.tree.map(lambda x: np.asarray(x)[0], (actual, expected)))
    for result in map(np.asarray, jax.tree.leaves(actual)):
        assert (np.isnan(result[1:]) if result.dtype.kind == "f" else result[1:] == -1).all()


def test_subnormal_scores_are_not_flushed():
    for dtype in np.float16, np.float32, jnp.bfloat16:
        ranks = np.random.default_rng(0).integers(9, size=(8, 6, 6))
        scores = (ranks * float(jnp.finfo(dtype).smallest_subnormal)).astype(dtype)
        assert np.array_equal(jax.jit(fastparse.decode)(scores), fastparse.decode(scores))


def test_lists_and_empty_batches_can_be_traced():
    scores = draw_scores(labelled=True)
    arguments = [scores[0], scores[2, :3, :3]], None, [HEADS[0], HEADS[2, :3]], list(LABELS[[0, 2]])
    assert_trees_close(jax.jit(compute_results)(*arguments), compute_results(*arguments))
    empty = scores[:0], LENGTHS[:0], HEADS[:0], LABELS[:0]
    assert jax.jit(compute_results)(*empty)["marginals"].shape == (0, 4, 4, 2)


@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_eager_calls_check_sentences(is_on_gpu, monkeypatch):
    if is_on_gpu:
        monkeypatch.setattr(
            "fastparse.inference.xla.detection.is_foreign_cuda_array", lambda _: True
        )
    scores = draw_scores(labelled=False)
    with pytest.raises(ValueError, match=r"sentence 3: .* closes a cycle"):
        fastparse.compute_crf_loss(jnp.asarray(scores), HEADS, LENGTHS)
    assert isinstance(fastparse.decode(jnp.asarray(scores), LENGTHS), jax.Array)
    scores[1, 2, 1] = np.inf
    for function in fastparse.decode, fastparse.log_partition, fastparse.marginals:
        with pytest.raises(ValueError, match=r"sentence 1: .* is \+inf"):
            function(jnp.asarray(scores), jnp.asarray(LENGTHS))
    assert np.isnan(fastparse.log_partition(jnp.asarray(scores), LENGTHS, check=False)[1])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"square .* got shape \(5, 4, 3\)", lambda x: fastparse.decode(x[..., 1:])),
        (ValueError, r"head, label\]", lambda x: fastparse.marginals(x[0], labelled=True)),
        (ValueError, r"lengths must have shape \(5,\)", lambda x: fastparse.decode(x, [1, 2])),
        (TypeError, "lengths must be integers", lambda x: fastparse.decode(x, x[:, 0, 0])),
        (TypeError, "real numbers, got complex64", lambda x: fastparse.log_partition(x * 1j)),
        (ValueError, "heads must have shape", lambda x: fastparse.compute_crf_loss(x, HEADS[1:])),
        (TypeError, "heads must be integers", lambda x: fastparse.compute_crf_loss(x, x[:, 0])),
        (ValueError, "at most 4096 words", lambda x: fastparse.decode(jnp.zeros((4098, 4098)))),
    ],
)
def test_invalid_arguments_raise_during_tracing(error, message, call):
    with pytest.raises(error, match=message):
        jax.eval_shape(call, draw_scores(labelled=False))


def test_offsets_require_concrete_arrays():
    scores, tags = jnp.asarray(draw_scores(labelled=False)[1:2]), [["NOUN"] * 3]
    constraints = [fastparse.precedes_head("NOUN", 0.5, 0.4)]
    result = fastparse.constrained_decode(scores, constraints, tags=tags)
    decode = partial(fastparse.decode, offsets=result.offsets, tags=tags)
    assert np.array_equal(decode(scores), result.heads)
    with pytest.raises(TypeError, match="offsets requires concrete arrays"):
        jax.eval_shape(decode, scores)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_decodes_after_a_jitted_call():
    fastparse.set_num_threads(3)
    scores = np.random.default_rng(0).standard_normal((64, 41, 41), np.float32)
    expected = np.asarray(jax.jit(fastparse.decode)(scores))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(fastparse.decode, [scores]).get(60), expected)


def test_sharded_training_step_needs_neither_torch_nor_callbacks():
    script = """
import re, sys
import numpy as np
import fastparse
fastparse.marginals(np.zeros((3, 3)))
assert "jax" not in sys.modules
import jax
jax.config.update("jax_num_cpu_devices", 2)
scores = np.random.default_rng(0).standard_normal((2, 3, 3, 2), np.float32)
heads = np.array([[-1, 0, 1], [-1, 2, 0]])
fastparse.decode(jax.numpy.asarray(scores), labelled=True)

def compute_loss(scores, heads):
    return fastparse.compute_crf_loss(scores, heads, labels=heads // 2).sum()

step = jax.jit(jax.grad(compute_loss))
for platform in "cpu", "cuda":
    module = step.trace(scores, heads).lower(lowering_platforms=(platform,)).as_text()
    assert set(re.findall(r"custom_call @(\\w+)", module)) == {"fastparse_run_kernel"}
mesh = jax.sharding.Mesh(jax.devices("cpu"), "data")
expected = np.asarray(step(scores[[0, 0]], heads))
# The scores are replicated, so their gradient is summed over the devices.
sharded = jax.shard_map(step, mesh=mesh, in_specs=(jax.P(), jax.P("data")), out_specs=jax.P())
np.testing.assert_allclose(jax.jit(sharded)(scores[:1], heads)[0], expected.sum(0), atol=1e-6)
with jax.set_mesh(mesh.update(axis_types=(jax.sharding.AxisType.Explicit,))):
    actual = step(*jax.device_put((scores[[0, 0]], heads), jax.P("data")))
np.testing.assert_allclose(actual, expected, atol=1e-6)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_restrict_rejects_a_tracer():
    with pytest.raises(TypeError, match="got a JAX tracer"):
        jax.jit(lambda scores: fastparse.restrict(scores, forbidden=scores > 0))(jnp.zeros((3, 3)))

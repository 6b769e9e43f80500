"""Jitted JAX calls, beside the NumPy call and beside `vmap` over sentences."""

import functools

import numpy as np
import pytest

import fastparse
from benchmarks.results import FASTPARSE
from tests.support import peers
from tests.support.workloads import load_matrices

jax = pytest.importorskip("jax")

LABEL_COUNT = 40
FUNCTION_NAMES = ["decode", "log_partition", "marginals", "compute_crf_loss"]


@functools.cache
def load_batch(workload, labelled):
    """Scores, lengths, heads and labels. "hr" is the first 64 sentences of that test set."""
    scores, lengths = peers.pad_batch(load_matrices(workload), range(64))
    random = np.random.default_rng(0)
    heads = fastparse.decode(random.standard_normal(scores.shape), lengths, projective=True)
    if not labelled:
        return scores, lengths, heads, None
    label_scores = random.standard_normal((*scores.shape, LABEL_COUNT), np.float32)
    return scores[..., None] + label_scores, lengths, heads, heads % LABEL_COUNT


def call_function(name, projective, scores, lengths, heads, labels):
    if name == "compute_crf_loss":
        return fastparse.compute_crf_loss(
            scores, heads, lengths, labels=labels, projective=projective
        )
    function = getattr(fastparse, name)
    return function(scores, lengths, projective=projective, labelled=labels is not None)


def make_jitted_call(function, arguments):
    jitted, arrays = jax.jit(function), jax.device_put(arguments, jax.devices("cpu")[0])
    return lambda: jax.block_until_ready(jitted(*arrays))


@pytest.mark.parametrize("name", FUNCTION_NAMES)
@pytest.mark.parametrize("kind", ["non-projective", "projective", "labelled"])
@pytest.mark.parametrize("workload", ["64x40", "hr"])
@pytest.mark.parametrize(
    ("topic", "implementation", "transform", "target"),
    [
        ("JAX jit", FASTPARSE, "jit", None),
        ("JAX jit", "NumPy", None, 1 / 1.2),
        ("JAX vmap", FASTPARSE, "vmap", None),
        ("JAX vmap", "batched call", "jit", 1 / 1.3),
    ],
)
def test_call(run_benchmark, topic, implementation, transform, target, workload, kind, name):
    arguments = load_batch(workload, kind == "labelled")
    function = functools.partial(call_function, name, kind == "projective")
    if transform:
        run = make_jitted_call(jax.vmap(function) if transform == "vmap" else function, arguments)
    else:
        run = functools.partial(function, *arguments)
    job = f"{topic} {name}, {kind}"
    run_benchmark(job, workload, implementation, run, target=target, topic=topic)

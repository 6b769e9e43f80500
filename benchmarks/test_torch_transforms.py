"""`vmap` beside the batched call, and a compiled labelled training step beside the eager one."""

import functools
import timeit

import pytest

import fastparse
from benchmarks.results import FASTPARSE
from benchmarks.vmap_cost import VMAP_SLOWDOWN, measure_fixed_cost
from tests.support import peers
from tests.support.workloads import load_matrices

torch = pytest.importorskip("torch")

LABEL_COUNT = 40
# "hr" stands for the first 64 sentences of that test set, padded.
WORKLOADS = ["64x40", "hr"]


@functools.cache
def load_batch(workload, labelled):
    """Scores, lengths, and the heads and labels of random projective trees."""
    scores, lengths = map(torch.from_numpy, peers.pad_batch(load_matrices(workload), range(64)))
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(scores.shape, generator=generator)
    heads = fastparse.decode(noise, lengths, projective=True)
    if labelled:
        scores = scores[..., None] + torch.randn(*scores.shape, LABEL_COUNT, generator=generator)
    return scores, lengths, heads, torch.randint(LABEL_COUNT, heads.shape, generator=generator)


def call_function(name, labelled, scores, lengths, heads, labels, **options):
    if name != "compute_crf_loss":
        return getattr(fastparse, name)(scores, lengths, labelled=labelled, **options)
    labels = labels if labelled else None
    return fastparse.compute_crf_loss(scores, heads, lengths, labels=labels, **options)


@pytest.mark.parametrize("name", ["decode", "log_partition", "marginals", "compute_crf_loss"])
@pytest.mark.parametrize("labelled", [False, True], ids=["unlabelled", "labelled"])
@pytest.mark.parametrize("implementation", [FASTPARSE, "batched call"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_vmap(run_benchmark, workload, implementation, labelled, name):
    inputs = load_batch(workload, labelled)
    function = functools.partial(call_function, name, labelled)
    run, target = functools.partial(torch.vmap(function), *inputs), None
    if implementation != FASTPARSE:
        run = functools.partial(function, *inputs)
        seconds = min(timeit.repeat(run, number=1, repeat=10))
        target = 1 / round(VMAP_SLOWDOWN + measure_fixed_cost(inputs) / seconds, 2)
    job = f"vmap of {name}" + ", labelled" * labelled
    result = run_benchmark(job, workload, implementation, run, target, topic="vmap")
    torch.testing.assert_close(result, function(*inputs))


@pytest.mark.parametrize("projective", [False, True], ids=["non-projective", "projective"])
@pytest.mark.parametrize("implementation", [FASTPARSE, "eager step"])
@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_compiled_labelled_step(run_benchmark, workload, implementation, projective):
    scores, *others = load_batch(workload, labelled=True)
    scores = scores.detach().requires_grad_()

    def compute_loss(*inputs):
        return call_function("compute_crf_loss", True, *inputs, projective=projective).sum()

    def run_step(function):
        return torch.autograd.grad(function(scores, *others), scores)[0]

    function, target = compute_loss, 1
    if implementation == FASTPARSE:
        torch.compiler.reset()
        function, target = torch.compile(compute_loss, fullgraph=True, dynamic=True), None
    job = f"compiled labelled step, {'projective' if projective else 'non-projective'}"
    run = functools.partial(run_step, function)
    gradient = run_benchmark(job, workload, implementation, run, target, topic="compiled step")
    torch.testing.assert_close(gradient, run_step(compute_loss), atol=1e-4, rtol=0)

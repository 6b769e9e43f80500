"""`TreeDistribution` with one sentence per call, under `torch.func.vmap`, and compiled.

Each is compared with eager calls on padded float32 batches of 64 sentences.
"""

import functools
import timeit

import pytest
import torch

import fastparse
from benchmarks import features
from benchmarks.results import FASTPARSE
from benchmarks.vmap_cost import VMAP_SLOWDOWN, measure_fixed_cost
from tests.support.workloads import load_matrices

BATCH_SIZE, LABEL_COUNT = 64, 40
WORKLOADS = ["64x40", "fi"]
MEMBERS = features.MEMBERS | {
    "max": lambda build: build().max,
    "log_partition": lambda build: build().log_partition,
    "marginals": lambda build: build().marginals,
    "max_marginals": lambda build: build().max_marginals,
    "sample": lambda build: build().sample(seed=0),
    "topk": lambda build: build().topk(5),
}


@functools.cache
def load_batch(workload):
    """Return the workload's first matrices, their padded batch and their lengths."""
    matrices = [torch.tensor(x, dtype=torch.float32) for x in load_matrices(workload)[:BATCH_SIZE]]
    scores = fastparse.TreeDistribution(matrices).scores
    return matrices, scores, torch.tensor([len(matrix) - 1 for matrix in matrices])


def compute_member(member, scores, lengths=None):
    return MEMBERS[member](lambda: fastparse.TreeDistribution(scores, lengths))


@pytest.mark.parametrize("implementation", [FASTPARSE, "one batch"])
@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("member", MEMBERS)
def test_one_sentence_per_call(run_benchmark, member, workload, implementation):
    matrices, scores, lengths = load_batch(workload)
    topic = "TreeDistribution, one sentence per call"
    case = f"{topic}, {member}", workload, implementation
    if implementation == FASTPARSE:
        run_benchmark(*case, lambda: [compute_member(member, x) for x in matrices], topic=topic)
    else:
        run_benchmark(*case, lambda: compute_member(member, scores, lengths), 1 / 8, topic=topic)


@pytest.mark.parametrize("implementation", [FASTPARSE, "one batch"])
@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("member", ["argmax", "marginals", "log_prob", "entropy", "kl"])
def test_vmap_over_sentences(run_benchmark, member, workload, implementation):
    _, *inputs = load_batch(workload)
    compute, topic = functools.partial(compute_member, member), "TreeDistribution, vmap"
    run, target = functools.partial(torch.vmap(compute), *inputs), None
    if implementation != FASTPARSE:
        run = functools.partial(compute, *inputs)
        seconds = min(timeit.repeat(run, number=1, repeat=10))
        member_count = 2 if member == "log_prob" else 1  # That case also computes argmax.
        target = seconds / (VMAP_SLOWDOWN * seconds + member_count * measure_fixed_cost(inputs))
    result = run_benchmark(f"{topic}, {member}", workload, implementation, run, target, topic=topic)
    torch.testing.assert_close(result, compute(*inputs))


@pytest.mark.parametrize("implementation", [FASTPARSE, "eager"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_compiled_labelled_training_step(run_benchmark, workload, implementation):
    _, arcs, lengths = load_batch(workload)
    noise = torch.randn(*arcs.shape, LABEL_COUNT, generator=torch.Generator().manual_seed(0))
    scores = (arcs[..., None] + noise).requires_grad_()
    heads, labels = fastparse.decode(scores, lengths, labelled=True)

    def compute_loss(scores):
        trees = fastparse.TreeDistribution(scores, lengths, labelled=True)
        return -trees.log_prob(heads, labels).sum()

    is_compiled = implementation == FASTPARSE
    function = (
        torch.compile(compute_loss, fullgraph=True, dynamic=False) if is_compiled else compute_loss
    )
    gradients = run_benchmark(
        "TreeDistribution, compiled labelled step",
        workload,
        implementation,
        lambda: torch.autograd.grad(function(scores), scores),
        None if is_compiled else 1,
    )
    torch.testing.assert_close(gradients, torch.autograd.grad(compute_loss(scores), scores))

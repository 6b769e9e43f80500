"""Sibling scores, labels and samples from CUDA tensor to CUDA tensor, beside SuPar and torch.

The implementation "kernels" is fastparse's call with `check=False`, replayed from a CUDA graph.
"""

import functools

import pytest

import fastparse
from benchmarks.gpu_timing import HAS_GPU, add_synchronization
from benchmarks.results import FASTPARSE
from fastparse import search, siblings
from fastparse.compat import supar as adapter
from fastparse.inference import label_reduction, labelled

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU and a CUDA build")

LABEL_COUNT = 40
KERNELS = "kernels"


@functools.lru_cache(1)
def make_inputs(workload):
    """Arc scores, sibling scores, labelled scores and lengths."""
    sentence_count, word_count = map(int, workload.split("x"))
    torch.manual_seed(0)
    shape = sentence_count, word_count + 1, word_count + 1
    scores = [
        torch.randn(*shape, *last_axis, device="cuda", requires_grad=True)
        for last_axis in ((), (word_count + 1,), (LABEL_COUNT,))
    ]
    return *scores, torch.full(shape[:1], word_count, device="cuda")


def compute_gradient(results, *inputs):
    return torch.autograd.grad(results.sum(), inputs)[0]


def capture_graph(run):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = run()
    return lambda: (graph.replay(), result)[1]


def make_jobs(workload, check):
    """Per job, fastparse's call and any other implementations'."""
    arcs, sibling_scores, scores, lengths = make_inputs(workload)
    # A leaf's gradient is tied to the stream of its first use, so each capture gets new leaves.
    arcs, sibling_scores, scores = (
        tensor.detach().requires_grad_() for tensor in (arcs, sibling_scores, scores)
    )
    second_order, options = (arcs, sibling_scores, lengths), {"check": check}

    def make_crf(implementation):
        module = adapter if implementation == "adapter" else pytest.importorskip("supar.structs")
        return module.Dependency2oCRF((arcs, sibling_scores), lengths)

    return {
        "sibling decode": {
            FASTPARSE: lambda: siblings.decode(*second_order, **options).clamp_(min=0),
            "adapter": lambda: make_crf("adapter").argmax,
            "SuPar": lambda: make_crf("SuPar").argmax,
        },
        "sibling gradient": {
            FASTPARSE: lambda: compute_gradient(
                siblings.log_partition(*second_order, **options), arcs, sibling_scores
            ),
            "adapter": lambda: compute_gradient(
                make_crf("adapter").log_partition, arcs, sibling_scores
            ),
            "SuPar": lambda: compute_gradient(
                make_crf("SuPar").log_partition, arcs, sibling_scores
            ),
        },
        "sibling Hessian": {
            FASTPARSE: lambda: compute_gradient(
                siblings.marginals(*second_order, **options)[0].square(), arcs, sibling_scores
            )
        },
        "sibling sample": {FASTPARSE: lambda: siblings.sample(*second_order, seed=0, **options)},
        "projective sample": {
            FASTPARSE: lambda: search.sample(arcs, lengths, seed=0, projective=True, **options)
        },
        "non-projective sample": {
            FASTPARSE: lambda: search.sample(arcs, lengths, seed=0, **options)
        },
        "label sum": {
            FASTPARSE: lambda: labelled.compute_arc_logsumexp(scores.detach(), lengths),
            "torch": lambda: label_reduction.sum_labels(scores.detach())[0],
        },
        "labelled decode": {
            FASTPARSE: lambda: fastparse.decode(scores, lengths, labelled=True, **options).labels
        },
        "labelled gradient": {
            FASTPARSE: lambda: compute_gradient(
                fastparse.log_partition(scores, lengths, labelled=True, **options), scores
            )
        },
    }


SIBLING_JOBS = ["sibling decode", "sibling gradient"]
OTHER_JOBS = [
    "sibling Hessian",
    "sibling sample",
    "projective sample",
    "non-projective sample",
    "label sum",
    "labelled decode",
    "labelled gradient",
]
CASES = [
    *(
        ("64x40", job, implementation)
        for job in SIBLING_JOBS
        for implementation in (FASTPARSE, KERNELS, "adapter", "SuPar")
    ),
    *(
        ("64x40", job, implementation)
        for job in OTHER_JOBS
        for implementation in (FASTPARSE, KERNELS)
    ),
    ("64x40", "label sum", "torch"),
    *(("16x100", job, KERNELS) for job in [*SIBLING_JOBS, "non-projective sample"]),
    *(("1024x40", job, KERNELS) for job in [*SIBLING_JOBS, "label sum", "labelled gradient"]),
]


@pytest.mark.parametrize(("workload", "job", "implementation"), CASES)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cuda(run_benchmark, workload, job, implementation):
    implementations = make_jobs(workload, check=implementation != KERNELS)[job]
    run = (
        capture_graph(implementations[FASTPARSE])
        if implementation == KERNELS
        else implementations[implementation]
    )
    target = 100 if implementation == "SuPar" else None
    result = run_benchmark(
        job, f"{workload}, cuda tensors", implementation, add_synchronization(run, "cuda"), target
    )
    expected = make_jobs(workload, check=True)[job][FASTPARSE]()
    if job == "label sum":  # Only the kernel zeroes row 0 and the diagonal.
        result = result.where(expected != 0, 0)
    torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-3)

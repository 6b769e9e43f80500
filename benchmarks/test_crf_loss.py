"""A training step's loss with its backward pass, beside a softmax loss over heads and SuPar."""

import functools

import pytest

import fastparse
from benchmarks.gpu_timing import HAS_GPU, add_synchronization
from benchmarks.results import FASTPARSE
from tests.support import peers
from tests.support.workloads import load_matrices

torch = pytest.importorskip("torch")

SOFTMAX = "softmax loss"
# "hr" stands for the first 64 sentences of that test set, padded.
WORKLOADS = [(device, name) for device in ["cpu", *["cuda"] * HAS_GPU] for name in ("64x40", "hr")]


@functools.cache
def load_batch(workload, device):
    """Scores, the heads of random projective trees, and lengths."""
    padded, lengths = map(torch.from_numpy, peers.pad_batch(load_matrices(workload), range(64)))
    noise = torch.randn(padded.shape, generator=torch.Generator().manual_seed(0))
    heads = fastparse.decode(noise, lengths, projective=True)
    return padded.to(device).requires_grad_(), heads.to(device), lengths.to(device)


def compute_softmax_loss(scores, heads, lengths, projective):
    return torch.nn.functional.cross_entropy(
        scores.flatten(0, 1), heads.flatten(), ignore_index=-1, reduction="sum"
    )


def compute_crf_loss(scores, heads, lengths, projective):
    return fastparse.compute_crf_loss(
        scores, heads, lengths, projective=projective, check=False
    ).sum()


def compute_log_prob_loss(scores, heads, lengths, projective):
    trees = fastparse.TreeDistribution(scores, lengths, projective=projective, check=False)
    return -trees.log_prob(heads).sum()


def compute_entropy(scores, heads, lengths, projective):
    trees = fastparse.TreeDistribution(scores, lengths, projective=projective, check=False)
    return trees.entropy().sum()


def build_supar_distribution(scores, lengths, projective):
    structs = pytest.importorskip("supar.structs")
    return (structs.DependencyCRF if projective else structs.MatrixTree)(scores, lengths)


def compute_supar_loss(scores, heads, lengths, projective):
    return -build_supar_distribution(scores, lengths, projective).log_prob(heads.clamp(min=0)).sum()


def compute_supar_entropy(scores, heads, lengths, projective):
    return build_supar_distribution(scores, lengths, projective).entropy.sum()


LOSSES = {SOFTMAX: compute_softmax_loss, "SuPar": compute_supar_loss}
JOBS = {
    "CRF loss": {FASTPARSE: compute_crf_loss, **LOSSES},
    "compiled CRF loss": {FASTPARSE: compute_crf_loss, SOFTMAX: compute_softmax_loss},
    "log_prob loss": {FASTPARSE: compute_log_prob_loss, SOFTMAX: compute_softmax_loss},
    "entropy": {
        FASTPARSE: compute_entropy,
        "CRF loss": compute_crf_loss,
        "SuPar": compute_supar_entropy,
    },
}
# The other implementation's time divided by fastparse's.
TARGETS = {
    ("CRF loss", SOFTMAX, "cuda", "64x40"): 1,
    ("CRF loss", SOFTMAX, "cpu", "hr"): 1 / 1.5,
    ("entropy", "CRF loss", "cuda", "64x40"): 1 / 2,
}


@pytest.mark.parametrize(
    ("job", "implementation"),
    [(job, implementation) for job in JOBS for implementation in JOBS[job]],
)
@pytest.mark.parametrize("projective", [False, True], ids=["non-projective", "projective"])
@pytest.mark.parametrize(("device", "workload"), WORKLOADS)
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_training_step(run_benchmark, device, workload, projective, job, implementation):
    scores, *others = load_batch(workload, device)
    function = JOBS[job][implementation]
    if is_compiled := job.startswith("compiled"):
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, mode="reduce-overhead")

    def run_step(function):
        if is_compiled:
            torch.compiler.cudagraph_mark_step_begin()
        return torch.autograd.grad(function(scores, *others, projective), scores)[0]

    run = add_synchronization(functools.partial(run_step, function), device)
    for _ in range(3 * is_compiled):  # A CUDA graph is recorded after a warm-up.
        run()
    name = f"{job}, {'projective' if projective else 'non-projective'}"
    target = TARGETS.get((job, implementation, device, workload))
    gradient = run_benchmark(
        name, f"{workload}, {device} tensors", implementation, run, target, topic=job
    ).clone()
    if implementation in (FASTPARSE, "SuPar"):
        torch.testing.assert_close(gradient, run_step(JOBS[job][FASTPARSE]), atol=0.01, rtol=0)

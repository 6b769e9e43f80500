"""From torch tensor to torch tensor, as in training: on the GPU if there is one, and on the CPU.

Each implementation gets the same padded, length-sorted batches, with lengths on the same device.
"""

import functools

import numpy as np
import pytest

import fastparse
from benchmarks.gpu_timing import HAS_GPU, add_synchronization
from benchmarks.results import FASTPARSE
from fastparse.example import generate
from tests.support import peers
from tests.support.workloads import load_matrices

torch = pytest.importorskip("torch")

TRAINING_WORKLOADS = ["32x40", "128x40"]
# "2000" is as large as a test set, and needs no data.
CORPUS_WORKLOADS = ["ur", "en", "2000", "100000"]
GPU_BATCH_CELLS = 2**24


def bind_gradient(function):
    def run(scores, lengths):
        return torch.autograd.grad(function(scores, lengths).sum(), scores)[0]

    return run


def decode_with_ufal(scores, lengths):
    decode = pytest.importorskip("ufal.chu_liu_edmonds").chu_liu_edmonds
    heads = np.zeros(scores.shape[:2], np.int64)
    for row, matrix, n in zip(heads, scores.numpy(force=True), lengths.tolist(), strict=True):
        row[: n + 1] = decode(peers.convert_to_ufal(matrix[: n + 1, : n + 1]))[0]
    return torch.from_numpy(heads).to(scores.device)


def bind_supar(name, quantity):
    def run(scores, lengths):
        return getattr(
            getattr(pytest.importorskip("supar.structs"), name)(scores, lengths), quantity
        )

    return run


def decode_with_supar(scores, lengths):
    positions = torch.arange(scores.shape[1], device=scores.device)
    mask = (positions > 0) & (positions <= lengths[:, None])
    return pytest.importorskip("supar.structs.fn").mst(scores.detach().clone(), mask)


def bind_torch_struct(name, quantity):
    def run(scores, lengths):
        arcs = scores[:, 1:, 1:].mT.diagonal_scatter(scores[:, 1:, 0], dim1=1, dim2=2).contiguous()
        library = pytest.importorskip("torch_struct")
        result = getattr(getattr(library, name)(arcs, lengths, multiroot=False), quantity)
        if quantity != "argmax":
            return result
        heads = result.argmax(dim=1) + 1
        heads *= heads != torch.arange(1, scores.shape[1], device=scores.device)
        return torch.nn.functional.pad(heads, (1, 0))

    return run


def bind_square(function):
    return lambda scores, lengths: function(scores, lengths).square()


projective = {
    name: functools.partial(getattr(fastparse, name), projective=True)
    for name in ("decode", "log_partition", "marginals")
}
# Per job: the target on a GPU by workload, with None for the rest, and the implementations.
JOBS = {
    "mst": (
        {**dict.fromkeys(TRAINING_WORKLOADS, 10), None: 100},
        {FASTPARSE: fastparse.decode, "ufal": decode_with_ufal, "SuPar": decode_with_supar},
    ),
    "eisner": (
        {"32x40": 50, None: 100},
        {
            FASTPARSE: projective["decode"],
            "SuPar": bind_supar("DependencyCRF", "argmax"),
            "torch-struct": bind_torch_struct("DependencyCRF", "argmax"),
        },
    ),
    "projective gradient": (
        {"32x40": 50, None: 100},
        {
            FASTPARSE: bind_gradient(projective["log_partition"]),
            "SuPar": bind_gradient(bind_supar("DependencyCRF", "log_partition")),
            "torch-struct": bind_gradient(bind_torch_struct("DependencyCRF", "partition")),
        },
    ),
    "matrix-tree gradient": (
        {None: 5},
        {
            FASTPARSE: bind_gradient(fastparse.log_partition),
            "SuPar": bind_gradient(bind_supar("MatrixTree", "log_partition")),
            "torch-struct": bind_gradient(
                bind_torch_struct("NonProjectiveDependencyCRF", "partition")
            ),
        },
    ),
    "projective Hessian": (
        {None: None},
        {
            FASTPARSE: bind_gradient(bind_square(projective["marginals"])),
            "SuPar": bind_gradient(bind_square(bind_supar("DependencyCRF", "marginals"))),
        },
    ),
    "matrix-tree Hessian": (
        {None: None},
        {
            FASTPARSE: bind_gradient(bind_square(fastparse.marginals)),
            "SuPar": bind_gradient(bind_square(bind_supar("MatrixTree", "marginals"))),
        },
    ),
}
DEVICE_WORKLOADS = [("cpu", TRAINING_WORKLOADS[0])] + [
    ("cuda", name) for name in TRAINING_WORKLOADS + CORPUS_WORKLOADS
] * HAS_GPU


@functools.lru_cache(1)
def load_batches(workload, device):
    if workload.isdigit():
        random = np.random.default_rng(0)
        lengths = random.gamma(2.5, 8, int(workload)).clip(1, 120).astype(int)
        sentences = [random.standard_normal((n + 1, n + 1), dtype=np.float32) for n in lengths]
    else:
        sentences = load_matrices(workload)
    groups = peers.split_into_batches(
        sentences, max_positions=GPU_BATCH_CELLS, max_cells=GPU_BATCH_CELLS
    )
    padded = (peers.pad_batch(sentences, group) for group in groups)
    return [
        (
            torch.tensor(scores, device=device, requires_grad=True),
            torch.tensor(lengths, device=device),
        )
        for scores, lengths in padded
    ]


def assert_results_match(scores, lengths, expected, actual):
    positions = torch.arange(scores.shape[1], device=scores.device)
    is_word = (positions > 0) & (positions <= lengths[:, None])
    if expected.is_floating_point():  # torch-struct adds 1e-5 to every weight.
        assert (expected - actual)[is_word].abs().max() < 0.05
    else:
        first, second = (
            scores.gather(2, (heads * is_word)[..., None])[..., 0] for heads in (expected, actual)
        )
        assert ((first - second) * is_word).sum(dim=1).abs().max() < 1e-2


@pytest.mark.parametrize(
    ("job", "implementation"),
    [(job, implementation) for job in JOBS for implementation in JOBS[job][1]],
)
@pytest.mark.parametrize(("device", "workload"), DEVICE_WORKLOADS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors(run_benchmark, device, workload, job, implementation):
    if "Hessian" in job and workload != TRAINING_WORKLOADS[0]:
        pytest.skip("second derivatives are timed on one workload")
    if workload == "100000" and (
        (implementation == "torch-struct" and "matrix" not in job)
        or (job, implementation) == ("mst", "SuPar")
    ):
        pytest.skip("it loops over sentences in Python, for minutes; see the smaller workloads")
    targets, implementations = JOBS[job]
    batches, function = load_batches(workload, device), implementations[implementation]
    target = (
        targets.get(workload, targets[None])
        if device == "cuda" and implementation != FASTPARSE
        else None
    )
    run = add_synchronization(lambda: [function(*batch) for batch in batches], device)
    max_seconds = (
        100e-6 if (device, workload) == ("cuda", "128x40") and job in ("mst", "eisner") else None
    )
    results = run_benchmark(
        job, f"{workload}, {device} tensors", implementation, run, target, max_seconds
    )
    for batch, actual in zip(batches, results, strict=True) if implementation != FASTPARSE else ():
        assert_results_match(*batch, implementations[FASTPARSE](*batch), actual)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * HAS_GPU])
def test_a_million_words(run_benchmark, device):
    scores, tags, _ = generate(2_000)
    corpus = fastparse.ScoredCorpus()
    random = np.random.default_rng(0)
    while corpus.lengths.sum() < 10**6:
        padded, lengths = peers.pad_batch(scores, range(len(scores)))
        padded += random.standard_normal(padded.shape, dtype=np.float32) / 4
        corpus.extend(torch.from_numpy(padded).to(device), lengths, tags=tags)
    constraints = [
        fastparse.precedes_head("NOUN", 0.95),
        fastparse.precedes("NOUN", "ADP", 0.98),
        fastparse.precedes("NOUN", "ADJ", 0.02),
    ]
    run = add_synchronization(lambda: fastparse.constrained_decode(corpus, constraints), device)
    assert run_benchmark(
        "LR",
        f"1M words, {device} tensors",
        FASTPARSE,
        run,
        None,
        30e-3 if device == "cuda" else None,
    ).satisfied

"""Each kernel, through its public function, against its peers.

Real scores are passed as a list of matrices. Random ones have one length, so they are one array.
"""

import functools
from importlib import import_module

import numpy as np
import pytest

import fastparse
from benchmarks.limits import make_lower_bound_job
from benchmarks.results import FASTPARSE
from tests.support import peers
from tests.support.workloads import LENGTH_WORKLOADS, load_matrices

REAL_WORKLOADS = ["ur", "en"]
WORKLOADS = [*REAL_WORKLOADS, *LENGTH_WORKLOADS]
WORKLOADS_WITH_TARGETS = [
    *REAL_WORKLOADS,
    *LENGTH_WORKLOADS[1:],
]  # The decoders' targets begin at 10 words.
KERNELS = {
    "mst": fastparse.decode,
    "eisner": functools.partial(fastparse.decode, projective=True),
    "projective marginals": functools.partial(fastparse.marginals, projective=True),
    "matrix-tree marginals": fastparse.marginals,
}
PROJECTIVE_TARGETS = {**dict.fromkeys(REAL_WORKLOADS, 100), "32x150": 30}
MATRIX_TREE_TARGETS = {**dict.fromkeys(REAL_WORKLOADS, 5), "32x150": 2}
# (kernel, implementation): the package, the job, and the target per workload.
PEERS = {
    ("mst", "ufal"): (
        "ufal.chu_liu_edmonds",
        peers.build_ufal_job,
        dict.fromkeys(WORKLOADS_WITH_TARGETS, 30),
    ),
    ("eisner", "ltp"): (
        "ltp_extension",
        peers.build_ltp_job,
        dict.fromkeys(WORKLOADS_WITH_TARGETS, 10),
    ),
    ("projective marginals", "SuPar"): ("supar", peers.build_supar_eisner_job, PROJECTIVE_TARGETS),
    ("matrix-tree marginals", "SuPar"): (
        "supar",
        peers.build_supar_matrix_tree_job,
        MATRIX_TREE_TARGETS,
    ),
    ("matrix-tree marginals", "torch-struct"): (
        "torch_struct",
        peers.build_torch_struct_job,
        MATRIX_TREE_TARGETS,
    ),
}
NUMBA_JOB_NAMES = dict(
    zip(KERNELS, ["mst", "eisner", "eisner_marginals", "matrix_tree_marginals"], strict=True)
)


def assert_results_match(kernel, sentences, peer_results):
    """A time counts only if it is for the same answer."""
    for scores, expected, actual in zip(
        sentences, KERNELS[kernel](sentences), peer_results, strict=True
    ):
        if "marginals" in kernel:
            # torch-struct adds 1e-5 to every weight.
            assert np.abs(actual - expected).max() < 0.05
        else:
            words = np.arange(1, len(scores))
            assert abs((scores[words, expected[1:]] - scores[words, actual[1:]]).sum()) < 1e-2


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize(
    ("kernel", "implementation"),
    [
        (kernel, implementation)
        for kernel in KERNELS
        for implementation in (FASTPARSE, *(w for k, w in PEERS if k == kernel), "Numba", "limit")
    ],
)
def test_kernel(run_benchmark, kernel, implementation, workload):
    sentences = load_matrices(workload)
    if implementation == FASTPARSE:
        scores = sentences if workload in REAL_WORKLOADS else np.stack(sentences)
        run_benchmark(kernel, workload, implementation, functools.partial(KERNELS[kernel], scores))
        return
    if implementation == "limit":
        run_benchmark(kernel, workload, implementation, make_lower_bound_job(kernel, sentences))
        return
    if implementation == "Numba":
        pytest.importorskip("numba")
        factory, targets = (
            getattr(import_module("benchmarks.numba_baseline"), f"numba_{NUMBA_JOB_NAMES[kernel]}"),
            {},
        )
    else:
        package, factory, targets = PEERS[kernel, implementation]
        pytest.importorskip(package)
    job = factory(sentences)
    assert_results_match(
        kernel,
        sentences,
        job.read(run_benchmark(kernel, workload, implementation, job.run, targets.get(workload))),
    )


@pytest.mark.parametrize("use_fastparse", [True, False], ids=[FASTPARSE, "peer"])
@pytest.mark.parametrize("workload", ["512x10", "128x40"])
@pytest.mark.parametrize(("kernel", "peer"), [("mst", "ufal"), ("eisner", "ltp")])
def test_kernel_on_a_list(run_benchmark, kernel, peer, workload, use_fastparse):
    job, sentences = f"{kernel}, as a list", load_matrices(workload)
    if use_fastparse:
        run_benchmark(job, workload, FASTPARSE, functools.partial(KERNELS[kernel], sentences))
    else:
        package, factory, targets = PEERS[kernel, peer]
        pytest.importorskip(package)
        run_benchmark(job, workload, peer, factory(sentences).run, targets[workload])


@pytest.mark.parametrize("implementation", [FASTPARSE, "ufal"])
def test_one_call_per_sentence(run_benchmark, implementation):
    job, sentences = "mst, a call per sentence", load_matrices("1000x20")
    if implementation == FASTPARSE:
        run_benchmark(
            job,
            "1000x20",
            implementation,
            lambda: [fastparse.decode(scores) for scores in sentences],
        )
    else:
        pytest.importorskip("ufal.chu_liu_edmonds")
        run_benchmark(job, "1000x20", implementation, peers.build_ufal_job(sentences).run, 4)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("workload", ["ca", "512x40", "32x150"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_threads(run_benchmark, kernel, workload, threads):
    run = functools.partial(KERNELS[kernel], fastparse.ScoredCorpus(load_matrices(workload)))
    fastparse.set_num_threads(threads)
    implementation, target = (FASTPARSE, None) if threads == 2 else ("one thread", 1.7)
    run_benchmark(
        f"two threads, {kernel}", workload, implementation, run, target, topic="two threads"
    )

"""Max-marginals, against `decode` and against the closest computations of the peers.

No peer computes max-marginals. Their max semirings yield only the best tree, by one forward and
one backward pass over Eisner's chart, so that time is a lower bound for a max-marginal semiring.
"""

import numpy as np
import pytest
import torch

import fastparse
from benchmarks.results import FASTPARSE
from fastparse.arrays.options import resolve_tree_options
from fastparse.inference.max_marginals import compute_max_marginals
from tests.support.peers import pad_batch, split_into_batches
from tests.support.workloads import load_matrices

WORKLOADS = ["ur", "en", "128x40", "32x150", "4x500"]
JOBS = {False: "non-projective max-marginals", True: "projective max-marginals"}
# The largest acceptable multiple of the time of `decode`. Chu-Liu-Edmonds takes only O(n^2).
DECODE_MULTIPLES = {
    False: dict.fromkeys(WORKLOADS[:3], 8),
    True: dict.fromkeys(WORKLOADS, 4),
}


def load_batches(workload):
    matrices = load_matrices(workload)
    return [pad_batch(matrices, batch) for batch in split_into_batches(matrices)]


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("projective", [False, True])
@pytest.mark.parametrize("implementation", [FASTPARSE, "decode"])
def test_max_marginals(run_benchmark, implementation, projective, workload):
    batches, options = load_batches(workload), resolve_tree_options(projective)

    def run():
        if implementation == FASTPARSE:
            return [compute_max_marginals(*batch, options) for batch in batches]
        return [fastparse.decode(*batch, projective=projective) for batch in batches]

    multiple = implementation == "decode" and DECODE_MULTIPLES[projective].get(workload)
    target = 1 / multiple if multiple else None
    run_benchmark(JOBS[projective], workload, implementation, run, target=target)


def compute_supar_maximum(scores, lengths):
    from supar.structs import DependencyCRF

    return DependencyCRF(scores, lengths).max


def compute_torch_struct_maximum(scores, lengths):
    from torch_struct import DepTree, MaxSemiring

    arcs = scores[:, 1:, 1:].mT.diagonal_scatter(scores[:, 1:, 0], dim1=1, dim2=2)
    structure = DepTree(MaxSemiring)
    structure.multiroot = False
    return structure.logpartition(arcs, lengths)[0].flatten()


PEERS = {
    "SuPar argmax": ("supar", compute_supar_maximum),
    "torch-struct argmax": ("torch_struct", compute_torch_struct_maximum),
}


@pytest.mark.parametrize("workload", WORKLOADS[:4])
@pytest.mark.parametrize("implementation", PEERS)
def test_max_semiring(run_benchmark, implementation, workload):
    package, compute_maximum = PEERS[implementation]
    pytest.importorskip(package)
    batches = load_batches(workload)
    inputs = [(torch.tensor(x, requires_grad=True), torch.tensor(n)) for x, n in batches]

    def run():
        results = []
        for scores, lengths in inputs:
            maxima = compute_maximum(scores, lengths)
            torch.autograd.grad(maxima.sum(), scores)
            results.append(maxima.detach())
        return results

    results = run_benchmark(JOBS[True], workload, implementation, run, target=30)
    for batch, maxima in zip(batches, results, strict=True):
        max_marginals = compute_max_marginals(*batch, resolve_tree_options(projective=True))
        np.testing.assert_allclose(max_marginals.max(axis=(1, 2)), maxima, rtol=1e-4, atol=1e-3)

"""The marginals' worst cases on the CPU: long sentences, peaked scores and padded batches."""

import functools

import numpy as np
import pytest

import fastparse
from benchmarks.results import FASTPARSE
from tests.support.workloads import load_matrices

IS_PROJECTIVE = {"projective": True, "matrix-tree": False}
# Captured before a fixture limits it.
MAX_THREAD_COUNT = fastparse.get_num_threads()


def scale_scores(workload, factor):
    return fastparse.ScoredCorpus([scores * factor for scores in load_matrices(workload)])


@pytest.mark.parametrize("implementation", [FASTPARSE, "best tree"])
@pytest.mark.parametrize("deviation", [3, 30])
@pytest.mark.parametrize("workload", ["2x256", "1x1024"])
def test_long_sentences(run_benchmark, workload, deviation, implementation):
    function = fastparse.marginals if implementation == FASTPARSE else fastparse.decode
    run_benchmark(
        f"long projective marginals, deviation {deviation}",
        workload,
        implementation,
        functools.partial(function, scale_scores(workload, deviation), projective=True),
        target=None if implementation == FASTPARSE else 1 / 8,
        topic="long projective marginals",
    )


@pytest.mark.parametrize("implementation", [FASTPARSE, "unscaled scores"])
@pytest.mark.parametrize("factor", [5, 10, 30])
@pytest.mark.parametrize("workload", ["hr", "512x10", "256x20", "128x40", "16x80"])
@pytest.mark.parametrize("structure", IS_PROJECTIVE)
def test_peaked_scores(run_benchmark, structure, workload, factor, implementation):
    corpus = scale_scores(workload, factor if implementation == FASTPARSE else 1)
    run_benchmark(
        f"peaked {structure} marginals, scores times {factor}",
        workload,
        implementation,
        functools.partial(fastparse.marginals, corpus, projective=IS_PROJECTIVE[structure]),
        target=None if implementation == FASTPARSE else 1 / 1.5,
        topic=f"peaked {structure} marginals",
    )


@pytest.mark.parametrize("implementation", [FASTPARSE, "one thread"])
@pytest.mark.parametrize("structure", IS_PROJECTIVE)
def test_padded_batch_on_all_threads(run_benchmark, structure, implementation):
    """Lengths as in a treebank, so that about nine tenths of the output is padding."""
    random = np.random.default_rng(0)
    lengths = np.clip(random.gamma(3.5, 6.3, 8192).round(), 1, 80).astype(np.int64)
    scores = np.tile(random.standard_normal((64, 81, 81), dtype=np.float32), (128, 1, 1))
    fastparse.set_num_threads(MAX_THREAD_COUNT if implementation == FASTPARSE else 1)
    run_benchmark(
        f"padded {structure} marginals, {MAX_THREAD_COUNT} threads",
        "8192 of width 81",
        implementation,
        functools.partial(
            fastparse.marginals, scores, lengths, projective=IS_PROJECTIVE[structure]
        ),
    )

"""`constrained_decode`: the paper's experiment, small corpora, and growth with the corpus."""

import numpy as np
import pytest

import fastparse
from benchmarks.paper_lr import build_paper_job
from benchmarks.results import FASTPARSE
from fastparse.example import generate
from tests.support.workloads import LANGUAGES, load_language

PAPER_BASELINE = "paper's LR in NumPy"
pytestmark = pytest.mark.filterwarnings("ignore::fastparse.ConstraintWarning")


@pytest.mark.parametrize("implementation", [FASTPARSE, PAPER_BASELINE])
@pytest.mark.parametrize("sentence_count", [None, 100, 10], ids=["whole", "100", "10"])
@pytest.mark.parametrize("projective", [False, True], ids=["mst", "eisner"])
def test_oracle_ratios(run_benchmark, projective, sentence_count, implementation):
    """From lists of matrices and tags, for all 19 languages."""
    cases = [
        (data, data.matrices[:sentence_count], data.tags[:sentence_count])
        for data in map(load_language, LANGUAGES)
    ]
    job = "LR, projective" if projective else "LR"
    workload = f"19 x {sentence_count} sentences" if sentence_count else "19 test sets"
    if implementation == FASTPARSE:
        options = {"projective": projective}
        results = run_benchmark(
            job,
            workload,
            implementation,
            lambda: [
                fastparse.constrained_decode(scores, data.build_constraints(), tags=tags, **options)
                for data, scores, tags in cases
            ],
        )
        assert sentence_count or all(result.satisfied for result in results)
    else:
        pytest.importorskip("ltp_extension" if projective else "ufal.chu_liu_edmonds")
        jobs = [
            build_paper_job(scores, tags, data.ratios, 0.01, projective)
            for data, scores, tags in cases
        ]
        run_benchmark(
            job,
            workload,
            implementation,
            lambda: [job.run() for job in jobs],
            None if sentence_count else 30,
        )


@pytest.mark.filterwarnings("ignore::fastparse.typology.TypologyWarning")
@pytest.mark.parametrize("preset", ["rich", "paper"])
def test_rich_constraints(run_benchmark, preset):
    """With their prior, they may take three times as long as the paper's three."""
    codes = [code for code in LANGUAGES if code != "la"]  # Latin gets none.
    cases = [
        (load_language(c).corpus, fastparse.constraints_from_typology(c, preset=preset))
        for c in codes
    ]
    options = {
        "method": "pr",
        "projective": True,
        "prior": fastparse.universal_prior() if preset == "rich" else None,
    }
    implementation, target = (FASTPARSE, None) if preset == "rich" else ("three constraints", 1 / 3)
    run_benchmark(
        "PR, rich",
        "18 test sets",
        implementation,
        lambda: [fastparse.constrained_decode(*case, **options) for case in cases],
        target,
    )


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("sentence_count", [2_000, 20_000])
@pytest.mark.parametrize("method", ["lr", "pr"])
def test_time_scales_with_corpus_size(run_benchmark, method, sentence_count, copies):
    """Ten times the corpus may take eleven times as long."""
    scores, tags, _ = generate(2_000)
    random = np.random.default_rng(0)
    corpus = fastparse.ScoredCorpus()
    for _ in range(copies * sentence_count // len(scores)):
        noisy = [m + random.standard_normal(m.shape, dtype=np.float32) / 4 for m in scores]
        corpus.extend(noisy, tags=tags)
    constraints = [fastparse.precedes_head("NOUN", 0.95), fastparse.precedes("NOUN", "ADP", 0.98)]
    implementation, target = (
        (FASTPARSE, None) if copies == 10 else ("a tenth of the corpus", 1 / 11)
    )
    workload = f"{10 * sentence_count} sentences"
    result = run_benchmark(
        method.upper(),
        workload,
        implementation,
        lambda: fastparse.constrained_decode(corpus, constraints, method=method),
        target,
    )
    assert result.converged

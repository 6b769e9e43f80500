"""Grammar induction on English, from lists of tags to the model. It takes about 40 seconds."""

import functools
import os
from pathlib import Path

import pytest

import fastparse
from benchmarks.results import FASTPARSE
from experiments.induction_data import Language
from experiments.treebanks import Treebanks
from fastparse.induction import Settings, induce

BASELINE = "NumPy, SciPy and Numba"


@functools.cache
def load_induction_language(code: str) -> Language:
    if not (data := os.environ.get("FASTPARSE_DATA")):
        pytest.skip("FASTPARSE_DATA is not set")
    return Language(Treebanks(Path(data, "ud")), code)


@pytest.mark.parametrize("implementation", [FASTPARSE, BASELINE])
def test_english(run_benchmark, implementation):
    """In 100 steps, both reach the same gap and the same accuracy."""
    short, gold = (
        load_induction_language("en").short_sentences,
        load_induction_language("en").load_gold("test"),
    )
    if implementation == FASTPARSE:
        parser = run_benchmark(
            "induction",
            "English",
            implementation,
            lambda: induce(short, settings=Settings(steps=100)),
        )
        gap, counts = parser.gap, gold.evaluate_parser(parser)
    else:
        pytest.importorskip("numba")
        from benchmarks import induction_baseline

        weights, gap = run_benchmark(
            "induction", "English", implementation, lambda: induction_baseline.train(short), 3
        )
        counts = gold.evaluate_heads(
            induction_baseline.parse(weights, [tree.tags for tree in gold.trees])
        )
    print(
        f"{implementation}: gap {gap:.5f},"
        f" accuracy {counts.short.accuracy:.2f} / {counts.accuracy:.2f}"
    )
    assert gap < 0.005
    assert (counts.short.accuracy, counts.accuracy) == pytest.approx((66.1, 59.7), abs=0.2)


@pytest.mark.parametrize("case", ["en", "fr", "fr, constraints", "fr, transfer", "fr, joint"])
def test_defaults(run_benchmark, case):
    code, _, mode = case.partition(", ")
    options = {
        "": {},
        "constraints": {"constraints": fastparse.constraints_from_typology(code)},
    }.get(mode, {"source": load_induction_language("en").short_sentences, "mode": mode})
    run_benchmark(
        "induction, 200 steps",
        case,
        FASTPARSE,
        lambda: induce(load_induction_language(code).short_sentences, **options),
    )


def test_scoring(run_benchmark):
    parser, trees = (
        induce(load_induction_language("en").short_sentences),
        load_induction_language("en").load_gold("test").trees,
    )
    run_benchmark("induced scores", "English test set", FASTPARSE, lambda: parser.score(trees))

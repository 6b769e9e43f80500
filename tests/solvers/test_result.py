"""The text representation of `Result`."""

import numpy as np
import pytest

import fastparse
from fastparse import constrained_decode, precedes_head
from fastparse.example import generate
from tests.support.solver_cases import HEAD_FINAL_CONSTRAINTS

SCORES, TAGS, _ = generate(300)
CORPUS = fastparse.ScoredCorpus(SCORES, tags=TAGS)


@pytest.mark.parametrize(
    ("constraint", "row"),
    [
        (precedes_head("N", at_most=0.9996, strength=0), "<= 0.9996 (soft) 1.0000 1.0000 no"),
        (precedes_head("N", 1, 0.0002), "1.0000 +/- 0.0002 1.0000 1.0000 yes"),
    ],
)
def test_repr_precision_is_consistent_with_met_column(constraint, row):
    result = constrained_decode(np.eye(3, k=1), constraint, tags=["N", "V"])
    assert " ".join(str(result).splitlines()[1].split()).endswith(row)


def test_repr_has_constraint_table_and_summary():
    result = constrained_decode(
        CORPUS, [*HEAD_FINAL_CONSTRAINTS, precedes_head("ADJ", at_most=0.1, strength=0.1)]
    )
    header, first, _, third, summary = str(result).splitlines()
    assert header.split() == ["constraint", "target", "before", "after", "met"]
    ratios = f"{result.ratios_before[0]:.3f} {result.ratios[0]:.3f}"
    assert " ".join(first.split()) == f"NOUN precedes its head 0.900 +/- 0.010 {ratios} yes"
    assert "<= 0.100 (soft)" in third
    assert third.endswith("no")
    assert summary.startswith(f"LR converged in {result.passes} passes, gap")

"""The experiment of Meng, Peng and Chang (2019) on real scores. Needs FASTPARSE_DATA."""

import warnings

import numpy as np
import pytest

import fastparse
from tests.support.workloads import LANGUAGES, load_language


def solve_all_languages(**options):
    return [
        fastparse.constrained_decode(
            load_language(code).corpus, load_language(code).build_constraints(), **options
        )
        for code in LANGUAGES
    ]


def compute_mean_uas(enumerate_trees):
    return np.mean(
        [
            load_language(code).compute_uas(trees)
            for code, trees in zip(LANGUAGES, enumerate_trees, strict=True)
        ]
    )


def compute_expected_uas(column):
    return np.mean([float(load_language(code).expected[column]) for code in LANGUAGES])


def test_unconstrained_uas_matches_reference(projective):
    trees = (
        fastparse.decode(load_language(code).corpus, projective=projective) for code in LANGUAGES
    )
    column = "uas_projective" if projective else "uas_mst"
    assert compute_mean_uas(trees) == pytest.approx(compute_expected_uas(column), abs=0.05)


def test_lr_meets_all_constraints_in_few_passes(projective):
    results = solve_all_languages(projective=projective)
    for code, result in zip(LANGUAGES, results, strict=True):
        assert result.converged
        assert result.gap <= 0.01
        counted_ratios = fastparse.count_ratios(
            result.constraints, result.heads, tags=load_language(code).tags
        )
        assert counted_ratios == pytest.approx(load_language(code).ratios, abs=0.01 + 1e-9)
    assert np.mean([result.passes for result in results]) <= 7
    assert not projective or compute_mean_uas(result.heads for result in results) >= 57.6


@pytest.mark.parametrize(("method", "schedule"), [("lr", "paper"), ("pr", "auto"), ("pr", "paper")])
def test_uas_with_oracle_ratios_matches_reference(method, schedule):
    with warnings.catch_warnings():
        if schedule == "paper":  # It reaches its step limit on some languages.
            warnings.simplefilter("ignore", fastparse.ConstraintWarning)
        results = solve_all_languages(projective=True, method=method, schedule=schedule)
    uas = compute_mean_uas(result.heads for result in results)
    assert uas == pytest.approx(compute_expected_uas(f"uas_{method}_oracle"), abs=0.4)


def test_welsh_gold_ratios_match_paper():
    welsh = load_language("cy")
    gold_heads = np.split(welsh.gold, np.cumsum(welsh.corpus.lengths)[:-1])
    ratios = fastparse.count_ratios(welsh.build_constraints(), gold_heads, tags=welsh.tags)
    assert ratios == pytest.approx([0.048, 0.033, 0.761], abs=1e-3)

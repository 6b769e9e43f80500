"""Solvers, priors and offsets do not override masks, and large ordinary scores are not masks."""

import warnings

import numpy as np
import pytest
import torch

import fastparse
from fastparse import ConstraintWarning, Prior, arcs, constrained_decode, precedes_head
from fastparse.corpus import chunks
from fastparse.example import generate
from tests.support.solver_cases import AUTO_SCHEDULE_OPTIONS, SOLVER_OPTIONS

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
MASKS = [
    (dtype, mask)
    for dtype in DTYPES
    for mask in (-1e4, -1e9, -1e32, torch.finfo(dtype).min)
    if mask >= torch.finfo(dtype).min
]
PAIR_TAGS = [["NOUN", "VERB"]] * 20
NOUN_FIRST = precedes_head("NOUN", 0.9, margin=0.05)
SCORES, TAGS, _ = generate(40)


def make_masked_pairs(dtype, mask):
    """The only arc by which the noun precedes its head is masked."""
    scores = torch.zeros(20, 3, 3, dtype=dtype)
    scores[:, 1, 2] = mask
    return scores


def mask_randomly(mask, shift, *, is_additive):
    """Return `SCORES` with 70% of the heads on the right masked, and the masks."""
    rng, all_scores, all_masks = np.random.default_rng(0), [], []
    for scores in SCORES:
        is_masked = np.triu(rng.random(scores.shape) < 0.7, 1)
        shifted = scores + np.float32(shift)
        all_scores.append(np.where(is_masked, np.float32(mask) + is_additive * shifted, shifted))
        all_masks.append(is_masked)
    return all_scores, all_masks


def count_masked_arcs(all_heads, all_masks):
    return sum(
        is_masked[np.arange(1, len(heads)), np.asarray(heads[1:])].sum()
        for heads, is_masked in zip(all_heads, all_masks, strict=True)
    )


@pytest.mark.parametrize("solver", SOLVER_OPTIONS)
@pytest.mark.parametrize(("dtype", "mask"), MASKS, ids=str)
def test_solvers_do_not_override_masks(solver, dtype, mask):
    scores = make_masked_pairs(dtype, mask)
    with pytest.warns(ConstraintWarning, match="could not meet"):
        result = constrained_decode(scores, NOUN_FIRST, tags=PAIR_TAGS, **SOLVER_OPTIONS[solver])
    assert result.heads[:, 1].tolist() == [0] * 20
    assert (result.satisfied, result.converged) == (False, False)
    assert result.expected_ratios in (None, [0])
    assert torch.equal(scores, make_masked_pairs(dtype, mask))


@pytest.mark.parametrize("solver", AUTO_SCHEDULE_OPTIONS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_solvers_do_not_override_masks_on_gpu(gpu, solver, dtype):
    scores = make_masked_pairs(dtype, -1e4).to(gpu)
    with pytest.warns(ConstraintWarning, match="could not meet"):
        result = constrained_decode(
            scores, precedes_head("NOUN", 1, 0), tags=PAIR_TAGS, **SOLVER_OPTIONS[solver]
        )
    assert result.heads[:, 1].tolist() == [0] * 20


@pytest.mark.parametrize("solver", AUTO_SCHEDULE_OPTIONS)
@pytest.mark.parametrize("shift", [0, 8e5])
@pytest.mark.parametrize("is_additive", [False, True])
def test_mask_is_equivalent_to_forbidden_arc(solver, shift, is_additive, projective):
    constraints = [precedes_head("NOUN", 1, 0), precedes_head("ADJ", 0.99, 0.005)]
    options = {"tags": TAGS, "projective": projective, "max_passes": 12, **SOLVER_OPTIONS[solver]}
    scores, masks = mask_randomly(-1e4, shift, is_additive=is_additive)
    forbidden = [
        np.where(is_masked, -np.inf, values)
        for values, is_masked in zip(scores, masks, strict=True)
    ]
    with pytest.warns(ConstraintWarning, match="could not meet"):
        result, expected = (
            constrained_decode(values, constraints, **options) for values in (scores, forbidden)
        )
    assert count_masked_arcs(result.heads, masks) == 0
    assert result.ratios == pytest.approx(expected.ratios, abs=0.02)


@pytest.mark.parametrize("mbr", [False, True])
@pytest.mark.parametrize("method", ["lr", "pr"])
@pytest.mark.parametrize("mask", [-1e4, -1e9])
@pytest.mark.parametrize(
    "prior",
    [
        Prior(1e-10, 0, {arcs(direction="precedes"): 1}),
        Prior(1, 0, {arcs(direction="precedes"): 1e10}),
        Prior(1e-10, 5),
    ],
    ids=["scale", "bonus", "distance"],
)
def test_priors_do_not_override_masks(prior, mask, method, mbr):
    scores, masks = mask_randomly(mask, 0, is_additive=False)
    result = constrained_decode(scores, [], tags=TAGS, prior=prior, method=method, mbr=mbr)
    assert count_masked_arcs(result.heads, masks) == 0


@pytest.mark.parametrize("solver", ["lr", "lr-mbr", "pr", "pr-mbr"])
@pytest.mark.parametrize(("dtype", "mask"), MASKS, ids=str)
def test_offsets_from_another_corpus_do_not_override_masks(solver, dtype, mask):
    unmasked = np.random.default_rng(0).normal(0, 1e3 ** (solver != "lr-mbr"), (20, 3, 3))
    constraint = precedes_head("NOUN", 1, 0)
    offsets = constrained_decode(
        unmasked, constraint, tags=PAIR_TAGS, **SOLVER_OPTIONS[solver]
    ).offsets
    scores = make_masked_pairs(dtype, mask)
    scores[10:] = 0
    heads = fastparse.decode(scores, tags=PAIR_TAGS, offsets=offsets)
    assert heads[:, 1].tolist() == [0] * 10 + [2] * 10


def test_sum_of_offsets_over_words_does_not_override_mask():
    """Each noun gains 400 under the verb, which is projective only with a masked root arc."""
    scores = np.full((43, 43), -np.inf, np.float32)
    scores[1:41, 41:] = scores[41, [0, 42]] = scores[42, 41] = 0
    scores[42, 0] = -1e4
    table = np.zeros((4, 4, 2))
    table[1, 2, 1] = 400
    offsets = fastparse.Offsets(("NOUN", "VERB"), table, np.zeros_like(table), projective=True)
    heads = fastparse.decode(scores, tags=["NOUN"] * 40 + ["AUX", "VERB"], offsets=offsets)
    assert heads.tolist() == [-1, *[41] * 40, 0, 41]


def test_unavoidable_mask_preserves_ranking_of_trees():
    scores = [matrix + np.float32(-1e4) * (np.arange(len(matrix)) == 0) for matrix in SCORES]
    scores = [matrix.astype(np.float64) for matrix in scores]
    table = np.zeros((3, 3, 2))
    table[0, 0, 0] = 1e7  # No arc has this class.
    offsets = fastparse.Offsets(("NOUN",), table, np.zeros_like(table))
    heads = fastparse.decode(scores, tags=TAGS, offsets=offsets)
    assert all(map(np.array_equal, heads, fastparse.decode(scores)))


@pytest.mark.parametrize("method", ["lr", "pr"])
def test_masked_trees_are_equal_for_mapped_and_in_memory_corpus(method, tmp_path, monkeypatch):
    scores, masks = mask_randomly(-1e4, 0, is_additive=True)
    scores[:20] = SCORES[:20]
    monkeypatch.setattr(chunks, "MAX_CHUNK_CELLS", 2000)
    fastparse.ScoredCorpus(scores, tags=TAGS).save(tmp_path / "corpus")
    options = {"constraints": precedes_head("NOUN", 1, 0), "method": method}
    with warnings.catch_warnings(action="ignore", category=ConstraintWarning):
        mapped = constrained_decode(fastparse.ScoredCorpus.load(tmp_path / "corpus"), **options)
        in_memory = constrained_decode(scores, tags=TAGS, **options)
    assert count_masked_arcs(mapped.heads[20:], masks[20:]) == 0
    assert all(map(np.array_equal, mapped.heads, in_memory.heads))
    assert np.array_equal(mapped.offsets.table, in_memory.offsets.table)


def test_nan_error_reports_sentence_index_with_masks():
    scores = make_masked_pairs(torch.float32, -1e4)
    scores[7, 2, 1] = torch.nan
    with pytest.raises(ValueError, match="sentence 7"):
        constrained_decode(scores, NOUN_FIRST, tags=PAIR_TAGS, prior=Prior(1e-3))


@pytest.mark.parametrize("method", ["lr", "pr"])
@pytest.mark.parametrize("factor", [1e3, 1e4, 1e5])
@pytest.mark.parametrize("ratio", [0.9, 1])
def test_large_scale_scores_are_not_treated_as_masks(method, factor, ratio):
    constraint = precedes_head("NOUN", ratio, 0.02 * (ratio < 1))
    scores = [np.float32(factor) * matrix for matrix in SCORES]
    result = constrained_decode(scores, constraint, tags=TAGS, method=method)
    assert constraint.low <= result.ratios[0] <= constraint.high


@pytest.mark.parametrize("solver", ["lr", "pr-trees"])
@pytest.mark.parametrize("column_shift", [-1e4, 1e4])
def test_constraint_is_met_with_shifted_root_column(solver, column_shift):
    scores = [
        matrix + np.float32(column_shift) * (np.arange(len(matrix)) == 0) for matrix in SCORES
    ]
    constraint = precedes_head("NOUN", 0.7, 0.05)
    result = constrained_decode(scores, constraint, tags=TAGS, **SOLVER_OPTIONS[solver])
    assert constraint.low <= result.ratios[0] <= constraint.high

"""The behaviour of `constrained_decode` on synthetic corpora."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest

import fastparse
from fastparse import (
    ConstraintWarning,
    arcs,
    constrained_decode,
    precedes,
    precedes_head,
    runtime,
)
from fastparse.corpus import chunks
from fastparse.example import generate
from tests.support.enumeration import is_tree
from tests.support.solver_cases import (
    AUTO_SCHEDULE_OPTIONS,
    HEAD_FINAL_CONSTRAINTS,
    SOLVER_OPTIONS,
    find_differing_sentences,
)

SCORES, TAGS, _ = generate(300)
CORPUS = fastparse.ScoredCorpus(SCORES, tags=TAGS)


@pytest.fixture(params=AUTO_SCHEDULE_OPTIONS)
def solver_options(request):
    return AUTO_SCHEDULE_OPTIONS[request.param]


def are_trees_equal(first, second):
    return not find_differing_sentences(first, second)


def get_constrained_ratios(result):
    return result.expected_ratios or result.ratios


def test_result_fields_are_consistent_with_heads(solver_options, tree_options):
    result = constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS, **solver_options, **tree_options)
    assert result.converged
    assert all(is_tree(heads, **tree_options) for heads in result.heads)
    assert result.ratios == fastparse.count_ratios(HEAD_FINAL_CONSTRAINTS, result.heads, tags=TAGS)
    assert result.met == [
        constraint.low <= ratio <= constraint.high
        for constraint, ratio in zip(HEAD_FINAL_CONSTRAINTS, result.ratios, strict=True)
    ]
    for constraint, ratio in zip(
        HEAD_FINAL_CONSTRAINTS, get_constrained_ratios(result), strict=True
    ):
        assert constraint.low - 1e-5 <= ratio <= constraint.high + 1e-5
    unconstrained_heads = constrained_decode(CORPUS, [], **solver_options, **tree_options).heads
    assert result.ratios_before == fastparse.count_ratios(
        HEAD_FINAL_CONSTRAINTS, unconstrained_heads, tags=TAGS
    )
    replayed = fastparse.decode(CORPUS, offsets=result.offsets)
    assert find_differing_sentences(replayed, result.heads) == list(result.mixed)


def test_satisfied_constraints_leave_trees_unchanged():
    result = constrained_decode(CORPUS, precedes_head("NOUN", at_least=0.1))
    assert (result.passes, result.gap, result.satisfied) == (1, 0, True)
    assert are_trees_equal(result.heads, fastparse.decode(CORPUS))


@pytest.mark.parametrize("ratio", [0, 1])
def test_ratios_of_0_and_1_are_met_exactly(solver_options, ratio, projective):
    constraints = [precedes_head("NOUN", ratio, 0), precedes("ADJ", "NOUN", 0.6, 0.05)]
    result = constrained_decode(CORPUS, constraints, **solver_options, projective=projective)
    assert result.converged
    assert result.ratios[0] == ratio


def test_ratio_of_disjoint_sets_may_exceed_1(solver_options):
    constraint = fastparse.Constraint(arcs("NOUN", "VERB"), arcs("NOUN", "NOUN"), at_least=6)
    result = constrained_decode(CORPUS, constraint, **solver_options)
    assert result.ratios_before[0] < 5.9
    assert 6 - 1e-5 <= get_constrained_ratios(result)[0] < 6.3


def test_zero_margin_is_met_exactly():
    noun_count = sum(tags.count("NOUN") for tags in TAGS)
    ratio = round(0.8 * noun_count) / noun_count
    assert constrained_decode(CORPUS, precedes_head("NOUN", ratio, 0)).ratios == [ratio]


@pytest.mark.parametrize("copy_count", [10, 3000])
def test_duplicate_sentences_can_get_different_trees(copy_count):
    scores = np.zeros((copy_count, 3, 3), np.float32)
    scores[:, 1, 0] = 1
    result = constrained_decode(
        scores, precedes_head("NOUN", 0.3, 0.005), tags=[["NOUN", "VERB"]] * copy_count
    )
    assert result.satisfied
    assert result.gap <= 0.01
    assert (result.heads[:, 1] == 2).mean() == result.ratios[0]


def test_tied_words_in_one_sentence_can_get_different_directions(projective):
    result = constrained_decode(
        np.zeros((13, 13)), precedes_head("N", 0.5, 0.1), tags=["N"] * 12, projective=projective
    )
    assert result.satisfied
    assert result.gap < 1e-6


@pytest.mark.parametrize("factor", [1e-3, 100])
@pytest.mark.parametrize("method", ["lr", "pr"])
def test_solver_converges_for_scaled_scores(factor, method):
    result = constrained_decode(
        [factor * matrix for matrix in SCORES], HEAD_FINAL_CONSTRAINTS, tags=TAGS, method=method
    )
    assert result.converged
    assert 0.89 - 1e-5 <= get_constrained_ratios(result)[0] < 0.9


def test_result_is_invariant_to_constant_score_shift(solver_options):
    shifted = [scores + np.float32(8e5) for scores in SCORES]
    results = [
        constrained_decode(input_scores, HEAD_FINAL_CONSTRAINTS, tags=TAGS, **solver_options)
        for input_scores in (shifted, [scores - np.float32(8e5) for scores in shifted])
    ]
    assert are_trees_equal(results[0].heads, results[1].heads)
    assert results[0].gap == results[1].gap


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_constraints_do_not_select_forbidden_arcs(solver_options, mask):
    masked = [scores.copy() for scores in SCORES]
    for scores in masked:
        scores[1, 2:] = mask
    with pytest.warns(ConstraintWarning, match="could not meet 'NOUN precedes its head'"):
        result = constrained_decode(
            masked, precedes_head("NOUN", 0.99, 0.005), tags=TAGS, **solver_options
        )
    assert all(heads[1] == 0 for heads in result.heads)
    assert result.ratios[0] > result.ratios_before[0]


def test_warning_names_contradictory_constraints(solver_options):
    constraints = [
        precedes_head("NOUN", 0.9, name="head-final"),
        precedes_head("NOUN", 0.2, name="head-initial"),
    ]
    with pytest.warns(ConstraintWarning) as caught:
        result = constrained_decode(
            CORPUS, [*constraints, precedes_head("VERB", at_most=0.9)], **solver_options
        )
    [message] = [str(warning.message) for warning in caught]
    assert "'head-final'" in message
    assert "'head-initial'" in message
    assert "VERB" not in message
    assert (result.converged, result.satisfied, result.gap) == (False, False, None)
    assert result.passes <= 40
    assert np.isfinite(result.offsets.table).all()
    assert all(is_tree(heads) for heads in result.heads)


def test_ratio_without_integer_solution_warns():
    with pytest.warns(ConstraintWarning, match="could not meet"):
        result = constrained_decode(np.eye(3), precedes_head("N", 0.8), tags=["N", "V"])
    assert (result.ratios, result.converged, result.gap) == ([1], False, None)


def test_strength_bounds_offsets_of_soft_constraint(solver_options):
    weak, strong = (
        constrained_decode(CORPUS, precedes_head("NOUN", 0.98, strength=strength), **solver_options)
        for strength in (0.3, 100)
    )
    assert weak.converged
    assert not weak.satisfied
    assert weak.ratios_before[0] < weak.ratios[0] < strong.ratios[0]
    assert np.ptp(weak.offsets.table[1]) == pytest.approx(0.3)


def test_mbr_decodes_marginals_for_any_chunk_size(tree_options, monkeypatch):
    expected = fastparse.decode(fastparse.marginals(SCORES, **tree_options), **tree_options)
    whole = constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS, mbr=True, **tree_options)
    monkeypatch.setattr(chunks, "MAX_CHUNK_CELLS", 10_000)
    assert are_trees_equal(
        constrained_decode(CORPUS, [], method="pr", mbr=True, **tree_options).heads, expected
    )
    assert are_trees_equal(
        constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS, mbr=True, **tree_options).heads,
        whole.heads,
    )


def test_result_is_independent_of_thread_count_and_instruction_set(solver_options, projective):
    results = []
    for thread_count, name in enumerate(fastparse.build_info()["instruction_sets"] * 2, start=1):
        fastparse.set_num_threads(thread_count)
        runtime.set_instruction_set(name)
        results.append(
            constrained_decode(
                CORPUS, HEAD_FINAL_CONSTRAINTS, **solver_options, projective=projective
            )
        )
    for result in results[1:]:
        assert np.array_equal(result.offsets.table, results[0].offsets.table)
        assert are_trees_equal(result.heads, results[0].heads)


def test_padded_scores_with_integer_tags_match_corpus():
    lengths = CORPUS.lengths
    scores = np.full((len(lengths), lengths.max() + 1, lengths.max() + 1), np.nan, np.float32)
    tags = np.full((len(lengths), lengths.max()), -100)
    for index, word_count in enumerate(lengths):
        scores[index, : word_count + 1, : word_count + 1] = SCORES[index]
        tags[index, :word_count] = [
            ["ADJ", "NOUN", "ADP", "VERB"].index(tag) for tag in TAGS[index]
        ]
    constraints = [precedes_head(1, 0.9), precedes(1, 2, 0.875, 0.125)]
    heads = constrained_decode(scores, constraints, lengths=lengths, tags=tags).heads
    for row, expected in zip(
        heads, constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS).heads, strict=True
    ):
        assert row.tolist() == [*expected, *[-1] * (len(row) - len(expected))]


@pytest.mark.parametrize("constrained_tag_count", [10, 25, 120])
def test_constraints_on_many_tags_are_met(constrained_tag_count):
    rng = np.random.default_rng(0)
    tags = rng.integers(constrained_tag_count + 5, size=(400, 30))
    constraints = [precedes_head(tag, at_least=0.7) for tag in range(constrained_tag_count)]
    scores = rng.standard_normal((400, 31, 31), dtype=np.float32)
    heads = constrained_decode(scores, constraints, tags=tags).heads
    assert all(
        (heads[:, 1:] > np.arange(1, 31))[tags == tag].mean() >= 0.7
        for tag in range(constrained_tag_count)
    )


@pytest.mark.parametrize("lengths", [[], [0], [0, 1, 0]])
@pytest.mark.parametrize("options", SOLVER_OPTIONS.values(), ids=SOLVER_OPTIONS)
def test_empty_and_one_word_sentences_are_decoded(lengths, options):
    scores, tags = (
        [np.zeros((length + 1, length + 1)) for length in lengths],
        [["VERB"] * length for length in lengths],
    )
    with pytest.warns(ConstraintWarning, match="have no effect") if any(lengths) else nullcontext():
        result = constrained_decode(scores, HEAD_FINAL_CONSTRAINTS, tags=tags, **options)
    assert [heads.tolist() for heads in result.heads] == [[-1] + [0] * length for length in lengths]
    assert (result.ratios, result.satisfied, result.converged) == ([None, None], True, True)


def test_constraint_on_absent_tag_is_met_and_reported():
    aux_fraction = fastparse.Constraint(arcs("NOUN", "AUX"), arcs("NOUN"), 0.5)
    with pytest.warns(ConstraintWarning, match="no word is tagged 'AUX'"):
        result = constrained_decode(CORPUS, [precedes_head("ADV", 0.9), aux_fraction])
    assert (result.ratios, result.satisfied, result.passes) == ([None, 0], True, 1)
    assert "no word is tagged 'ADV', which disables 'ADV precedes its head'" in str(result)
    assert "did you mean" not in str(result)


@pytest.mark.parametrize(
    ("tag", "hint"),
    [
        ("NUON", "did you mean 'NOUN'"),
        ("adp", "did you mean 'ADP'"),
        ("\uff21\uff24\uff30", "did you mean 'ADP'"),  # Full-width letters.
        (3, "tags such as"),
    ],
)
def test_misspelt_tag_warns_with_suggestion(tag, hint):
    with pytest.warns(ConstraintWarning, match=hint):
        result = constrained_decode(CORPUS, precedes_head(tag, 0.9))
    assert result.satisfied
    assert hint in str(result)


def test_misspelt_root_warns_with_suggestion():
    constraint = fastparse.Constraint(arcs("NOUN", "root"), arcs("NOUN"), at_least=0.1)
    with pytest.warns(ConstraintWarning, match="did you mean 'ROOT'"):
        constrained_decode(CORPUS, constraint)


def test_lower_bound_on_impossible_arcs_is_violated(solver_options):
    before_root = arcs("NOUN", fastparse.ROOT, "precedes")
    constraint = fastparse.Constraint(before_root, arcs("NOUN"), at_least=0.5)
    with pytest.warns(ConstraintWarning, match="could not meet"):
        result = constrained_decode(CORPUS, constraint, **solver_options)
    assert (result.ratios, result.satisfied) == ([0], False)


@pytest.mark.parametrize("tree_marginals", [False, True])
def test_negligible_expected_counts_have_no_ratio(tree_marginals):
    constraints = [precedes("NOUN", "ADP", at_least=0.8), precedes("NOUN", "ADP", at_most=0.2)]
    with pytest.warns(ConstraintWarning, match="the ratio is 0/0"):
        result = constrained_decode(CORPUS, constraints, method="pr", tree_marginals=tree_marginals)
    assert result.converged
    assert result.expected_ratios == result.ratios == [None, None]


def test_warning_truncates_list_of_conflicting_constraints():
    conflicting = [precedes_head("N", at_least=0.1)] * 20
    with pytest.warns(ConstraintWarning, match=r"\(number 6\) and 15 more;"):
        constrained_decode(np.eye(3), [precedes_head("N", 0.8), *conflicting], tags=["N", "V"])


def test_reaching_max_passes_warns():
    with pytest.warns(ConstraintWarning, match="max_passes"):
        result = constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS, tolerance=0, max_passes=4)
    assert (result.passes, result.converged) == (4, False)


def test_smaller_tolerance_reduces_gap():
    assert constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS, tolerance=5e-4).gap <= 5e-4
    assert constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS).gap > 5e-4


@pytest.mark.parametrize("method", ["lr", "pr"])
def test_peak_memory_is_linear_in_word_count(method):
    rng = np.random.default_rng(0)
    scores, tags = (
        rng.standard_normal((40, 401, 401), dtype=np.float32),
        rng.integers(4, size=(40, 400)),
    )
    tracemalloc.start()
    constrained_decode(scores, precedes_head(0, 0.8), tags=tags, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * tags.size < scores.nbytes / 10


@pytest.mark.parametrize("method", ["lr", "pr"])
@pytest.mark.parametrize("mask", [-1e8, -1e9])
def test_sum_of_many_multipliers_does_not_override_mask(method, mask):
    scores = [np.array([[0, 0, 0], [-1, 0, mask], [-1, -1, 0]])] * 5
    with pytest.warns(ConstraintWarning, match="could not meet"):
        result = constrained_decode(
            scores, [precedes_head("A", 1, 0)] * 120, tags=[["A", "B"]] * 5, method=method
        )
    assert result.ratios[0] == 0


def test_decode_rejects_incompatible_offsets():
    result = constrained_decode(CORPUS, HEAD_FINAL_CONSTRAINTS)
    with pytest.raises(ValueError, match="such as 'NOUN', got 7"):
        fastparse.decode(np.zeros((2, 2)), tags=[7], offsets=result.offsets)
    with pytest.raises(TypeError, match=r"\.offsets"):
        fastparse.decode(CORPUS, offsets=result)


@pytest.mark.parametrize("scale", [3, 10])
def test_tree_marginals_converge_on_peaked_scores(scale):
    scores, tags, _ = generate(150)
    constraints = [precedes("NOUN", "ADP", 0.5, margin=0), precedes_head("ADJ", 1e-4, margin=0)]
    scaled = [scale * matrix for matrix in scores]
    with pytest.warns(ConstraintWarning, match="could not meet"):  # No integer count is feasible.
        result = constrained_decode(
            scaled, constraints, tags=tags, method="pr", tree_marginals=True
        )
    assert result.converged

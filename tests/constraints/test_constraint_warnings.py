"""Warnings for constraints that match no arc, and for violated hard constraints."""

import warnings

import numpy as np
import pytest

import fastparse
from fastparse import ConstraintWarning, arcs, constrained_decode, precedes, precedes_head
from fastparse.cli import main
from fastparse.example import generate
from fastparse.treebank import Sentence, write_conllu
from tests.support.solver_cases import PR_OPTIONS, SOLVER_OPTIONS, find_differing_sentences

SCORES, TAGS, GOLD_HEADS = generate(120)
UNMATCHED_TAG_HINTS = {
    "noun": "did you mean 'NOUN'",
    "obj": "dependency label",
    "nmod:poss": "dependency label",
    "JJ": "the corpus has tags such as",
    "ADV": "no word is tagged 'ADV'",
}
RICH_CONSTRAINTS = fastparse.constraints_from_typology("ta")


def rename_tags(rename):
    return [list(map(rename, sentence)) for sentence in TAGS]


@pytest.mark.parametrize("solver", SOLVER_OPTIONS)
@pytest.mark.parametrize("tag", UNMATCHED_TAG_HINTS)
def test_solver_warns_of_unmatched_tag(solver, tag):
    constraints = [precedes_head("NOUN", 0.5, 0.5), precedes_head(tag, 0.9)]
    with pytest.warns(ConstraintWarning, match=UNMATCHED_TAG_HINTS[tag]) as caught:
        constrained_decode(SCORES[:10], constraints, tags=TAGS[:10], **SOLVER_OPTIONS[solver])
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("count_function", [fastparse.count_ratios, fastparse.count_constraints])
@pytest.mark.parametrize("tag", UNMATCHED_TAG_HINTS)
def test_counting_warns_of_unmatched_tag(count_function, tag):
    with pytest.warns(ConstraintWarning, match=UNMATCHED_TAG_HINTS[tag]):
        count_function([precedes_head(tag)], GOLD_HEADS, tags=TAGS)


def test_dependency_label_in_tag_list_warns():
    dependents = ["NOUN", "obj"]
    constraint = fastparse.Constraint(arcs(dependents, None, "precedes"), arcs(dependents), 0.5)
    with pytest.warns(ConstraintWarning, match="'obj'; that is a dependency label"):
        constrained_decode(SCORES, constraint, tags=TAGS)


@pytest.mark.parametrize("solver", SOLVER_OPTIONS)
def test_tags_that_never_cooccur_warn(solver):
    tags = [["NOUN", "VERB"], ["ADP", "VERB"]]
    with pytest.warns(ConstraintWarning, match="matches 'NOUN precedes ADP': the ratio is 0/0"):
        constrained_decode(
            np.zeros((2, 3, 3)), precedes("NOUN", "ADP", 0.9), tags=tags, **SOLVER_OPTIONS[solver]
        )


@pytest.mark.parametrize("rename", [str.lower, len, "{}_1".format, lambda _: "X"])
def test_different_tag_set_warns_once(rename):
    with pytest.warns(ConstraintWarning, match="the constraints have no effect") as caught:
        constrained_decode(SCORES, RICH_CONSTRAINTS, tags=rename_tags(rename), method="pr")
    assert len(caught) == 1


def test_prior_and_offsets_warn_of_different_tag_set():
    prior, tags = fastparse.universal_prior(), rename_tags(lambda tag: tag[0] * 2)
    with pytest.warns(ConstraintWarning, match="no word is tagged 'VERB'"):
        constrained_decode(SCORES, [], tags=tags, prior=prior)
    offsets = constrained_decode(SCORES, precedes_head("NOUN", 0.9), tags=TAGS).offsets
    for other_tags in (tags, rename_tags(str.lower)):
        with pytest.warns(ConstraintWarning, match="the offsets match no arc") as caught:
            fastparse.decode(SCORES, tags=other_tags, offsets=offsets)
        assert [warning.filename for warning in caught] == [__file__]
    assert fastparse.decode(np.zeros((2, 2)), tags=["INTJ"], offsets=offsets).tolist() == [-1, 0]


def test_rich_constraints_note_absent_tags_without_warning():
    with warnings.catch_warnings(action="error"):
        result = constrained_decode(SCORES, RICH_CONSTRAINTS, tags=TAGS, method="pr")
    assert any("no word is tagged 'PRON'" in note for note in result.notes)


@pytest.mark.parametrize("solver", PR_OPTIONS)
@pytest.mark.parametrize("ratio", [0.1, 0.6, 0.85])
def test_pr_returns_trees_that_meet_hard_constraints(solver, ratio, projective):
    options = {"tags": TAGS, "projective": projective, "prior": fastparse.universal_prior()}
    soft_constraint = precedes("NOUN", "ADP", 0.9, strength=1)
    constraint = precedes_head("NOUN", ratio, 0.01)
    result = constrained_decode(
        SCORES, [constraint, soft_constraint], **options, **SOLVER_OPTIONS[solver]
    )
    [counted_ratio] = fastparse.count_ratios([constraint], result.heads, tags=TAGS)
    assert constraint.low <= counted_ratio <= constraint.high
    assert result.converged
    replayed = fastparse.decode(SCORES, tags=TAGS, offsets=result.offsets)
    assert find_differing_sentences(replayed, result.heads) == list(result.mixed)


@pytest.mark.parametrize("options", [{"max_passes": 4}, {"schedule": "paper"}])
def test_pr_warns_if_only_expected_ratio_is_within_bounds(options):
    with pytest.warns(ConstraintWarning, match=r"'NOUN precedes its head' is 0.9\d+, above 0.810"):
        result = constrained_decode(
            np.zeros((20, 11, 11)) + np.random.default_rng(0).normal(0, 0.6, (20, 11, 11)),
            precedes_head("NOUN", 0.8),
            tags=[["NOUN"] * 5 + ["VERB"] * 5] * 20,
            method="pr",
            **options,
        )
    assert result.expected_ratios[0] == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("solver", SOLVER_OPTIONS)
def test_infeasible_bounds_warn(solver):
    with pytest.warns(ConstraintWarning, match="could not meet 'N precedes its head'"):
        result = constrained_decode(
            np.zeros((3, 3)), precedes_head("N", 0.6), tags=["N", "V"], **SOLVER_OPTIONS[solver]
        )
    assert not result.satisfied


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('precedes_head = "noun"\nratio = 1', "did you mean 'NOUN'?"),
        ('precedes_head = "obj"\nratio = 1', "dependency label"),
        ('precedes_head = "NOUN"\nratio = 0.6', "'NOUN precedes its head' is 1.000, above 0.610"),
        ('precedes_head = "NOUN"\nratio = 0.6\nstrength = 1', None),
        ('precedes_head = "NOUN"\nratio = 1', None),
    ],
)
def test_count_command_prints_warnings(tmp_path, capsys, entry, expected):
    write_conllu([Sentence(tags=["NOUN", "VERB"], heads=[2, 0])], trees := tmp_path / "trees")
    (constraints := tmp_path / "c.toml").write_text(f"[[constraint]]\n{entry}\n")
    assert main(["constraints", "count", str(trees), "-c", str(constraints)]) == 0
    messages = capsys.readouterr().err
    assert messages == "" if expected is None else expected in messages


def test_load_constraints_rejects_empty_tag(tmp_path):
    (path := tmp_path / "c.toml").write_text('[[constraint]]\nprecedes_head = ""\nratio = 1\n')
    with pytest.raises(ValueError, match="constraint 1: a tag is empty"):
        fastparse.load_constraints(path)


@pytest.mark.parametrize(("constraint_tag", "corpus_tag"), [("CCONJ", "CONJ"), ("CONJ", "CCONJ")])
@pytest.mark.parametrize("method", ["lr", "pr"])
def test_conj_and_cconj_are_equivalent(constraint_tag, corpus_tag, method):
    constraints = [*RICH_CONSTRAINTS, precedes_head(constraint_tag, 0.3, 0.05)]
    results = [
        constrained_decode(
            SCORES,
            constraints,
            tags=rename_tags(lambda tag, name=name: name if tag == "ADP" else tag),
            prior=fastparse.universal_prior(),
            method=method,
        )
        for name in (constraint_tag, corpus_tag)
    ]
    assert results[0].ratios == results[1].ratios
    assert results[1].ratios[-1] == pytest.approx(0.3, abs=0.05)
    assert all(map(np.array_equal, results[0].heads, results[1].heads))


@pytest.mark.parametrize("prior", [None, fastparse.universal_prior()])
@pytest.mark.parametrize("tag", ["CONJ", "CCONJ"])
def test_absent_conjunction_tag_warns_under_both_names(tag, prior):
    expected = f"which disables '{tag} precedes its head'$"
    tags = rename_tags(lambda name: "SCONJ" if name == "ADP" else name)
    with pytest.warns(ConstraintWarning, match=expected):
        constrained_decode(SCORES, precedes_head(tag, 0.9), tags=tags, prior=prior)


def test_file_without_constraints_warns(tmp_path, capsys):
    (path := tmp_path / "constraints.toml").write_text("version = 1\n")
    assert main(["constraints", "show", "-c", str(path)]) == 0
    assert f"{path}: the file has no constraints" in capsys.readouterr().err

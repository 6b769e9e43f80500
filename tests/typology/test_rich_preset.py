"""The rich preset, from word orders and samples, and its effect on decoding."""

from dataclasses import replace

import numpy as np
import pytest

import fastparse
from fastparse import constrained_decode, constraints_from_treebank, constraints_from_typology
from fastparse.example import generate
from fastparse.treebank import Sentence
from fastparse.typology import (
    TypologyWarning,
    constraints_from_orders,
    find_language,
)
from fastparse.typology.tables import load_count_table
from fastparse.typology.templates import RICH_TEMPLATES
from tests.support.treebank_files import DATA_DIRECTORY, requires_data

SCORES, TAGS, GOLD_HEADS = generate(300)
TREES = [Sentence(tags=tags, heads=heads) for tags, heads in zip(TAGS, GOLD_HEADS, strict=True)]
PR_OPTIONS = {"method": "pr", "projective": True, "prior": fastparse.universal_prior()}


def index_by_name(constraints):
    return {str(constraint): constraint for constraint in constraints}


def compute_uas(heads):
    return np.mean(np.concatenate([row[1:] for row in heads]) == np.concatenate(GOLD_HEADS))


def test_stored_counts_match_rich_templates():
    assert load_count_table().templates == list(map(str, RICH_TEMPLATES))


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("ADP precedes its NOUN", "adposition"),
        ("ADJ precedes its NOUN", "adjective"),
        ("NUM precedes its NOUN", "numeral"),  # No stored treebank has them after the noun.
    ],
)
@pytest.mark.parametrize("language", ["Tamil", "Swedish"])
def test_word_order_determines_whether_ratio_exceeds_half(language, name, order):
    before, after = (
        index_by_name(constraints_from_typology(language, orders={order: side}))[name].ratio
        for side in ("before", "after")
    )
    assert after < 0.5 < before


def test_unknown_orders_are_imputed_with_wider_margins():
    name = "ADP precedes its NOUN"
    imputed, known = (
        index_by_name(constraints_from_orders(orders))[name]
        for orders in ("SOV", "SOV, postpositions")
    )
    assert (
        known.ratio
        < imputed.ratio
        < 0.5
        < index_by_name(constraints_from_orders("VSO"))[name].ratio
    )
    assert imputed.margin > 2 * known.margin


def test_language_without_features_needs_sample():
    with pytest.warns(TypologyWarning, match="no known word-order features"):
        assert constraints_from_typology("la") == []
    assert constraints_from_typology("la", sample=TREES) == constraints_from_treebank(TREES)


def test_ratio_approaches_sample_ratio_with_sample_size():
    name = "ADP precedes its NOUN"  # The ratio is 0 in the sample.
    posteriors = [
        index_by_name(constraints_from_typology("sv", sample=TREES[:count]))[name]
        for count in (1, 20, 300)
    ]
    prior = index_by_name(constraints_from_typology("sv"))[name]
    assert prior.ratio > posteriors[0].ratio > posteriors[1].ratio > posteriors[2].ratio
    assert posteriors[0].ratio > 0.5 > posteriors[2].ratio


def test_partial_sample_constrains_only_annotated_tags():
    names = index_by_name(
        constraints_from_treebank([Sentence(tags=["NOUN", "ADP", "VERB"], heads=[3, -1, -1])])
    )
    assert {"NOUN precedes its VERB", "NOUN depends on VERB"} <= names.keys()
    assert all(name.startswith("NOUN") for name in names)
    with pytest.raises(ValueError, match="no annotated arc"):
        constraints_from_typology("ta", sample=[Sentence(tags=["NOUN"])])
    with pytest.raises(ValueError, match="preset must be"):
        constraints_from_typology("ta", preset="best")


def test_constraints_round_trip_through_toml(tmp_path):
    constraints = constraints_from_typology("ta", sample=TREES)
    fastparse.save_constraints(constraints, tmp_path / "ta.toml")
    assert fastparse.load_constraints(tmp_path / "ta.toml") == constraints


@pytest.mark.parametrize(
    "options", [PR_OPTIONS, {}, PR_OPTIONS | {"mbr": True}], ids=["pr", "lr", "mbr"]
)
def test_constraints_improve_uas_on_synthetic_scores(options):
    unconstrained_uas = compute_uas(constrained_decode(SCORES, [], tags=TAGS, **options).heads)
    for constraints in (constraints_from_typology("ta"), constraints_from_treebank(TREES[:10])):
        result = constrained_decode(SCORES, constraints, tags=TAGS, **options)
        assert result.converged
        assert compute_uas(result.heads) > unconstrained_uas + 0.1


def test_sampling_widens_margin_for_small_corpus():
    exact = fastparse.precedes_head("NOUN", 0.5, 0.01)
    with_sampling = replace(exact, sampling=1)
    scores = np.array([[0, 0, 0], [0, 0, 9], [9, 0, 0.0]])  # The noun precedes its verb.
    margins = []
    for copy_count in (1, 100):
        result = constrained_decode(
            [scores] * copy_count, with_sampling, tags=[["NOUN", "VERB"]] * copy_count
        )
        margins.append(result.constraints[0].margin)
        assert result.ratios[0] == (1 if copy_count == 1 else 0.56)
    assert margins == pytest.approx([0.51, 0.06])
    with pytest.raises(ValueError, match="sampling needs a ratio"):
        fastparse.precedes_head("NOUN", at_least=0.5, sampling=1)


@requires_data
def test_constraints_reach_expected_uas_on_real_scores():
    from experiments import accuracy
    from experiments.treebanks import Treebanks

    method = accuracy.build_score_rows(accuracy.load_stored_scores(DATA_DIRECTORY / "scores"))[
        "language code"
    ]
    targets = (
        accuracy.TargetLanguage(Treebanks(DATA_DIRECTORY / "ud"), code, "test", None)
        for code in accuracy.LANGUAGES
    )
    with pytest.warns(TypologyWarning, match="Latin"):
        assert np.mean([accuracy.measure_accuracy(method, target)[0] for target in targets]) >= 62


def test_exclude_accepts_string_language_or_iterable():
    def build_constraints(exclude):
        return constraints_from_typology("ta", sample=TREES[:2], exclude=exclude)

    assert (
        build_constraints(iter(["ta"]))
        == build_constraints(find_language("ta"))
        == build_constraints("ta")
        != build_constraints(())
    )


def test_sample_is_validated_and_tags_are_normalized():
    lowercase_trees = [replace(tree, tags=[tag.lower() for tag in tree.tags]) for tree in TREES[:5]]
    assert constraints_from_treebank(lowercase_trees) == constraints_from_treebank(TREES[:5])
    with pytest.raises(ValueError, match="cycle"):
        constraints_from_treebank([Sentence(tags=["NOUN", "VERB"], heads=[2, 1])])
    with pytest.raises(TypeError, match="list of Sentence"):
        constraints_from_treebank([["NOUN", "VERB"]])

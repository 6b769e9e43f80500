"""The options of `induce`, and its errors and warnings."""

import warnings

import numpy as np
import pytest

import fastparse
from fastparse.induction import Settings, induce, text
from fastparse.treebank import evaluate
from fastparse.typology import load_rules
from tests.support.induction_cases import (
    FAST_SETTINGS,
    REVERSED_TAGS,
    TOY_TREES,
    generate_random_tags,
)
from tests.support.toy_treebank import generate_toy_sentences


def test_model_learns_toy_language(toy_model):
    gold = generate_toy_sentences(50, 2)
    trees = toy_model.parse(gold).sentences
    assert evaluate(gold, trees).uas > 95
    tag_labels = {pair for tree in trees for pair in zip(tree.tags, tree.labels, strict=True)}
    assert tag_labels >= {("VERB", "root"), ("PUNCT", "punct"), ("NOUN", "dep")}
    assert 0 <= toy_model.gap < 0.01


def test_model_retains_effect_of_training_constraints():
    constraint = fastparse.precedes_head("ADJ", 0.05, margin=0.05)
    model = induce(TOY_TREES, constraints=constraint)
    adjective, noun = (model.tags.index(tag) + 1 for tag in ("ADJ", "NOUN"))
    following_bonus, preceding_bonus = model.bonuses[adjective, noun]
    assert following_bonus > preceding_bonus  # These include the final offsets.
    trees = model.parse(TOY_TREES).sentences
    heads, tags = [tree.heads for tree in trees], [tree.tags for tree in trees]
    assert fastparse.count_ratios([constraint], heads, tags=tags)[0] < 0.3


@pytest.mark.parametrize("ratio", [0.02, 0.5, 0.9])
def test_violated_hard_constraint_warns(ratio):
    expected = "violate hard constraints: 'PRON precedes its head' is 0.000, below"
    with pytest.warns(fastparse.ConstraintWarning, match=expected):
        induce([["VERB", "PRON"]] * 50, constraints=fastparse.precedes_head("PRON", ratio))


def test_constraint_with_zero_denominator_warns():
    constraint = fastparse.precedes("PRON", "NOUN", 0.9)
    sentences = [["VERB", "PRON"], ["VERB", "NOUN"]] * 25
    with pytest.warns(fastparse.ConstraintWarning, match="the ratio is 0/0"):
        induce(sentences, constraints=constraint, settings=FAST_SETTINGS)


def test_bilingual_modes_match_their_limiting_cases():
    sentences = generate_random_tags(50, 8, ["PRON", "VERB", "DET", "ADJ", "NOUN", "ADV"])

    def predict_heads(*texts, **options):
        trees = induce(*texts, settings=FAST_SETTINGS, **options).parse(sentences).sentences
        return np.concatenate([tree.heads for tree in trees])

    texts = TOY_TREES, REVERSED_TAGS
    target_heads, source_heads = map(predict_heads, texts)
    combined_heads = predict_heads(TOY_TREES + REVERSED_TAGS)
    assert np.mean(target_heads == source_heads) < 0.9
    assert (predict_heads(*texts, mode="direct") == source_heads).all()
    assert np.mean(predict_heads(*texts, mode="combined") == combined_heads) > 0.97
    assert np.mean(predict_heads(*texts, regularizer="w", coupling=1e3) == source_heads) > 0.97
    assert np.mean(predict_heads(*texts, mode="joint", coupling=0) == target_heads) > 0.97


def test_regularizers_and_modes_produce_distinct_models():
    options = {"coupling": 0.1, "settings": FAST_SETTINGS}
    fingerprints = {
        induce(TOY_TREES, REVERSED_TAGS, regularizer=regularizer, mode=mode, **options).fingerprint
        for regularizer in "wet"
        for mode in ("transfer", "joint")
    }
    assert len(fingerprints) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regularizer": "w"}, "require a source text"),
        ({"source": TOY_TREES, "regularizer": "x"}, "regularizer must be one of w, e, t, got 'x'"),
        ({"source": TOY_TREES, "mode": "both"}, "mode must be one of transfer"),
        ({"source": TOY_TREES, "coupling": np.nan}, r"coupling must be a number in \[0, 1000\]"),
        ({"source": TOY_TREES, "mode": "combined", "coupling": 1}, "accepts no regularizer"),
        (
            {
                "source": TOY_TREES,
                "mode": "direct",
                "constraints": fastparse.precedes_head("ADJ", 0.5),
            },
            "trains only on the source",
        ),
        ({"source": TOY_TREES[:9]}, "the source text: 9 sentences have 2 to 10 words"),
        ({"target": []}, "0 sentences have 2 to 10 words.*at least 10"),
        ({"target": [["NOUN"] * 11, ["NOUN", "PUNCT"]] * 99}, "0 sentences.*raise max_words"),
        ({"target": [["NOUN", "_", "_"]]}, "word 2 .* no UPOS tag"),
        ({"target": [["DT", "NN", "SYM"]] * 99}, r"its tags \(DT, NN\) are not those of the rules"),
        ({"rules": {"VB": ["NN"]}}, "are not those of the rules"),
        ({"rules": {"VERB": [f"T{index}" for index in range(70)]}}, "the limit is 64"),
    ],
)
def test_induce_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        induce(**{"target": TOY_TREES, **options})


def test_small_text_and_unknown_tags_warn():
    with pytest.warns(UserWarning, match="20 sentences have 2 to 10 words.*50 are recommended"):
        induce(TOY_TREES[:20], settings=FAST_SETTINGS)
    with pytest.warns(UserWarning, match=r"neither universal nor in a rule \(CC\)"):
        induce([*TOY_TREES, ["NOUN", "cc", "NOUN"]], settings=FAST_SETTINGS)
    with pytest.warns(UserWarning, match="the rules name NUON.*did you mean NOUN"):
        induce(TOY_TREES, rules={"ROOT": ["VERB"], "VERB": ["NUON", "ADV"]}, settings=FAST_SETTINGS)


def test_absent_rule_tag_warns_without_suggestion():
    with pytest.warns(UserWarning, match="the rules name ARTICLE, which the target text lacks$"):
        induce(TOY_TREES, rules=load_rules() | {"NOUN": ["ARTICLE"]}, settings=FAST_SETTINGS)


def test_unremoved_punctuation_warns():
    with pytest.warns(UserWarning, match="PUNCT is not treated as punctuation"):
        induce(TOY_TREES, punctuation="SYM", settings=FAST_SETTINGS)
    penn_sentences = [["NN", "VB", ",", "."]] * 50
    options = {"rules": {"VB": ["NN"]}, "settings": FAST_SETTINGS}
    for tag in ("PUNCT", ".,"):
        with pytest.warns(UserWarning, match=f"no word is tagged '{tag}'; pass each"):
            induce(penn_sentences, punctuation=tag, **options)
    with warnings.catch_warnings(action="error"):
        induce(penn_sentences, punctuation=[".", ","], **options)
        induce([["NN", "VB"]] * 50, **options)
        induce([["NOUN", "VERB"]] * 50, punctuation=["PUNCT", "SYM"], settings=FAST_SETTINGS)


def test_constraints_on_absent_tags_warn():
    constraints = [
        fastparse.precedes_head("DET", 0.9, margin=0.1),
        fastparse.precedes_head("NUON", 0.5),
    ]
    with pytest.warns(fastparse.ConstraintWarning, match="'NUON'.*did you mean 'NOUN'"):
        induce(TOY_TREES, constraints=constraints, settings=FAST_SETTINGS)
    english = fastparse.constraints_from_typology("en")
    with pytest.warns(fastparse.ConstraintWarning, match="the constraints have no effect"):
        induce(
            [["NN", "VB"]] * 50, rules={"VB": ["NN"]}, constraints=english, settings=FAST_SETTINGS
        )


def test_custom_rules_support_another_tag_set():
    rules = {"root": ["vb"], "VB": ["NN"], "NN": ["DT"]}
    sentence = ["DT", "NN", "VB", "DT", "NN", "."]
    [tree] = induce([sentence] * 50, rules=rules, punctuation=".").parse([sentence]).sentences
    assert (tree.heads, tree.labels[-1]) == ([2, 3, 0, 5, 3, 3], "punct")


def test_model_for_another_tag_set_rejects_universal_tags():
    model = induce([["DT", "NN", "VB", "SYM"]] * 50, rules={"VB": ["NN"]}, settings=FAST_SETTINGS)
    with pytest.raises(ValueError, match="no tag that the model knows"):
        model.parse([["DET", "NOUN", "VERB"]])


def test_large_text_is_sampled_uniformly_in_one_pass():
    sentences = (["NOUN", "VERB"] if index < 5000 else ["VERB", "NOUN"] for index in range(10_000))
    sample = text.read_training_text(sentences, "target", Settings(max_sentences=400), ())
    assert sample.sentence_counts.total() == 400
    assert 160 < sample.sentence_counts["NOUN", "VERB"] < 240


def test_induce_rejects_too_many_arcs(monkeypatch):
    monkeypatch.setattr(text, "MAX_ARCS", 100)
    with pytest.raises(ValueError, match="lower max_words or max_sentences"):
        induce(TOY_TREES)

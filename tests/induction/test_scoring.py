"""An induced model's scores, those of punctuation included."""

import tracemalloc

import numpy as np
import pytest

import fastparse
from experiments.induction_data import remove_punctuation
from fastparse.induction import Settings, induce, punctuation
from fastparse.induction.model import MAX_BATCH_CELLS, SCORE_SCALE
from fastparse.treebank import Sentence
from fastparse.typology import load_rules
from tests.support.enumeration import is_tree
from tests.support.induction_cases import (
    FAST_SETTINGS,
    TOY_TREES,
    generate_random_tags,
    get_feature_weight,
    list_arc_features,
)


@pytest.mark.parametrize("max_batch_cells", [MAX_BATCH_CELLS, 50])
def test_scores_match_reference_features_without_punctuation(monkeypatch, max_batch_cells):
    monkeypatch.setattr("fastparse.induction.model.MAX_BATCH_CELLS", max_batch_cells)
    model = induce(generate_random_tags(300, 20), settings=Settings(max_words=14, steps=5))
    rules, sentences = load_rules(), generate_random_tags(12, 20)
    for tags, scores in zip(sentences, model.score(sentences), strict=True):
        word_tags = [tag for tag in tags if tag != "PUNCT"]
        positions = [0, *(index for index, tag in enumerate(tags, start=1) if tag != "PUNCT")]
        for dependent, head in np.ndindex(len(positions), len(positions)):
            if dependent not in (0, head):
                expected = sum(
                    get_feature_weight(model.weights, feature, model.tags)
                    for feature in list_arc_features(word_tags, head, dependent)
                )
                dependent_tags = rules.get(["ROOT", *word_tags][head], ())
                expected += 0.3 * (word_tags[dependent - 1] in dependent_tags)
                actual = scores[positions[dependent], positions[head]] / SCORE_SCALE
                assert actual == pytest.approx(expected, abs=1e-5)


def test_punctuation_has_no_dependents_and_does_not_affect_other_arcs():
    model = induce(generate_random_tags(300, 9), settings=FAST_SETTINGS)
    tag_rows = generate_random_tags(200, 15)
    stripped = model.parse([[tag for tag in tags if tag != "PUNCT"] for tags in tag_rows])
    generator = np.random.default_rng(0)
    sentences = [
        Sentence(generator.choice([*'(),"'], len(tags)).tolist(), tags=tags) for tags in tag_rows
    ]
    trees = model.parse(sentences).sentences
    for tree, scores in zip(trees, model.score(sentences), strict=True):
        if set(tree.tags) > {"PUNCT"}:  # The highest-scoring arcs of two marks never cross.
            marks = np.flatnonzero(np.array(tree.tags) == "PUNCT")
            assert (scores[marks + 1].argmax(axis=1) == np.take(tree.heads, marks)).all()
    for tree, expected, scores in zip(trees, stripped.sentences, stripped.scores, strict=True):
        assert is_tree([-1, *tree.heads], projective=True)
        if len(expected):  # Compare scores, since ties may be broken differently.
            assert "PUNCT" not in [tree.tags[head - 1] for head in tree.heads if head]
            words, heads = np.arange(1, len(scores)), remove_punctuation(tree).heads
            assert scores[words, heads].sum() == pytest.approx(scores[words, expected.heads].sum())


def test_punctuation_attaches_to_delimited_phrase_or_root(toy_model, projective):
    tags = ["PUNCT", "PRON", "VERB", "PUNCT", "PUNCT", "DET", "NOUN", "PUNCT"]
    [tree] = toy_model.parse([tags], projective=projective).sentences
    assert tree.heads == [3, 3, 0, 7, 7, 7, 3, 3]


@pytest.mark.parametrize("pair", ["()", '""', "\u201e\u201c", "\u00bb\u00ab", "\u300c\u300d", "--"])
def test_paired_punctuation_attaches_to_enclosed_phrase(toy_model, pair):
    tags = ["PRON", "VERB", "PUNCT", "DET", "NOUN", "PUNCT", "PUNCT"]
    sentence = Sentence(["a", "b", pair[0], "c", "d", pair[1], "."], tags=tags)
    closing_head = 2 if pair == "--" else 5
    assert toy_model.parse([sentence]).sentences[0].heads == [2, 0, 5, 5, 2, closing_head, 2]


def test_punctuation_next_to_paired_mark_attaches_inside_pair(toy_model):
    tags = ["PUNCT", "PUNCT", "PRON", "PUNCT", "VERB", "PUNCT", "ADV", "PUNCT", "PUNCT"]
    [tree] = toy_model.parse([Sentence([*'(,a)b"c."'], tags=tags)]).sentences
    assert tree.heads == [3, 3, 5, 3, 0, 7, 5, 7, 7]


def test_scoring_long_sentence_skips_projective_decoding(toy_model, monkeypatch):
    projective_flags = []

    def record_decode(scores, projective):
        projective_flags.append(projective)
        return fastparse.decode(scores, projective=projective)

    monkeypatch.setattr(punctuation, "decode", record_decode)
    toy_model.score([["NOUN", "PUNCT"] * 256, ["VERB", "PUNCT"] * 257])
    assert projective_flags == [True, False]


def test_peak_memory_is_proportional_to_score_matrix(toy_model):
    tags = [tag for tree in TOY_TREES for tag in tree.tags] * 2
    toy_model.score(TOY_TREES)
    tracemalloc.start()
    scores = toy_model.score([tags])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * scores[0].nbytes
    assert is_tree(fastparse.decode(scores, projective=True)[0], projective=True)


def test_parse_rejects_sentence_over_length_limit(toy_model):
    with pytest.raises(ValueError, match="the limit is 4096"):
        toy_model.parse([["NOUN"] * 4097])


@pytest.mark.parametrize("method", ["lr", "pr"])
def test_parse_enforces_constraints(toy_model, method):
    constraint = fastparse.precedes_head("ADJ", 0.05, margin=0.05)
    result = toy_model.parse(TOY_TREES, constraint, method=method).result
    assert result.ratios[0] <= 0.1 < 0.9 < result.ratios_before[0]

"""Adding an induced model's scores to another parser's."""

import pytest

import fastparse
from fastparse.induction import Guided, add_induced_guide, guidance, induce
from fastparse.induction.model import SCORE_SCALE
from fastparse.treebank import Sentence
from tests.support.induction_cases import FAST_SETTINGS, REVERSED_TAGS, TOY_TREES


def test_guide_scores_are_added_except_for_punctuation(toy_model):
    base = induce(REVERSED_TAGS, settings=FAST_SETTINGS)
    ensemble = Guided(base, toy_model, 2 * SCORE_SCALE)
    actual, base_scores, guide_scores = (
        parser.score(TOY_TREES)[0] for parser in (ensemble, base, toy_model)
    )
    guide_scores[-1] = guide_scores[:, -1] = 0
    assert actual == pytest.approx(base_scores + 2 * guide_scores, abs=1e-5)
    assert len({parser.fingerprint for parser in (base, ensemble, Guided(base, toy_model))}) == 3


def test_guide_is_induced_from_text_prefix(toy_model, monkeypatch):
    monkeypatch.setattr(guidance, "MAX_GUIDE_SENTENCES", 30)
    sentences = iter(TOY_TREES)
    expected = add_induced_guide(toy_model, TOY_TREES[:30])
    assert add_induced_guide(toy_model, sentences).fingerprint == expected.fingerprint
    assert next(sentences) is TOY_TREES[30]


def test_small_or_untagged_text_adds_no_guide(toy_model):
    assert add_induced_guide(toy_model, TOY_TREES[:9]) is toy_model
    assert add_induced_guide(toy_model, [Sentence(["a", "b"])] * 30) is toy_model


def test_unconstrained_parse_uses_unconstrained_guide(toy_model, monkeypatch):
    monkeypatch.setattr(guidance, "MAX_GUIDE_SENTENCES", 30)
    constraint = fastparse.precedes_head("ADJ", 0.05)
    constrained = add_induced_guide(toy_model, TOY_TREES, constraint)
    unconstrained = add_induced_guide(toy_model, TOY_TREES)
    assert constrained.fingerprint != unconstrained.fingerprint
    parsed = constrained.parse(TOY_TREES, constraint)
    assert parsed.unconstrained == unconstrained.parse(TOY_TREES).sentences != parsed.sentences


def test_induced_and_guided_parsers_accept_induce(toy_model):
    for parser in (toy_model, Guided(toy_model, toy_model)):
        actual = parser.parse(TOY_TREES, induce=True).scores[0]
        assert (actual == add_induced_guide(parser, TOY_TREES).score(TOY_TREES)[0]).all()
        assert (actual != parser.score(TOY_TREES)[0]).any()

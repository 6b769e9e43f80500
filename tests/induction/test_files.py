"""Model directories of induced models, and rules files."""

import json
import shutil

import pytest

import fastparse
from fastparse.induction import InducedParser, induce
from fastparse.typology import load_rules
from tests.support.induction_cases import STORED_DIRECTORY, TOY_TREES


def test_model_round_trips_through_save_and_load(toy_model, tmp_path):
    toy_model.save(tmp_path)
    loaded = InducedParser.load(tmp_path)
    assert (loaded.fingerprint, loaded.training) == (toy_model.fingerprint, toy_model.training)
    actual, expected = (model.score(TOY_TREES).batch.pack_scores() for model in (loaded, toy_model))
    assert (actual == expected).all()
    assert toy_model.fingerprint != induce(TOY_TREES[1:]).fingerprint


def test_stored_model_and_rules_load():
    model = InducedParser.load(STORED_DIRECTORY / "induced-1")
    assert model.parse([["NOUN", "VERB", "PUNCT"]]).sentences[0].heads == [2, 0, 2]
    assert load_rules(STORED_DIRECTORY / "rules-1.toml") == {"ROOT": ["VERB"], "VERB": ["NOUN"]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tags": ["NOUN"]}, "does not fit the weights"),
        ({"tags": ["NOUN", "NOUN"]}, "each once"),
        ({"punctuation": "PUNCT"}, "must be a list"),
        ({"kind": "other"}, "kind must be 'induced' or absent, got 'other'"),
        ({"kind": None}, "this model is neural"),
        ({"version": 2}, "format version is 2"),
    ],
)
def test_load_rejects_invalid_metadata(tmp_path, overrides, message):
    path = shutil.copytree(STORED_DIRECTORY / "induced-1", tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(ValueError, match=f"model.json: .*{message}"):
        InducedParser.load(path.parent)


def test_load_rules_normalizes_tags_and_merges_duplicates(tmp_path):
    content = '\ufeff[rules]\r\n verb = [" noun", "ADV",]\r\nVERB = ["NOUN"]\r\nADJ = []'
    (path := tmp_path / "rules.toml").write_bytes(content.encode())
    assert load_rules(path) == {"VERB": ["NOUN", "ADV"], "ADJ": []}
    assert fastparse.arcs(["NOUN", "ADV"], "VERB") in fastparse.universal_prior(rules=path).bonuses


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ('VERB = ["NOUN"]', r"must follow the line \[rules\]"),
        ('version = 2\n[rules]\nVERB = ["NOUN"]', "format version is 2"),
        ("[rules]", "there are no rules"),
        ("[rules]\nVERB = [NOUN]", "not valid TOML.*line 2"),
        ('[rules]\nVERB = "NOUN"', "VERB: the dependents must be a list"),
        ('[rules]\nVERB = ["NOUN,ADV"]', "'NOUN,ADV' is not one tag"),
        ('[rules]\nVERB = ["ROOT"]', "ROOT cannot be a dependent"),
    ],
)
def test_load_rules_rejects_invalid_file(tmp_path, content, message):
    (path := tmp_path / "rules.toml").write_bytes(content.encode())
    with pytest.raises(ValueError, match=f"rules.toml: .*{message}"):
        load_rules(path)

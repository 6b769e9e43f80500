"""Missing, placeholder and legacy tags, and constraints, through all parser entry points."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fastparse
from fastparse.cli import main
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.induction import InducedParser, Settings, induce
from fastparse.nn import Parser
from fastparse.streaming import parse_files
from fastparse.treebank import Sentence, evaluate, read_conllu, write_conllu

HINDI_TREES = read_conllu(SAMPLE_PATH)
COORDINATIONS = [
    Sentence(tags=["PRON", "PART", "VERB", *["PROPN", "CCONJ"] * count, "NOUN", "PUNCT"])
    for count in (1, 2, 3)
] * 20


def rename_tags(sentences, replacements):
    return [
        replace(sentence, tags=[replacements.get(tag, tag) for tag in sentence.tags])
        for sentence in sentences
    ]


def get_trees(sentences):
    return [(sentence.heads, sentence.labels) for sentence in sentences]


@pytest.fixture(scope="module")
def parser():
    return Parser.load(device="cpu")


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "replacements",
    [{"CCONJ": "CONJ"}, {"CCONJ": "conj", "PUNCT": ".", "PART": "PRT", "PROPN": "PNOUN"}],
    ids=["UD version 1", "Google"],
)
def test_legacy_tags_parse_as_upos_and_keep_their_spelling(parser, replacements):
    constraints = fastparse.constraints_from_typology("de")
    expected = get_trees(parser.parse(COORDINATIONS, constraints).sentences)
    renamed = rename_tags(COORDINATIONS, replacements)
    assert (
        get_trees(parser.parse([sentence.tags for sentence in renamed], constraints).sentences)
        == expected
    )
    write_conllu(renamed, "in")
    parse_files(parser, "in", "out", constraints)
    assert get_trees(read_conllu("out")) == expected
    tag_column = re.compile(r"(?m)^\d+\t_\t_\t(\S+)")
    assert tag_column.findall(Path("out").read_text()) == [
        tag for sentence in renamed for tag in sentence.tags
    ]


def test_stored_neural_model_with_conj_tag_uses_its_embedding(parser):
    parser.save("model")
    metadata_path = Path("model/model.json")
    metadata_path.write_text(metadata_path.read_text().replace('"CCONJ"', '"CONJ"'))
    sample = parser.parse(COORDINATIONS[:1]).sentences
    renamed, stored = rename_tags(sample, {"CCONJ": "CONJ"}), Parser.load("model", "cpu")
    np.testing.assert_array_equal(stored.score(renamed)[0], parser.score(sample)[0])
    expected = parser.adapted(sample).score(sample)[0]
    np.testing.assert_array_equal(stored.adapted(renamed).score(renamed)[0], expected)


def test_stored_induced_model_with_conj_tag_uses_its_weights():
    model = induce(COORDINATIONS, settings=Settings(steps=5))
    # Such a model also has CCONJ, from the rules, with untrained weights.
    tags = [{"CCONJ": "CONJ", "ADV": "CCONJ"}.get(tag, tag) for tag in model.tags]
    stored = InducedParser(tags, model.weights, model.bonuses, model.punctuation, {})
    scores = stored.score(rename_tags(COORDINATIONS[:1], {"CCONJ": "CONJ"}))
    np.testing.assert_array_equal(scores[0], model.score(COORDINATIONS[:1])[0])


@pytest.mark.parametrize(("tag", "retained_tag"), [("X", None), ("X", "PUNCT"), ("NOUN", "PUNCT")])
def test_placeholder_tags_warn_with_filename(parser, tag, retained_tag):
    replacements = {
        old_tag: tag
        for sentence in HINDI_TREES
        for old_tag in sentence.tags
        if old_tag != retained_tag
    }
    write_conllu(rename_tags(HINDI_TREES, replacements), "placeholders")
    message = rf"placeholders: \d+ of \d+ words have the UPOS tag {tag}, .* run a tagger"
    with pytest.warns(UserWarning, match=message):
        parser.parse(read_conllu("placeholders"))
    with pytest.warns(UserWarning, match=message):
        parse_files(parser, [SAMPLE_PATH, "placeholders", SAMPLE_PATH], "out")


@pytest.mark.parametrize(
    "command",
    [
        "parse in -l hi -q -o out",
        f"parse {SAMPLE_PATH} --sample in -q -o out",
        f"parse {SAMPLE_PATH} --sample in --no-adapt -q -o out",
        "constraints show --sample in",
        "constraints count in",
        "induce in -o model --steps 5 -q",
        "train in -o model --epochs 1 --layers 1 -q",
    ],
)
def test_commands_warn_for_few_missing_tags_and_fail_for_many(command, capsys):
    sentences = [
        Sentence(sentence.forms, sentence.tags, sentence.heads, sentence.labels)
        for sentence in HINDI_TREES * 3
    ]
    write_conllu([replace(sentence, tags=[]) for sentence in sentences], "in")
    assert main(command.split()) == 1
    assert re.search(r"in:1: .* have no UPOS tag; run a tagger", capsys.readouterr().err)
    sentences[0].tags[1] = sentences[5].tags[0] = "_"
    write_conllu(sentences, "in")
    assert main(command.split()) == 0
    expected = r"fastparse: warning: in:2: 2 of \d+ words have no UPOS tag; .*\n"
    assert re.fullmatch(expected, capsys.readouterr().err)
    if command.startswith("parse in"):
        assert [sentence.tags for sentence in read_conllu("out")] == [
            sentence.tags for sentence in sentences
        ]


def test_parse_files_rejects_one_untagged_file(parser):
    write_conllu([Sentence(sentence.forms) for sentence in HINDI_TREES], "untagged")
    with pytest.raises(ValueError, match=r"untagged: .* no UPOS tag; run a tagger"):
        parse_files(parser, [SAMPLE_PATH, "untagged", SAMPLE_PATH], "out")


def test_default_solver_satisfies_hard_constraint(parser):
    parse_files(
        parser, SAMPLE_PATH, "out", constraint := fastparse.precedes_head("NOUN", 0.6, 0.02)
    )
    trees = read_conllu("out")
    heads, tags = [sentence.heads for sentence in trees], [sentence.tags for sentence in trees]
    assert fastparse.count_ratios([constraint], heads, tags=tags) == [pytest.approx(0.6, abs=0.02)]


@pytest.mark.parametrize("method", ["pr", "lr"])
def test_constraint_warnings_propagate_through_all_entry_points(parser, method, capsys):
    cases = {
        "could not meet": [fastparse.precedes_head("NOUN", ratio, 0.01) for ratio in (0.1, 0.9)],
        "no word is tagged 'obj'": [fastparse.precedes_head("obj", 0.9)],
    }
    for message, constraints in cases.items():
        with warnings.catch_warnings(record=True, action="always") as caught:
            parser.parse(HINDI_TREES, constraints, method=method)
            parse_files(parser, SAMPLE_PATH, "out", constraints, method=method)
        assert [message in str(warning.message) for warning in caught] == [True, True]
        fastparse.save_constraints(constraints, "hard.toml")
        assert main(["parse", str(SAMPLE_PATH), "-c", "hard.toml", "--method", method, "-q"]) == 0
        assert capsys.readouterr().err.count(message) == 1


def test_punctuation_only_text_warns(parser):
    with pytest.warns(UserWarning, match="30 of 30 words have the UPOS tag PUNCT"):
        parser.parse([["PUNCT"] * 10] * 3)


@pytest.mark.parametrize("tag", ["PUNCT", "."])
def test_paper_metric_skips_both_punctuation_tags(tag):
    gold = Sentence(tags=["NOUN", "VERB", tag], heads=[2, 0, 2])
    assert evaluate([gold], [gold.with_tree([2, 0, 1])], "paper").uas == 100

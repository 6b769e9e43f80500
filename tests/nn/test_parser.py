"""`Parser` with the embedded model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fastparse
from fastparse.nn import Parser
from fastparse.treebank import Sentence, evaluate, read_conllu
from tests.support.toy_treebank import generate_toy_sentences
from tests.support.treebank_files import DATA_DIRECTORY, requires_data

ENGLISH_TAGS = ["DET", "ADJ", "NOUN", "VERB", "ADP", "DET", "NOUN", "PUNCT"]
HEAD_FINAL_SENTENCES = [
    ["PROPN", *["NOUN", "ADP"] * phrase_count, *["ADJ"] * adjective_count, "NOUN", "VERB", "PUNCT"]
    for phrase_count in range(1, 5)
    for adjective_count in range(3)
]
PREPOSITION_CONSTRAINT = fastparse.precedes("NOUN", "ADP", 0, margin=0)
TARGET_LANGUAGES = "ur hi ta tr ar he id ko cy ca fr et fi hr bg lv la da nl"


@pytest.fixture(scope="module")
def parser():
    return fastparse.Parser.load(device="cpu")


def test_imports_are_lazy():
    script = (
        "import sys, fastparse; from fastparse.nn import PRESETS, Settings;"
        "assert not {'torch', 'scipy'} & {*sys.modules};"
        "fastparse.Parser.load().parse([['NOUN']]);"
        "assert not {'torch._dynamo', 'sympy'} & {*sys.modules}"  # Each doubles the start-up time.
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_parse_returns_expected_english_tree(parser):
    sentence = Sentence(["the", "old", "cat", "sleeps", "on", "a", "mat", "."], ENGLISH_TAGS)
    [tree] = parser.parse([sentence]).sentences
    assert tree.heads == [3, 3, 4, 0, 7, 7, 4, 4]
    assert tree.labels == ["det", "amod", "nsubj", "root", "case", "det", "obl", "punct"]
    assert (tree.forms, sentence.heads) == (sentence.forms, [-1] * 8)
    from_lowercase = parser.parse(iter([tuple(tag.lower() for tag in ENGLISH_TAGS)])).sentences[0]
    assert (from_lowercase.heads, from_lowercase.tags) == (tree.heads, ENGLISH_TAGS)


def test_scores_are_log_probabilities_independent_of_batch(parser):
    sentences = [*HEAD_FINAL_SENTENCES, [], ["VERB"], ENGLISH_TAGS * 80, ENGLISH_TAGS]
    batch_word_counts = []
    scores = parser.score(sentences, progress=batch_word_counts.append)
    assert scores.tags == sentences
    assert len(batch_word_counts) > 1
    assert sum(batch_word_counts) == sum(map(len, sentences))
    for index, tags in enumerate(sentences):
        np.testing.assert_allclose(scores[index], parser.score([tags])[0], atol=1e-3)
        np.testing.assert_allclose(np.exp(scores[index][1:]).sum(1), 1, rtol=1e-5)


def test_parse_ignores_input_heads_and_labels(parser):
    gold = generate_toy_sentences(20)
    assert parser.parse(gold).sentences == parser.parse([tree.tags for tree in gold]).sentences


@pytest.mark.parametrize("single_root", [True, False])
def test_only_root_arcs_have_root_label(parser, single_root):
    rng = np.random.default_rng(0)
    sentences = [rng.choice(ENGLISH_TAGS, length).tolist() for length in rng.integers(0, 40, 200)]
    parsed = parser.parse(sentences, single_root=single_root, induce=False).sentences
    for tree in parsed:
        assert [head == 0 for head in tree.heads] == [label == "root" for label in tree.labels]
    assert (max(tree.heads.count(0) for tree in parsed) == 1) == single_root
    assert (
        parsed[-1]
        == parser.parse(sentences[-1:], single_root=single_root, induce=False).sentences[0]
    )


@pytest.mark.parametrize("options", [{"method": "lr", "projective": False}, {"mbr": True}])
def test_parse_returns_constrained_and_unconstrained_trees(parser, options):
    parsed = parser.parse(HEAD_FINAL_SENTENCES, [PREPOSITION_CONSTRAINT], **options)
    assert parsed.result.ratios_before[0] > 0.5 > parsed.result.ratios[0]
    assert [tree.heads for tree in parsed.sentences] == [
        heads[1:].tolist() for heads in parsed.result.heads
    ]
    assert parsed.unconstrained == parser.parse(HEAD_FINAL_SENTENCES, **options).sentences


@pytest.mark.parametrize("sentences", [[], [[]], [["INTJ"]]])
def test_parse_accepts_empty_and_one_word_input(parser, sentences):
    parsed = parser.parse(sentences)
    assert [tree.labels for tree in parsed.sentences] == [
        ["root"] * len(tags) for tags in sentences
    ]
    assert parsed.unconstrained == parsed.sentences


@pytest.mark.parametrize(
    ("sentences", "error", "message"),
    [
        (ENGLISH_TAGS, TypeError, "a single sentence goes in a list"),
        ("text.conllu", TypeError, "read_conllu"),
        ([[1, 2]], TypeError, "sentence 0: tags must be strings"),
        ([["DT", "NN", "NN"]], ValueError, r"3 of 3 words have no tag .* \(NN, DT\)"),
        ([Sentence(["untagged"])], ValueError, "no UPOS tag; run a tagger"),
        ([ENGLISH_TAGS, ["NOUN"] * 4097], ValueError, "4097 words; the limit is 4096"),
    ],
)
def test_parse_rejects_invalid_sentences(parser, sentences, error, message):
    with pytest.raises(error, match=message):
        parser.parse(sentences)


def test_unknown_tag_warns_and_is_parsed_from_context(parser):
    with pytest.warns(UserWarning, match=r"word 2 .* 1 of 8 words .*\(JJ\)"):
        [tree] = parser.parse([["DET", "JJ", *ENGLISH_TAGS[2:]]]).sentences
    assert tree.heads[1] == 3


def test_parse_rejects_invalid_option_before_scoring(parser):
    with pytest.raises(ValueError, match="max_passes"):
        parser.parse([ENGLISH_TAGS], progress=pytest.fail, max_passes=0)


def test_load_rejects_unavailable_device():
    with pytest.raises(ValueError, match="cannot use the device 'cuda:99'"):
        Parser.load(device="cuda:99")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_trees_match_cpu_trees(parser):
    assert (
        Parser.load(device="cuda").parse([ENGLISH_TAGS]).sentences
        == parser.parse([ENGLISH_TAGS]).sentences
    )


@requires_data
@pytest.mark.filterwarnings("ignore::fastparse.typology.TypologyWarning")
def test_embedded_model_reaches_expected_uas_on_target_languages(parser):
    scores = []
    for language in TARGET_LANGUAGES.split():
        gold = read_conllu(DATA_DIRECTORY / "ud" / language / "test.conllu.xz")
        excluded = ["hi", "ur"] if language in ("hi", "ur") else language
        constraints = fastparse.constraints_from_typology(language, exclude=excluded)
        scores.append(evaluate(gold, parser.parse(gold, constraints).sentences, "paper").uas)
    assert np.mean(scores) >= 67

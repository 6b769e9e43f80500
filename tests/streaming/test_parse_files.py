"""`parse_files` against parsing in memory: blocks, multiple files and invalid arguments."""

import gzip
import lzma
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fastparse
from fastparse.streaming import Changes
from fastparse.streaming.blocks import MAX_CELLS_PER_WORD, split_into_blocks
from fastparse.treebank import Sentence, format_conllu, read_conllu, write_conllu
from tests.support.streaming_runs import (
    CONSTRAINTS,
    SENTENCES,
    WORD_COUNT,
    parse_in_memory,
    parse_streaming,
    run_interrupted,
)
from tests.support.toy_parser import ToyParser

pytestmark = pytest.mark.usefixtures("sample_directory")


@pytest.mark.parametrize("options", [{}, {"method": "lr"}, {"mbr": True, "projective": False}])
@pytest.mark.parametrize("block_words", [1, 50, 10**6])
def test_constraints_apply_across_blocks(options, block_words):
    summary = parse_streaming(block_words=block_words, **options)
    unconstrained = parse_in_memory(constraints=(), **options)
    assert Path("out").read_bytes() == parse_in_memory(**options) != unconstrained
    assert summary[:3] == (len(SENTENCES), WORD_COUNT, 0)
    expected = ToyParser().parse(SENTENCES, CONSTRAINTS, **options).result
    assert summary.result.ratios == expected.ratios
    assert sorted(os.listdir()) == ["in", "out"]


def test_neural_parser_is_deterministic_across_thread_counts_and_streaming():
    parser, hindi = fastparse.Parser.load(device="cpu"), fastparse.constraints_from_typology("hi")
    previous_thread_count, scores = torch.get_num_threads(), []
    for thread_count in (1, 3):
        torch.set_num_threads(thread_count)
        scores.append(parser.score([*SENTENCES * 10, ["NOUN", "ADP"] * 75]).batch.pack_scores())
        assert torch.get_num_threads() == thread_count
    torch.set_num_threads(previous_thread_count)
    np.testing.assert_array_equal(*scores)
    parse_streaming(parser, constraints=hindi, block_words=WORD_COUNT)
    assert Path("out").read_bytes() == parse_in_memory(parser, constraints=hindi)


def test_neural_fingerprint_depends_on_weights():
    parser = fastparse.Parser.load(device="cpu")
    fingerprint = parser.fingerprint
    parser.network.label_biaffine.bias.data[0] += 1
    assert fastparse.Parser.load(device="cpu").fingerprint == fingerprint != parser.fingerprint


def test_blocks_are_bounded_by_word_and_cell_counts():
    sentences = [Sentence(tags=["X"] * length) for length in [400, 400, 400, 4096, *[10] * 1100]]
    blocks = split_into_blocks(sentences, 400_000 // MAX_CELLS_PER_WORD)
    assert list(map(len, blocks)) == [2, 1, 1, 500, 500, 100]


@pytest.mark.parametrize("comments", [f"# {'x' * 20_000}\n", "#\n" * 400], ids=["long", "many"])
def test_blocks_are_bounded_by_character_count(comments):
    Path("in").write_text((comments + format_conllu(Sentence(tags=["X"]))) * 6)
    assert list(map(len, split_into_blocks(read_conllu("in"), 100))) == [2, 2, 2]


def test_changes_accumulate_across_blocks():
    parsed, expected, reports = ToyParser().parse(SENTENCES, CONSTRAINTS), Changes(CONSTRAINTS), []
    expected.add_sentences(parsed.unconstrained, parsed.sentences)
    run_interrupted(report=print)
    assert parse_streaming(report=lambda _, changes: reports.append(changes)).resumed == WORD_COUNT
    [actual] = reports
    assert actual.largest_changes == expected.largest_changes
    for change in actual.largest_changes:
        assert change.after == parsed.sentences[change.sentence_number - 1]
    assert actual.word_count == WORD_COUNT
    assert actual.changed_head_count == expected.changed_head_count
    assert actual.changed_sentence_count == expected.changed_sentence_count
    assert actual.ratios_before == parsed.result.ratios_before


def test_multiple_inputs_are_written_to_one_file_or_a_directory():
    os.mkdir("texts")
    inputs = {
        "a.conllu.gz": SENTENCES[:3],
        "b.conllu": [],
        "c.conllu.xz": SENTENCES[3:],
        "d.conllu": [],
    }
    for name, sentences in inputs.items():
        write_conllu(sentences, f"texts/{name}")
    os.mkdir("texts/old.conllu")
    Path("texts/README").write_text("Not CoNLL-U.")
    parse_streaming(inputs=[f"texts/{name}" for name in inputs])
    assert Path("out").read_bytes() == parse_in_memory()
    parse_streaming(inputs="texts", output="parsed/")
    assert sorted(os.listdir("parsed")) == list(inputs)
    a, b, c, d = (Path("parsed", name).read_bytes() for name in inputs)
    assert gzip.decompress(a).count(b"\n\n") == 3
    assert (gzip.decompress(a) + lzma.decompress(c), b, d) == (parse_in_memory(), b"", b"")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["in", "sub/in"], "output": "new/"}, "both be written to new/in"),
        ({"inputs": ["bad", "sub/in"], "output": "sub"}, "sub/in is also an input"),
        ({"output": "in"}, "in is also an input"),
        ({"inputs": "-", "output": "new/"}, "standard input has no name"),
        ({"inputs": "sub"}, "this directory has no .conllu"),
        ({"inputs": ["in", "missing"]}, "No such file"),
        ({"inputs": ["in", "bad"], "output": "new/"}, "bad:1: no tabs"),
        ({"inputs": ["in", "long"]}, "long:1: the sentence is over the limit of 4096 words"),
        ({"output": ""}, "output must be a file, a directory or '-', got ''"),
        ({"work": "missing"}, "no such directory"),
        ({"block_words": 0}, "block_words must be at least 1, got 0"),
        ({"method": "other"}, "method must be"),
        ({"max_passes": 0}, "max_passes must be"),
    ],
)
def test_invalid_arguments_are_rejected_before_scoring_and_create_no_files(options, message):
    os.mkdir("sub")
    shutil.copy("in", "sub")
    Path("bad").write_text("words")
    Path("long").write_text(format_conllu(Sentence(tags=["X"] * 4097))[:-1] + "never read")
    initial_paths, parser = set(Path().rglob("*")), ToyParser()
    with pytest.raises((ValueError, OSError), match=message):
        parse_streaming(parser, **options)
    assert (set(Path().rglob("*")), parser.scored_blocks) == (initial_paths, [])


def test_all_blocks_use_one_induced_guide():
    run_interrupted()
    with pytest.warns(UserWarning, match="scoring from the start"):
        parse_streaming(induce=True)
    assert Path("out").read_bytes() == parse_in_memory(induce=True) != parse_in_memory()

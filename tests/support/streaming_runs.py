"""Calls of `parse_files` on a copy of the demo sample, named `in`, in the current directory."""

import pytest

import fastparse
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.streaming import parse_files
from fastparse.treebank import format_conllu, read_conllu
from tests.support.toy_parser import ToyParser

CONSTRAINTS = [
    fastparse.precedes_head("NOUN", 0.8, 0.05),
    fastparse.precedes("NOUN", "ADP", 0.9, 0.1),
]
SENTENCES = read_conllu(SAMPLE_PATH)
WORD_COUNT = sum(map(len, SENTENCES))


def parse_streaming(parser=None, inputs="in", output="out", constraints=CONSTRAINTS, **options):
    options = {"block_words": 50, **options}
    return parse_files(parser or ToyParser(), inputs, output, constraints, **options)


def parse_in_memory(parser=None, sentences=SENTENCES, constraints=CONSTRAINTS, **options):
    """Return the bytes that `parse_streaming` is expected to write."""
    parsed = (parser or ToyParser()).parse(sentences, constraints, **options)
    return "".join(map(format_conllu, parsed.sentences)).encode()


def run_interrupted(interrupted_step="labelling", **options):
    def raise_interrupt(step, *_):
        if step == interrupted_step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        parse_streaming(progress=raise_interrupt, **options)

"""`Parser.parse` with the embedded model, on all cores: `pytest benchmarks/test_parser.py -s`."""

import os
from pathlib import Path

import pytest

import fastparse
from fastparse.treebank import read_conllu


@pytest.mark.parametrize("language", ["en", "hi", "ca"])
def test_parse(benchmark, language):
    if "FASTPARSE_DATA" not in os.environ:
        pytest.skip("needs FASTPARSE_DATA")
    sentences = read_conllu(Path(os.environ["FASTPARSE_DATA"], "ud", language, "test.conllu.xz"))
    parser = fastparse.Parser.load(device="cpu")
    constraints = fastparse.constraints_from_typology(language)
    benchmark.pedantic(parser.parse, [sentences, constraints], rounds=5)
    speed = sum(map(len, sentences)) / benchmark.stats["min"]
    print(f"\n{language}: {speed:,.0f} words a second")

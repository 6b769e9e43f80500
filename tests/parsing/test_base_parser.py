"""The parser interface, through a subclass that implements only its abstract members."""

import pytest

import fastparse
from fastparse.parsing import BaseParser
from tests.support.toy_parser import ToyParser

SENTENCES = [["DET", "NOUN", "VERB", "NOUN"], ["NOUN", "ADP", "VERB"], ["VERB"]]


def test_subclass_must_implement_four_members():
    expected = {"fingerprint", "compute_scores", "predict_labels", "build_guided_parser"}
    assert BaseParser.__abstractmethods__ == expected


def test_parse_decodes_the_scores_of_the_subclass():
    parser = ToyParser()
    expected = fastparse.decode(parser.score(SENTENCES), projective=True)
    parsed = parser.parse(SENTENCES)
    assert [tree.heads for tree in parsed.sentences] == [heads[1:].tolist() for heads in expected]


def test_invalid_option_is_rejected_before_scoring():
    parser = ToyParser()
    with pytest.raises(ValueError, match="method"):
        parser.parse(SENTENCES, method="simplex")
    assert parser.scored_blocks == []


def test_unconstrained_trees_reuse_the_scores_without_hints():
    parser = ToyParser()
    parsed = parser.parse(SENTENCES, fastparse.precedes_head("ADP", 1.0, margin=0))
    assert parsed.result.ratios == [1.0]
    assert parsed.unconstrained == ToyParser().parse(SENTENCES).sentences
    assert len(parser.scored_blocks) == 1

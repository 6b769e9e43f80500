"""The interface and the model format that all parsers share. This package does not import torch."""

from fastparse.parsing.base_parser import DEFAULT_METHOD, DEFAULT_PROJECTIVE, BaseParser
from fastparse.parsing.inputs import Constraints, ProgressCallback, Sentences, read_sentences
from fastparse.parsing.results import Parsed, ScoredSentences

__all__ = [
    "DEFAULT_METHOD",
    "DEFAULT_PROJECTIVE",
    "BaseParser",
    "Constraints",
    "Parsed",
    "ProgressCallback",
    "ScoredSentences",
    "Sentences",
    "read_sentences",
]

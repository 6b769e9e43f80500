"""Sentences, CoNLL-U input and output, and attachment scores, without importing torch."""

from fastparse.treebank.evaluation import Evaluation, evaluate
from fastparse.treebank.reader import iter_conllu, read_conllu
from fastparse.treebank.sentence import Sentence
from fastparse.treebank.writer import format_conllu, write_conllu

__all__ = [
    "Evaluation",
    "Sentence",
    "evaluate",
    "format_conllu",
    "iter_conllu",
    "read_conllu",
    "write_conllu",
]

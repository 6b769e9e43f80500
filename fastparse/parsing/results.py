"""The results of scoring and of parsing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.solvers.result import Result
from fastparse.treebank import Sentence


class ScoredSentences(NamedTuple):
    """The result of `BaseParser.compute_scores`.

    Attributes:
        scores: The arc scores, in NumPy, with the tags.
        label_states: The input of `BaseParser.predict_labels`, in a shape that the parser chooses.
            It may be empty. It must have a numeric dtype, because `parse_files` saves it to disk.
    """

    scores: ScoredCorpus
    label_states: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Parsed:
    """The result of `BaseParser.parse`.

    Attributes:
        sentences: Copies of the input with the predicted heads and labels, for `write_conllu`.
        result: The solver's result, with each constraint's ratio before and after decoding. Its
            ratios before decoding already include the effect of any hints.
        scores: The scores that were decoded: those of `BaseParser.score`, plus any induced scores.
    """

    sentences: list[Sentence]
    result: Result
    scores: ScoredCorpus
    _parse_unconstrained: Callable[[], list[Sentence]]

    @cached_property
    def unconstrained(self) -> list[Sentence]:
        """The same sentences parsed without constraints or hints. Computed on first access."""
        return self._parse_unconstrained()

    def __repr__(self) -> str:
        return f"<Parsed: {len(self.sentences)} sentences, {self.scores.lengths.sum()} words>"

"""An ensemble of any parser and an induced model."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import islice

import numpy as np

from fastparse.arrays.ragged import Ragged
from fastparse.arrays.tags import UNIVERSAL_TAGS
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint, read_constraints
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.induction.model import InducedModel
from fastparse.induction.settings import Settings, check_number
from fastparse.induction.text import (
    MIN_SENTENCES,
    PUNCTUATION,
    TrainingText,
    collect_short_sentences,
)
from fastparse.induction.training import Trainer
from fastparse.parsing import BaseParser, Constraints, ProgressCallback, ScoredSentences
from fastparse.treebank import Sentence
from fastparse.treebank.tag_statistics import TagStatistics
from fastparse.typology.rules import resolve_rules

# Tuned on development sets, where more sentences or more steps do not improve accuracy.
DEFAULT_WEIGHT = 1.4
MAX_GUIDE_SENTENCES = 1000
GUIDE_SETTINGS = Settings(steps=30)


class Guided(BaseParser):
    """A parser whose arc scores are those of `parser` plus `weight` times those of `guide`.

    Labels, tagging, the default prior and the arcs of punctuation come only from `parser`.

    Args:
        parser: Any parser.
        guide: An `InducedParser`.
        weight: In `[0, 1000]`. It multiplies the guide's regression scores, which are one third of
            those that `guide.score` returns.

    Raises:
        ValueError: `weight` is out of range.
    """

    def __init__(
        self, parser: BaseParser, guide: InducedModel, weight: float = DEFAULT_WEIGHT
    ) -> None:
        check_number("weight", weight, 0, 1e3)
        self.parser, self.guide, self.weight = parser, guide, float(weight)

    @property
    def fingerprint(self) -> str:
        return f"{self.parser.fingerprint}+{self.weight}*{self.guide.fingerprint}"

    @property
    def prior(self) -> Prior | None:
        return self.parser.prior

    @property
    def can_tag(self) -> bool:
        return self.parser.can_tag

    @property
    def known_tags(self) -> Collection[str]:
        return self.parser.known_tags

    def __repr__(self) -> str:
        return f"<{self.parser!r} guided by {self.guide!r}>"

    def reweight_constraints(self, constraints: Sequence[Constraint]) -> Sequence[Constraint]:
        return self.parser.reweight_constraints(constraints)

    def uses_hints(self, constraints: Sequence[Constraint]) -> bool:
        return self.parser.uses_hints(constraints)

    def validate_text(self, tag_statistics: TagStatistics) -> None:
        self.parser.validate_text(tag_statistics)

    def predict_missing_tags(
        self, sentences: list[Sentence]
    ) -> AbstractContextManager[list[Sentence]]:
        return self.parser.predict_missing_tags(sentences)

    def build_guided_parser(
        self, sentences: Iterable[Sentence], constraints: Sequence[Constraint]
    ) -> BaseParser:
        return add_induced_guide(self, sentences, constraints)

    def compute_scores(
        self,
        sentences: Sequence[Sentence],
        constraints: Sequence[Constraint],
        progress: ProgressCallback,
    ) -> ScoredSentences:
        scores, label_states = self.parser.compute_scores(sentences, constraints, progress)
        packed, lengths = np.asarray(scores.batch.pack_scores()), scores.lengths
        del scores
        self._select_guide(constraints).add_scores(packed, sentences, self.weight)
        tags = [sentence.tags for sentence in sentences]
        return ScoredSentences(ScoredCorpus.from_packed(packed, lengths, tags=tags), label_states)

    def predict_labels(
        self, sentences: Sequence[Sentence], label_states: np.ndarray, heads: Ragged
    ) -> Sequence[str | None]:
        return self.parser.predict_labels(sentences, label_states, heads)

    def _select_guide(self, constraints: Sequence[Constraint]) -> InducedModel:
        return self.guide


class _TextGuidedParser(Guided):
    """Its guide is trained under the constraints, so an unconstrained parse needs a second one."""

    def __init__(
        self, parser: BaseParser, text: TrainingText, constraints: Sequence[Constraint]
    ) -> None:
        super().__init__(parser, _train_guide(text, constraints))
        self.text = text

    def uses_hints(self, constraints: Sequence[Constraint]) -> bool:
        return bool(constraints)

    def _select_guide(self, constraints: Sequence[Constraint]) -> InducedModel:
        if constraints or not self.guide.training["constraints"]:
            return self.guide
        return self._unconstrained_guide

    @cached_property
    def _unconstrained_guide(self) -> InducedModel:
        return _train_guide(self.text, ())


def add_induced_guide(
    parser: BaseParser, sentences: Iterable[Sentence], constraints: Constraints = ()
) -> BaseParser:
    """Induce a model from a text in 30 steps, and add its scores to those of a parser.

    This is what `parse(..., induce=True)` does.

    Args:
        parser: Any parser.
        sentences: The text. Only the first 1,000 sentences are consumed, and of those only the
            ones with universal tags are used.
        constraints: Constraints on the trees in induction.

    Returns:
        A `Guided` with the default weight, or `parser` itself if fewer than 10 of those sentences
        have 2 to 10 words, excluding punctuation.
    """
    prefix = islice(sentences, MAX_GUIDE_SENTENCES)
    usable = (sentence for sentence in prefix if UNIVERSAL_TAGS.issuperset(sentence.tags))
    text = collect_short_sentences(usable, "the text", GUIDE_SETTINGS, PUNCTUATION)
    if text.multiword_sentence_count < MIN_SENTENCES:
        return parser
    return _TextGuidedParser(parser, text, read_constraints(constraints))


def _train_guide(text: TrainingText, constraints: Sequence[Constraint]) -> InducedModel:
    trainer = Trainer([text], resolve_rules(None), PUNCTUATION, GUIDE_SETTINGS)
    return trainer.train_models([text], constraints=constraints)[0]

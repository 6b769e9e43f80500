"""All methods of training on English and one other language, with fixed settings."""

import functools
import random
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from experiments.induction_data import AttachmentCounts, Language
from fastparse.induction import InducedParser, Settings
from fastparse.induction.model import InducedModel
from fastparse.induction.objective import Objective
from fastparse.induction.settings import Regularizer
from fastparse.induction.text import PUNCTUATION, collect_short_sentences
from fastparse.induction.training import Trainer
from fastparse.typology import load_rules


@dataclass(frozen=True)
class TrainingSetup:
    settings: Settings = field(default_factory=Settings)
    equalize_word_counts: bool = (
        False  # English is truncated to the other language's number of words.
    )
    weight_by_word_count: bool = (
        False  # A language's weight is its word count, as in a sum over sentences.
    )
    constrained: bool = False


class Method(NamedTuple):
    mode: str  # Or "monolingual".
    regularizer: Regularizer | None = None
    coupling: float = 0.0


MONOLINGUAL = Method("monolingual")


class LanguagePair:
    def __init__(self, english: Language, other: Language, setup: TrainingSetup) -> None:
        self.languages, self.setup, source = (other, english), setup, english.short_sentences
        if setup.equalize_word_counts:
            source = random.Random(0).sample(source, len(source))
            cumulative_lengths = np.cumsum(list(map(len, source)))
            source = source[
                : np.searchsorted(cumulative_lengths, sum(map(len, other.short_sentences))) + 1
            ]
        self.texts = [
            collect_short_sentences(tags, "", setup.settings, PUNCTUATION)
            for tags in (other.short_sentences, source)
        ]
        self.trainer = Trainer(self.texts, load_rules(), PUNCTUATION, setup.settings)
        self.constraints = other.constraints if setup.constrained else ()
        self._counts_cache: dict[tuple[Method, str, bool], AttachmentCounts] = {}

    def evaluate(self, method: Method, split: str, *, english: bool = False) -> AttachmentCounts:
        if (method, split, english) not in self._counts_cache:
            parser = InducedParser.from_model(self.train_models(method)[-english])
            for split_name in ("dev", "test"):  # Models are too large to cache until selection.
                gold = self.languages[english].load_gold(split_name)
                self._counts_cache[method, split_name, english] = gold.evaluate_parser(parser)
        return self._counts_cache[method, split, english]

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def train_models(self, method: Method) -> list[InducedModel]:
        """The other language's model first, and English's last."""
        train, ridge = self.trainer.train_models, self.setup.settings.ridge
        word_counts = tuple(text.word_count for text in self.texts)
        match method.mode:
            case "monolingual":
                return [*train(self.texts[:1], None, self.constraints), self._english_model]
            case "direct":
                return [self._english_model]
            case "combined":
                return train(
                    self.texts, Objective.create_combined(ridge, word_counts), self.constraints
                )
        language_weights = tuple(
            2 * count / sum(word_counts) if self.setup.weight_by_word_count else 1
            for count in word_counts
        )
        objective = Objective.create_separate(ridge, language_weights).add_coupling(
            method.regularizer, method.coupling
        )
        fixed = self._english_model if method.mode == "transfer" else None
        return train(self.texts, objective, self.constraints, fixed)

    @functools.cached_property
    def _english_model(self) -> InducedModel:
        return self.trainer.train_models(self.texts[1:])[0]

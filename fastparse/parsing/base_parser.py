"""The base class of all parsers: from tagged sentences to labelled trees."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Unpack

import numpy as np

from fastparse.arrays.ragged import Ragged
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint, read_constraints
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.parsing.inputs import Constraints, ProgressCallback, Sentences, read_sentences
from fastparse.parsing.results import Parsed, ScoredSentences
from fastparse.solvers.config import Method, SolverOptions, resolve_solver_config
from fastparse.solvers.constrained import constrained_decode
from fastparse.treebank import Sentence
from fastparse.treebank.sentence import TAG_SUBSTITUTES
from fastparse.treebank.tag_statistics import TagStatistics

DEFAULT_METHOD: Method = "pr"
"""A parser's default `method`: the most accurate on development sets and on short inputs."""
DEFAULT_PROJECTIVE = True
"""A parser's default for `projective`."""


class BaseParser(ABC):
    """The interface of `fastparse.Parser` and of the parsers in `fastparse.induction`.

    Applications call `score`, `parse` and `adapted`. The other methods are the steps of `parse`,
    which `fastparse.streaming.parse_files` runs one block of sentences at a time.

    A subclass implements `fingerprint`, `compute_scores`, `predict_labels` and
    `build_guided_parser`. The other methods have defaults.
    """

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A string that differs between any two parsers whose scores or labels may differ."""

    @property
    def prior(self) -> Prior | None:
        """The default `prior` of `parse`."""
        return None

    @property
    def can_tag(self) -> bool:
        """Whether the parser predicts missing tags (`_`)."""
        return False

    @property
    def induces(self) -> bool:
        """The default `induce` of `parse`."""
        return False

    @property
    def known_tags(self) -> Collection[str]:
        """The model's tag vocabulary."""
        return ()

    def score(
        self, sentences: Sentences, constraints: Constraints = (), progress: ProgressCallback = None
    ) -> ScoredCorpus:
        """Score every arc of every sentence.

        Args:
            sentences: `Sentence` objects or lists of UPOS tags. Heads and labels are ignored.
            constraints: Used only as word-order hints, by a model that was trained with hints.
            progress: Called with the word count of each batch that has been scored.

        Returns:
            A NumPy corpus with tags. A sentence of n words has an `[n + 1, n + 1]` matrix, indexed
            `[dependent, head]`. The neural parser's scores are log-probabilities of heads.

        Raises:
            TypeError: `sentences` is a path or a single sentence, or a tag is not a string.
            ValueError: A sentence has more than 4,096 words, or most words have no tag or one
                that is neither universal nor in the model. Fewer such words cause a warning.
        """
        with self.predict_missing_tags(self.prepare_sentences(sentences)) as tagged:
            return self.compute_scores(tagged, read_constraints(constraints), progress).scores

    def parse(
        self,
        sentences: Sentences,
        constraints: Constraints = (),
        progress: ProgressCallback = None,
        *,
        induce: bool | None = None,
        **options: Unpack[SolverOptions],
    ) -> Parsed:
        """Score the sentences, decode them under the constraints, and label the trees.

        Args:
            sentences: `Sentence` objects or lists of UPOS tags. Heads and labels are ignored.
            constraints: They apply to all the sentences together, so pass a corpus in one call.
            progress: Called with the word count of each batch that has been scored.
            induce: Add the scores of a model induced from the first 1,000 sentences. The default
                is `induces`. Without it, a sentence's scores do not depend on the rest of the text.
            **options: Those of `fastparse.constrained_decode`, with the defaults `method="pr"`,
                `projective=True` and `prior=self.prior`.

        Returns:
            The labelled trees, the solver's result and the scores.

        Raises:
            TypeError: An option is unknown, or as for `score`.
            ValueError: An option or a constraint is invalid, or as for `score`.
        """
        input_constraints = read_constraints(constraints)
        constraints, options = self.resolve_options(input_constraints, options)
        prepared = self.prepare_sentences(sentences)
        parser = self
        if self.induces if induce is None else induce:
            parser = self.build_guided_parser(prepared, input_constraints)
        with self.predict_missing_tags(prepared) as tagged:
            return parser.parse_prepared(tagged, constraints, progress, **options)

    def adapted(self, sample: Sentences, constraints: Constraints = ()) -> "BaseParser":
        """Fine-tune a copy of the parser on a few trees.

        Args:
            sample: Complete or partial trees.
            constraints: Those that the copy will parse with.

        Returns:
            The copy, or this parser if it does not support fine-tuning.
        """
        return self

    def resolve_options(
        self, constraints: Constraints, options: SolverOptions
    ) -> tuple[Sequence[Constraint], SolverOptions]:
        """Apply the parser's defaults and validate the options, before any scoring.

        Args:
            constraints: The caller's constraints.
            options: Keyword arguments of `fastparse.constrained_decode`.

        Returns:
            The constraints and the options for the solver.

        Raises:
            TypeError: An option is unknown.
            ValueError: An option or a constraint is invalid.
        """
        constraints = self.reweight_constraints(read_constraints(constraints))
        resolved = SolverOptions(
            method=DEFAULT_METHOD, projective=DEFAULT_PROJECTIVE, prior=self.prior
        )
        resolved.update(options)
        resolve_solver_config(constraints, **resolved)
        return constraints, resolved

    def reweight_constraints(self, constraints: Sequence[Constraint]) -> Sequence[Constraint]:
        """Adjust the strengths of constraints that the model also receives as hints.

        Args:
            constraints: The caller's constraints.

        Returns:
            The constraints for the solver. By default they are unchanged.
        """
        return constraints

    def uses_hints(self, constraints: Sequence[Constraint]) -> bool:
        """Test whether constraints change the result of `compute_scores`.

        Args:
            constraints: The constraints to test.

        Returns:
            True if a parse without them needs new scores.
        """
        return False

    def prepare_sentences(self, sentences: Sentences) -> list[Sentence]:
        """Apply `read_sentences`, `substitute_tags` and `validate_text`.

        Args:
            sentences: `Sentence` objects or lists of tags.

        Returns:
            The input of `predict_missing_tags`.

        Raises:
            TypeError: As for `score`.
            ValueError: As for `score`.
        """
        prepared = self.substitute_tags(read_sentences(sentences))
        self.validate_text(TagStatistics(prepared))
        return prepared

    def substitute_tags(self, sentences: list[Sentence]) -> list[Sentence]:
        """Replace `.`, `PRT` and `PNOUN` by their UPOS equivalents, if the model has only those.

        Args:
            sentences: Sentences with normalized tags.

        Returns:
            The sentences, copied if a tag changes.
        """
        known_tags = self.known_tags
        substitutes = {
            tag: substitute
            for tag, substitute in TAG_SUBSTITUTES.items()
            if tag not in known_tags and substitute in known_tags
        }
        return [
            sentence
            if substitutes.keys().isdisjoint(sentence.tags)
            else replace(sentence, tags=[substitutes.get(tag, tag) for tag in sentence.tags])
            for sentence in sentences
        ]

    def validate_text(self, tag_statistics: TagStatistics) -> None:  # noqa: B027
        """Reject a text that the model cannot parse, or warn about it, before any scoring.

        Args:
            tag_statistics: Of the entire text.

        Raises:
            ValueError: The text does not match the model. By default every text is accepted.
        """

    def predict_missing_tags(
        self, sentences: list[Sentence]
    ) -> AbstractContextManager[list[Sentence]]:
        """Replace each `_` tag by a predicted one, if `can_tag` is true.

        Args:
            sentences: Prepared sentences.

        Returns:
            A context manager that yields the tagged sentences. Score them inside it, because the
            parser may cache encoder states until it exits.
        """
        return nullcontext(sentences)

    @abstractmethod
    def build_guided_parser(
        self, sentences: Iterable[Sentence], constraints: Sequence[Constraint]
    ) -> "BaseParser":
        """Build the parser for `induce=True`, usually with `induction.add_induced_guide`.

        Args:
            sentences: The prepared text. Only its first sentences are consumed.
            constraints: The caller's constraints, before `reweight_constraints`.

        Returns:
            A parser that adds the scores of a model induced from `sentences` to this one's.
        """

    @abstractmethod
    def compute_scores(
        self,
        sentences: Sequence[Sentence],
        constraints: Sequence[Constraint],
        progress: ProgressCallback,
    ) -> ScoredSentences:
        """Score sentences without validating them. The thread count must not affect the result.

        Args:
            sentences: Prepared and tagged sentences.
            constraints: The source of any hints.
            progress: Called with the word count of each batch that has been scored.

        Returns:
            The arc scores, and the states for `predict_labels`.
        """

    @abstractmethod
    def predict_labels(
        self, sentences: Sequence[Sentence], label_states: np.ndarray, heads: Ragged
    ) -> Sequence[str | None]:
        """Label the arcs of decoded trees.

        Args:
            sentences: The sentences that were scored.
            label_states: From `compute_scores`.
            heads: One `[n + 1]` row per sentence of n words, with ROOT at position 0.

        Returns:
            One label per entry of `heads.values`. The labels at ROOT positions are ignored.
        """

    def build_trees(
        self, sentences: Sequence[Sentence], label_states: np.ndarray, heads: Ragged
    ) -> list[Sentence]:
        """Attach decoded heads and predicted labels to sentences.

        Args:
            sentences: The sentences that were scored.
            label_states: From `compute_scores`.
            heads: One `[n + 1]` row per sentence of n words, with ROOT at position 0.

        Returns:
            Copies of the sentences with heads and labels.
        """
        packed_heads = heads.values.tolist()
        labels = self.predict_labels(sentences, label_states, heads)
        return [
            sentence.with_tree(packed_heads[start + 1 : end], labels[start + 1 : end])
            for sentence, (start, end) in zip(
                sentences, pairwise(heads.row_splits.tolist()), strict=True
            )
        ]

    def parse_prepared(
        self,
        sentences: list[Sentence],
        constraints: Sequence[Constraint] = (),
        progress: ProgressCallback = None,
        **options: Unpack[SolverOptions],
    ) -> Parsed:
        """Score, decode and label, without validation, induction or the parser's default options.

        Args:
            sentences: Prepared and tagged sentences.
            constraints: The constraints for the solver.
            progress: Called with the word count of each batch that has been scored.
            **options: Those of `fastparse.constrained_decode`, with that function's defaults.

        Returns:
            As for `parse`.
        """
        scored = self.compute_scores(sentences, constraints, progress)
        result = constrained_decode(scored.scores, constraints, **options)

        def parse_unconstrained() -> list[Sentence]:
            with self.predict_missing_tags(sentences):
                return self.parse_unconstrained(sentences, scored, constraints, **options)

        trees = self.build_trees(sentences, scored.label_states, result.heads)
        return Parsed(trees, result, scored.scores, parse_unconstrained)

    def parse_unconstrained(
        self,
        sentences: Sequence[Sentence],
        scored: ScoredSentences,
        constraints: Sequence[Constraint],
        **options: Unpack[SolverOptions],
    ) -> list[Sentence]:
        """Parse without constraints, and reuse the scores unless they depend on the constraints.

        Args:
            sentences: Prepared and tagged sentences.
            scored: The result of `compute_scores` for `sentences` and `constraints`.
            constraints: Those that `scored` was computed with.
            **options: Those of `fastparse.constrained_decode`.

        Returns:
            Copies of the sentences with heads and labels.
        """
        if self.uses_hints(constraints):
            scored = self.compute_scores(sentences, (), None)
        heads = constrained_decode(scored.scores, (), **options).heads
        return self.build_trees(sentences, scored.label_states, heads)

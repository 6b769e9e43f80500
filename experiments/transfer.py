"""One parser on one target language, under each of the paper's sets of constraints."""

import functools
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

import fastparse
from experiments.treebanks import Treebanks
from fastparse import Constraint, ScoredCorpus
from fastparse.solvers.config import Method, Schedule
from fastparse.treebank import Sentence, evaluate, read_conllu
from fastparse.typology import (
    TEMPLATES,
    TypologyWarning,
    constraints_from_treebank,
    constraints_from_typology,
)

type Scorer = Callable[[list[Sentence]], ScoredCorpus]

ORACLE_MARGIN = 0.01
# The paper states this margin for C2 and C3, and none for C1. Of six from 0.01 to 0.125, it is also
# the best for the paper's LR on the development sets.
C1_MARGIN = 0.125


class TransferExperiment:
    def __init__(self, treebanks: Treebanks, language: str, score: Scorer) -> None:
        self.language = language
        self.gold = read_conllu(treebanks.find_split(language, "test"))
        self.scores = score(self.gold)
        self.has_held_out_sample = treebanks.find_sample(language) != treebanks.find_split(
            language, "test"
        )
        self.sample = read_conllu(treebanks.find_sample(language))
        self.oracle = constraints_from_treebank(self.sample, preset="paper", margin=ORACLE_MARGIN)
        self._uas_cache: dict[tuple, float] = {}

    @functools.cached_property
    def baseline_trees(self) -> list[Sentence]:
        return self._build_trees(fastparse.decode(self.scores))

    @functools.cached_property
    def baseline(self) -> float:
        return evaluate(self.gold, self.baseline_trees, "paper").uas

    @functools.cached_property
    def coverage(self) -> list[float]:
        return count_template_ratios(
            self.gold,
            [Constraint(template.denominator, fastparse.arcs()) for template in TEMPLATES],
        )

    def compute_uas(
        self, constraints: Iterable[Constraint], method: Method = "lr", schedule: Schedule = "paper"
    ) -> float:
        """Decode projectively, as the paper does with every set of constraints."""
        key = (constraints := tuple(constraints)), method, schedule
        if key not in self._uas_cache:
            with warnings.catch_warnings():  # The paper takes the trees of its last step.
                warnings.simplefilter("ignore", fastparse.ConstraintWarning)
                result = fastparse.constrained_decode(
                    self.scores, constraints, method=method, schedule=schedule, projective=True
                )
            self._uas_cache[key] = evaluate(self.gold, self._build_trees(result.heads), "paper").uas
        return self._uas_cache[key]

    def build_wals_constraints(self, exclude: Iterable[str] = ()) -> list[Constraint]:
        """Return the paper's constraints. C1 is predicted without the language's treebank."""
        c1, *binary_constraints = constraints_from_typology(
            self.language, exclude=[self.language, *exclude], preset="paper", guess_missing=True
        )
        return [replace(c1, margin=C1_MARGIN), *binary_constraints]

    def build_default_wals_constraints(self) -> list[Constraint]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TypologyWarning)
            return constraints_from_typology(self.language, preset="paper", exclude=self.language)

    def build_hard_wals_constraints(self) -> list[Constraint]:
        """A dominant order of adpositions or adjectives allows no exception."""
        c1, *binary_constraints = self.build_wals_constraints()
        return [c1] + [
            constraint
            if constraint.ratio == 0.5
            else replace(constraint, ratio=round(constraint.ratio), margin=0)
            for constraint in binary_constraints
        ]

    def build_sampled_constraints(self, arc_count: int, seed: int) -> list[Constraint]:
        """Count ratios on the arcs of `arc_count` random nouns, adpositions and adjectives."""
        words = [
            (sentence_index, word)
            for sentence_index, sentence in enumerate(self.sample)
            for word, tag in enumerate(sentence.tags)
            if tag in ("NOUN", "ADP", "ADJ")
        ]
        partial_trees: dict[int, Sentence] = {}
        for sentence_index, word in random.Random(seed).sample(words, min(arc_count, len(words))):
            tree = self.sample[sentence_index]
            partial_trees.setdefault(sentence_index, Sentence(tags=tree.tags)).heads[word] = (
                tree.heads[word]
            )
        return constraints_from_treebank(partial_trees.values(), preset="paper")

    def compute_ratio_gap(self, source: "TransferExperiment") -> float:
        """The distance between two languages' oracle ratios, averaged with coverage as weight."""
        pairs = zip(self.coverage, self.oracle, source.oracle, strict=True)
        distance = sum(weight * abs(first.ratio - second.ratio) for weight, first, second in pairs)
        return distance / sum(self.coverage)

    def _build_trees(self, heads: Sequence[np.ndarray]) -> list[Sentence]:
        return [
            tree.with_tree(row[1:].tolist()) for tree, row in zip(self.gold, heads, strict=True)
        ]


def count_template_ratios(
    trees: list[Sentence], templates: Iterable[Constraint] = TEMPLATES
) -> list[float]:
    heads, tags = [tree.heads for tree in trees], [tree.tags for tree in trees]
    return [ratio or 0.0 for ratio in fastparse.count_ratios(templates, heads, tags=tags)]

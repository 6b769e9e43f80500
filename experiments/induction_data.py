"""Languages for experiments on grammar induction, and a paired bootstrap over their sentences."""

import functools
from collections.abc import Sequence

import numpy as np

import fastparse
from experiments.treebanks import Treebanks
from fastparse.arrays.ragged import compute_row_splits
from fastparse.induction import InducedParser
from fastparse.parsing import DEFAULT_METHOD, DEFAULT_PROJECTIVE
from fastparse.treebank import Sentence, iter_conllu

MAX_SHORT_LENGTH = 10
RESAMPLE_COUNT = 2000


def remove_punctuation(tree: Sentence) -> Sentence:
    """Reattach each dependent of a punctuation mark to its nearest ancestor that is not one."""
    retained = [word for word, tag in enumerate(tree.tags, start=1) if tag != "PUNCT"]
    new_positions = {word: position for position, word in enumerate([0, *retained])}

    def find_head(word: int) -> int:
        while (word := tree.heads[word - 1]) not in new_positions:
            pass
        return new_positions[word]

    tree.check_acyclic()
    return Sentence(
        tags=[tree.tags[word - 1] for word in retained], heads=list(map(find_head, retained))
    )


class GoldTrees:
    """Trees without their punctuation."""

    def __init__(self, trees: Sequence[Sentence]) -> None:
        self.trees = [tree for tree in map(remove_punctuation, trees) if len(tree)]
        self.lengths = np.array([len(tree) for tree in self.trees])
        self.heads = np.array([head for tree in self.trees for head in tree.heads])

    def evaluate_parser(
        self, parser: InducedParser, constraints: Sequence = ()
    ) -> "AttachmentCounts":
        """Evaluate the trees that `parser.parse` would return."""
        scores, options = (
            parser.score(self.trees),
            {"method": DEFAULT_METHOD, "projective": DEFAULT_PROJECTIVE},
        )
        return self.evaluate_heads(
            fastparse.constrained_decode(scores, constraints, **options).heads.values
        )

    def evaluate_heads(self, heads: np.ndarray) -> "AttachmentCounts":
        """`heads` has -1 at each ROOT position."""
        correct_counts = (heads[heads >= 0] == self.heads).astype(np.int64)
        return AttachmentCounts(
            np.add.reduceat(correct_counts, compute_row_splits(self.lengths)[:-1]), self.lengths
        )


class AttachmentCounts:
    """Per sentence, the number of words with the correct head, and of all scored words."""

    def __init__(self, correct_counts: np.ndarray, word_counts: np.ndarray) -> None:
        self.correct_counts, self.word_counts = correct_counts, word_counts

    @property
    def short(self) -> "AttachmentCounts":
        return AttachmentCounts(
            self.correct_counts[self.word_counts <= MAX_SHORT_LENGTH],
            self.word_counts[self.word_counts <= MAX_SHORT_LENGTH],
        )

    @property
    def accuracy(self) -> float:
        return 100 * self.correct_counts.sum() / self.word_counts.sum()


class Language:
    """Induction uses the tags of the training set, or else those of the development set."""

    def __init__(self, treebanks: Treebanks, code: str) -> None:
        self.treebanks, self.code = treebanks, code
        for split in ("dev", "test"):
            treebanks.find_split(code, split)  # Fail before any training.
        trees = iter_conllu(treebanks.find_split(code, "train", "dev"), heads=False)
        tag_rows = ([tag for tag in tree.tags if tag != "PUNCT"] for tree in trees)
        self.short_sentences = [tags for tags in tag_rows if 0 < len(tags) <= MAX_SHORT_LENGTH]

    @functools.cache  # noqa: B019
    def load_gold(self, split: str) -> GoldTrees:
        return GoldTrees(list(iter_conllu(self.treebanks.find_split(self.code, split))))

    @functools.cached_property
    def constraints(self) -> list[fastparse.Constraint]:
        return fastparse.constraints_from_typology(self.code, exclude=self.code)


def compute_mean_accuracy(results: Sequence[AttachmentCounts]) -> float:
    return float(np.mean([counts.accuracy for counts in results]))


def format_bootstrap_gain(
    before: Sequence[AttachmentCounts], after: Sequence[AttachmentCounts]
) -> str:
    """The gain in the mean over languages, its 95% interval and its two-sided p.

    Each language's sentences are drawn with replacement, the same ones for both systems.
    """
    random, gains = np.random.default_rng(0), np.zeros(RESAMPLE_COUNT)
    for old, new in zip(before, after, strict=True):
        indices = random.integers(len(old.word_counts), size=(RESAMPLE_COUNT, len(old.word_counts)))
        gains += (new.correct_counts - old.correct_counts)[indices].sum(axis=1) / old.word_counts[
            indices
        ].sum(axis=1)
    gains *= 100 / len(before)
    gain = compute_mean_accuracy(after) - compute_mean_accuracy(before)
    low, high = np.percentile(gains, [2.5, 97.5])
    p = min(2 * (1 + min((gains <= 0).sum(), (gains >= 0).sum())) / (1 + RESAMPLE_COUNT), 1)
    return f"{gain:+.2f} [{low:+.2f}, {high:+.2f}], p = {p:.3f}"

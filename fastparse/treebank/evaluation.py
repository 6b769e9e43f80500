"""Attachment scores of predicted trees against gold trees over the same words."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from fastparse.treebank.sentence import Sentence

UNSCORED_TAGS = {"official": (), "paper": ("PUNCT", ".", "SYM")}


@dataclass(frozen=True)
class Evaluation:
    """The word counts from which UAS and LAS are computed. `str()` formats both scores.

    Attributes:
        words: The number of scored words.
        attached: The number of scored words with the correct head.
        labelled: The number of scored words with the correct head and label.
        unlabelled: The number of scored words without a gold label, which LAS excludes.
    """

    # The field names are keys in the output of `fastparse evaluate --json`.
    words: int
    attached: int
    labelled: int
    unlabelled: int = 0

    @property
    def uas(self) -> float:
        """The unlabelled attachment score, as a percentage."""
        return 100 * (self.attached / self.words)

    @property
    def las(self) -> float | None:
        """The labelled attachment score, as a percentage, or `None` if no word has a gold label."""
        word_count = self.words - self.unlabelled
        return 100 * (self.labelled / word_count) if word_count else None

    def __str__(self) -> str:
        if self.las is None:
            return f"UAS {self.uas:.2f}  LAS not available  ({self.words:,} words, no gold labels)"
        subset = f", {self.words - self.unlabelled:,} with a gold label" if self.unlabelled else ""
        return f"UAS {self.uas:.2f}  LAS {self.las:.2f}  ({self.words:,} words{subset})"


def evaluate(
    gold: Iterable[Sentence],
    predicted: Iterable[Sentence],
    metric: Literal["official", "paper"] = "official",
    *,
    single_root: bool = True,
) -> Evaluation:
    """Compute attachment scores over the words that have a gold head.

    Label subtypes (`nmod:poss`) are ignored. The inputs are consumed one sentence at a time.
    Unlike `udeval`, this function does not align different tokenizations.

    Args:
        gold: The reference sentences. Their trees may be partial or unlabelled.
        predicted: The same sentences in the same order, with predicted trees.
        metric: `"official"` scores every word, as the CoNLL 2018 shared task's `udeval` does.
            `"paper"` excludes the words whose gold tag is `PUNCT`, `.` or `SYM`.
        single_root: Whether to reject a tree with several roots.

    Returns:
        The counts, with `uas` and `las`.

    Raises:
        ValueError: `metric` is unknown; the inputs have different words; a tree has a cycle, or
            several roots with `single_root`; a scored word has no predicted head, or no gold tag
            with `metric="paper"`; or no word is scored. The message has the file and line.
    """
    if metric not in UNSCORED_TAGS:
        raise ValueError(f'metric must be "official" or "paper", got {metric!r}')
    unscored_tags = UNSCORED_TAGS[metric]
    word_count = correct_head_count = correct_label_count = unlabelled_count = 0
    for number, (gold_tree, predicted_tree) in enumerate(zip_longest(gold, predicted), start=1):
        _check_same_words(number, gold_tree, predicted_tree)
        for tree in (gold_tree, predicted_tree):
            tree.check_acyclic()
            if single_root:
                tree.check_single_root()
        for index, gold_head in enumerate(gold_tree.heads):
            if gold_head < 0 or gold_tree.tags[index] in unscored_tags:
                continue
            if predicted_tree.heads[index] < 0:
                location = predicted_tree.locate_word(index)
                raise ValueError(f"{location}: the predicted word has no HEAD")
            if unscored_tags and gold_tree.tags[index] == "_":
                location = gold_tree.locate_word(index)
                raise ValueError(f"{location}: metric {metric!r} requires gold UPOS tags, got '_'")
            word_count += 1
            correct_head_count += (is_head_correct := predicted_tree.heads[index] == gold_head)
            if (gold_label := gold_tree.labels[index]) in (None, "", "_"):
                unlabelled_count += 1
            elif is_head_correct:
                predicted_label = predicted_tree.labels[index]
                correct_label_count += _strip_subtype(gold_label) == _strip_subtype(predicted_label)
    if not word_count:
        raise ValueError(f"nothing to score: no gold word that metric {metric!r} counts has a HEAD")
    return Evaluation(word_count, correct_head_count, correct_label_count, unlabelled_count)


def _strip_subtype(label: str | None) -> str | None:
    return label and label.partition(":")[0]


def _check_same_words(number: int, gold: Sentence | None, predicted: Sentence | None) -> None:
    if gold is None or predicted is None:
        unmatched, shorter_text = (predicted, "gold") if gold is None else (gold, "predicted")
        assert unmatched is not None
        raise ValueError(
            f"{unmatched.locate_word()}: the {shorter_text} text ends before this sentence"
            f" ({number})"
        )
    if gold.forms == predicted.forms:
        return
    for index, forms in enumerate(zip(gold.forms, predicted.forms, strict=False)):
        if "_" not in forms and _normalize_form(forms[0]) != _normalize_form(forms[1]):
            raise ValueError(
                f"{predicted.locate_word(index)}: the word is {forms[1]!r}, but {forms[0]!r} at "
                f"{gold.locate_word(index)}; both texts must have the same words"
            )
    if len(gold) != len(predicted):
        raise ValueError(
            f"{predicted.locate_word()}: sentence {number} has {len(predicted)} words, but"
            f" {len(gold)} at {gold.locate_word()}; both texts must have the same words"
        )


def _normalize_form(form: str) -> str:
    return unicodedata.normalize("NFC", "".join(form.split()))

"""The training data of induction: the tags of short sentences, without punctuation."""

import os
import random
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.types import IntArray
from fastparse.induction.settings import Settings
from fastparse.parsing.inputs import Sentences, read_sentences, read_tags
from fastparse.storage import PathLike
from fastparse.treebank import Sentence, iter_conllu
from fastparse.treebank.streams import get_display_name
from fastparse.treebank.tag_statistics import check_missing_tags

# Of sentences with at least two words. Fewer cause an error and a warning, respectively.
MIN_SENTENCES = 10
RECOMMENDED_SENTENCES = 50
MAX_TAGS = 64
MAX_ARCS = 20_000_000  # Training needs about 300 bytes per arc.
PUNCTUATION = ("PUNCT",)

type TextSource = PathLike | Sentences


@dataclass(frozen=True)
class TrainingText:
    name: str  # For messages.
    # Sentences with equal tags get equal trees, so each tag sequence is stored once.
    sentence_counts: Counter[tuple[str, ...]]
    removed_tags: frozenset[str] = frozenset()  # The punctuation tags that occurred.

    @cached_property
    def tag_counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(self.sentence_counts.elements()))

    @property
    def word_count(self) -> int:
        return self.tag_counts.total()

    @property
    def multiword_sentence_count(self) -> int:
        """The number of sentences that have more than one possible tree."""
        return sum(count for tags, count in self.sentence_counts.items() if len(tags) > 1)

    def group_by_length(
        self, tag_names: Sequence[str]
    ) -> Iterator[tuple[NDArray[np.uint8], IntArray]]:
        """Yield `[sentence, word]` tag indices and sentence counts, by increasing length."""
        tag_indices = {name: index for index, name in enumerate(tag_names, start=1)}
        for length, [*group] in groupby(sorted(self.sentence_counts, key=len), len):
            tags = np.fromiter(map(tag_indices.__getitem__, chain.from_iterable(group)), np.uint8)
            counts = np.array([self.sentence_counts[sentence] for sentence in group])
            yield tags.reshape(-1, length), counts


def read_training_text(
    source: TextSource, role: str, settings: Settings, punctuation: Collection[str]
) -> TrainingText:
    """Read the `role` argument of `induce` in one pass, and check the amount of training data."""
    if isinstance(source, Sentence):
        raise TypeError(f"{role} must be a CoNLL-U file or a list of sentences, got one Sentence")
    name = f"the {role} text"
    if isinstance(source, str | os.PathLike):
        name, source = get_display_name(source), iter_conllu(source, heads=False)
    text = collect_short_sentences(source, name, settings, punctuation)
    if (arc_count := sum(len(tags) ** 2 for tags in text.sentence_counts)) > MAX_ARCS:
        raise ValueError(
            f"{name}: the training sentences have {arc_count:,} possible arcs, and the limit is"
            f" {MAX_ARCS:,}; lower max_words or max_sentences (--max-words, --max-sentences)"
        )
    if (count := text.multiword_sentence_count) < RECOMMENDED_SENTENCES:
        message = f"{name}: {count} sentence{'s have' if count != 1 else ' has'}"
        message += f" 2 to {settings.max_words} words, excluding punctuation"
        hint = "add text, or raise max_words (--max-words)"
        if count < MIN_SENTENCES:
            raise ValueError(f"{message}, and induction needs at least {MIN_SENTENCES}; {hint}")
        warnings.warn(
            f"{message}, and at least {RECOMMENDED_SENTENCES} are recommended; {hint}", stacklevel=3
        )
    return text


def collect_short_sentences(
    sentences: Sentences, name: str, settings: Settings, punctuation: Collection[str]
) -> TrainingText:
    """Draw a reservoir sample of the fully tagged sentences within `settings.max_words`."""
    reservoir: list[tuple[str, ...]] = []
    generator, eligible_count = random.Random(0), 0
    removed_tags: set[str] = set()
    word_count = untagged_count = 0
    untagged_location = ""
    for sentence, tags in _remove_punctuation(sentences, punctuation, removed_tags):
        word_count += len(sentence)
        if "_" in tags:
            untagged_count += tags.count("_")
            if not untagged_location:
                untagged = sentence if isinstance(sentence, Sentence) else Sentence(tags=sentence)
                untagged_location = untagged.locate_word(untagged.tags.index("_"))
        elif 0 < len(tags) <= settings.max_words:
            eligible_count += 1
            if eligible_count <= settings.max_sentences:
                reservoir.append(tags)
            elif (index := generator.randrange(eligible_count)) < len(reservoir):
                reservoir[index] = tags
    handling_message = "their sentences are not used for training"
    check_missing_tags(
        untagged_location, untagged_count, word_count, handling_message, stacklevel=4
    )
    return TrainingText(name, Counter(reservoir), frozenset(removed_tags))


def _remove_punctuation(
    sentences: Sentences, punctuation: Collection[str], removed_tags: set[str]
) -> Iterator[tuple[Sentence | list[str], tuple[str, ...]]]:
    """Yield each sentence with its remaining normalized tags, and update `removed_tags`."""
    seen_tags: set[str] = set()
    normalized_tags: dict[str, str] = {}  # Punctuation maps to the empty string.
    for index, item in enumerate(sentences):
        sentence = item if isinstance(item, Sentence) else read_tags(item, index)
        tags = sentence.tags if isinstance(sentence, Sentence) else sentence
        if not seen_tags.issuperset(tags):
            seen_tags.update(new_tags := list(set(tags) - seen_tags))
            for tag, normalized in zip(new_tags, read_sentences([new_tags])[0].tags, strict=True):
                normalized_tags[tag] = "" if normalized in punctuation else normalized
                removed_tags.update({normalized}.intersection(punctuation))
        yield sentence, tuple(filter(None, map(normalized_tags.__getitem__, tags)))

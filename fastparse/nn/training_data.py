"""Validates the training sentences, and builds each epoch's batches."""

import hashlib
import json
from collections.abc import Sequence
from random import Random

import numpy as np

from fastparse.arrays.tags import CONJUNCTION_TAG
from fastparse.nn.batching import build_batches
from fastparse.nn.hints import HINT_PAIRS, Hints, sample_hints
from fastparse.nn.settings import Settings
from fastparse.nn.synthetic_language import SyntheticLanguage
from fastparse.parsing import Sentences, read_sentences
from fastparse.treebank import Sentence

# The size of a group with one synthetic language and one set of ratios.
SENTENCES_PER_LANGUAGE = 64


def read_examples(sentences: Sentences, settings: Settings, dataset_name: str) -> list[Sentence]:
    """Validate `sentences`, and return those with at least one annotated head."""
    examples = [
        sentence for sentence in read_sentences(sentences) if max(sentence.heads, default=-1) >= 0
    ]
    if not examples:
        raise ValueError(f"the {dataset_name} set has no word with a HEAD")
    if all(tag == "_" for sentence in examples for tag in sentence.tags):
        raise ValueError(f"{examples[0].locate_word()}: the {dataset_name} set has no UPOS tags")
    for sentence in examples:
        sentence.check_acyclic()
        if settings.loss == "crf" and sentence.heads.count(0) > 1:
            raise ValueError(
                f"{sentence.locate_word()}: the sentence has several roots"
                f" ({sentence.heads.count(0)}); loss='crf' needs one, and loss='head' allows any"
                " number"
            )
    return examples


def build_epoch_batches(
    examples: Sequence[Sentence], settings: Settings, epoch: int
) -> list[tuple[list[Sentence], Hints | None]]:
    """Return the sentences and hints of each batch of an epoch, in order.

    Resuming relies on two invariants: the result depends only on the arguments, and every epoch has
    the same number of batches.
    """
    rng = np.random.default_rng([settings.seed, epoch])
    lengths = list(map(len, examples))
    batches = build_batches(lengths, settings.batch_cells, settings.batch_sentences, rng)
    hints = None
    if settings.reorder:
        examples, hints = _apply_synthetic_languages(examples, settings, rng)
        # Lengths have changed. Replace each sentence by the one that now has its rank by length.
        indices = np.concatenate(batches)
        old_ranking = indices[np.argsort(np.array(lengths)[indices], kind="stable")]
        replacements = np.empty_like(indices)
        replacements[old_ranking] = np.argsort(list(map(len, examples)), kind="stable")
        batches = [replacements[batch] for batch in batches]
    if not settings.subtypes:
        examples = list(map(_strip_subtypes, examples))
    return [
        ([examples[index] for index in batch], None if hints is None else hints[batch])
        for batch in batches
    ]


def collect_tags(examples: Sequence[Sentence]) -> list[str]:
    return sorted({tag for sentence in examples for tag in sentence.tags} - {"_"})


def collect_labels(examples: Sequence[Sentence], *, keep_subtypes: bool) -> list[str]:
    """Return the labels of arcs between words, or UD's `dep` for an unlabelled treebank."""
    labels = {
        label if keep_subtypes else label.partition(":")[0]
        for sentence in examples
        for head, label in zip(sentence.heads, sentence.labels, strict=True)
        if head > 0 and label and label.partition(":")[0].lower() != "root"
    }
    return sorted(labels) or ["dep"]


def hash_sentences(sentences: Sequence[Sentence], conjunction_tag: str = CONJUNCTION_TAG) -> str:
    """Hash the sentences, with the tag CCONJ spelled as `conjunction_tag`."""
    content = [
        (
            sentence.forms,
            [conjunction_tag if tag == CONJUNCTION_TAG else tag for tag in sentence.tags],
            sentence.heads,
            sentence.labels,
        )
        for sentence in sentences
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def _strip_subtypes(sentence: Sentence) -> Sentence:
    labels = [label and label.partition(":")[0] for label in sentence.labels]
    return sentence.with_tree(sentence.heads, labels)


def _apply_synthetic_languages(
    examples: Sequence[Sentence], settings: Settings, rng: np.random.Generator
) -> tuple[list[Sentence], Hints]:
    """Reorder a fraction of random groups of `examples`, and sample each sentence's hints."""
    sentences, hints = list(examples), np.empty((len(examples), len(HINT_PAIRS)), np.float32)
    group_count = len(examples) // SENTENCES_PER_LANGUAGE + 1
    for group in np.array_split(rng.permutation(len(examples)), group_count):
        if rng.random() < settings.reorder:
            language = SyntheticLanguage(
                Random(int(rng.integers(2**63))), vary_function_words=settings.function_words
            )
            for index in group.tolist():
                sentences[index] = language.reorder_sentence(examples[index])
        hints[group] = sample_hints([sentences[index] for index in group], rng)
    return sentences, hints

"""The argument types of a parser, and the validation of input sentences."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from fastparse._core import MAX_WORD_COUNT
from fastparse.constraints.ratios import Constraint
from fastparse.treebank import Sentence
from fastparse.treebank.sentence import normalize_tag

type Sentences = Iterable[Sentence | Sequence[str]]
"""Sentences, each a `Sentence` or a list of UPOS tags."""
type Constraints = Constraint | Iterable[Constraint]
"""One constraint or several."""
type ProgressCallback = Callable[[int], object] | None
"""Receives the word count of each batch that has been scored."""


def read_sentences(sentences: Sentences) -> list[Sentence]:
    """Validate sentences, and normalize their tags as the CoNLL-U reader does.

    Args:
        sentences: `Sentence` objects or lists of tags. They are not modified.

    Returns:
        One `Sentence` per input, with upper-case tags and `CONJ` replaced by `CCONJ`.

    Raises:
        TypeError: `sentences` is a path or a single sentence, or a tag is not a string.
        ValueError: A sentence has more than 4,096 words.
    """
    if isinstance(sentences, str | os.PathLike | Sentence):
        raise TypeError(
            "sentences must be a list of sentences, such as read_conllu returns,"
            f" got a {type(sentences).__name__}"
        )
    result = []
    for index, item in enumerate(sentences):
        sentence = item if isinstance(item, Sentence) else Sentence(tags=read_tags(item, index))
        try:
            tags = list(map(normalize_tag, sentence.tags))
        except AttributeError:
            invalid_tag = next(tag for tag in sentence.tags if not isinstance(tag, str))
            raise TypeError(
                f"sentence {index}: tags must be strings, such as 'NOUN', got {invalid_tag!r}"
            ) from None
        if len(tags) > MAX_WORD_COUNT:
            raise ValueError(
                f"{sentence.locate_word()}: the sentence has {len(tags)} words;"
                f" the limit is {MAX_WORD_COUNT}"
            )
        result.append(sentence if tags == sentence.tags else replace(sentence, tags=tags))
    return result


def read_tags(tags: Sequence[str], sentence_index: int) -> list[str]:
    """Copy a sentence that was passed as a sequence of tags, and reject any other type."""
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        raise TypeError(
            f"sentence {sentence_index} must be a Sentence or a list of tags, got {tags!r};"
            " a single sentence goes in a list too"
        )
    return list(tags)

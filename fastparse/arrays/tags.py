"""Part-of-speech tags: their names, their validation and their packed storage."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import IntArray

type Tag = str | int

# A table's tag axis has ROOT first, then the named tags, then one entry for all other tags.
MAX_NAMED_TAGS = 254

# Version 2 of Universal Dependencies renamed this tag. A table has one entry for both names.
CONJUNCTION_TAG, LEGACY_CONJUNCTION_TAG = "CCONJ", "CONJ"
SYNONYMS: dict[Tag, Tag] = {
    LEGACY_CONJUNCTION_TAG: CONJUNCTION_TAG,
    CONJUNCTION_TAG: LEGACY_CONJUNCTION_TAG,
}

UNIVERSAL_TAGS = frozenset(
    "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split()  # noqa: SIM905
)
UNIVERSAL_LABELS = frozenset(
    """acl advcl advmod amod appos aux case cc ccomp clf compound conj cop csubj dep det discourse
    dislocated expl fixed flat goeswith iobj list mark nmod nsubj nummod obj obl orphan parataxis
    punct reparandum root vocative xcomp""".split()  # noqa: SIM905
)


class ConstraintWarning(UserWarning):
    """A constraint matches no arc, a hard constraint is violated, or a solver did not converge."""


@dataclass(frozen=True, eq=False)
class Tags:
    """The tags of all words of a corpus."""

    names: tuple[Tag, ...]
    indices: NDArray[np.int32]  # [word], into `names`.

    @staticmethod
    def read(tags: object, lengths: IntArray, width: int | None = None) -> "Tags":
        """Validate a sequence of tags per sentence, or a padded array.

        `width` is that of the score matrices. It serves to detect a column for ROOT.
        """
        rows = collect_tag_rows(tags)
        if len(lengths) == 1 and (
            len(rows) == 0 or isinstance(rows[0], str | int) or np.ndim(rows[0]) == 0
        ):
            rows = [rows]
        if len(rows) != len(lengths):
            raise ValueError(
                f"tags must have {len(lengths)} rows, one per sentence, got {len(rows)}"
            )
        if getattr(rows, "ndim", 0) == 2:
            return _read_padded_tags(to_numpy(rows), lengths, width)
        sentences = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
        for index, (row, length) in enumerate(zip(sentences, lengths.tolist(), strict=True)):
            if isinstance(row, str) or not hasattr(row, "__len__"):
                raise ValueError(f"sentence {index}: tags must be a sequence, got {row!r}")
            if len(row) != length:
                raise ValueError(_describe_length_mismatch(index, len(row), length))
        return _intern_tags(chain.from_iterable(sentences))

    @staticmethod
    def join(parts: Sequence["Tags"]) -> "Tags":
        """Concatenate the words of `parts`."""
        if len(parts) == 1:
            return parts[0]
        merged = _intern_tags(chain.from_iterable(part.names for part in parts))
        stops = np.cumsum([len(part.names) for part in parts], dtype=np.int64)
        remapped = [
            merged.indices[stop - len(part.names) : stop][part.indices]
            for part, stop in zip(parts, stops, strict=True)
        ]
        return Tags(merged.names, np.concatenate([merged.indices[:0], *remapped]))

    def get_table_indices(self, named_tags: Sequence[Tag]) -> NDArray[np.uint8]:
        """Return each word's index along the tag axis of a table over `named_tags`."""
        table_indices = build_tag_index(named_tags)
        table_index_by_name = [table_indices.get(name, len(named_tags) + 1) for name in self.names]
        return np.array(table_index_by_name, dtype=np.uint8).take(self.indices)


def convert_tag(value: object) -> Tag:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    raise ValueError(f"a tag must be a string or an integer, got {value!r}")


def normalize_synonym[T: Tag](tag: T) -> T | str:
    """Replace `LEGACY_CONJUNCTION_TAG` by `CONJUNCTION_TAG`."""
    return CONJUNCTION_TAG if tag == LEGACY_CONJUNCTION_TAG else tag


def build_tag_index(named_tags: Iterable[Tag]) -> dict[Tag, int]:
    """Map each of `named_tags`, and its synonym, to its index along a table's tag axis."""
    indices = {tag: index for index, tag in enumerate(named_tags, start=1)}
    return {synonym: indices[tag] for tag, synonym in SYNONYMS.items() if tag in indices} | indices


def collect_tag_rows(tags: object) -> Any:
    """Return the argument `tags` as a sequence or an array. Its rows are not validated."""
    if not isinstance(tags, Iterable | Sized):
        raise TypeError(f"tags must have a sequence per sentence, got {tags!r}")
    return tags if isinstance(tags, Sized) else list(tags)


def find_similar_tag(tag: Tag, corpus_tags: Collection[Tag]) -> Tag | None:
    """Return the one of `corpus_tags`, or ROOT, of which `tag` is probably a misspelling."""
    by_spelling = {_fold_spelling(name): name for name in ("ROOT", *corpus_tags)}
    spelling = _fold_spelling(tag)
    # Several universal tags look alike, yet none is a misspelling of another.
    is_universal_tag_or_label = _is_universal_tag(tag) or _is_dependency_label(tag)
    if spelling in by_spelling or is_universal_tag_or_label or isinstance(tag, int):
        return by_spelling.get(spelling)
    matches = difflib.get_close_matches(spelling, by_spelling, n=1, cutoff=0.65)
    return by_spelling[matches[0]] if matches else None


def diagnose_missing_tag(tag: Tag, corpus_tags: Collection[Tag]) -> str | None:
    """Return why `tag` is probably wrong for the non-empty `corpus_tags`, or None if it is not."""
    if (similar_tag := find_similar_tag(tag, corpus_tags)) is not None:
        return f"did you mean {similar_tag!r}?"
    if _is_dependency_label(tag):
        return "that is a dependency label, not a tag"
    universal_count = sum(map(_is_universal_tag, corpus_tags))
    if _is_universal_tag(tag):
        is_other_tag_set = universal_count == 0
    else:
        is_other_type = all(type(name) is not type(tag) for name in corpus_tags)
        is_other_tag_set = is_other_type or universal_count == len(corpus_tags)
    return f"the corpus has tags such as {next(iter(corpus_tags))!r}" if is_other_tag_set else None


def _is_universal_tag(tag: Tag) -> bool:
    return tag in UNIVERSAL_TAGS or tag in SYNONYMS


def _is_dependency_label(tag: Tag) -> bool:
    return str(tag).partition(":")[0] in UNIVERSAL_LABELS


def _fold_spelling(tag: Tag) -> str:
    return unicodedata.normalize("NFKC", str(tag)).casefold().strip()


def _intern_tags(word_tags: Iterable[object]) -> Tags:
    name_indices: defaultdict[object, int] = defaultdict(count().__next__)
    try:
        indices = np.fromiter(map(name_indices.__getitem__, word_tags), dtype=np.int32)
    except TypeError as error:
        raise ValueError(f"a tag must be a string or an integer ({error})") from None
    return Tags(tuple(map(convert_tag, name_indices)), indices)


def _read_padded_tags(tags: np.ndarray, lengths: IntArray, width: int | None) -> Tags:
    column_count = tags.shape[1]
    if (lengths > column_count).any():
        index = int(np.argmax(lengths > column_count))
        raise ValueError(_describe_length_mismatch(index, column_count, int(lengths[index])))
    if column_count == width and len(lengths):
        raise ValueError(
            f"tags must have {column_count - 1} columns, got {column_count} as in scores, so they"
            " seem to include ROOT; pass tags[:, 1:]"
        )
    return _intern_tags(tags[np.arange(column_count) < lengths[:, None]].tolist())


def _describe_length_mismatch(index: int, tag_count: int, word_count: int) -> str:
    hint = " (ROOT takes no tag)" if tag_count == word_count + 1 else ""
    return f"sentence {index}: it has {word_count} words but {tag_count} tags{hint}"

"""A tagged sentence with a complete, partial or unknown tree."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import SupportsInt

from fastparse.arrays.tags import CONJUNCTION_TAG, LEGACY_CONJUNCTION_TAG, normalize_synonym
from fastparse.treebank.layout import CONLLU, Layout

# Alternative spellings of universal tags, from the tag set of Petrov, Das and McDonald (2012) and
# from UD version 1. A parser substitutes the value for a key that its model lacks.
TAG_SUBSTITUTES = {
    ".": "PUNCT",
    "PRT": "PART",
    "PNOUN": "PROPN",
    CONJUNCTION_TAG: LEGACY_CONJUNCTION_TAG,
}


@dataclass(frozen=True, slots=True)
class Origin:
    """The source lines of a sentence that was read from a file."""

    file: str
    lines: list[str]  # Including comments, multiword tokens and empty nodes.
    line_numbers: list[int]  # The 1-based number of each line in the file.
    word_line_indices: list[int]  # The index in `lines` of each word.
    layout: Layout = CONLLU

    def locate_word(self, word_index: int) -> str:
        """Return `file:line` for the word with this 0-based index."""
        return f"{self.file}:{self.line_numbers[self.word_line_indices[word_index]]}"


@dataclass(slots=True)
class Sentence:
    """The words of a sentence, with their tags and a complete, partial or unknown tree.

    Each list has one entry per word, and none for ROOT, multiword tokens or empty nodes. An omitted
    list is filled with its unknown value. `len(sentence)` is the word count.

    Attributes:
        forms: Word forms, `"_"` if unknown.
        tags: UPOS tags, `"_"` if unknown.
        heads: 1-based head positions, 0 for ROOT and -1 if unknown.
        labels: Dependency labels, `None` if unknown.
        origin: The source lines, which the writers reproduce, if the sentence came from a file.
        is_reparsed: Whether `with_tree` replaced the tree, which invalidates the source's DEPS.

    Raises:
        TypeError: `forms` or `tags` is a string.
        ValueError: The lists differ in length, or a head is out of range.
    """

    forms: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    labels: list[str | None] = field(default_factory=list)
    origin: Origin | None = field(default=None, repr=False, compare=False)
    is_reparsed: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.forms, str) or isinstance(self.tags, str):
            name = "forms" if isinstance(self.forms, str) else "tags"
            raise TypeError(
                f"{name} must be a list with one string per word,"
                f" got the string {getattr(self, name)[:40]!r}"
            )
        word_count = len(self.tags) or len(self.forms) or len(self.heads)
        self.forms = list(self.forms) or ["_"] * word_count
        self.tags = list(self.tags) or ["_"] * word_count
        self.heads = list(map(int, self.heads)) or [-1] * word_count
        self.labels = list(self.labels) or [None] * word_count
        for name in ("forms", "heads", "labels"):
            if (entry_count := len(getattr(self, name))) != word_count:
                raise self._make_length_error(name, entry_count)
        if self.origin and len(self.origin.word_line_indices) != word_count:
            raise self._make_length_error("origin lines", len(self.origin.word_line_indices))
        if word_count and not -1 <= min(self.heads) <= max(self.heads) <= word_count:
            index = next(i for i, head in enumerate(self.heads) if not -1 <= head <= word_count)
            raise ValueError(
                f"{self.locate_word(index)}: HEAD is {self.heads[index]},"
                f" but the sentence ends at word {word_count}"
            )

    def __len__(self) -> int:
        return len(self.tags)

    def with_tree(
        self, heads: Iterable[SupportsInt], labels: Iterable[str | None] | None = None
    ) -> "Sentence":
        """Return a copy of the sentence with another tree.

        Args:
            heads: `[word_count]` heads, without an entry for ROOT.
            labels: `[word_count]` labels. By default all are unknown.

        Returns:
            A sentence with the same forms, tags and origin.

        Raises:
            ValueError: `heads` or `labels` has the wrong length, or a head is out of range.
        """
        head_list = list(map(int, heads))
        if len(head_list) != len(self):
            raise self._make_length_error("heads", len(head_list))
        label_list = [] if labels is None else list(labels)
        return Sentence(self.forms, self.tags, head_list, label_list, self.origin, is_reparsed=True)

    def check_acyclic(self) -> None:
        """Check that the heads form no cycle. The tree may be partial, or have several roots.

        Raises:
            ValueError: The heads form a cycle. The message locates a word on it.
        """
        # Pointer jumping: after 2^k steps, only a path into a cycle has not reached position 0.
        ancestors = [0, *(max(head, 0) for head in self.heads)]
        for _ in range(len(self).bit_length()):
            ancestors = [ancestors[position] for position in ancestors]
        if position := max(ancestors):
            raise ValueError(f"{self.locate_word(position - 1)}: the heads form a cycle")

    def check_single_root(self) -> None:
        """Check that at most one word has head 0.

        Raises:
            ValueError: Several words have head 0. The message locates the second.
        """
        if self.heads.count(0) > 1:
            first_root = self.heads.index(0)
            second_root = self.heads.index(0, first_root + 1)
            raise ValueError(
                f"{self.locate_word(second_root)}: the sentence has several roots"
                f" (words {first_root + 1} and {second_root + 1})"
            )

    def locate_word(self, word_index: int = 0) -> str:
        """Describe the location of a word, as the prefix of an error message.

        Args:
            word_index: The 0-based index of the word.

        Returns:
            `file:line` if the sentence came from a file, else the word's number and the first tags.
        """
        if self.origin is None:
            return f'word {word_index + 1} of "{" ".join(self.tags[:8])}{" ..." * (len(self) > 8)}"'
        return self.origin.locate_word(word_index)

    def get_comment(self, key: str) -> str | None:
        """Look up a `# key = value` comment.

        Args:
            key: The comment's key, such as `"sent_id"` or `"text"`.

        Returns:
            The value, or `None` if the sentence has no such comment.
        """
        return find_comment(self.origin.lines, key) if self.origin else None

    def _make_length_error(self, name: str, entry_count: int) -> ValueError:
        return ValueError(
            f"{self.locate_word()}: got {entry_count} {name} for {len(self)} words,"
            " expected one per word"
        )


def find_comment(lines: Iterable[str], key: str) -> str | None:
    """Return the value of `# key = value` among the leading comments of `lines`."""
    for line in lines:
        if not line.startswith("#"):
            break
        name, _, value = line[1:].partition("=")
        if name.strip() == key:
            return value.strip()
    return None


def normalize_tag(tag: str) -> str:
    """Return the tag in upper case, and UD version 1's CONJ as CCONJ."""
    return normalize_synonym(tag.upper())

"""Assembly of a `Sentence` from its lines, with validation of IDs and heads."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value, parse_int_value

from fastparse.treebank.columns import check_tree_columns
from fastparse.treebank.layout import COLUMNS, CONLLX_LAYOUTS, Layout
from fastparse.treebank.sentence import Origin, Sentence, find_comment, normalize_tag

# Comments with these keys belong to a sentence, not to a document or paragraph.
SENTENCE_COMMENT_KEYS = ("sent_id", "text")
_INVALID_HEAD = -2

type NumberedLines = list[tuple[int, str]]


class TokenId(NamedTuple):
    """The ID of a word (`3`), a multiword token (`3-4`) or an empty node (`3.1`)."""

    text: str
    first: int
    separator: str  # Empty for a word.
    second: int  # Equal to `first` for a word.
    starts_sentence: bool


@lru_cache(maxsize=8192)
def parse_token_id(text: str) -> TokenId:
    try:
        value = parse_id_value(text)
    except ParseException:
        value = None
    if not value:
        raise ValueError(
            f"ID is {text[:40]!r}, expected a positive integer, a range (2-3)"
            " or an empty node (2.1)"
        )
    first, separator, second = (value, "", value) if isinstance(value, int) else value
    return TokenId(text, first, separator, second, first == (0 if separator == "." else 1))


@lru_cache(maxsize=8192)
def _parse_head(text: str) -> int:
    try:
        head = parse_int_value(text)
    except (ParseException, ValueError):  # `int` raises ValueError for thousands of digits.
        return _INVALID_HEAD
    return -1 if head is None else head if head >= 0 else _INVALID_HEAD


# The next two caches also intern the tag and label strings.
_parse_tag = lru_cache(maxsize=8192)(normalize_tag)


@lru_cache(maxsize=8192)
def _parse_label(text: str) -> str | None:
    return None if text == "_" else text


class SentenceBuilder:
    """Accumulates the lines of one sentence."""

    def __init__(self, file: str, layout: Layout) -> None:
        self.file, self.layout = file, layout
        self.has_overlong_rows = False  # Whether a line has more columns than the layout.
        self.lines: list[str] = []
        self.line_numbers: list[int] = []
        self.word_line_indices: list[int] = []
        self.word_rows: list[list[str]] = []  # The columns of each word.
        # The last multiword token.
        self._range_start = self._range_end = self._range_line_number = 0
        self._last_empty_node = 0, 0

    def check_boundary(
        self, token_id: TokenId, comments: NumberedLines, *, follows_blank_line: bool
    ) -> None:
        """Reject a token if its ID and the preceding lines make the sentence boundary ambiguous."""
        starts_sentence = token_id.starts_sentence
        if starts_sentence and (follows_blank_line or comments):
            return
        has_metadata = any(
            find_comment(self.lines, key) is not None for key in SENTENCE_COMMENT_KEYS
        )
        if starts_sentence and has_metadata:
            raise ValueError(
                f"ID is {token_id.text} after word {len(self.word_rows)}; renumber it, "
                "or insert a blank line before it if it starts a sentence"
            )
        if not starts_sentence and not follows_blank_line:
            raise ValueError(f"the comment on line {comments[0][0]} is inside a sentence")
        if not starts_sentence and (comments or not has_metadata):
            raise ValueError(
                f"ID is {token_id.text} after a blank line, but a sentence starts at 1"
            )

    def add_token(self, line_number: int, columns: list[str], token_id: TokenId) -> None:
        id_text, first, separator, second, _ = token_id
        try:
            if separator == ".":
                self._add_empty_node(first, second)
            elif first != len(self.word_rows) + 1:
                raise ValueError(f"ID is {id_text}, but word {len(self.word_rows) + 1} is next")
            elif separator == "-":
                if first <= self._range_end:
                    raise ValueError(f"the range {id_text} overlaps the previous range")
                self._range_start, self._range_end = first, second
                self._range_line_number = line_number
            else:
                self.word_line_indices.append(len(self.lines))
                self.word_rows.append(columns)
        except ValueError as error:
            raise ValueError(f"{self.file}:{line_number}: {error}") from None
        self.lines.append("\t".join(columns))
        self.line_numbers.append(line_number)

    def build_sentence(self, *, reads_tree: bool, has_extra_columns: bool) -> Sentence:
        """Unless the file `has_extra_columns`, blank columns after the tenth are removed."""
        if self._range_end > len(self.word_rows):
            raise ValueError(
                f"{self.file}:{self._range_line_number}: the range ends at word {self._range_end}, "
                f"but the sentence ends at word {len(self.word_rows)}"
            )
        if not self.word_rows:
            raise ValueError(f"{self.file}:{self.line_numbers[-1]}: this sentence has no words")
        if self.has_overlong_rows and not has_extra_columns:
            self.lines = [
                line if line.startswith("#") else "\t".join(line.split("\t")[: len(COLUMNS)])
                for line in self.lines
            ]
        origin = Origin(
            self.file, self.lines, self.line_numbers, self.word_line_indices, self.layout
        )
        if (self.has_overlong_rows and has_extra_columns) or self.layout is CONLLX_LAYOUTS[8]:
            check_tree_columns(self.word_rows, origin)
        forms = list(self._iter_column("FORM"))
        tags = list(map(_parse_tag, self._iter_column("UPOS")))
        if not reads_tree:
            return Sentence(forms, tags, origin=origin)
        heads = list(map(_parse_head, self._iter_column("HEAD")))
        if _INVALID_HEAD in heads:
            word_index = heads.index(_INVALID_HEAD)
            head_text = self.word_rows[word_index][self.layout.column_indices["HEAD"]]
            raise ValueError(
                f"{origin.locate_word(word_index)}: HEAD is {head_text[:40]!r},"
                " expected a word's ID, 0 or _"
            )
        labels = list(map(_parse_label, self._iter_column("DEPREL")))
        return Sentence(forms, tags, heads, labels, origin)

    def _add_empty_node(self, word_id: int, node_number: int) -> None:
        last_word_id, last_node_number = self._last_empty_node
        word_count = len(self.word_rows)
        expected = word_count, last_node_number + 1 if last_word_id == word_count else 1
        if (word_id, node_number) != expected:
            raise ValueError(
                f"ID is {word_id}.{node_number}, but the next empty node is"
                f" {expected[0]}.{expected[1]}"
            )
        if self._range_start > word_id:
            raise ValueError("an empty node is between a range and its first word")
        self._last_empty_node = expected

    def _iter_column(self, name: str) -> Iterator[str]:
        if (index := self.layout.column_indices.get(name)) is None:
            return repeat("_", len(self.word_rows))
        return map(itemgetter(index), self.word_rows)

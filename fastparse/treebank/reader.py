"""The reader of CoNLL-U, CoNLL-U Plus and CoNLL-X. Each error has the file and line.

The conllu package parses only IDs and heads. Lines are grouped into sentences here, because its
sentences retain neither their text nor their line numbers, and it does not check the order of IDs.
"""

from collections.abc import Iterator

from fastparse.storage import PathLike
from fastparse.treebank.columns import split_columns
from fastparse.treebank.layout import CONLLU, CONLLX_LAYOUTS, Layout, parse_header
from fastparse.treebank.sentence import Sentence, find_comment
from fastparse.treebank.sentence_builder import (
    SENTENCE_COMMENT_KEYS,
    NumberedLines,
    SentenceBuilder,
    parse_token_id,
)
from fastparse.treebank.streams import get_display_name, iter_lines

_WORD_INDICES = {str(index + 1): index for index in range(1000)}  # By ID.


def read_conllu(path: PathLike, *, heads: bool = True) -> list[Sentence]:
    """Read all sentences of a CoNLL-U, CoNLL-U Plus or CoNLL-X file.

    A `# global.columns` header declares the columns of CoNLL-U Plus. Byte-order marks, CRLF, extra
    or missing blank lines, spaces around a standard column and trailing tabs are accepted. Tags are
    converted to upper case, and UD version 1's `CONJ` to `CCONJ`.

    Args:
        path: A UTF-8 file, compressed if its name ends in `.gz` or `.xz`, or `"-"` for standard
            input.
        heads: Whether to read HEAD and DEPREL. If false, they are not validated, and all heads
            and labels are unknown.

    Returns:
        The sentences in file order. Each retains its source lines for `write_conllu`.

    Raises:
        ValueError: The file is malformed, for example with IDs out of order, a HEAD outside its
            sentence, a missing column or another encoding. The message has the file and line.
        OSError: The file cannot be read.
    """
    return list(iter_conllu(path, heads=heads))


def iter_conllu(
    path: PathLike, *, heads: bool = True, longest: int | None = None
) -> Iterator[Sentence]:
    """Read a file as `read_conllu` does, with one sentence in memory at a time.

    Args:
        path: As in `read_conllu`.
        heads: As in `read_conllu`.
        longest: The maximum word count of a sentence. By default there is no limit.

    Returns:
        An iterator over the sentences in file order.

    Raises:
        ValueError: The file is malformed, or a sentence has more than `longest` words. The rest of
            such a sentence is not read.
        OSError: The file cannot be read.
    """
    file = get_display_name(path)
    layout: Layout | None = None  # Set by a header or by the first token.
    header_line_number = 0  # Nonzero between a header and the next token.
    builder = SentenceBuilder(file, CONLLU)
    # The fast path does not check `longest`, so it must not accept a word beyond that limit.
    word_indices = {} if longest is not None and longest < len(_WORD_INDICES) else _WORD_INDICES
    fast_column_count = id_index = 0  # No line has 0 columns, so 0 disables the fast path.
    has_extra_columns = False
    comments: NumberedLines = []  # Since the last token.
    follows_blank_line = False  # Since the last token.
    for line_number, line in iter_lines(path):
        # Fast path: the line is the next word, and needs no normalization.
        columns = line.split("\t")
        if (
            len(columns) == fast_column_count
            and word_indices.get(columns[id_index]) == len(builder.word_rows)
            and all(columns)
            and not (follows_blank_line or comments or " " in line or "\0" in line)
        ):
            builder.word_line_indices.append(len(builder.lines))
            builder.word_rows.append(columns)
            builder.lines.append(line)
            builder.line_numbers.append(line_number)
            continue
        # Concatenated files have byte-order marks on later lines too.
        line = line.removeprefix("\ufeff")
        if not line or line.isspace():
            follows_blank_line = True
            continue
        try:
            if "#" in line and (declared_layout := parse_header(line)):
                layout, header_line_number, fast_column_count = declared_layout, line_number, 0
                continue
            is_comment = "#" in line and (layout or CONLLU).is_comment(line)
            if not is_comment:
                layout = layout or CONLLX_LAYOUTS.get(len(columns), CONLLU)
                columns = split_columns(line, layout)
                if "ID" in layout.column_indices:
                    id_text = columns[id_index := layout.column_indices["ID"]]
                    fast_column_count = len(layout.names)
                elif follows_blank_line or header_line_number:
                    id_text = "1"
                else:
                    id_text = str(len(builder.word_rows) + 1)
                token_id = parse_token_id(id_text)
                # Blank lines may be missing or repeated, so the IDs determine sentence boundaries.
                ends_previous_sentence = bool(builder.word_rows) and token_id.starts_sentence
                if header_line_number:
                    if builder.lines and not ends_previous_sentence:
                        raise ValueError(
                            f"the header on line {header_line_number} is inside a sentence"
                        )
                elif builder.word_rows and (
                    ends_previous_sentence or follows_blank_line or comments
                ):
                    builder.check_boundary(
                        token_id, comments, follows_blank_line=follows_blank_line
                    )
        except ValueError as error:
            raise ValueError(f"{file}:{line_number}: {error}") from None
        if is_comment:
            if comments and comments[-1][0] < line_number - 1 != header_line_number:
                _check_detached_comments(file, comments, line)
            comments.append((line_number, line.lstrip(" \t")))
            continue
        assert layout is not None
        if ends_previous_sentence:
            yield builder.build_sentence(reads_tree=heads, has_extra_columns=has_extra_columns)
        if ends_previous_sentence or not builder.lines:
            builder = SentenceBuilder(file, layout)
        if header_line_number:
            comments.insert(0, (header_line_number, layout.header))
        for comment_line_number, comment in comments:
            builder.line_numbers.append(comment_line_number)
            builder.lines.append(comment)
        comments, follows_blank_line, header_line_number = [], False, 0
        builder.add_token(line_number, columns, token_id)
        if len(columns) > len(layout.names):
            builder.has_overlong_rows = True
            has_extra_columns |= bool("".join(columns[len(layout.names) :]).strip())
        if longest is not None and len(builder.word_rows) > longest:
            raise ValueError(
                f"{file}:{builder.line_numbers[builder.word_line_indices[0]]}: the sentence is over"
                f" the limit of {longest} words"
            )
    if builder.lines:
        yield builder.build_sentence(reads_tree=heads, has_extra_columns=has_extra_columns)
    if comments:
        raise ValueError(f"{file}:{comments[0][0]}: no sentence follows this comment")


def _check_detached_comments(file: str, comments: NumberedLines, next_comment: str) -> None:
    """Reject `comments`, which a blank line follows, if they describe a sentence without words."""
    lines = [line for _, line in comments]
    is_double_spaced = len(comments) < 2 or comments[-1][0] - comments[-2][0] > 1
    for key in SENTENCE_COMMENT_KEYS:
        is_repeated = find_comment([next_comment], key) is not None
        if find_comment(lines, key) is not None and (is_repeated or not is_double_spaced):
            raise ValueError(f"{file}:{comments[0][0]}: this sentence has comments but no words")

"""The CoNLL-U writer. It substitutes values into the source lines, which preserves the rest."""

import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fastparse.storage import PathLike
from fastparse.treebank.layout import CONLLU, HEADER_PREFIX, Layout
from fastparse.treebank.sentence import TAG_SUBSTITUTES, Sentence, normalize_tag
from fastparse.treebank.streams import open_text_output

# DEPS of another form, such as CoNLL-X's PHEAD or a note, is not an enhanced dependency.
_ENHANCED_ARCS = r"[0-9]+(?:\.[0-9]+)?:[^\t]*"
_match_enhanced_arcs = re.compile(_ENHANCED_ARCS).match
_match_enhanced_column = re.compile(rf"{_ENHANCED_ARCS}(?:\t{_ENHANCED_ARCS})*+").fullmatch
_HEAD_TEXTS = [*map(str, range(1000)), "_"]  # Index -1 is an unknown head.


class FormattedSentence(NamedTuple):
    text: str
    layout: Layout  # Including any added columns.
    has_removed_graph: bool


def write_conllu(sentences: Iterable[Sentence], path: PathLike, *, keep_deps: bool = False) -> None:
    """Write sentences to a file, each as `format_conllu` formats it.

    The file is replaced atomically, so an existing one is unchanged after an error. It is readable
    only by users who can read the sentences' source files. A CoNLL-U Plus header is written
    wherever the columns change.

    Args:
        sentences: The sentences, which are consumed one at a time.
        path: The output file, compressed if its name ends in `.gz` or `.xz`, or `"-"` for standard
            output.
        keep_deps: As in `format_conllu`, with at most one warning per file.

    Raises:
        ValueError: As in `format_conllu`.
        OSError: The file cannot be written.
    """
    sources: set[str] = set()

    def format_sentences() -> Iterator[str]:
        previous_layout, has_warned = None, False
        for sentence in sentences:
            text, layout, has_removed_graph = format_sentence(sentence, keep_deps=keep_deps)
            if sentence.origin:
                sources.add("-" if sentence.origin.file == "<stdin>" else sentence.origin.file)
            if has_removed_graph and not has_warned:
                warn_about_removed_graphs(sentence.locate_word(), stacklevel=5)
                has_warned = True
            needs_header = (
                layout.is_declared
                if previous_layout is None
                else layout.names != previous_layout.names
            )
            if needs_header and not text.startswith(HEADER_PREFIX):
                text = f"{layout.header}\n{text}"
            previous_layout = layout
            yield text

    with open_text_output(path, sources) as stream:
        stream.writelines(remove_repeated_headers(format_sentences()))


def format_conllu(sentence: Sentence, *, keep_deps: bool = False) -> str:
    """Format a sentence as CoNLL-U, or in the column layout of its source file.

    Forms, tags, heads and labels are substituted into the source lines. Comments, multiword tokens
    and the other columns are preserved. A column that the source lacks is appended if it has
    values.

    Args:
        sentence: A sentence with at least one word.
        keep_deps: Whether to keep the source's enhanced dependencies if the tree was replaced or
            edited. By default their DEPS values and empty nodes are removed with a warning, because
            they describe the old tree. DEPS values that are not arcs are always preserved.

    Returns:
        The sentence's lines, followed by a blank line.

    Raises:
        ValueError: The sentence has no words, a form or tag is empty, or a form, tag or label
            contains a tab or line break.
    """
    formatted = format_sentence(sentence, keep_deps=keep_deps)
    if formatted.has_removed_graph:
        assert sentence.origin
        warn_about_removed_graphs(sentence.origin.file, stacklevel=3)
    return formatted.text


def warn_about_removed_graphs(location: str, stacklevel: int) -> None:
    warnings.warn(
        f"{location}: the input's enhanced dependencies describe its old trees, so the output has"
        " no DEPS values or empty nodes for the new ones; --keep-deps (keep_deps=True) keeps them",
        stacklevel=stacklevel,
    )


def remove_repeated_headers(texts: Iterable[str]) -> Iterator[str]:
    """Yield one file's formatted sentences, omitting a header that repeats the previous one."""
    current_header = None
    for text in texts:
        if text.startswith(HEADER_PREFIX):
            header, _, body = text.partition("\n")
            text, current_header = body if header == current_header else text, header
        yield text


def format_sentence(sentence: Sentence, *, keep_deps: bool) -> FormattedSentence:
    """Format as `format_conllu` does, but leave the warning to the caller."""
    if not (word_count := len(sentence)):
        raise ValueError("a sentence must have at least 1 word to be written as CoNLL-U, got 0")
    heads = [_HEAD_TEXTS[head] if -1 <= head < 1000 else str(head) for head in sentence.heads]
    labels = [label or "_" for label in sentence.labels]
    values = {"FORM": sentence.forms, "UPOS": sentence.tags, "HEAD": heads, "DEPREL": labels}
    _check_values(sentence, [*sentence.forms, *sentence.tags, *labels])
    if origin := sentence.origin:
        lines, word_line_indices, layout = (
            origin.lines.copy(),
            origin.word_line_indices,
            origin.layout,
        )
    else:
        word_line_indices, layout = list(range(word_count)), CONLLU
        lines = [str(index + 1) + "\t_" * 9 for index in word_line_indices]
    first_token_index = word_line_indices[0]
    while first_token_index and not layout.is_comment(lines[first_token_index - 1]):
        first_token_index -= 1
    if not values.keys() <= layout.column_indices.keys():
        layout = _add_columns(
            lines, first_token_index, layout, values, has_tree=sentence.is_reparsed
        )

    column_count, column_indices = len(layout.names), layout.column_indices
    cells = "\t".join([lines[index] for index in word_line_indices]).split("\t")
    if len(cells) != column_count * word_count:  # Undeclared columns stay in the last cell.
        cells = [
            cell
            for index in word_line_indices
            for cell in lines[index].split("\t", column_count - 1)
        ]
    is_new_tree = sentence.is_reparsed
    for name, column in values.items():
        if (index := column_indices.get(name)) is not None and (
            old_column := cells[index::column_count]
        ) != column:
            is_new_tree = is_new_tree or name in ("HEAD", "DEPREL")
            cells[index::column_count] = (
                _restore_tag_spellings(old_column, sentence) if name == "UPOS" else column
            )

    has_removed_graph, empty_nodes = False, {}
    if is_new_tree and not keep_deps and "DEPS" in column_indices:
        if len(lines) - first_token_index > word_count:
            empty_nodes = _find_empty_nodes(lines, first_token_index, layout)
        deps = cells[column_indices["DEPS"] :: column_count]
        if empty_nodes or deps.count("_") < word_count:
            cells[column_indices["DEPS"] :: column_count] = remaining_deps = _remove_enhanced_arcs(
                deps
            )
            has_removed_graph = remaining_deps != deps or any(
                map(_match_enhanced_arcs, empty_nodes.values())
            )
    rows = zip(*[iter(cells)] * column_count, strict=True)
    for index, line in zip(word_line_indices, map("\t".join, rows), strict=True):
        lines[index] = line
    if has_removed_graph and empty_nodes:
        lines = [line for index, line in enumerate(lines) if index not in empty_nodes]
    return FormattedSentence("\n".join(lines) + "\n\n", layout, has_removed_graph)


def _add_columns(
    lines: list[str],
    first_token_index: int,
    layout: Layout,
    values: dict[str, list[str]],
    *,
    has_tree: bool,
) -> Layout:
    """Append to `lines` the missing columns that have values, and return the new layout."""
    required = {
        name for name in values.keys() - layout.column_indices if set(values[name]) != {"_"}
    }
    if has_tree or required & {"HEAD", "DEPREL"}:
        required |= {"HEAD", "DEPREL"}
    names = [name for name in values if name in required and name not in layout.column_indices]
    extended_layout = layout.add_columns(names)
    if lines[0] == layout.header:
        lines[0] = extended_layout.header
    lines[first_token_index:] = [line + "\t_" * len(names) for line in lines[first_token_index:]]
    return extended_layout


def _remove_enhanced_arcs(deps: list[str]) -> list[str]:
    if _match_enhanced_column("\t".join(deps)):  # Fast path: every value is an arc.
        return ["_"] * len(deps)
    return ["_" if _match_enhanced_arcs(value) else value for value in deps]


def _find_empty_nodes(lines: list[str], first_token_index: int, layout: Layout) -> dict[int, str]:
    """Return the DEPS value of each empty node, by its index in `lines`."""
    id_index, deps_index = layout.column_indices["ID"], layout.column_indices["DEPS"]
    return {
        index: line.split("\t")[deps_index]
        for index, line in enumerate(lines[first_token_index:], first_token_index)
        if "." in line and "." in line.split("\t", id_index + 1)[id_index]
    }


def _restore_tag_spellings(old_tags: list[str], sentence: Sentence) -> list[str]:
    """Return the sentence's tags, spelled as in the input where they were only normalized."""
    substitutes = TAG_SUBSTITUTES if sentence.is_reparsed else {}
    return [
        old_tag if tag in (normalized, substitutes.get(normalized)) else tag
        for old_tag, normalized, tag in zip(
            old_tags, map(normalize_tag, old_tags), sentence.tags, strict=True
        )
    ]


def _check_values(sentence: Sentence, values: list[str]) -> None:
    if not all(values) or _contains_delimiter("".join(values)):
        index = next(i for i, text in enumerate(values) if not text or _contains_delimiter(text))
        location = sentence.locate_word(index % len(sentence))
        raise ValueError(
            f"{location}: {values[index]!r} is empty, or has a tab or line break,"
            " which CoNLL-U does not allow"
        )


def _contains_delimiter(text: str) -> bool:
    return "\t" in text or "\n" in text or "\r" in text

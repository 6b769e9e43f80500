"""Splitting and validation of the columns of a token line."""

from collections.abc import Sequence

from fastparse.treebank.layout import COLUMNS, CONLLU, Layout
from fastparse.treebank.sentence import Origin


def split_columns(line: str, layout: Layout) -> list[str]:
    """Return the columns of a token line, including any after CoNLL-U's tenth.

    A standard column is stripped of spaces, and becomes `_` if empty. Other columns are
    returned unchanged, and so are the FORM and LEMMA of a whitespace token.

    Raises:
        ValueError: The line has NUL bytes, an empty FORM, or the wrong column count.
    """
    if "\0" in line:
        raise ValueError("not UTF-8 text, since it has NUL bytes; save it as UTF-8")
    columns, expected_count = line.split("\t"), len(layout.names)
    has_excess_columns = len(columns) > expected_count and layout.names != COLUMNS
    if len(columns) < expected_count or (
        has_excess_columns and "".join(columns[expected_count:]).strip()
    ):
        raise ValueError(_describe_column_count(line, len(columns), layout))
    if has_excess_columns:  # Trailing tabs.
        del columns[expected_count:]
    if " " in line or "" in columns:
        form = columns[layout.column_indices["FORM"]] if "FORM" in layout.column_indices else "_"
        if not form:
            raise ValueError("FORM is empty")
        for name, index in layout.column_indices.items():
            if not (form.isspace() and name in ("FORM", "LEMMA") and columns[index]):
                columns[index] = columns[index].strip(" ") or "_"
    return columns


def check_tree_columns(rows: Sequence[Sequence[str]], origin: Origin) -> None:
    """Raise ValueError if HEAD and DEPREL do not appear to be columns 7 and 8 of each word's row.

    Without a header, a column count other than ten may indicate a stray tab or another format.
    Writing a tree would then overwrite other data.
    """
    for word_index, row in enumerate(rows):
        head, label = row[CONLLU.column_indices["HEAD"]], row[CONLLU.column_indices["DEPREL"]]
        if not (head == "_" or head.isdecimal()) or label.isdecimal():
            raise ValueError(
                f"{origin.locate_word(word_index)}: this line has {len(row)} columns, with HEAD"
                f" {head[:40]!r} and DEPREL {label[:40]!r}; remove any stray tab, or declare the"
                " columns in a first line `# global.columns = ID FORM ...`"
            )


def _describe_column_count(line: str, column_count: int, layout: Layout) -> str:
    expected_count = len(layout.names)
    if column_count == 1:
        return (
            f"no tabs in {line[:40]!r}; CoNLL-U has one word per line,"
            f" in {expected_count} tab-separated columns"
        )
    if layout.is_declared:
        requirement = f"global.columns names {expected_count} columns"
    elif layout != CONLLU:
        requirement = f"the first word has {expected_count} columns (CoNLL-X)"
    else:
        requirement = f"a word needs {expected_count} columns separated by tabs"
    return f"{requirement}, but this line has {column_count}"

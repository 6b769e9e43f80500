"""The columns of a file: CoNLL-U's ten, CoNLL-X's first six or eight, or a CoNLL-U Plus header's.

CoNLL-U Plus is specified at universaldependencies.org/ext-format.html.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
HEADER_PREFIX = "# global.columns = "
_HEADER_PATTERN = re.compile(r"#\s*global\.columns\s*=(.*)", re.IGNORECASE)
_LEGACY_NAMES = {"UPOSTAG": "UPOS", "CPOSTAG": "UPOS", "XPOSTAG": "XPOS", "POSTAG": "XPOS"}


@dataclass(frozen=True)
class Layout:
    """Column names in file order. `is_declared` is true if a `global.columns` header lists them."""

    names: tuple[str, ...]
    is_declared: bool = False

    @cached_property
    def column_indices(self) -> dict[str, int]:
        """The index of each of `COLUMNS` that is present."""
        names = map(_normalize_name, self.names)
        return {name: index for index, name in enumerate(names) if name in COLUMNS}

    @cached_property
    def header(self) -> str:
        return HEADER_PREFIX + " ".join(self.names)

    def add_columns(self, names: Iterable[str]) -> "Layout":
        """Return the layout with these columns appended."""
        return replace(self, names=(*self.names, *names))

    def is_comment(self, line: str) -> bool:
        """Return whether `line` is a comment. A token may start with `#` unless ID is first."""
        if not line.lstrip(" \t").startswith("#"):
            return False
        if self.column_indices.get("ID") == 0:
            return True
        if len(self.names) == 1:
            return " " in line.strip()
        return line.count("\t") < len(self.names) - 1 or bool(re.match(r"# +[^ \t]", line))


CONLLU = Layout(COLUMNS)
# By column count. CoNLL-X files often omit the last two columns, and unparsed ones the last four.
CONLLX_LAYOUTS = {column_count: Layout(COLUMNS[:column_count]) for column_count in (6, 8)}


def parse_header(line: str) -> Layout | None:
    """Return the layout that a `# global.columns` line declares, or None for any other line.

    Raises:
        ValueError: The header names a standard column twice, or neither FORM nor UPOS.
    """
    if not (match := _HEADER_PATTERN.fullmatch(line.lstrip(" \t"))):
        return None
    names = tuple(match[1].split())
    normalized_names = list(map(_normalize_name, names))
    for name in normalized_names:
        if name in COLUMNS and normalized_names.count(name) > 1:
            raise ValueError(f"global.columns names {name} more than once")
    if not {"FORM", "UPOS"}.intersection(normalized_names):
        raise ValueError("global.columns names neither FORM nor UPOS; separate names with spaces")
    return Layout(names, is_declared=True)


def _normalize_name(name: str) -> str:
    return _LEGACY_NAMES.get(name.upper(), name.upper())

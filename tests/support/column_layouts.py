"""Converts CoNLL-U text to other column layouts."""

import re

from fastparse.treebank.layout import COLUMNS
from tests.support.treebank_files import WELL_FORMED_TEXT

LAYOUTS = [
    "ID FORM LEMMA UPOS XPOS FEATS MISC A:B C:D E:F",
    " ".join([*COLUMNS, "PARSEME:MWE"]),
    " ".join(reversed(COLUMNS)),
    "FORM A:B DEPREL UPOS ID HEAD",
    "ID FORM UPOS HEAD",
    "FORM UPOS",
    "UPOS",
]
# Without enhanced arcs, so that parsing changes only HEAD and DEPREL.
BASIC_TREES_TEXT = re.sub(r"\t[\d.]+:\w+\t", "\t_\t", WELL_FORMED_TEXT)


def convert_columns(layout, text=BASIC_TREES_TEXT):
    """Convert to CoNLL-U Plus. Custom columns get values that any normalization would change."""
    names, lines = layout.split(), [f"# global.columns = {layout}"]
    for line_index, line in enumerate(text.split("\n")):
        if "\t" not in line:
            lines.append(line)
        elif "ID" in names or line.partition("\t")[0].isdecimal():
            row = dict(zip(COLUMNS, line.split("\t"), strict=True))
            custom_value = ["", f" 1:{line_index} ", "#"][line_index % 3]
            lines.append("\t".join(row.get(name, custom_value) for name in names))
    return "\n".join(lines)

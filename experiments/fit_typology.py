"""Recount, on a directory of treebanks, the arcs from which ratios are predicted."""

import argparse
import json
from pathlib import Path

import numpy as np

from experiments.treebanks import Treebanks, add_treebanks_option
from fastparse.constraints.counting import count_arcs
from fastparse.storage import write_atomically
from fastparse.treebank import read_conllu
from fastparse.typology import find_typology, tables, templates
from fastparse.typology.ridge_regression import C1_PREDICTORS
from fastparse.typology.treebank_counts import MIN_LANGUAGE_COUNT


def recount_arcs(treebanks: Treebanks, output: Path) -> None:
    counts = {}
    for code in sorted(treebanks.files):
        if find_typology(code).orders.keys().isdisjoint(C1_PREDICTORS):
            print(f"{code}  skipped: no known word orders")
            continue
        trees = read_conllu(treebanks.find_sample(code))
        arc_counts = count_arcs(
            templates.RICH_TEMPLATES, [t.heads for t in trees], tags=[t.tags for t in trees]
        )
        counts[code] = np.transpose(arc_counts).astype(int).tolist()
        print(f"{code}  {sum(map(len, trees)):7} words  {treebanks.find_sample(code)}")
    if len(counts) < MIN_LANGUAGE_COUNT:
        raise ValueError(f"the regressions need {MIN_LANGUAGE_COUNT} languages, not {len(counts)}")
    table = {
        "version": tables.FORMAT_VERSION,
        "templates": list(map(str, templates.RICH_TEMPLATES)),
        "counts": counts,
    }
    with write_atomically(output) as temporary_path:
        text = json.dumps(table, separators=(",", ":")).replace("]],", "]],\n")
        temporary_path.write_text(text + "\n", encoding="utf-8")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.fit_typology", description=__doc__)
    add_treebanks_option(parser)
    parser.add_argument("-o", "--output", type=Path, default=tables.COUNT_TABLE_PATH)
    arguments = parser.parse_args(argv)
    try:
        recount_arcs(Treebanks(arguments.treebanks), arguments.output)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()

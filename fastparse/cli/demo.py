"""Parse a Hindi sample without and with constraints.

The embedded model was trained only on English. Hindi is head-final, and the
constraints are predicted from its word order in WALS.

examples:
  fastparse demo
  fastparse demo --report page.html --save-sample sample.conllu
"""

import argparse
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from fastparse.cli.console import format_table, print_error_notes
from fastparse.cli.drawing import draw_text_tree
from fastparse.cli.files import check_files
from fastparse.cli.process import flush_output
from fastparse.constraints.counting import count_ratios
from fastparse.streaming import Changes
from fastparse.treebank import Sentence, evaluate, read_conllu
from fastparse.treebank.streams import Output, is_special_file, iter_lines, write_outputs
from fastparse.typology import TEMPLATES, constraints_from_typology

SAMPLE_PATH = Path(__file__).with_name("demo.conllu")
LANGUAGE = "Hindi"
REPORT_NAME = "the demo sample"
MAX_COMPARED_LINES = 1000  # More than the sample has.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option("--all", action="store_true", help="draw every sentence, not only the first two")
    add_option("--report", metavar="FILE", help="write an HTML report of the constraints' effect")
    add_option(
        "--save-sample", metavar="FILE", help="write the sample, as input for the other commands"
    )


def run_command(arguments: argparse.Namespace) -> None:
    check_files([str(SAMPLE_PATH)], [arguments.report, arguments.save_sample])
    sample_text = SAMPLE_PATH.read_text("utf-8")
    _check_replaceable(arguments.save_sample, lambda text: text == sample_text)
    _check_replaceable(arguments.report, lambda text: f"<title>fastparse: {REPORT_NAME}<" in text)
    from fastparse.nn import Parser

    sample = read_conllu(SAMPLE_PATH)
    constraints = constraints_from_typology(LANGUAGE)
    parsed = Parser.load(device="cpu").parse(sample, constraints)
    print(
        f"A parser trained on English reads the tags of {len(sample)} {LANGUAGE} sentences.\n"
        "The reference trees are model-labelled. An x marks a head that differs from the"
        " reference.\n"
    )
    trees = list(zip(sample, parsed.unconstrained, parsed.sentences, strict=True))
    for reference, before, after in trees if arguments.all else trees[:2]:
        print(reference.get_comment("text"), f'"{reference.get_comment("text_en")}"')
        print(format_table(_build_tree_rows(reference, before, after)), end="\n\n")
    print(f"{len(constraints)} constraints, from the word order of {LANGUAGE} in WALS, produce:")
    ratio_rows = _build_ratio_rows(parsed.unconstrained, parsed.sentences, sample)
    print(format_table(ratio_rows), end="\n\n")
    for condition, predicted in (("without", parsed.unconstrained), ("with", parsed.sentences)):
        evaluation = evaluate(sample, predicted, "paper")
        counts = f"{evaluation.attached}/{evaluation.words}"
        print(f"UAS {condition + ' constraints:':20} {evaluation.uas:.1f}  ({counts})")
    print("Punctuation is not scored.")
    print("\nNext: fastparse parse text.conllu --language hi -o parsed.conllu")
    flush_output()  # If this fails, no file is written.
    outputs = []
    if arguments.save_sample is not None:
        outputs.append(Output(arguments.save_sample, [sample_text]))
    if arguments.report is not None:
        from fastparse.cli.report import render_report

        changes = Changes(constraints)
        changes.add_sentences(parsed.unconstrained, parsed.sentences)
        html = render_report(REPORT_NAME, f"{LANGUAGE}, from WALS", parsed.result, changes)
        outputs.append(Output(arguments.report, [html]))
    with print_error_notes():
        write_outputs(outputs)


def _check_replaceable(path: str | None, is_demo_output: Callable[[str], bool]) -> None:
    """Raise FileExistsError if `path` is a file with content that the demo did not write."""
    if path in (None, "-") or is_special_file(path) or not os.path.exists(path):
        return
    with suppress(ValueError):  # Not text.
        text = "".join(f"{line}\n" for _, line in islice(iter_lines(path), MAX_COMPARED_LINES))
        if not text or is_demo_output(text):
            return
    message = "this file has other content, which the demo does not replace; choose another name"
    raise FileExistsError(errno.EEXIST, message, path)


def _build_ratio_rows(*corpora: list[Sentence]) -> Iterator[list[str]]:
    yield ["", "without", "with", "reference"]
    tags = [tree.tags for tree in corpora[0]]
    columns = [
        count_ratios(TEMPLATES, [tree.heads for tree in trees], tags=tags) for trees in corpora
    ]
    for template, *ratios in zip(TEMPLATES, *columns, strict=True):
        yield [str(template), *("0/0" if ratio is None else f"{ratio:.2f}" for ratio in ratios)]


def _build_tree_rows(reference: Sentence, before: Sentence, after: Sentence) -> Iterator[list[str]]:
    """The forms are in the last column, so that their display width cannot shift another."""
    yield ["without", "with", "reference", ""]
    drawings = [(tree, draw_text_tree(tree.heads)) for tree in (before, after, reference)]
    for index, head in enumerate(reference.heads):
        cells = [
            f"{drawing[index]}{'x' if tree.heads[index] != head else ' '}"
            for tree, drawing in drawings
        ]
        yield [*cells, f"{reference.tags[index]:5} {reference.forms[index]}"]

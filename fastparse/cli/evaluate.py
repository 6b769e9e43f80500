"""Score predicted trees against gold trees.

Prints the unlabelled and labelled attachment scores, UAS and LAS, as percentages.
Both files must have the same words. Words without a gold head are not scored,
and those without a gold label are excluded from LAS.

examples:
  fastparse evaluate gold.conllu parsed.conllu
  fastparse parse gold.conllu -l ta | fastparse evaluate gold.conllu - --metric paper
"""

import argparse
import json
from dataclasses import asdict

from fastparse.cli.files import check_files
from fastparse.treebank import evaluate, iter_conllu
from fastparse.treebank.evaluation import UNSCORED_TAGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option("gold", help="CoNLL-U file, optionally .gz or .xz, or - for standard input")
    add_option("predicted", help="CoNLL-U file with the same words and the predicted trees")
    add_option(
        "--metric",
        choices=list(UNSCORED_TAGS),
        default="official",
        help="official scores all words, as udeval does; paper excludes PUNCT and SYM"
        " (default: %(default)s)",
    )
    add_option(
        "--multiple-roots", action="store_true", help="accept sentences with several root words"
    )
    add_option("--json", action="store_true", help="print unrounded scores and counts as JSON")


def run_command(arguments: argparse.Namespace) -> None:
    check_files([arguments.gold, arguments.predicted])
    gold, predicted = iter_conllu(arguments.gold), iter_conllu(arguments.predicted)
    result = evaluate(gold, predicted, arguments.metric, single_root=not arguments.multiple_roots)
    record = {"metric": arguments.metric, "uas": result.uas, "las": result.las, **asdict(result)}
    print(json.dumps(record) if arguments.json else result)

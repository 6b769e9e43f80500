"""The options of `fastparse parse`."""

import argparse
import warnings

from fastparse.cli.options import add_runtime_options
from fastparse.cli.sources import ConstraintSelection, add_source_options
from fastparse.parsing import DEFAULT_METHOD, DEFAULT_PROJECTIVE
from fastparse.streaming.blocks import DEFAULT_BLOCK_WORDS


def add_parse_options(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option(
        "inputs",
        nargs="*",
        metavar="FILE",
        help="CoNLL-U file, optionally .gz or .xz, or a directory of such files (default: -,"
        " standard input)",
    )
    add_option(
        "-o",
        "--output",
        default="-",
        help="output file, or directory/ that receives one file per input (default: -, standard"
        " output)",
    )
    add_option("--report", metavar="FILE", help="write an HTML report of the constraints' effect")
    add_option(
        "--keep-deps",
        action="store_true",
        help="keep the input's enhanced dependencies and empty nodes, which describe its old tree",
    )
    add_source_options(parser).add_argument(
        "--no-constraints",
        action="store_true",
        help="parse without constraints; any of the sources above is validated and ignored",
    )

    add_option = parser.add_argument_group("model and decoding").add_argument
    add_option(
        "-m",
        "--model",
        metavar="DIR",
        help="model directory from `train` or `induce` (default: the embedded model)",
    )
    add_option(
        "--vectors",
        metavar="FILE",
        help="aligned fastText .vec file of the text's language, for a model trained with vectors",
    )
    add_option(
        "--method",
        choices=("lr", "pr"),
        help="lr (Lagrangian relaxation) constrains the trees' ratios, and pr (posterior"
        " regularization) their expected values; both enforce hard constraints on the trees"
        f" (default: {DEFAULT_METHOD})",
    )
    add_option(
        "--projective",
        action=argparse.BooleanOptionalAction,
        default=DEFAULT_PROJECTIVE,
        help="forbid or allow crossing arcs (default: forbid)",
    )
    add_option("--mbr", action="store_true", help="maximize the expected number of correct heads")
    add_option(
        "--prior",
        choices=("auto", "universal", "none"),
        default="auto",
        help="universal adds the full universal prior, for a model trained on one other language;"
        " auto adds a weaker one to a model that accepts word-order hints, such as the embedded"
        " model (default: %(default)s)",
    )
    add_option(
        "--induce",
        action=argparse.BooleanOptionalAction,
        help="whether to add the scores of a model induced from the text (default: add them if the"
        " model accepts word-order hints and is not fine-tuned)",
    )
    add_option(
        "--no-adapt",
        action="store_true",
        help="use --sample only for constraints (default: also fine-tune the model on it, and"
        " learn its labels)",
    )

    add_option = parser.add_argument_group("large inputs").add_argument
    add_option(
        "--work",
        metavar="DIR",
        help="existing directory for intermediate files, about 600 bytes per word (default: next to"
        " the output, or a temporary directory for a stream)",
    )
    add_option(
        "--block-words",
        type=int,
        default=DEFAULT_BLOCK_WORDS,
        metavar="N",
        help="number of words that are in memory, and are saved, at a time (default: %(default)s)",
    )
    add_runtime_options(parser)


def warn_about_unused_options(
    arguments: argparse.Namespace, selection: ConstraintSelection, *, is_induced: bool
) -> None:
    has_constraints = selection.description and not arguments.no_constraints
    would_adapt = selection.sample and has_constraints and not arguments.no_adapt
    conditions = {
        f"--no-constraints overrides the constraints ({selection.description})": (
            arguments.no_constraints and selection.description
        ),
        "--method has no effect without constraints": arguments.method and not has_constraints,
        "--no-adapt has no effect without --sample": arguments.no_adapt and not selection.sample,
        "--device has no effect: an induced model runs on the CPU": (
            is_induced and arguments.device not in (None, "cpu")
        ),
        "an induced model uses --sample only for constraints, and learns none of its labels": (
            is_induced and would_adapt
        ),
    }
    for message, is_applicable in conditions.items():
        if is_applicable:
            warnings.warn(message, stacklevel=1)

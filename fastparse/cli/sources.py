"""The options that select the source of the constraints."""

import argparse
import warnings
from typing import NamedTuple

from fastparse.cli.files import read_tags_and_heads, read_training_trees
from fastparse.constraints.files import load_constraints
from fastparse.constraints.ratios import Constraint
from fastparse.treebank import Sentence
from fastparse.treebank.streams import get_display_name
from fastparse.typology import (
    constraints_from_orders,
    constraints_from_treebank,
    constraints_from_typology,
    find_typology,
)

SOURCE_OPTIONS = "--language, --order, --sample or --constraints"


class ConstraintSelection(NamedTuple):
    constraints: list[Constraint]
    description: str  # Of the sources. Empty if no option selects one.
    sample: list[Sentence] | None = None


def add_source_options(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group(
        "constraints",
        "Sources can be combined: a sample refines the word orders, and a constraints\n"
        "file overrides both for the ratios that it defines.",
    )
    group.add_argument(
        "-l", "--language", metavar="LANG", help="ISO 639 code or English name: ta, tam, Tamil"
    )
    group.add_argument(
        "--wals",
        metavar="DIR",
        help="CLDF release of WALS in which to look up --language; needs the `wals` extra"
        " (default: the embedded table)",
    )
    group.add_argument(
        "--order",
        action="append",
        default=[],
        metavar="ORDERS",
        help='word orders, such as "SOV, postpositions, adjective-noun"; they extend or override'
        " those of --language",
    )
    group.add_argument(
        "--sample",
        metavar="FILE",
        help="complete or partial trees in the language (_ for an unknown HEAD), from which the"
        " ratios are estimated",
    )
    group.add_argument("-c", "--constraints", metavar="FILE", help="TOML file of constraints")
    group.add_argument(
        "--preset",
        choices=("rich", "paper"),
        default="rich",
        help="rich derives about 50 soft constraints; paper derives the paper's three, and makes"
        " `parse` use no hints, prior, induction or fine-tuning (default: %(default)s)",
    )
    return group


def get_source_paths(arguments: argparse.Namespace) -> list[str | None]:
    return [arguments.wals, arguments.sample, arguments.constraints]


def select_constraints(
    arguments: argparse.Namespace, *, is_training_sample: bool = False
) -> ConstraintSelection:
    """Build the constraints. With `is_training_sample`, the sample retains its forms and labels."""
    if arguments.wals is not None and arguments.language is None:
        arguments.raise_usage_error("--wals requires --language")
    constraints: list[Constraint] = []
    descriptions: list[str] = []
    read_sample = read_training_trees if is_training_sample else read_tags_and_heads
    sample = None if arguments.sample is None else read_sample(arguments.sample)
    options = {"preset": arguments.preset, "sample": sample}
    if arguments.language is not None:
        typology = find_typology(arguments.language, arguments.wals)
        constraints = constraints_from_typology(
            typology.language, arguments.wals, orders=arguments.order, **options
        )
        source = typology.source.removesuffix(f": {typology.language}")
        descriptions.append(f"{typology.language}, from {source}")
    elif arguments.order:
        constraints = constraints_from_orders(arguments.order, **options)
    elif sample is not None:
        constraints = constraints_from_treebank(sample, preset=arguments.preset)
    if arguments.order:
        descriptions.append(f"stated orders ({', '.join(arguments.order)})")
    if sample is not None:
        descriptions.append(f"counted on {get_display_name(arguments.sample)}")
    if arguments.constraints is not None:
        if not (overrides := load_constraints(arguments.constraints)):
            warnings.warn(f"{arguments.constraints}: the file has no constraints", stacklevel=1)
        overridden_ratios = {(override.numerator, override.denominator) for override in overrides}
        constraints = [
            constraint
            for constraint in constraints
            if (constraint.numerator, constraint.denominator) not in overridden_ratios
        ]
        constraints += overrides
        descriptions.append(arguments.constraints)
    return ConstraintSelection(constraints, "; ".join(descriptions), sample)

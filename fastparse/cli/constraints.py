"""Show, count or save constraints.

examples:
  fastparse constraints show --language Tamil
  fastparse constraints count parsed.conllu --language ta
  fastparse constraints save --sample annotated.conllu -o tamil.toml
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

from fastparse.arrays.tags import ConstraintWarning
from fastparse.cli.console import format_bounds, format_table
from fastparse.cli.files import check_files, iter_countable_trees
from fastparse.cli.options import add_subcommand
from fastparse.cli.sources import (
    SOURCE_OPTIONS,
    ConstraintSelection,
    add_source_options,
    get_source_paths,
    select_constraints,
)
from fastparse.constraints.files import save_constraints
from fastparse.constraints.groups import ArcGroups
from fastparse.constraints.matching import describe_hard_violations, is_met, warn_unmatched
from fastparse.constraints.ratios import Constraint
from fastparse.streaming.blocks import split_into_blocks
from fastparse.streaming.changes import RatioCounter
from fastparse.treebank.streams import get_display_name, open_text_output
from fastparse.typology import TEMPLATES, find_typology, read_orders

COUNTING_BLOCK_WORDS = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add_action(
        name: str, run_action: Callable[[argparse.Namespace], None]
    ) -> argparse.ArgumentParser:
        subparser = add_subcommand(subparsers, name, run_action.__doc__ or name)
        subparser.set_defaults(run_action=run_action)
        add_source_options(subparser)
        return subparser

    add_action("show", _run_show)
    add_action("count", _run_count).add_argument(
        "trees", help="CoNLL-U file with complete or partial trees, or - for standard input"
    )
    add_action("save", _run_save).add_argument(
        "-o",
        "--output",
        default="-",
        metavar="FILE",
        help="TOML file to write (default: -, standard output)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    arguments.run_action(arguments)


def _run_show(arguments: argparse.Namespace) -> None:
    """Print the constraints that `parse` would use, and their source."""
    constraints, description, _ = _require_constraints(arguments)
    print(f"Constraints: {description}")
    if arguments.language is not None:
        orders = find_typology(arguments.language, arguments.wals).orders
        orders |= read_orders(arguments.order)
        print("Known orders:", ", ".join(map("=".join, orders.items())) or "none")
    if constraints:
        rows = [(str(constraint), format_bounds(constraint)) for constraint in constraints]
        print(format_table([("constraint", "band"), *rows]))


def _run_count(arguments: argparse.Namespace) -> None:
    """Count the constraints' ratios in a file's trees (default: the paper's three)."""
    check_files([arguments.trees, *get_source_paths(arguments)])
    selected, name = select_constraints(arguments).constraints, get_display_name(arguments.trees)
    counter, has_arcs = RatioCounter(selected or TEMPLATES), False
    corpus_tags: dict[str, None] = {}  # An ordered set.
    for trees in split_into_blocks(iter_countable_trees(arguments.trees), COUNTING_BLOCK_WORDS):
        for tree in trees:
            corpus_tags |= dict.fromkeys(tree.tags)
        has_arcs = has_arcs or any(max(tree.heads) >= 0 for tree in trees)
        counter.add_trees(trees)
    if not has_arcs:
        raise ValueError(f"{name}: no word has a HEAD, so there are no arcs to count")
    widened = list(map(Constraint.with_sampling_margin, counter.constraints, counter.counts[1]))
    warn_unmatched(counter.constraints, ArcGroups(counter.constraints), corpus_tags, counter.ratios)
    if violations := describe_hard_violations(widened, counter.ratios):
        message = f"{name}: the trees violate hard constraints: {violations}"
        warnings.warn(message, ConstraintWarning, stacklevel=1)
    rows = [("constraint", "ratio", "band", "met")]
    for constraint, ratio in zip(widened, counter.ratios, strict=True):
        ratio_text = "0/0" if ratio is None else f"{ratio:.3f}"
        status = "yes" if is_met(constraint, ratio) else "no"
        rows.append((str(constraint), ratio_text, format_bounds(constraint), status))
    print(format_table(row if selected else row[:2] for row in rows))


def _run_save(arguments: argparse.Namespace) -> None:
    """Write the constraints as a TOML file, to edit and pass to `parse --constraints`."""
    check_files(get_source_paths(arguments), [arguments.output])
    constraints, description, _ = _require_constraints(arguments)
    if not constraints:
        raise ValueError(f"there are no constraints to save: {description}")
    with tempfile.TemporaryDirectory() as directory:  # The output may be a stream.
        save_constraints(constraints, temporary_path := Path(directory, "constraints.toml"))
        sources = filter(None, [arguments.sample, arguments.constraints])
        with open_text_output(arguments.output, sources) as stream:
            stream.write(temporary_path.read_text("utf-8"))


def _require_constraints(arguments: argparse.Namespace) -> ConstraintSelection:
    if not (selection := select_constraints(arguments)).description:
        arguments.raise_usage_error(f"one of {SOURCE_OPTIONS} is required")
    return selection

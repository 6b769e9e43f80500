"""Train a parser on tagged text without trees.

Convex-MST trains on the tags of the short sentences, with universal rules as a
prior. Heads in the text are never read. Word-order constraints improve accuracy most.

examples:
  fastparse induce text.conllu --language ta -o model
  fastparse induce text.conllu --source english.conllu --regularizer e --mode joint -o model
  fastparse induce --print-rules > rules.toml
  fastparse induce text.conllu --rules rules.toml -o model
"""

import argparse
import errno
import os
import tempfile
import warnings
from dataclasses import fields
from pathlib import Path

from fastparse.cli.console import create_progress_bar, print_message
from fastparse.cli.files import check_files, restrict_new_files
from fastparse.cli.options import (
    add_model_output_options,
    add_runtime_options,
    format_flag,
    set_thread_count,
)
from fastparse.cli.sources import add_source_options, get_source_paths, select_constraints
from fastparse.induction import Settings, induce
from fastparse.induction.entry_point import ROLES
from fastparse.induction.settings import (
    DEFAULT_COUPLINGS,
    DEFAULT_MODE,
    DEFAULT_REGULARIZER,
    MODES,
    REGULARIZERS,
)
from fastparse.induction.text import PUNCTUATION
from fastparse.parsing.model_format import CHECKPOINT_FILENAME, METADATA_FILENAME
from fastparse.typology.rules import UNIVERSAL_RULES_PATH


class _PrintRules(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(UNIVERSAL_RULES_PATH.read_text(encoding="utf-8"), end="")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE -o DIR [options]"
    add_option = parser.add_argument
    add_option(
        "target",
        metavar="FILE",
        help="tagged CoNLL-U file, optionally .gz or .xz, or - for standard input",
    )
    add_model_output_options(parser)
    add_option(
        "--rules",
        metavar="FILE",
        help="TOML file with the usual dependent tags of each head tag (default: UD's rules)",
    )
    add_option(
        "--print-rules", action=_PrintRules, nargs=0, help="print the default rules file and exit"
    )
    add_option(
        "--punctuation",
        action="append",
        metavar="TAG",
        help="tag to exclude from training; may be repeated (default: PUNCT)",
    )
    add_source_options(parser)

    add_option = parser.add_argument_group("bilingual training").add_argument
    add_option("--source", metavar="FILE", help="tagged text in a second language")
    add_option(
        "--regularizer",
        choices=REGULARIZERS,
        help="penalize the difference between the two models' weights (w), edge scores (e) or"
        f" trees (t) (default: {DEFAULT_REGULARIZER})",
    )
    add_option(
        "--mode",
        choices=MODES,
        help="transfer trains the source model first, and joint trains both together; without a"
        " regularizer, direct saves the source model, and combined trains one model on both texts"
        f" (default: {DEFAULT_MODE})",
    )
    defaults = ", ".join(f"{value} for {name}" for name, value in DEFAULT_COUPLINGS.items())
    add_option(
        "--coupling",
        type=float,
        metavar="N",
        help=f"weight of the regularizer (default: {defaults})",
    )

    add_option = parser.add_argument_group("settings").add_argument
    for setting in fields(Settings):
        add_option(
            format_flag(setting.name),
            type=type(setting.default),
            default=setting.default,
            metavar="N",
            help=f"{setting.metadata['help']} (default: %(default)s)",
        )
    add_runtime_options(parser, has_device=False)


def run_command(arguments: argparse.Namespace) -> None:
    values = {setting.name: getattr(arguments, setting.name) for setting in fields(Settings)}
    try:
        settings = Settings(**values)
    except ValueError as error:
        arguments.raise_usage_error(str(error))
    check_files([arguments.target, arguments.source, arguments.rules, *get_source_paths(arguments)])
    _check_output_directory(arguments.output, overwrite=arguments.overwrite)
    selection = select_constraints(arguments)
    if arguments.preset == "paper" and not selection.description:
        warnings.warn("--preset has no effect without a source of constraints", stacklevel=1)
    set_thread_count(arguments.threads, include_torch=False)
    is_transfer = arguments.source is not None and (arguments.mode or DEFAULT_MODE) == "transfer"
    step_count = settings.steps * (2 if is_transfer else 1)
    with create_progress_bar("inducing", "steps", quiet=arguments.quiet, total=step_count) as bar:
        parser = induce(
            arguments.target,
            arguments.source,
            regularizer=arguments.regularizer,
            mode=arguments.mode,
            coupling=arguments.coupling,
            constraints=selection.constraints,
            rules=arguments.rules,
            punctuation=arguments.punctuation or PUNCTUATION,
            settings=settings,
            progress=bar.update,
        )
    with restrict_new_files([arguments.target, arguments.source, arguments.sample]):
        parser.save(arguments.output)
    if arguments.overwrite:  # Otherwise `train` would resume that run, and replace this model.
        Path(arguments.output, CHECKPOINT_FILENAME).unlink(missing_ok=True)
    if arguments.quiet:
        return
    for role in ROLES:
        if counts := parser.training.get(role):
            sizes = f"{counts['sentences']:,} short sentences, {counts['words']:,} words"
            print_message(f"{role.title()}: {sizes}")
    if selection.constraints:
        print_message(f"Constraints: {selection.description}")
    print_message(f"Objective {parser.training['objective']:.4f}, duality gap {parser.gap:.4f}")
    print_message(f"Saved the model in {arguments.output}; use it with `fastparse parse --model`")


def _check_output_directory(directory: str, *, overwrite: bool) -> None:
    """Reject, before training, a directory that cannot be written or whose model would be lost."""
    if directory in ("", "-"):
        raise ValueError(f"--output must be a directory, got {directory!r}")
    contents = {CHECKPOINT_FILENAME: "an unfinished run of `train`", METADATA_FILENAME: "a model"}
    for filename, content in contents.items():
        if Path(directory, filename).exists() and not overwrite:
            raise ValueError(
                f"{directory} contains {content}; choose another directory, or pass --overwrite"
            )
    existing_path = next(filter(os.path.lexists, (Path(directory), *Path(directory).parents)))
    try:
        if not existing_path.is_dir():
            raise OSError(errno.ENOTDIR, f"{existing_path} is not a directory")
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise OSError(error.errno, f"cannot write: {error.strerror}", directory) from None

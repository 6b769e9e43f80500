"""Train a parser on CoNLL-U trees.

The output is the model of the epoch with the best development set score, or of the
last epoch without --dev. If training is interrupted, the same command resumes it.

examples:
  fastparse train train.conllu --dev dev.conllu -o model
  fastparse train train.conllu.xz --preset paper --vectors wiki.en.align.vec -o model
"""

import argparse
import warnings
from dataclasses import fields, replace

from fastparse.cli.console import create_progress_bar, print_message
from fastparse.cli.files import check_files, read_training_trees, restrict_new_files
from fastparse.cli.options import (
    add_model_output_options,
    add_runtime_options,
    format_flag,
    set_thread_count,
)
from fastparse.nn import PRESETS, Progress, Settings

DEFAULT_PRESET = "small"
# Settings that have an effect only if another one is set.
PREREQUISITES = {"pretrained_layers": "pretrained", "function_words": "reorder"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [FILE ...] -o DIR [--dev FILE] [options]"
    add_option = parser.add_argument
    add_option(
        "files",
        nargs="+",
        metavar="FILE",
        help="complete or partial trees in CoNLL-U, optionally .gz or .xz, or - for standard input",
    )
    add_model_output_options(parser)
    add_option("--dev", metavar="FILE", help="development set, evaluated after each epoch")
    add_option(
        "--vectors", metavar="FILE", help="aligned fastText .vec file of the training language"
    )
    add_option(
        "--dev-vectors",
        metavar="FILE",
        help="aligned .vec file for a development set in another language",
    )
    add_option(
        "--preset",
        choices=list(PRESETS),
        default=DEFAULT_PRESET,
        help="default values of the settings below (default: %(default)s)",
    )
    group = parser.add_argument_group("settings", "Each option overrides the preset's value.")
    for setting in fields(Settings):
        flag, value_type = format_flag(setting.name), type(setting.default)
        defaults = ", ".join(
            f"{name}: {getattr(preset, setting.name)}" for name, preset in PRESETS.items()
        )
        help_text = f"{setting.metadata['help']} ({defaults})".replace("%", "%%")
        if value_type is bool:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=help_text)
        else:
            choices = setting.metadata.get("choices")
            metavar = None if choices else "NAME" if setting.default == "" else "N"
            group.add_argument(
                flag, type=value_type, choices=choices, metavar=metavar, help=help_text
            )
    add_runtime_options(parser)


def run_command(arguments: argparse.Namespace) -> None:
    settings = _resolve_settings(arguments)
    check_files(sources := [*arguments.files, arguments.dev])
    sentences = [sentence for path in arguments.files for sentence in read_training_trees(path)]
    dev = None if arguments.dev is None else read_training_trees(arguments.dev)

    from fastparse.nn import train

    set_thread_count(arguments.threads)
    with (
        restrict_new_files(sources),
        create_progress_bar("training", "steps", quiet=arguments.quiet) as bar,
    ):

        def show_progress(progress: Progress) -> None:
            if bar.total is None:  # A resumed run does not start at step 1.
                bar.total = progress.steps
                bar.n = bar.initial = bar.last_print_n = progress.step - 1
            bar.set_postfix_str(f"epoch {progress.epoch}, loss {progress.loss:.3f}", refresh=False)
            bar.update()
            if progress.epoch_ended and not arguments.quiet:
                bar.clear()
                print_message(_format_epoch(progress))

        parser = train(
            sentences,
            dev,
            arguments.output,
            settings,
            show_progress,
            device=arguments.device,
            vectors=arguments.vectors,
            dev_vectors=arguments.dev_vectors,
            overwrite=arguments.overwrite,
        )
    if not arguments.quiet:
        print_message(f"{arguments.output} contains the model of epoch {parser.training['epoch']}")


def _resolve_settings(arguments: argparse.Namespace) -> Settings:
    values = {setting.name: getattr(arguments, setting.name) for setting in fields(Settings)}
    overrides = {name: value for name, value in values.items() if value is not None}
    try:
        settings = replace(PRESETS[arguments.preset], **overrides)
    except ValueError as error:
        arguments.raise_usage_error(str(error))
    for name, prerequisite in PREREQUISITES.items():
        if name in overrides and not getattr(settings, prerequisite):
            message = f"{format_flag(name)} has no effect without {format_flag(prerequisite)}"
            warnings.warn(message, stacklevel=1)
    return settings


def _format_epoch(progress: Progress) -> str:
    line = f"epoch {progress.epoch}/{progress.epochs}  loss {progress.loss:.3f}"
    line += "" if progress.uas is None else f"  dev UAS {progress.uas:.2f}"
    line += "" if progress.las is None else f"  LAS {progress.las:.2f}"
    return line + "  saved" * progress.saved

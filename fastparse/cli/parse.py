"""Parse tagged CoNLL-U text.

Words need UPOS tags, unless the model has a pretrained encoder. HEAD and DEPREL
are replaced, and everything else is preserved except enhanced dependencies.
CoNLL-U Plus and CoNLL-X are also accepted. Constraints apply to all inputs
together, which may be of any size. If a run that writes to a file or a directory
is interrupted, the same command resumes it.

examples:
  fastparse parse text.conllu --language ta -o parsed.conllu
  fastparse parse text.conllu.gz -l Urdu -o parsed.conllu.gz --report page.html
  fastparse parse text.conllu -l ta --sample annotated.conllu -o parsed.conllu
  fastparse parse --order "VSO, prepositions, noun-adjective" < text.conllu
  torchrun --standalone --nproc-per-node 4 -m fastparse parse texts -l ta -o parsed/
"""

import argparse
import sys
import warnings

from fastparse.cli.console import (
    format_result,
    print_error_notes,
    print_message,
    show_step_progress,
)
from fastparse.cli.files import check_files
from fastparse.cli.launch import ProcessContext, enter_process_context
from fastparse.cli.options import set_thread_count
from fastparse.cli.parse_options import add_parse_options, warn_about_unused_options
from fastparse.cli.sources import (
    SOURCE_OPTIONS,
    ConstraintSelection,
    get_source_paths,
    select_constraints,
)
from fastparse.distributed.communicator import Communicator
from fastparse.induction import InducedParser
from fastparse.parsing import DEFAULT_METHOD, BaseParser
from fastparse.parsing.model_format import is_induced_model
from fastparse.solvers.result import Result
from fastparse.streaming import Changes, parse_files
from fastparse.streaming.path_mapping import map_paths
from fastparse.treebank.streams import get_display_name
from fastparse.typology import universal_prior


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FILE ...] [-l LANG] [-o OUTPUT] [options]"
    add_parse_options(parser)


def run_command(arguments: argparse.Namespace) -> None:
    if not arguments.inputs and sys.stdin is not None and sys.stdin.isatty():
        arguments.raise_usage_error("FILE is required when standard input is a terminal")
    with enter_process_context(arguments.device) as context, print_error_notes():
        _parse_inputs(arguments, arguments.inputs or ["-"], context)


def _parse_inputs(
    arguments: argparse.Namespace, inputs: list[str], context: ProcessContext
) -> None:
    with Communicator(context.group).propagate_errors():
        if context.group is not None and arguments.sample == "-":
            raise ValueError("--sample must be a file under torchrun, since every rank reads it")
        files = _resolve_input_files(arguments, inputs) if context.rank == 0 else inputs
        parser, selection = _prepare_parser_and_constraints(arguments, context)
    is_paper = arguments.preset == "paper"
    priors = {
        "auto": None if is_paper else parser.prior,
        "universal": universal_prior(),
        "none": None,
    }
    input_name = get_display_name(files[0]) if len(files) == 1 else f"{len(files):,} files"

    def build_report(result: Result, changes: Changes) -> str:
        from fastparse.cli.report import render_report

        return render_report(input_name, selection.description or "none", result, changes)

    with show_step_progress(quiet=arguments.quiet or context.rank > 0) as progress:
        summary = parse_files(
            parser,
            files,
            arguments.output,
            selection.constraints,
            induce=bool(arguments.induce) if is_paper else arguments.induce,
            keep_deps=arguments.keep_deps,
            work=arguments.work,
            block_words=arguments.block_words,
            group=context.group,
            progress=progress,
            report=None if arguments.report is None else build_report,
            report_output=arguments.report,
            method=arguments.method or DEFAULT_METHOD,
            projective=arguments.projective,
            mbr=arguments.mbr,
            prior=priors[arguments.prior],
        )
    if not summary.sentences:
        warnings.warn(f"there are no sentences in {input_name}", stacklevel=1)
    if not arguments.quiet:
        if selection.constraints:
            print_message(f"Constraints: {selection.description}\n{format_result(summary.result)}")
        counts = f"sentences: {summary.sentences:,}, words: {summary.words:,}"
        if summary.resumed:
            counts += f", scored by an earlier run: {summary.resumed:,}"
        print_message(f"Parsed {input_name} ({counts})")


def _resolve_input_files(arguments: argparse.Namespace, inputs: list[str]) -> list[str]:
    """Expand directories, and validate all the paths of the command."""
    paths = map_paths(inputs, arguments.output)
    with paths.create_output_directory():
        check_files(
            [*paths.inputs, arguments.model, arguments.vectors, *get_source_paths(arguments)],
            [*paths.outputs, arguments.report],
        )
    return paths.inputs


def _prepare_parser_and_constraints(
    arguments: argparse.Namespace, context: ProcessContext
) -> tuple[BaseParser, ConstraintSelection]:
    can_adapt = not (arguments.no_adapt or arguments.no_constraints or arguments.preset == "paper")
    is_induced = is_induced_model(arguments.model)
    selection = select_constraints(arguments, is_training_sample=can_adapt and not is_induced)
    warn_about_unused_options(arguments, selection, is_induced=is_induced)
    if arguments.no_constraints:
        selection = ConstraintSelection([], "none")
    parser = _load_parser(arguments, context)
    # An induced model retains the effect of the constraints that it was trained under.
    if not (selection.description or getattr(parser, "training", {}).get("constraints")):
        warnings.warn(f"no {SOURCE_OPTIONS} is given, so nothing is constrained", stacklevel=1)
    if selection.sample and can_adapt:
        parser = parser.adapted(selection.sample, selection.constraints)
    return parser, selection


def _load_parser(arguments: argparse.Namespace, context: ProcessContext) -> BaseParser:
    thread_count, is_induced = arguments.threads, is_induced_model(arguments.model)
    if thread_count is None and context.group is not None:
        import torch

        thread_count = torch.get_num_threads()  # torchrun sets it, to avoid oversubscription.
    set_thread_count(thread_count, include_torch=not is_induced)
    if is_induced:
        if arguments.vectors is not None:
            raise ValueError(
                f"--vectors requires a neural model, but {arguments.model} is an induced model,"
                " which reads only tags"
            )
        return InducedParser.load(arguments.model)
    from fastparse.nn import Parser

    return Parser.load(arguments.model, context.device, arguments.vectors)

"""The `fastparse` command. Each subcommand is a module with `add_arguments` and `run_command`.

Those modules import torch, tqdm and jinja2 only when they run, so that `--help` is fast.
"""

import argparse
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fastparse.cli import constraints, demo, evaluate, induce, parse, train
from fastparse.cli.console import print_message
from fastparse.cli.options import add_subcommand
from fastparse.cli.process import (
    describe_error,
    discard_unwritable_output,
    flush_output,
    replace_closed_streams,
    reserve_standard_descriptors,
    skip_final_collection,
)
from fastparse.runtime import __version__

COMMANDS = {
    "demo": demo,
    "parse": parse,
    "evaluate": evaluate,
    "constraints": constraints,
    "train": train,
    "induce": induce,
}
EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastparse",
        description="Dependency parsing for languages without a treebank.",
        epilog="Start with `fastparse demo`. `fastparse COMMAND --help` lists a command's options.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fastparse {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        subparser = add_subcommand(subparsers, name, module.__doc__ or name)
        subparser.set_defaults(run_command=module.run_command)
        module.add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. A usage error raises SystemExit(2)."""
    with warnings.catch_warnings(), replace_closed_streams():
        warnings.filterwarnings("default", category=UserWarning)
        warnings.showwarning = lambda message, *_, **__: print_message(
            f"fastparse: warning: {message}"
        )
        try:
            _dispatch_command(argv)
            return 0
        except BrokenPipeError:
            return EXIT_BROKEN_PIPE
        except KeyboardInterrupt:
            print_message("fastparse: interrupted")
            return EXIT_INTERRUPTED
        except Exception as error:
            if (message := describe_error(error)) is None:
                raise
        print_message(f"fastparse: error: {message}")
        return EXIT_FAILURE


def _dispatch_command(argv: Sequence[str] | None) -> None:
    try:
        arguments = build_parser().parse_args(argv)
        arguments.run_command(arguments)
    except SystemExit as exit_request:  # With code 0, an option such as --help has printed text.
        if not exit_request.code:
            flush_output()
        raise
    flush_output()


def run() -> NoReturn:
    """The console script: configure the process, call `main` and exit."""
    reserve_standard_descriptors()
    # Importing torch and reading a corpus create millions of long-lived objects, and few cycles.
    gc.set_threshold(500_000)
    # If torch's threads spin while they wait, any other busy process slows them tenfold.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # The encoding of CoNLL-U.
    try:
        sys.exit(main(sys.argv[1:] or ["--help"]))
    finally:
        discard_unwritable_output()
        skip_final_collection()

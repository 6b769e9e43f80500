"""The argparse setup and the options that several commands have in common."""

import argparse
import inspect
import warnings

from fastparse.runtime import set_num_threads


class _StoreLast(argparse.Action):
    """argparse's default action, with a warning if an option is repeated with another value."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        earlier_value = vars(namespace).setdefault("stored_values", {}).get(self.dest, values)
        if earlier_value != values:
            message = f"{option_string} takes one value: {values} overrides {earlier_value}"
            warnings.warn(message, stacklevel=1)
        namespace.stored_values[self.dest] = values
        setattr(namespace, self.dest, values)


def add_subcommand(
    subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]", name: str, docstring: str
) -> argparse.ArgumentParser:
    """Add a subcommand whose help is a docstring: a summary line, details, and any examples."""
    description, heading, examples = inspect.cleandoc(docstring).partition("examples:")
    parser = subparsers.add_parser(
        name,
        help=description[0].lower() + description.splitlines()[0][1:].rstrip("."),
        description=description,
        epilog=heading + examples,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.register("action", None, _StoreLast)
    parser.set_defaults(raise_usage_error=parser.error)
    return parser


def format_flag(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def add_runtime_options(parser: argparse.ArgumentParser, *, has_device: bool = True) -> None:
    add_option = parser.add_argument_group("runtime").add_argument
    if has_device:
        add_option("--device", help="cpu, cuda or cuda:N (default: a GPU if one is available)")
    add_option(
        "--threads", type=int, metavar="N", help="number of CPU threads (default: all cores)"
    )
    add_option("-q", "--quiet", action="store_true", help="print only warnings and errors")


def add_model_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="model directory to write"
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace another model or unfinished training run in the directory",
    )


def set_thread_count(thread_count: int | None, *, include_torch: bool = True) -> None:
    if thread_count is not None:
        set_num_threads(thread_count)
        if include_torch:
            import torch

            torch.set_num_threads(thread_count)

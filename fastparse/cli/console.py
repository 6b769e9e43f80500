"""Terminal output: messages, tables and progress bars."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from fastparse.constraints.ratios import Constraint
from fastparse.solvers.result import Result
from fastparse.streaming.run_config import StepProgressCallback

if TYPE_CHECKING:
    from tqdm import tqdm

MAX_LISTED_CONSTRAINTS = 12


def print_message(message: object) -> None:
    """Print to standard error, since standard output is for results. Write errors are ignored."""
    with suppress(OSError):
        print(message, file=sys.stderr)


@contextmanager
def print_error_notes() -> Iterator[None]:
    """Print an exception's notes, which describe the state of the command's files."""
    try:
        yield
    except BaseException as error:
        for note in getattr(error, "__notes__", ()):
            print_message(f"fastparse: {note}")
        raise


def format_table(rows: Iterable[Sequence[str]]) -> str:
    columns = list(zip(*rows, strict=True))
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def format_bounds(constraint: Constraint) -> str:
    low, high = constraint.low, min(constraint.high, 1 if constraint.is_fraction else math.inf)
    text = f"{low:.3f} or more" if high == math.inf else f"{low:.3f} to {high:.3f}"
    return text + " (soft)" * (constraint.strength < math.inf)


def format_result(result: Result) -> str:
    if len(result.constraints) > MAX_LISTED_CONSTRAINTS:
        status = "converged" if result.converged else "did not converge"
        method, constraint_count = result.offsets.method.upper(), len(result.constraints)
        return f"{method} {status} on {constraint_count} constraints; --report shows each."
    return str(result)


def create_progress_bar(title: str, unit: str, *, quiet: bool, **options: Any) -> "tqdm[NoReturn]":
    """Create a bar on standard error that appears only on a terminal, and is erased on close."""
    from tqdm import tqdm

    return tqdm(desc=title, unit=f" {unit}", disable=quiet or None, leave=False, **options)


@contextmanager
def show_step_progress(*, quiet: bool) -> Iterator[StepProgressCallback | None]:
    """Yield a `progress` callback for `parse_files` that shows a bar for the current step."""
    bars: dict[str, tqdm[NoReturn]] = {}

    def close_bars() -> None:
        while bars:
            bars.popitem()[1].close()

    def update_bar(step: str, completed_count: int, total_count: int | None) -> None:
        if step not in bars:
            close_bars()
            style = {"bar_format": "{desc}"} if step == "fitting" else {"unit_scale": True}
            bars[step] = create_progress_bar(
                step, "words", quiet=False, total=total_count, initial=completed_count, **style
            )
        bars[step].update(completed_count - bars[step].n)

    try:
        yield None if quiet or not sys.stderr.isatty() else update_bar
    finally:
        close_bars()

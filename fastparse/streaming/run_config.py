"""The state that all steps of `parse_files` read."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from fastparse.constraints.ratios import Constraint
from fastparse.parsing import BaseParser
from fastparse.runtime import __version__
from fastparse.solvers.config import SolverOptions
from fastparse.streaming.blocks import Block, count_words
from fastparse.streaming.work_directory import FORMAT_VERSION, WorkDirectory, compute_digest

type StepProgressCallback = Callable[[str, int, int | None], object]


@dataclass
class RunConfig:
    """The resolved arguments of one call."""

    parser: BaseParser
    constraints: Sequence[Constraint]
    options: SolverOptions
    _: KW_ONLY
    progress: StepProgressCallback | None
    induce: bool
    needs_unconstrained_trees: bool  # Whether unconstrained trees are saved with the scores.

    def compute_digest(self, *, include_options: bool = False) -> str:
        """Hash everything except the text that saved scores depend on.

        The decoding options affect only unconstrained trees. The digest is part of stored file
        names, so a change to the hashed string makes unfinished work unusable.
        """
        has_options = include_options or self.needs_unconstrained_trees
        options = sorted(self.options.items()) if has_options else None
        arguments = self.constraints, options, self.induce, self.needs_unconstrained_trees
        identity = FORMAT_VERSION, __version__, self.parser.fingerprint, arguments
        return compute_digest(ascii(identity).encode())

    def start_step(
        self, step: str, blocks: Sequence[Block] | None, completed_count: int = 0
    ) -> Callable[[int], None]:
        """Report the start of a step, and return a function that reports further words."""
        total_count = None if blocks is None else count_words(blocks)

        def report_progress(word_count: int) -> None:
            nonlocal completed_count
            completed_count += word_count
            if self.progress:
                self.progress(step, completed_count, total_count)

        report_progress(0)
        return report_progress


class RunPlan(NamedTuple):
    """The result of reading the inputs, which rank 0 sends to the other ranks."""

    work_directory: WorkDirectory
    key: str  # A digest of the text and the `RunConfig`.
    blocks: list[Block]
    sentinel_filename: str  # This file exists until some rank fails.

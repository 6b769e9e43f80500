"""`parse_files`: five steps, each of which holds one block of sentences in memory at a time.

1. Rank 0 reads and validates all input, and splits it into blocks (`reading`).
2. Each rank scores a contiguous shard of the blocks, and saves the scores (`shard_worker`).
3. The ranks fit the offsets and decode together, each from one memory-mapped file of its scores.
4. Each rank labels and formats its blocks.
5. Rank 0 concatenates the blocks into the outputs (`writing`).
"""

import operator
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, cast

from fastparse.constraints.ratios import read_constraints
from fastparse.distributed.communicator import Communicator
from fastparse.parsing import BaseParser, Constraints
from fastparse.solvers.config import SolverOptions
from fastparse.solvers.result import Result
from fastparse.storage import PathLike
from fastparse.streaming.block_store import BlockStore
from fastparse.streaming.blocks import DEFAULT_BLOCK_WORDS, count_words
from fastparse.streaming.changes import Changes
from fastparse.streaming.locking import acquire_work_directory
from fastparse.streaming.path_mapping import map_paths
from fastparse.streaming.reading import read_inputs
from fastparse.streaming.run_config import RunConfig, StepProgressCallback
from fastparse.streaming.shard_worker import ShardWorker
from fastparse.streaming.writing import assemble_outputs
from fastparse.treebank.paths import check_outputs
from fastparse.treebank.streams import Output, write_outputs

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class Summary(NamedTuple):
    """The result of `parse_files`.

    Attributes:
        sentences: The number of sentences in all inputs.
        words: The number of words in all inputs.
        resumed: The number of words whose scores an earlier call had saved.
        result: The solver's result, without the trees.
    """

    sentences: int
    words: int
    resumed: int
    result: Result


def parse_files(
    parser: BaseParser,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    constraints: Constraints = (),
    *,
    induce: bool | None = None,
    keep_deps: bool = False,
    work: PathLike | None = None,
    block_words: int = DEFAULT_BLOCK_WORDS,
    group: "ProcessGroup | None" = None,
    progress: StepProgressCallback | None = None,
    report: Callable[[Result, Changes], object] | None = None,
    report_output: PathLike | None = None,
    **options: object,
) -> Summary:
    """Parse CoNLL-U files in bounded memory. This is the command `fastparse parse` as a function.

    It is equivalent to `parser.parse` on the sentences of all inputs, followed by `write_conllu`.
    All input is validated before any scoring. The outputs are replaced together, or after an error
    not at all.

    Scores are saved in a work directory, which is removed on success. After an interruption, the
    same call reuses them. If the text, the model, the constraints, `induce`, `block_words` or the
    presence of `report` differ, it warns and scores everything again. The decoding options may
    differ, unless there is a `report`.

    Args:
        parser: A neural or an induced parser.
        inputs: CoNLL-U files, optionally `.gz` or `.xz`; directories of such files; or `-` for
            standard input.
        output: A file, or `-` for standard output. A directory, or a path that ends in a slash,
            receives one file per input, with the same name.
        constraints: They apply to the sentences of all inputs together.
        induce: As for `parser.parse`. The guide is induced from the start of the whole text.
        keep_deps: Keep the enhanced dependencies and empty nodes of the input.
        work: An existing directory in which to create the work directory, which needs about 600
            bytes per word. By default that is next to the output. For a stream, the default is a
            temporary directory, and the call cannot be resumed.
        block_words: The maximum number of words that are in memory, and are saved, at a time. It
            can affect the last digits of the scores.
        group: A `torch.distributed` process group, all of whose ranks make this call and can access
            the work directory. Only rank 0 reads the inputs and writes the outputs. The group's
            timeout must allow for the slowest rank.
        progress: Called as `progress(step, done, total)` with this rank's word counts. The steps
            are `"reading"`, `"scoring"`, `"fitting"`, `"labelling"` and `"writing"`, and `total` is
            `None` if it is unknown.
        report: Called on rank 0 as `report(result, changes)`, before the outputs are written. The
            text is then also parsed without constraints, to compute the `Changes`.
        report_output: A file for the string that `report` returns. It is one of the outputs.
        **options: The decoding options of `parser.parse`.

    Returns:
        The sentence and word counts, and the solver's result.

    Raises:
        ValueError: An input or an option is invalid, an output is also an input, or the ranks
            differ in their model, device, constraints or options.
        TypeError: An option is unknown, or `report_output` is set and `report` returns no string.
        OSError: A file cannot be read or written, or another call is writing the same output.
    """
    communicator = Communicator(group)
    is_coordinator = communicator.rank == 0
    with ExitStack() as stack:
        with communicator.propagate_errors():
            if operator.index(block_words) < 1:
                raise ValueError(f"block_words must be at least 1, got {block_words}")
            if report is None and report_output is not None:
                raise ValueError(
                    "report_output requires a report function that returns the text to write, got"
                    f" report_output={report_output!r} and report=None"
                )
            input_constraints = read_constraints(constraints)
            config = RunConfig(
                parser,
                *parser.resolve_options(input_constraints, cast(SolverOptions, options)),
                progress=progress,
                induce=parser.induces if induce is None else induce,
                needs_unconstrained_trees=report is not None,
            )
            config_digest = config.compute_digest(include_options=True)
        if len(set(communicator.all_gather(config_digest))) > 1:
            raise ValueError("the ranks differ in their model, device, constraints or options")

        local_plan = None
        with communicator.propagate_errors():
            if is_coordinator:
                paths = map_paths(inputs, output)
                stack.enter_context(paths.create_output_directory())
                report_paths = [] if report_output is None else [os.fspath(report_output)]
                check_outputs(paths.inputs, [*paths.outputs, *report_paths])
                work_directory_context = acquire_work_directory(
                    paths.inputs, os.fspath(output), work
                )
                block_store = BlockStore(stack.enter_context(work_directory_context))
                local_plan, sentence_counts = read_inputs(config, paths, block_store, block_words)
        plan = communicator.all_gather(local_plan)[0]
        assert plan is not None
        if not is_coordinator:
            block_store = BlockStore(plan.work_directory)

        worker = ShardWorker(config, plan, block_store, group)
        resumed_word_count = sum(communicator.all_gather(worker.score_blocks(input_constraints)))
        result, changes = worker.parse_blocks(keep_deps=keep_deps)

        with communicator.propagate_errors():
            if is_coordinator:
                text = None if report is None else report(result, changes)
                if report_paths and not isinstance(text, str):
                    raise TypeError(f"with report_output, report must return a str, got {text!r}")
                reports = [Output(path, [str(text)], paths.inputs) for path in report_paths]
                outputs = assemble_outputs(config, plan, paths, sentence_counts)
                write_outputs(chain(reports, outputs), plan.work_directory.path)
    sentence_count = sum(block.sentence_count for block in plan.blocks)
    return Summary(sentence_count, count_words(plan.blocks), resumed_word_count, result)

"""The first step of `parse_files`: validate the inputs, and save them as blocks."""

import secrets
import warnings
from collections.abc import Iterator

from fastparse._core import MAX_WORD_COUNT
from fastparse.streaming.block_store import BlockStore
from fastparse.streaming.blocks import Block, split_into_blocks
from fastparse.streaming.path_mapping import PathMapping
from fastparse.streaming.run_config import RunConfig, RunPlan
from fastparse.streaming.work_directory import compute_digest
from fastparse.treebank import Sentence, iter_conllu
from fastparse.treebank.sentence import Origin
from fastparse.treebank.tag_statistics import TagStatistics


def read_inputs(
    config: RunConfig, paths: PathMapping, block_store: BlockStore, block_words: int
) -> tuple[RunPlan, list[int]]:
    """Return the plan, and the sentence count of each input."""
    report_progress = config.start_step("reading", None)
    sentence_counts = [0] * len(paths.inputs)

    def iter_sentences() -> Iterator[Sentence]:
        previous_origin = None
        for index, path in enumerate(paths.inputs):
            for sentence in iter_conllu(path, heads=False, longest=MAX_WORD_COUNT):
                if not sentence_counts[index] and paths.output_directory is None:
                    _check_same_columns(previous_origin, sentence.origin)
                previous_origin = sentence.origin
                sentence_counts[index] += 1
                yield sentence

    tag_statistics = TagStatistics()
    blocks: list[Block] = []
    block_sentences = map(
        config.parser.substitute_tags, split_into_blocks(iter_sentences(), block_words)
    )
    for sentences in block_sentences:
        tag_statistics.add_sentences(sentences)
        report_progress(sum(map(len, sentences)))
        start = blocks[-1].end if blocks else 0
        blocks.append(block_store.save_text(sentences, len(blocks), start))
    config.parser.validate_text(tag_statistics)

    digests = [config.compute_digest(), *(block.digest for block in blocks)]
    key, work_directory = compute_digest("".join(digests).encode()), block_store.work_directory
    # Scores with another key are retained until a run succeeds, in case this call is a mistake.
    score_files = work_directory.list_score_files()
    if score_files and not any(filename.startswith(key) for filename in score_files):
        warnings.warn(
            f"{work_directory.path} has scores for a different text, model or options;"
            " scoring from the start",
            stacklevel=3,
        )
    work_directory.save_arrays(sentinel_filename := f"{secrets.token_hex(16)}.running")
    return RunPlan(work_directory, key, blocks, sentinel_filename), sentence_counts


def _check_same_columns(previous: Origin | None, current: Origin | None) -> None:
    """Other programs read one header per file, so the inputs of one output need equal columns."""
    if previous and current and previous.layout.names != current.layout.names:
        raise ValueError(
            f"{current.file} has the columns {' '.join(current.layout.names)}, but {previous.file}"
            f" has {' '.join(previous.layout.names)}; write one output per input, to a directory"
        )

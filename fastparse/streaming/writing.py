"""The last step of `parse_files`: concatenate the parsed blocks into the outputs."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from fastparse.streaming.block_store import BlockStore
from fastparse.streaming.blocks import Block
from fastparse.streaming.path_mapping import PathMapping
from fastparse.streaming.run_config import RunConfig, RunPlan
from fastparse.treebank.streams import Output
from fastparse.treebank.writer import remove_repeated_headers


def assemble_outputs(
    config: RunConfig, plan: RunPlan, paths: PathMapping, sentence_counts: Sequence[int]
) -> Iterator[Output]:
    """Yield the outputs. Each one's texts must be consumed before the next is requested."""
    report_progress = config.start_step("writing", plan.blocks)
    block_store = BlockStore(plan.work_directory)

    def read_block(block: Block) -> list[str]:
        texts = block_store.pop_output(block, plan.key)
        report_progress(block.word_count)
        return texts

    texts = chain.from_iterable(map(read_block, plan.blocks))
    if paths.output_directory is None:
        yield Output(paths.outputs[0], remove_repeated_headers(texts), paths.inputs)
        return
    for source, path, sentence_count in zip(
        paths.inputs, paths.outputs, sentence_counts, strict=True
    ):
        yield Output(path, remove_repeated_headers(islice(texts, sentence_count)), [source])

"""The steps of `parse_files` that every rank runs: scoring, decoding and labelling."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, takewhile
from typing import TYPE_CHECKING

import numpy as np

from fastparse.arrays.ragged import Ragged
from fastparse.constraints.ratios import Constraint
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.distributed.communicator import Communicator
from fastparse.solvers.constrained import constrained_decode
from fastparse.solvers.result import Result
from fastparse.streaming.block_store import BlockStore
from fastparse.streaming.blocks import Block, count_words
from fastparse.streaming.changes import Changes
from fastparse.streaming.run_config import RunConfig, RunPlan
from fastparse.treebank.writer import format_sentence, warn_about_removed_graphs

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class ShardWorker:
    """Processes one rank's contiguous range of blocks. Every call is a collective."""

    def __init__(
        self,
        config: RunConfig,
        plan: RunPlan,
        block_store: BlockStore,
        group: "ProcessGroup | None",
    ) -> None:
        self.config, self.plan, self.block_store = config, plan, block_store
        self.work_directory = plan.work_directory
        self.group, self.communicator = group, Communicator(group)
        rank, world_size = self.communicator.rank, self.communicator.world_size
        start, end = (len(plan.blocks) * index // world_size for index in (rank, rank + 1))
        self.blocks = plan.blocks[start:end]
        with self.communicator.propagate_errors():
            if not self.work_directory.has_valid_file(plan.sentinel_filename):
                raise ValueError(
                    f"cannot access {self.work_directory.path}; the work directory must be on a"
                    " file system that all ranks share"
                )

    def score_blocks(self, input_constraints: Sequence[Constraint]) -> int:
        """Score the blocks that have no saved scores, and return the word count of the others.

        `input_constraints` are the caller's, before reweighting. An induced guide needs those.
        """
        config, parser, key = self.config, self.config.parser, self.plan.key
        with self._cancel_ranks_on_error():
            if config.induce:
                text = chain.from_iterable(map(self.block_store.load_text, self.plan.blocks))
                parser = parser.build_guided_parser(text, input_constraints)
            pending = [
                block for block in self.blocks if not self.block_store.has_scores(block, key)
            ]
            resumed_word_count = count_words(self.blocks) - count_words(pending)
            report_progress = config.start_step("scoring", self.blocks, resumed_word_count)
            for block in self._iter_until_cancelled(pending):
                with parser.predict_missing_tags(self.block_store.load_text(block)) as sentences:
                    scored = parser.compute_scores(sentences, config.constraints, report_progress)
                    unconstrained = []
                    if config.needs_unconstrained_trees:
                        unconstrained = parser.parse_unconstrained(
                            sentences, scored, config.constraints, **config.options
                        )
                self.block_store.save_scores(block, key, scored, unconstrained)
        return resumed_word_count

    def parse_blocks(self, *, keep_deps: bool) -> tuple[Result, Changes]:
        """Decode, label and save the blocks as CoNLL-U. Only rank 0 gets the complete `Changes`."""
        config, key, changes = self.config, self.plan.key, Changes(self.config.constraints)
        result = self._decode_shard()
        removed_graph_location = (
            None  # Of this rank's first sentence that loses its enhanced graph.
        )
        with self._cancel_ranks_on_error():
            report_progress = config.start_step("labelling", self.blocks)
            for block in self._iter_until_cancelled(self.blocks):
                sentences, states, unconstrained = self.block_store.load_label_inputs(block, key)
                shard_start = self.blocks[0].start
                rows = result.heads[block.start - shard_start : block.end - shard_start]
                heads = Ragged(np.concatenate(rows), np.array(list(map(len, sentences))), 1)
                trees = config.parser.build_trees(sentences, states, heads)
                texts = []
                for tree in trees:
                    formatted = format_sentence(tree, keep_deps=keep_deps)
                    texts.append(formatted.text)
                    if formatted.has_removed_graph and removed_graph_location is None:
                        removed_graph_location = tree.locate_word()
                self.block_store.save_output(block, key, texts)
                if config.needs_unconstrained_trees:
                    changes.add_sentences(unconstrained, trees)
                report_progress(block.word_count)
        if location := next(
            filter(None, self.communicator.all_gather(removed_graph_location)), None
        ):
            warn_about_removed_graphs(location, stacklevel=4)
        if config.needs_unconstrained_trees and self.group is not None:
            for shard_changes in self.communicator.all_gather(changes)[1:]:
                changes.merge_changes(shard_changes)
        return replace(result, heads=(), mixed=()), changes

    def _decode_shard(self) -> Result:
        config, key = self.config, self.plan.key
        filename = f"{key}-{self.communicator.rank}.corpus"
        path = self.work_directory.path / filename
        with self._cancel_ranks_on_error():
            config.start_step("fitting", None)
            blocks = self._iter_until_cancelled(self.blocks)
            path.touch(0o600)  # Its replacement keeps this mode.
            ScoredCorpus.write(path, (self.block_store.load_scores(block, key) for block in blocks))
            corpus = ScoredCorpus.load(path)
        options = config.options | {"group": self.group}
        result = constrained_decode(corpus, config.constraints, **options)
        self.work_directory.remove_file(filename)
        return result

    @contextmanager
    def _cancel_ranks_on_error(self) -> Iterator[None]:
        """After an error, stop the other ranks at the end of their block, and raise it on them.

        Cancellation is signalled by removing a file, which succeeds even on a full disk.
        """
        with self.communicator.propagate_errors():
            try:
                yield
            except BaseException:
                self.work_directory.remove_file(self.plan.sentinel_filename)
                raise
        with self.communicator.propagate_errors():
            if self._is_cancelled():
                raise ValueError(f"{self.work_directory.path} was emptied while it was in use")

    def _is_cancelled(self) -> bool:
        return not (self.work_directory.path / self.plan.sentinel_filename).exists()

    def _iter_until_cancelled(self, blocks: Iterable[Block]) -> Iterator[Block]:
        return takewhile(lambda _: not self._is_cancelled(), blocks)

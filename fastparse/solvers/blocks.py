"""The blocks of the Dantzig-Wolfe decomposition: a partition of the sentences of all ranks.

Blocks depend only on sentence indices in the whole corpus, so one can span chunks and ranks.
"""

from collections.abc import Sequence

import numpy as np

from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import Array, DoubleArray, IntArray
from fastparse.constraints.groups import ArcGroups, classify_arcs
from fastparse.corpus.pass_runner import PassRunner
from fastparse.distributed import fixed_point

MAX_BLOCK_COUNT = 128


class BlockPartition:
    def __init__(self, runner: PassRunner, groups: ArcGroups) -> None:
        self._runner, self._groups = runner, groups
        first_sentence, sentence_count, _, _ = runner.shard_position
        self.block_count = min(sentence_count, MAX_BLOCK_COUNT)
        # With increasing sizes, some subset of few blocks approximates any fraction of the corpus.
        starts = np.arange(self.block_count)
        extra_sentence_counts = (sentence_count - self.block_count) * (
            starts / self.block_count
        ) ** 4
        starts = starts + extra_sentence_counts.astype(np.int64)
        # Per chunk: [sentence] block indices.
        self._block_indices = runner.storage.store(
            np.searchsorted(
                starts,
                first_sentence + np.arange(local_sentences.start, local_sentences.stop),
                "right",
            )
            - 1
            for local_sentences, _ in runner.shard.ranges
        )

    def count_arcs(self, heads: Sequence[Array]) -> DoubleArray:
        """Return the [block, group] arc counts of the per-chunk `heads`, over all ranks."""
        groups, runner = self._groups, self._runner
        counts = np.zeros(self.block_count * len(groups), dtype=np.int64)
        for chunk_heads, lengths, tags, block_indices in zip(
            map(to_numpy, heads),
            runner.chunk_lengths,
            runner.chunk_tags,
            self._block_indices,
            strict=True,
        ):
            word_heads = chunk_heads[chunk_heads >= 0].astype(np.int64)
            classes = classify_arcs(word_heads, lengths, tags, groups.shape[0])
            cells = block_indices.repeat(lengths) * len(groups) + groups.class_to_group[classes]
            counts += np.bincount(cells, minlength=len(counts))
        counts = runner.communicator.all_reduce_sum(counts)
        return counts.reshape(self.block_count, -1).astype(np.float64)

    def sum_gains(self, gains: Sequence[DoubleArray]) -> DoubleArray:
        """Return the [block] sums of the per-chunk `gains`, over all ranks."""
        totals = np.zeros((fixed_point.FLOAT_DIGIT_COUNT, self.block_count), dtype=np.int64)
        for chunk_gains, block_indices in zip(gains, self._block_indices, strict=False):
            for total, digits in zip(totals, fixed_point.from_floats(chunk_gains), strict=True):
                np.add.at(total, block_indices, digits)
        return fixed_point.to_floats(self._runner.communicator.all_reduce_sum(totals))

    def select_values(
        self, candidates: Sequence[Sequence[Array]], sources: IntArray, *, are_heads: bool
    ) -> Sequence[np.ndarray]:
        """Assemble per-chunk heads or gains by copying each block's from one candidate.

        Args:
            candidates: Per iterate and chunk. An empty sequence stands for zeros.
            sources: [block] indices into `candidates`.
            are_heads: Whether a sentence has n+1 heads rather than one gain.
        """

        def select_chunk(chunk: int) -> np.ndarray:
            sentence_sources = value_sources = sources[self._block_indices[chunk]]
            if are_heads:
                value_sources = sentence_sources.repeat(self._runner.chunk_lengths[chunk] + 1)
            selected = np.zeros(len(value_sources), dtype=np.int16 if are_heads else np.float64)
            for source in np.unique(sentence_sources):
                if candidates[source]:
                    values = to_numpy(candidates[source][chunk])
                    np.copyto(selected, values, where=value_sources == source)
            return selected

        return self._runner.storage.store(map(select_chunk, self._runner.chunk_indices))

"""Passes over a shard with a table of offsets, which the kernels add to each score that they read.

Results per word or sentence remain on their rank, one item per chunk. Results for the whole corpus
are summed as integers, so they do not depend on the split into chunks and ranks.
"""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastparse import _core
from fastparse.arrays.backends import get_namespace
from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.options import resolve_tree_options
from fastparse.arrays.score_batch import read_packed
from fastparse.arrays.types import Array, DoubleArray, IntArray
from fastparse.corpus.mask_detection import CERTAIN_MASK_COST, MIN_MASK_COST
from fastparse.corpus.mask_guard import MaskGuard
from fastparse.corpus.offsets import Offsets
from fastparse.corpus.shard import Shard
from fastparse.distributed import fixed_point
from fastparse.distributed.communicator import Communicator

# Replaces a marginal of 0 in minimum-risk decoding, since such an arc may be forbidden.
ZERO_PROBABILITY_SCORE = -1e9


class DecodedTrees(NamedTuple):
    """The result of a decoding pass.

    Attributes:
        heads: Per chunk, n+1 packed heads per sentence, on the scores' device.
        gains: Per chunk, [sentence] the tree's score minus the reference tree's, without offsets
            and bonuses. It is empty if the pass had no reference.
        histogram: Arc counts per class, over all ranks.
        total_gain: The sum of `gains` over all ranks.
    """

    heads: Sequence[Array]
    gains: Sequence[DoubleArray]
    histogram: IntArray
    total_gain: float


class ShardPosition(NamedTuple):
    """The position of this rank's shard in the corpus of all ranks."""

    first_sentence: int
    total_sentence_count: int
    preceding_word_counts: IntArray  # [chunk, tag]
    total_word_counts: IntArray  # [tag]


class PassRunner:
    """Runs passes with the tags, prior and options of `offsets`, and a table that varies.

    Attributes:
        chunk_tags: Per chunk, [word] indices along a tag axis of the table.
        base_table: Offsets that count as part of the scores, like the prior's bonuses.
        scores_are_marginals: Whether tables are added to the arc marginals, as in Lagrangian
            relaxation with `mbr`.
    """

    def __init__(self, shard: Shard, offsets: Offsets, communicator: Communicator) -> None:
        self.shard, self.offsets, self.communicator = shard, offsets, communicator
        self.storage, self.chunk_lengths = shard.storage, shard.chunk_lengths
        self.chunk_indices = range(len(shard.ranges))
        self.chunk_tags = self.storage.store(
            shard.read_tags(chunk).get_table_indices(offsets.tags) for chunk in self.chunk_indices
        )
        self.pass_count = 0
        self.base_table = np.zeros_like(offsets.table)
        self.scores_are_marginals = offsets.mbr and offsets.method == "lr"
        self._tree_options = resolve_tree_options(offsets.projective, offsets.single_root)
        self._mask_guard = MaskGuard(shard, offsets)
        self._cached_marginals: tuple[int, _core.Batch] | None = None  # With its chunk's index.

    def copy_with_base_table(self, table: DoubleArray) -> "PassRunner":
        """Return a runner for Lagrangian relaxation on the posterior that `table` defines."""
        runner = copy.copy(self)
        runner.base_table, runner.scores_are_marginals = table, self.offsets.mbr
        return runner

    @cached_property
    def shard_position(self) -> ShardPosition:
        """The first access is a collective."""
        axis_size = len(self.offsets.table)
        counts = np.array([np.bincount(tags, minlength=axis_size) for tags in self.chunk_tags])
        local_counts = np.append(counts.sum(axis=0), len(self.shard.lengths))
        preceding, total = self.communicator.compute_prefix_sum(local_counts)
        preceding_word_counts = preceding[:-1] + counts.cumsum(axis=0) - counts
        return ShardPosition(int(preceding[-1]), int(total[-1]), preceding_word_counts, total[:-1])

    def decode_trees(
        self,
        table: DoubleArray,
        reference_heads: Sequence[Array] | None = None,
        variants: NDArray[np.uint8] | None = None,
    ) -> DecodedTrees:
        """Decode every sentence, and count the arcs.

        Args:
            table: The offsets. With `variants`, a tag's index is `variant * axis_size + tag`.
            reference_heads: Per chunk, the trees that gains are relative to. If they are set, the
                returned heads are int16, because solvers retain those of many passes.
            variants: A variant for each word of the corpus, repeated cyclically.
        """
        self.pass_count += 1
        # One buffer holds both sums, so that a pass takes one all-reduce.
        sums, gains = np.zeros(table.size + fixed_point.FLOAT_DIGIT_COUNT, dtype=np.int64), []

        def decode_and_accumulate(chunk: int) -> Array:
            reference = None if reference_heads is None else reference_heads[chunk]
            heads, histogram, chunk_gains = self._decode_chunk(chunk, table, reference, variants)
            sums[: table.size] += histogram.ravel()
            if reference is None:
                return heads
            gains.append(to_numpy(chunk_gains))
            sums[table.size :] += fixed_point.from_floats(gains[-1]).sum(axis=1)
            xp = get_namespace(heads)
            narrow_heads: Array = xp.asarray(heads, dtype=xp.int16)
            return narrow_heads

        heads = self.storage.store(map(decode_and_accumulate, self.chunk_indices))
        sums = self.communicator.all_reduce_sum(sums)
        histogram = sums[: table.size].reshape(table.shape)
        total_gain = float(fixed_point.to_floats(sums[table.size :]))
        return DecodedTrees(heads, self.storage.store(gains), histogram, total_gain)

    def decode_heads(self) -> Sequence[Array]:
        """Return the heads per chunk under `offsets.table`, without any collective."""
        table = self.offsets.table
        return self.storage.store(
            self._decode_chunk(chunk, table, None, None)[0] for chunk in self.chunk_indices
        )

    def compute_expected_counts(self, table: DoubleArray) -> DoubleArray:
        """Return the expected arc count per class under the distribution over trees."""
        self.pass_count += 1
        sums = np.zeros((2, *table.shape), dtype=np.int64)
        for chunk, tags in enumerate(self.chunk_tags):
            with self.shard.open_chunk(chunk) as batch:
                adjustment = self._build_adjustment(tags, table)
                batch = self._mask_guard.protect_masks(chunk, batch, adjustment[1])
                counts = _core.compute_expected_counts(batch, self._tree_options, adjustment)
            sums += fixed_point.from_counts(counts)
        return fixed_point.to_floats(self.communicator.all_reduce_sum(sums))

    def compute_group_scores(
        self, class_to_group: NDArray[np.int32], word_steps: IntArray, *, use_max: bool = False
    ) -> Iterator[list[Array]]:
        """Yield `_core.compute_group_scores` of each chunk. `word_steps` span the whole corpus."""
        self.pass_count += 1
        zero_table = np.zeros_like(self.offsets.table)
        for chunk, (tags, preceding_counts) in enumerate(
            zip(self.chunk_tags, self.shard_position.preceding_word_counts, strict=True)
        ):
            with self.shard.open_chunk(chunk) as batch:
                adjustment = self._build_adjustment(tags, zero_table)
                if self.scores_are_marginals:
                    batch = self._compute_marginals(chunk, batch, adjustment)
                    adjustment = tags, zero_table, 1.0, 0.0
                score_groups = partial(
                    _core.compute_group_scores,
                    adjustment=adjustment,
                    group_of_class=class_to_group,
                    word_steps=word_steps,
                    first_words=-preceding_counts % word_steps,
                    use_max=use_max,
                )
                group_scores = score_groups(batch)
                # The solvers add offsets to the group scores, which must not override a mask.
                if not self.scores_are_marginals and (
                    self._mask_guard.can_override_masks(chunk, adjustment[1])
                    or any(map(self._may_contain_masks, group_scores))
                ):
                    protected = self._mask_guard.protect_masks_from_any_table(chunk, batch)
                    if protected is not batch:
                        group_scores = score_groups(protected)
                yield group_scores

    def _may_contain_masks(self, group_scores: Array) -> bool:
        """Return whether a group score is in the range of the masks that offsets can override."""
        threshold = -MIN_MASK_COST * self.offsets.scale / 2
        return bool(((group_scores < threshold) & (group_scores > -CERTAIN_MASK_COST)).any())

    def _decode_chunk(
        self,
        chunk: int,
        table: DoubleArray,
        reference_heads: Array | None,
        variants: NDArray[np.uint8] | None,
    ) -> tuple[Array, IntArray, Array]:
        base_tags = tags = self.chunk_tags[chunk]
        if variants is not None:
            variants = np.roll(variants, -self.shard_position.preceding_word_counts[chunk].sum())
            tags = tags + len(self.offsets.table) * np.resize(variants, len(tags))
        with self.shard.open_chunk(chunk) as batch:
            adjustment = self._build_adjustment(tags, table)
            if self.scores_are_marginals:
                prior = self._build_adjustment(base_tags, np.zeros_like(self.offsets.table))
                batch = self._compute_marginals(chunk, batch, prior)
                adjustment = tags, table, 1.0, 0.0
            elif self.offsets.mbr:
                batch = self._compute_marginals(chunk, batch, adjustment)
                adjustment = tags, np.zeros_like(table), 1.0, 0.0
            else:
                batch = self._mask_guard.protect_masks(chunk, batch, adjustment[1])
            return _core.decode_and_count_arcs(
                batch, self._tree_options, adjustment, reference_heads=reference_heads
            )

    def _build_adjustment(self, tags: NDArray[np.uint8], table: DoubleArray) -> "_core.Adjustment":
        for fixed_table in (self.base_table, self.offsets.bonuses):
            if (variant_count := len(table) // len(fixed_table)) > 1:
                fixed_table = np.tile(fixed_table, (variant_count, variant_count, 1))
            table = table + fixed_table
        return tags, table, self.offsets.scale, self.offsets.distance

    def _compute_marginals(
        self, chunk: int, batch: _core.Batch, adjustment: "_core.Adjustment"
    ) -> _core.Batch:
        """With `scores_are_marginals`, `adjustment` is constant, so the last result is reused."""
        cached = self._cached_marginals
        if self.scores_are_marginals and cached and cached[0] == chunk:
            return cached[1]
        batch = self._mask_guard.protect_masks(chunk, batch, adjustment[1])
        _, result = _core.sum_trees(
            batch, self._tree_options, with_log_partitions=False, adjustment=adjustment
        )
        marginals = cast("np.ndarray", result)  # One packed vector. On a device it is a tensor.
        marginals[marginals == 0] = ZERO_PROBABILITY_SCORE
        self._cached_marginals = chunk, read_packed([marginals], self.chunk_lengths[chunk])
        return self._cached_marginals[1]

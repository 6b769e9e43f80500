"""Expected arc counts as a function of the offsets, if each word selects its head independently.

The model is exact for posterior regularization with independent heads. The other solvers use it as
a surrogate to choose their next step. Building it takes one pass, and evaluating it takes none.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import numpy as np

from fastparse import _core
from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.devices import Device
from fastparse.arrays.types import Array, DoubleArray, IntArray
from fastparse.corpus.mask_detection import CERTAIN_MASK_COST
from fastparse.corpus.pass_runner import PassRunner
from fastparse.distributed import fixed_point
from fastparse.distributed.communicator import Communicator
from fastparse.solvers.problem import Problem

# Less than the cost of every masked arc in the results of `PassRunner.compute_group_scores`.
MAX_OFFSET = 1e7
MAX_SAMPLED_WORDS_PER_TAG = 1024


@dataclass(frozen=True)
class IndependentHeadModel:
    """Each word selects a group by a softmax over its group scores plus the offsets.

    Attributes:
        group_scores: Per chunk and tag, [group, word]. A tag with only one group has no rows.
        communicator: Connects the ranks that hold the other chunks.
        device: Holds `group_scores`, or None for the host.
        total_word_counts: [tag] over the whole corpus, if `group_scores` has only a sample.
    """

    problem: Problem
    group_scores: Sequence[Sequence[Array]]
    communicator: Communicator
    device: Device | None
    total_word_counts: IntArray | None = None
    inverse_temperature: float = 1.0

    def compute_moments(self, offsets: DoubleArray) -> tuple[DoubleArray, DoubleArray]:
        """Return the [group] expected counts, and the slacks' Jacobian in the multipliers."""
        problem = self.problem
        chunk_sums = (self._sum_chunk_moments(scores, offsets) for scores in self.group_scores)
        local_sums = reduce(np.add, map(fixed_point.from_counts, chunk_sums))
        sums = fixed_point.to_floats(self.communicator.all_reduce_sum(local_sums))
        tag_weights = np.ones(problem.groups.shape[0])
        if self.total_word_counts is not None:
            sample_sizes = [matrix.shape[1] for matrix in self.group_scores[0]]
            tag_weights = self.total_word_counts / np.maximum(sample_sizes, 1)
        hessian = np.zeros((len(problem.coefficients), len(problem.coefficients)))
        for tag, pair_range, hessian_indices, coefficients in problem.hessian_terms:
            # A word's probabilities sum to 1, so the variances follow from the covariances. This
            # avoids the cancellation in E[x²] - E[x]².
            products = sums[pair_range].reshape(coefficients.shape[1], -1)
            covariance = -products - products.T
            np.fill_diagonal(covariance, 0)
            np.fill_diagonal(covariance, -covariance.sum(axis=1))
            weight = tag_weights[tag] * self.inverse_temperature
            hessian[hessian_indices] += weight * (coefficients @ covariance @ coefficients.T)
        groups = problem.groups
        return sums[groups.diagonal_indices] * tag_weights[groups.dependent_tags], hessian

    def estimate_scales(self) -> tuple[float, DoubleArray]:
        """Return the cost scale, and the upper bound of each multiplier. The model is a sample.

        The cost scale is the first quartile of the score that a word loses by changing its group.
        """
        matrices = map(to_numpy, self.group_scores[0])
        costs = np.concatenate(
            [(matrix.max(axis=0, initial=-np.inf) - matrix).ravel() for matrix in matrices]
        )
        costs = np.sort(costs[(costs > 0) & (costs < CERTAIN_MASK_COST)])
        cost_scale, max_cost = (costs[len(costs) // 4], costs[-1]) if len(costs) else (1.0, 1.0)
        max_column_norm = np.abs(self.problem.coefficients).sum(axis=0).max(initial=1)
        max_multiplier = min(1e3 * max(max_cost, 1.0), MAX_OFFSET / max_column_norm)
        return float(cost_scale), np.minimum(self.problem.strengths, max_multiplier)

    def _sum_chunk_moments(self, scores: Sequence[Array], offsets: DoubleArray) -> IntArray:
        compute_group_moments = (self.device or _core).compute_group_moments
        return compute_group_moments(cast("list[Any]", scores), offsets, self.inverse_temperature)


def build_exact_model(problem: Problem, runner: PassRunner) -> IndependentHeadModel:
    """Use every word, and score each group by the logsumexp of its arcs."""
    word_steps = np.ones_like(runner.shard_position.total_word_counts)
    chunks = runner.compute_group_scores(problem.groups.class_to_local_group, word_steps)
    return IndependentHeadModel(
        problem, runner.storage.store(chunks), runner.communicator, runner.shard.device
    )


def build_sampled_max_model(problem: Problem, runner: PassRunner) -> IndependentHeadModel:
    """Use a sample of the words, and score each group by its best arc."""
    chunks = runner.compute_group_scores(
        problem.groups.class_to_local_group, _compute_sample_strides(runner), use_max=True
    )
    return _gather_samples(problem, runner, chunks)


def subsample_model(exact_model: IndependentHeadModel, runner: PassRunner) -> IndependentHeadModel:
    """Keep a sample of the words of `exact_model`."""
    strides = _compute_sample_strides(runner)
    chunks = (
        [
            matrix[:, first::step]
            for matrix, first, step in zip(
                matrices, -preceding_counts % strides, strides, strict=True
            )
        ]
        for matrices, preceding_counts in zip(
            exact_model.group_scores, runner.shard_position.preceding_word_counts, strict=True
        )
    )
    return _gather_samples(exact_model.problem, runner, chunks)


def _compute_sample_strides(runner: PassRunner) -> IntArray:
    return runner.shard_position.total_word_counts // MAX_SAMPLED_WORDS_PER_TAG + 1


def _gather_samples(
    problem: Problem, runner: PassRunner, chunks: Iterable[Sequence[Array]]
) -> IndependentHeadModel:
    """Build a model that is replicated on the host of every rank."""

    def concatenate_words(samples: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.concatenate(matrices, axis=1) for matrices in zip(*samples, strict=True)]

    local_sample = concatenate_words(
        [to_numpy(matrix).copy() for matrix in matrices] for matrices in chunks
    )
    sample = concatenate_words(runner.communicator.all_gather(local_sample))
    word_counts = runner.shard_position.total_word_counts
    return IndependentHeadModel(problem, [sample], Communicator(), None, word_counts)

"""Algorithms 1 and 2 of Meng, Peng and Chang (2019), with the hyperparameters of their Table 5."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.types import Array, IntArray
from fastparse.corpus.pass_runner import DecodedTrees, PassRunner
from fastparse.solvers.head_model import build_exact_model
from fastparse.solvers.iterates import IterateHistory
from fastparse.solvers.posterior import decode_posterior
from fastparse.solvers.problem import Problem, Solution

LR_STEP_SIZE, LR_DECAY, LR_MAX_PASSES = 50.0, 0.9, 60
PR_STEP_SIZE, PR_DECAY, PR_STEP_COUNT, PR_BATCH_SIZE = 1.0, 0.98, 100, 128
ADAM_BETAS = 0.9, 0.999
# Algorithm 2 has no convergence test. It counts as converged if no expected ratio is further than
# this beyond its bound.
PR_TOLERANCE = 0.01


def solve_paper_lagrangian(
    problem: Problem, runner: PassRunner, unconstrained: DecodedTrees, max_passes: int
) -> Solution:
    """Take subgradient steps toward each exact ratio, until all are within their margins."""
    groups, is_active = problem.groups, ~problem.is_vacuous
    intervals = [(constraint.ratio, constraint.margin) for constraint in problem.constraints]
    targets, margins = np.array(intervals).reshape(-1, 2).T
    coefficients = groups.numerators - targets[:, None] * groups.denominators
    history = IterateHistory(problem, runner, unconstrained)
    multipliers, current = np.zeros(len(coefficients)), history.iterates[0]
    for step in range(min(LR_MAX_PASSES, max_passes) - 1):
        if current.is_feasible:
            break
        denominator_counts = np.maximum(groups.denominators @ current.counts, 1)
        step_size = LR_STEP_SIZE * LR_DECAY**step
        multipliers -= step_size * is_active * (coefficients @ current.counts) / denominator_counts
        table = groups.build_table(multipliers @ coefficients)
        current = history.add_trees(None, runner.decode_trees(table, unconstrained.heads))

    # Feasible trees are within a margin of each ratio, and a denominator is at most the number of
    # words whose tag it includes. Together these bound the score of any feasible trees.
    includes_tag = np.maximum.reduceat(groups.denominators, groups.tag_splits[:-1], axis=1)
    max_denominators = includes_tag @ runner.shard_position.total_word_counts
    gap = multipliers @ coefficients @ current.counts
    gap += np.abs(multipliers) @ (margins * max_denominators)
    return Solution(
        current.heads,
        current.counts,
        groups.build_table(multipliers @ coefficients),
        converged=current.is_feasible,
        gap=max(min(float(gap), -current.score), 0.0) if current.is_feasible else None,
    )


def solve_paper_posterior(problem: Problem, runner: PassRunner) -> Solution:
    """Run Adam on the dual with independent heads, over minibatches drawn with a fixed seed."""
    model = build_exact_model(problem, runner)
    first_sentence, sentence_count, _, word_counts = runner.shard_position
    column_splits = runner.storage.store(
        _compute_column_splits(lengths, tags, len(word_counts))
        for lengths, tags in zip(runner.chunk_lengths, runner.chunk_tags, strict=True)
    )
    rng = np.random.default_rng(0)
    multipliers, first_moment, second_moment = np.zeros((3, len(problem.coefficients)))
    for step in range(PR_STEP_COUNT):
        minibatch = rng.choice(sentence_count, min(PR_BATCH_SIZE, sentence_count), replace=False)
        group_scores = [
            _select_columns(matrices, splits, minibatch - first_sentence - sentences.start)
            for matrices, splits, (sentences, _) in zip(
                model.group_scores, column_splits, runner.shard.ranges, strict=True
            )
        ]
        minibatch_model = replace(model, group_scores=group_scores)
        counts, _ = minibatch_model.compute_moments(multipliers @ problem.coefficients)
        gradient = problem.coefficients @ counts
        first_moment += (1 - ADAM_BETAS[0]) * (gradient - first_moment)
        second_moment += (1 - ADAM_BETAS[1]) * (gradient**2 - second_moment)
        first_bias, second_bias = (1 - beta ** (step + 1) for beta in ADAM_BETAS)
        direction = first_moment / first_bias / (np.sqrt(second_moment / second_bias) + 1e-8)
        multipliers = np.maximum(multipliers - PR_STEP_SIZE * PR_DECAY**step * direction, 0)
    expected_counts, _ = model.compute_moments(multipliers @ problem.coefficients)
    converged = not problem.find_violations(expected_counts, PR_TOLERANCE).any()
    return decode_posterior(problem, runner, multipliers, expected_counts, converged=converged)[0]


def _compute_column_splits(
    lengths: IntArray, tags: NDArray[np.uint8], tag_count: int
) -> list[IntArray]:
    """Return, per tag, the row splits by sentence of the columns of its group scores."""
    sentence_indices = np.repeat(np.arange(len(lengths)), lengths)
    return [
        compute_row_splits(np.bincount(sentence_indices[tags == tag], minlength=len(lengths)))
        for tag in range(tag_count)
    ]


def _select_columns(
    matrices: Sequence[Array], column_splits: list[IntArray], sentences: IntArray
) -> list[Array]:
    """Select the words of `sentences` from one chunk. Indices outside the chunk are ignored."""
    sentences = sentences[(sentences >= 0) & (sentences < len(column_splits[0]) - 1)]
    selected = []
    for matrix, splits in zip(matrices, column_splits, strict=True):
        word_counts = splits[sentences + 1] - splits[sentences]
        shifts = splits[sentences + 1] - np.cumsum(word_counts)
        selected.append(matrix[:, np.arange(word_counts.sum()) + np.repeat(shifts, word_counts)])
    return selected

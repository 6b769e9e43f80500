"""The entry point of corpus-level inference."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from fastparse.arrays.ragged import Ragged
from fastparse.arrays.tags import ConstraintWarning
from fastparse.arrays.types import IntArray, Lengths, Scores, TagSequences
from fastparse.constraints.matching import describe_violation, join_truncated, warn_unmatched
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint
from fastparse.corpus.pass_runner import DecodedTrees, PassRunner
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.corpus.shard import read_shard
from fastparse.distributed.communicator import Communicator
from fastparse.solvers.config import (
    Method,
    Schedule,
    SolverConfig,
    SolverOptions,
    check_ranks_agree,
    resolve_solver_config,
)
from fastparse.solvers.lagrangian import solve_lagrangian
from fastparse.solvers.paper import solve_paper_lagrangian, solve_paper_posterior
from fastparse.solvers.posterior import NEGLIGIBLE_COUNT, TREE_TOLERANCE, solve_posterior
from fastparse.solvers.problem import Problem, Solution
from fastparse.solvers.result import Result

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup


@overload
def constrained_decode(
    scores: ScoredCorpus,
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    **options: Unpack[SolverOptions],
) -> Result[Ragged]: ...
@overload
def constrained_decode(
    scores: np.ndarray,
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    **options: Unpack[SolverOptions],
) -> Result[IntArray]: ...
@overload
def constrained_decode(
    scores: "Tensor",
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    **options: Unpack[SolverOptions],
) -> "Result[Tensor]": ...
@overload
def constrained_decode(
    scores: Sequence[np.ndarray],
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    **options: Unpack[SolverOptions],
) -> Result[list[IntArray]]: ...
@overload
def constrained_decode(
    scores: "Sequence[Tensor]",
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    **options: Unpack[SolverOptions],
) -> "Result[list[Tensor]]": ...
@overload
def constrained_decode(
    scores: Scores,
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    **options: Unpack[SolverOptions],
) -> Result: ...
def constrained_decode(
    scores: Scores,
    constraints: Constraint | Iterable[Constraint],
    lengths: Lengths = None,
    *,
    tags: TagSequences | None = None,
    method: Method = "lr",
    projective: bool = False,
    single_root: bool = True,
    mbr: bool = False,
    prior: Prior | None = None,
    tree_marginals: bool = False,
    schedule: Schedule = "auto",
    tolerance: float = 0.01,
    max_passes: int = 100,
    group: "ProcessGroup | None" = None,
) -> Result:
    """Decode a corpus subject to constraints on ratios of arc counts over all of its trees.

    The methods are those of Meng, Peng and Chang (2019), *Target Language-Aware Constrained
    Inference for Cross-lingual Dependency Parsing*. No constraint or prior makes a tree use a
    masked arc that it can avoid.

    Args:
        scores: A `ScoredCorpus`, or `[..., dependent, head]` scores in any form that `decode`
            accepts.
        constraints: One `Constraint` or up to 1,000. With `prior`, they may use up to 254 tags.
        lengths: `[sentence]` word counts without ROOT, for padded scores.
        tags: A sequence per sentence with a string or integer per word, or a padded
            `[sentence, word]` array. It is required unless `scores` is a corpus with tags.
        method: `"lr"` (Lagrangian relaxation) finds the best trees that meet the constraints.
            `"pr"` (posterior regularization) finds the closest distribution whose expected ratios
            meet them, and then its best trees that meet the hard constraints.
        projective: Whether trees must be projective.
        single_root: Whether each tree must have exactly one root arc.
        mbr: Whether to maximize the expected number of correct heads instead of the score
            (minimum Bayes risk). `"lr"` then uses the arc marginals as its scores.
        prior: An adjustment that is applied to the scores first.
        tree_marginals: For `"pr"`: whether expectations are over trees instead of independent
            heads. Each step of the solver then takes a pass.
        schedule: `"paper"` runs Algorithm 1 or 2 of the paper with the settings of its Table 5,
            and requires hard constraints with a `ratio`. `"auto"` takes Newton steps.
        tolerance: The duality gap per word at which Lagrangian relaxation stops. It shrinks in
            proportion if scores typically differ by less than 1. On small corpora, or with many
            constraints, a solve can converge with a larger gap.
        max_passes: The maximum number of passes over the corpus, at least 4.
        group: A `torch.distributed` process group. Every rank passes its shard as `scores`, which
            may be `[]`, with the same constraints and options. The trees are those that one
            process finds for the shards concatenated in rank order. An error on one rank is raised
            on all.

    Returns:
        The trees, their ratios and the fitted offsets.

    Raises:
        TypeError: If `scores`, `constraints`, `prior` or `group` has an invalid type.
        ValueError: If the scores are invalid as for `decode`, if tags are missing, if an option
            is invalid, or if the ranks' constraints or options differ.
        ConnectionError: If another rank has exited, or has exceeded the group's timeout.

    Warns:
        ConstraintWarning: If a constraint matches no arc, if the trees violate a hard constraint,
            or if the solver does not converge. The result has the best trees found.
    """
    communicator = Communicator(group)
    with communicator.propagate_errors():
        config = resolve_solver_config(
            constraints,
            method=method,
            projective=projective,
            single_root=single_root,
            mbr=mbr,
            prior=prior,
            tree_marginals=tree_marginals,
            schedule=schedule,
            tolerance=tolerance,
            max_passes=max_passes,
        )
        groups, offsets = config.groups, config.initial_offsets
        shard = read_shard(scores, lengths, tags, limit_chunk_size=offsets.mbr)
        check_ranks_agree(config, communicator)
        corpus_tags = tuple(dict.fromkeys(chain(*communicator.all_gather(shard.tag_names))))
        runner = PassRunner(shard, offsets, communicator)
        unconstrained = runner.decode_trees(offsets.table)
        initial_counts = groups.sum_by_group(unconstrained.histogram)
        effective_constraints = tuple(
            map(
                Constraint.with_sampling_margin,
                config.constraints,
                groups.denominators @ initial_counts,
            )
        )
        problem = Problem(effective_constraints, groups, corpus_tags)
        solution = _run_solver(config, problem, runner, unconstrained)
        heads = shard.format_heads(solution.heads)

    ratios = groups.compute_ratios(solution.counts)
    notes = warn_unmatched(config.constraints, groups, corpus_tags, ratios)
    if not solution.converged or problem.find_hard_violations(solution.counts).any():
        message = _describe_failure(problem, solution, runner.pass_count)
        if runner.pass_count >= max_passes:
            message += f", the limit set by max_passes={max_passes}"
        warnings.warn(message, ConstraintWarning, stacklevel=2)

    expected_ratios = None
    if solution.expected_counts is not None:
        expected_ratios = groups.compute_ratios(solution.expected_counts, NEGLIGIBLE_COUNT)
    return Result(
        heads=heads,
        constraints=effective_constraints,
        ratios=ratios,
        ratios_before=groups.compute_ratios(initial_counts),
        expected_ratios=expected_ratios,
        met=problem.find_met_constraints(solution.counts),
        converged=bool(solution.converged),
        passes=runner.pass_count,
        gap=None if solution.gap is None else solution.gap / max(int(initial_counts.sum()), 1),
        offsets=replace(offsets, table=solution.table),
        mixed=solution.mixed,
        notes=notes,
    )


def _run_solver(
    config: SolverConfig, problem: Problem, runner: PassRunner, unconstrained: DecodedTrees
) -> Solution:
    tolerance, max_passes = config.tolerance, config.max_passes
    match config.initial_offsets.method, config.schedule:
        case "lr", "auto":
            return solve_lagrangian(problem, runner, unconstrained, tolerance, max_passes)
        case "lr", "paper":
            return solve_paper_lagrangian(problem, runner, unconstrained, max_passes)
        case "pr", "auto":
            return solve_posterior(
                problem, runner, tolerance, max_passes, tree_marginals=config.tree_marginals
            )
        case _:
            return solve_paper_posterior(problem, runner)


def _describe_failure(problem: Problem, solution: Solution, pass_count: int) -> str:
    is_violated_by_trees = is_violated = problem.find_hard_violations(solution.counts)
    if solution.expected_counts is not None and not solution.converged:
        is_violated = is_violated | problem.find_hard_violations(
            solution.expected_counts, TREE_TOLERANCE
        )
    if not is_violated.any():
        return f"the solver did not reach the optimum in {pass_count} passes"
    # A constraint that is met can cause the violation, if it weights the same arcs oppositely.
    inner_products = problem.coefficients @ problem.coefficients[is_violated].T
    is_conflicting = (inner_products < 0).any(axis=1) & problem.is_hard

    def format_names(indices: Iterable[int]) -> list[str]:
        return [f"'{problem.constraints[index]}' (number {index + 1})" for index in sorted(indices)]

    violated = set(problem.constraint_indices[is_violated].tolist())
    conflicting = format_names(set(problem.constraint_indices[is_conflicting].tolist()) - violated)
    clauses = [f"could not meet {', '.join(format_names(violated))}"]
    clauses[0] += f" together with {join_truncated(conflicting)}" if conflicting else ""
    ratios = problem.groups.compute_ratios(solution.counts)
    if violations := [
        describe_violation(problem.constraints[index], ratios[index] or 0.0)
        for index in problem.constraint_indices[is_violated_by_trees].tolist()
    ]:
        clauses.append(join_truncated(violations, "; "))
    return "; ".join([*clauses, f"the result has the best trees found in {pass_count} passes"])

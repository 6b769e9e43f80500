"""Corrects the trees of a regularized posterior so that they meet the hard constraints.

Posterior regularization bounds expected ratios, and the most probable trees have more extreme ones.
Lagrangian relaxation on the posterior's scores finds the most probable trees within the bounds.
"""

from fastparse.corpus.pass_runner import DecodedTrees, PassRunner
from fastparse.solvers.lagrangian import find_changed_sentences, solve_lagrangian
from fastparse.solvers.problem import Problem, Solution

# One pass builds the head model, and one decodes.
MIN_ENFORCEMENT_PASSES = 2


def enforce_hard_constraints(
    problem: Problem,
    runner: PassRunner,
    solution: Solution,
    trees: DecodedTrees,
    tolerance: float,
    max_passes: int,
) -> Solution:
    """Return `solution` with trees that violate fewer hard constraints, if any are found.

    `trees` are those of `solution`. With `mbr`, the correction applies to the marginals, which one
    table cannot express: the table remains that of the posterior, and `mixed` lists the changes.
    """
    violation_count = problem.find_hard_violations(solution.counts).sum()
    has_passes_left = runner.pass_count + MIN_ENFORCEMENT_PASSES <= max_passes
    if not (violation_count and solution.converged and has_passes_left):
        return solution
    posterior_runner = runner.copy_with_base_table(solution.table)
    hard_problem = Problem(problem.constraints, problem.groups, problem.corpus_tags, hard_only=True)
    enforced = solve_lagrangian(hard_problem, posterior_runner, trees, tolerance, max_passes)
    runner.pass_count = posterior_runner.pass_count
    if problem.find_hard_violations(enforced.counts).sum() >= violation_count:
        return solution
    table, mixed = enforced.table + solution.table, enforced.mixed
    if runner.offsets.mbr:
        table = solution.table
        mixed = find_changed_sentences(runner, solution.heads, enforced.heads)
    return solution._replace(heads=enforced.heads, counts=enforced.counts, table=table, mixed=mixed)

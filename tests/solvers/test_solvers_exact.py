"""Compares both solvers with exact solutions, which enumerate the trees of a small corpus."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp, minimize
from scipy.special import softmax

import fastparse
from fastparse import arcs, precedes, precedes_head
from tests.support.enumeration import compute_tree_score, enumerate_trees, is_tree
from tests.support.solver_cases import find_differing_sentences

# The trees of a few random sentences often have no arc for one of the constraints.
pytestmark = pytest.mark.filterwarnings("ignore:no arc of the trees:fastparse.ConstraintWarning")


def contains_arc(arc_set, tags, dependent, head):
    arc_tags = tags[dependent - 1], ["ROOT", *tags][head]
    direction = "precedes" if dependent < head else "follows"
    return any(
        all(
            pattern_tags is None or tag in pattern_tags
            for pattern_tags, tag in zip(pattern[:2], arc_tags, strict=True)
        )
        and pattern.direction in (None, direction)
        for pattern in arc_set.patterns
    )


def compute_tree_slacks(constraints, tags, trees):
    """Return [tree, bound] slacks. A corpus meets a bound if its trees' slacks sum to >= 0."""
    size = len(tags) + 1
    columns = []
    for constraint in constraints:
        numerator, denominator = (
            np.array(
                [
                    [contains_arc(arc_set, tags, dependent, head) for head in range(size)]
                    for dependent in range(1, size)
                ]
            )[np.arange(size - 1), trees[:, 1:]].sum(axis=1)
            for arc_set in (constraint.numerator, constraint.denominator)
        )
        columns += [
            numerator - constraint.low * denominator,
            min(constraint.high, 99) * denominator - numerator,
        ]
    return np.array(columns).T


class SmallCorpus:
    def __init__(self, seed, sentence_count, **tree_options):
        rng = np.random.default_rng(seed)
        lengths = [4, *rng.integers(2, 5, sentence_count - 1)]
        self.tags = [
            list("NPAN"),
            *(rng.choice(list("NNPAV"), length).tolist() for length in lengths[1:]),
        ]
        self.scores = [2 * rng.standard_normal((length + 1, length + 1)) for length in lengths]
        self.word_count = sum(lengths)
        self.trees = [enumerate_trees(length, **tree_options) for length in lengths]
        # Bounds that are counted on existing trees are feasible.
        feasible_trees = [trees[rng.integers(len(trees))] for trees in self.trees]
        templates = [
            precedes_head("N"),
            precedes("N", "P"),
            fastparse.Constraint(arcs("A", "N"), arcs(["A", "P"], None, "follows")),
        ]
        margin = rng.choice([0.02, 0.1])
        self.constraints = fastparse.count_constraints(
            templates, feasible_trees, tags=self.tags, margin=margin
        )

    @property
    def tree_scores(self):
        return [
            scores[np.arange(1, len(scores)), trees[:, 1:]].sum(axis=1)
            for scores, trees in zip(self.scores, self.trees, strict=True)
        ]

    def compute_slacks(self):
        return [
            compute_tree_slacks(self.constraints, *pair)
            for pair in zip(self.tags, self.trees, strict=True)
        ]

    def solve(self, **options):
        return fastparse.constrained_decode(
            self.scores, self.constraints, tags=self.tags, **options
        )

    def score_trees(self, all_heads):
        return float(sum(map(compute_tree_score, self.scores, all_heads)))

    def compute_optimum(self):
        sentence_indices = np.repeat(np.arange(len(self.trees)), list(map(len, self.trees)))
        result = milp(
            -np.concatenate(self.tree_scores),
            integrality=1,
            constraints=[
                LinearConstraint(np.vstack(self.compute_slacks()).T, -1e-9),
                LinearConstraint(sentence_indices == np.arange(len(self.trees))[:, None], 1, 1),
            ],
            options={"mip_rel_gap": 0},
        )
        return -result.fun

    def compute_kl_projection(self):
        """Return the probability of each tree under the KL projection, by minimizing the dual."""
        slacks, tree_scores = self.compute_slacks(), self.tree_scores

        def adjust_scores(multipliers):
            return [
                scores + rows @ multipliers
                for scores, rows in zip(tree_scores, slacks, strict=True)
            ]

        def evaluate_dual(multipliers):
            adjusted_scores = adjust_scores(multipliers)
            gradient = sum(map(np.matmul, map(softmax, adjusted_scores), slacks))
            return sum(map(np.logaddexp.reduce, adjusted_scores)), gradient

        start = np.zeros(slacks[0].shape[1])
        options = {"ftol": 0, "gtol": 1e-10}
        multipliers = minimize(
            evaluate_dual, start, jac=True, bounds=[(0, None)] * len(start), options=options
        ).x
        return list(map(softmax, adjust_scores(multipliers)))


@pytest.mark.parametrize("sentence_count", [1, 2, 5, 20])
@pytest.mark.parametrize("seed", range(5))
def test_lr_gap_bounds_integer_optimum(seed, sentence_count, tree_options):
    corpus = SmallCorpus(seed, sentence_count, **tree_options)
    result = corpus.solve(**tree_options)
    assert result.satisfied
    assert result.converged
    assert all(is_tree(heads, **tree_options) for heads in result.heads)
    sentences_and_heads = zip(corpus.tags, result.heads, strict=True)
    assert (
        sum(
            compute_tree_slacks(corpus.constraints, tags, heads[None])
            for tags, heads in sentences_and_heads
        ).min()
        > -1e-9
    )
    score = corpus.score_trees(result.heads)
    assert score - 1e-6 <= corpus.compute_optimum() <= score + result.gap * corpus.word_count + 1e-6

    replayed = fastparse.decode(corpus.scores, tags=corpus.tags, offsets=result.offsets)
    assert find_differing_sentences(replayed, result.heads) == list(result.mixed)


@pytest.mark.parametrize("seed", range(6))
def test_paper_lr_gap_bounds_integer_optimum(seed):
    corpus = SmallCorpus(seed, 30)
    corpus.constraints = [precedes_head("N", 0.7, 0.1), precedes("N", "P", 0.8, 0.15)]
    result = corpus.solve(schedule="paper")
    score = corpus.score_trees(result.heads)
    assert score - 1e-6 <= corpus.compute_optimum() <= score + result.gap * corpus.word_count + 1e-6


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tree_marginals", [False, True], ids=["independent", "trees"])
def test_pr_matches_kl_projection(seed, tree_marginals, tree_options):
    corpus = SmallCorpus(seed, 8, **tree_options, tree=tree_marginals)
    # With hard constraints, the offsets would also include the correction of the trees.
    corpus.constraints = [replace(constraint, strength=1e6) for constraint in corpus.constraints]
    result = corpus.solve(method="pr", tree_marginals=tree_marginals, **tree_options)
    assert result.converged
    assert result.gap is None
    offsets = result.offsets
    tag_indices = {"ROOT": 0} | {tag: index for index, tag in enumerate(offsets.tags, start=1)}
    for index, expected in enumerate(corpus.compute_kl_projection()):
        tags = np.array([tag_indices.get(tag, -1) for tag in ["ROOT", *corpus.tags[index]]])
        positions = np.arange(len(tags))
        precedes_index = (positions[:, None] < positions).astype(int)
        adjusted = corpus.scores[index] + offsets.table[tags[:, None], tags, precedes_index]
        actual = softmax(adjusted[positions[1:], corpus.trees[index][:, 1:]].sum(axis=1))
        np.testing.assert_allclose(actual, expected, atol=1e-4)
        assert np.array_equal(result.heads[index], fastparse.decode(adjusted, **tree_options))


@pytest.mark.parametrize("seed", range(6))
def test_soft_lr_gap_bounds_penalized_optimum(seed):
    corpus = SmallCorpus(seed, 2)
    corpus.constraints = [precedes_head("N", 0.9, 0.05, strength=1.5)]
    result = corpus.solve()
    first, second = corpus.compute_slacks()
    penalties = 1.5 * np.minimum(first[:, None] + second, 0).sum(axis=2)
    objectives = corpus.tree_scores[0][:, None] + corpus.tree_scores[1] + penalties
    actual = objectives[
        tuple(
            (trees == heads).all(axis=1).argmax()
            for trees, heads in zip(corpus.trees, result.heads, strict=True)
        )
    ]
    assert result.converged
    assert actual <= objectives.max() <= actual + result.gap * corpus.word_count + 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_lr_gap_bounds_optimum_with_prior_and_mbr(seed):
    corpus = SmallCorpus(seed, 6)
    prior = fastparse.Prior(0.6, 0.5, {arcs("A", "N"): 1.0, arcs("V", fastparse.ROOT): 2.0})
    with_prior = []
    for scores, tags in zip(corpus.scores, corpus.tags, strict=True):
        adjusted = 0.6 * scores
        for dependent, head in product(range(1, len(tags) + 1), range(len(tags) + 1)):
            adjusted[dependent, head] += sum(
                bonus * contains_arc(arc_set, tags, dependent, head)
                for arc_set, bonus in prior.bonuses.items()
            )
            adjusted[dependent, head] -= 0.5 * np.log(max(abs(dependent - head), 1)) * (head > 0)
        with_prior.append(adjusted)
    results = [corpus.solve(prior=prior, mbr=mbr) for mbr in (False, True)]
    for result, scores in zip(results, (with_prior, fastparse.marginals(with_prior)), strict=True):
        corpus.scores = scores
        score = corpus.score_trees(result.heads)
        assert (
            score - 1e-6
            <= corpus.compute_optimum()
            <= score + result.gap * corpus.word_count + 1e-6
        )

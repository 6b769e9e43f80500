"""The optimizer against the published objectives, implemented with dense matrices.

As in the papers, y is a vector of trees and w of weights, and t and s mean target and source.
"""

from collections import Counter

import numpy as np
import pytest

import fastparse
from fastparse.constraints.prior import Prior
from fastparse.induction.frank_wolfe import minimize_objective
from fastparse.induction.lagrangian import AugmentedLagrangian
from fastparse.induction.objective import Objective
from fastparse.induction.text import TrainingText
from tests.support.enumeration import enumerate_trees
from tests.support.induction_cases import get_feature_weight, list_arc_features

TAG_NAMES = ["A", "B", "C"]
RULES = {("ROOT", "A"), ("A", "B"), ("B", "C")}
RIDGE, RULE_WEIGHT, COUPLING = 0.02, 0.3, 0.4
BONUSES = Prior(
    bonuses={fastparse.arcs(dependent, head): RULE_WEIGHT for head, dependent in RULES}
).build_bonus_table(TAG_NAMES)


def generate_text(seed, tag_probabilities):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(1, 5, 25)
    sentences = [generator.choice(TAG_NAMES, length, p=tag_probabilities) for length in lengths]
    return TrainingText("", Counter(tuple(tags.tolist()) for tags in sentences))


def list_arcs(word_count):
    """Return every (head, dependent) pair."""
    positions = range(word_count + 1)
    return [(head, word) for word in positions[1:] for head in positions if head != word]


TEXTS = [generate_text(0, [0.2, 0.5, 0.3]), generate_text(1, [0.5, 0.2, 0.3])]
FEATURES = list(
    dict.fromkeys(
        feature
        for text in TEXTS
        for tags in text.sentence_counts
        for arc in list_arcs(len(tags))
        for feature in list_arc_features(tags, *arc)
    )
)


class DenseProblem:
    """A design matrix with one row per arc of each sentence, including repeated sentences."""

    def __init__(self, text):
        self.word_count, self.sentences, self.cells = text.word_count, [], []
        arc_features, cell_offset = [], 0
        for tags in sorted(text.sentence_counts, key=len):
            size, arcs = len(tags) + 1, list_arcs(len(tags))
            for _ in range(text.sentence_counts[tags]):
                rows = {arc: len(self.cells) + index for index, arc in enumerate(arcs)}
                self.sentences.append((size, rows))
                self.cells += [cell_offset + dependent * size + head for head, dependent in arcs]
                arc_features += [list_arc_features(tags, *arc) for arc in arcs]
            cell_offset += size**2
        self.matrix = np.array(
            [[feature in features for feature in FEATURES] for features in arc_features], float
        )
        self.matches_rule = np.array([features[2][2:] in RULES for features in arc_features], float)

    def compute_loss(self, y, w):
        return np.sum((y - self.matrix @ w) ** 2) / (2 * self.word_count)

    def compute_objective(self, y, w):
        bonus = RULE_WEIGHT * self.matches_rule @ y / self.word_count
        return self.compute_loss(y, w) + RIDGE / 2 * w @ w - bonus

    def minimize_over_trees(self, gradient):
        """Return the minimum of `gradient @ y` over all projective trees y."""
        return sum(
            min(
                sum(gradient[rows[heads[word], word]] for word in range(1, size))
                for heads in enumerate_trees(size - 1, projective=True)
            )
            for size, rows in self.sentences
        )


TARGET, SOURCE = PROBLEMS = [DenseProblem(text) for text in TEXTS]


def flatten_weights(weights):
    return np.array([get_feature_weight(weights, feature, TAG_NAMES) for feature in FEATURES])


def run_optimizer(objective, texts=TEXTS, step_count=40, **options):
    return minimize_objective(objective, texts, TAG_NAMES, BONUSES, step_count, **options)


def train_monolingual(index, step_count=40, **options):
    return run_optimizer(Objective.create_separate(RIDGE), [TEXTS[index]], step_count, **options)


def train_coupled(regularizer, mode, coupling, step_count=40):
    objective = Objective.create_separate(RIDGE, (1, 1)).add_coupling(regularizer, coupling)
    if mode == "joint":
        return run_optimizer(objective, step_count=step_count)
    source_weights = train_monolingual(1).weights[0]
    return run_optimizer(
        objective.drop_source_trees(), step_count=step_count, source_weights=source_weights
    )


def compute_published_objective(regularizer, mode, yt, wt, ys, ws):
    is_joint = mode == "joint"
    value = TARGET.compute_objective(yt, wt) + (SOURCE.compute_objective(ys, ws) if is_joint else 0)
    penalties = {
        "w": (ws - wt) @ (ws - wt) / 2,
        "e": TARGET.compute_loss(0, ws - wt) + SOURCE.compute_loss(0, ws - wt),
        "t": TARGET.compute_loss(yt, ws) + (SOURCE.compute_loss(ys, wt) if is_joint else 0),
    }
    return value + COUPLING * penalties[regularizer]


def compute_gradient(function, point):
    """Use central differences, which are exact for a quadratic."""
    basis = np.eye(len(point))
    return np.array([function(point + step) - function(point - step) for step in basis]) / 2


@pytest.mark.parametrize("mode", ["transfer", "joint"])
@pytest.mark.parametrize("regularizer", ["w", "e", "t"])
def test_weights_are_stationary_and_gap_bounds_suboptimality(regularizer, mode):
    solution = train_coupled(regularizer, mode, COUPLING)
    trees = [y[problem.cells] for y, problem in zip(solution.trees, PROBLEMS, strict=False)]
    weights = list(map(flatten_weights, [*solution.weights, train_monolingual(1).weights[0]]))
    point = {"yt": trees[0], "wt": weights[0], "ys": trees[-1], "ws": weights[1]}

    def compute_value(**overrides):
        return compute_published_objective(regularizer, mode, **point | overrides)

    def compute_partial_gradient(name):
        return compute_gradient(lambda value: compute_value(**{name: value}), point[name])

    expected_gap = 0
    for language, problem in zip("ts"[: len(trees)], PROBLEMS, strict=False):
        assert np.abs(compute_partial_gradient("w" + language)).max() < 1e-12
        gradient = compute_partial_gradient("y" + language)
        expected_gap += gradient @ point["y" + language] - problem.minimize_over_trees(gradient)
    assert solution.gap == pytest.approx(expected_gap, abs=1e-12)
    constant = RIDGE / 2 * weights[1] @ weights[1] * (mode == "transfer")
    assert solution.value == pytest.approx(compute_value() + constant)

    refined = train_coupled(regularizer, mode, COUPLING, step_count=600)
    assert solution.value - solution.gap <= refined.value < solution.value
    assert 0 <= refined.gap < solution.gap / 5


def test_monolingual_weights_are_stationary():
    solution = train_monolingual(0)
    y, w = solution.trees[0][TARGET.cells], flatten_weights(solution.weights[0])
    assert np.abs(compute_gradient(lambda x: TARGET.compute_objective(y, x), w)).max() < 1e-12
    assert solution.value == pytest.approx(TARGET.compute_objective(y, w))


def test_combined_objective_equals_training_on_concatenated_texts():
    word_counts = tuple(text.word_count for text in TEXTS)
    actual = run_optimizer(Objective.create_combined(RIDGE, word_counts))
    concatenated = TrainingText("", TEXTS[0].sentence_counts + TEXTS[1].sentence_counts)
    expected = run_optimizer(Objective.create_separate(RIDGE), [concatenated])
    expected_weights = flatten_weights(expected.weights[0])
    assert flatten_weights(actual.weights[0]) == pytest.approx(expected_weights, abs=1e-9)
    assert (actual.value, actual.gap) == pytest.approx((expected.value, expected.gap))


@pytest.mark.parametrize("mode", ["transfer", "joint"])
@pytest.mark.parametrize("regularizer", ["w", "e", "t"])
def test_zero_coupling_equals_separate_training(regularizer, mode):
    for index, weights in enumerate(train_coupled(regularizer, mode, 0).weights):
        expected = flatten_weights(train_monolingual(index).weights[0])
        assert flatten_weights(weights) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("regularizer", ["w", "e"])
def test_large_coupling_approaches_direct_transfer(regularizer):
    source = flatten_weights(train_monolingual(1).weights[0])
    coupled, uncoupled = (
        flatten_weights(train_coupled(regularizer, "transfer", coupling).weights[0])
        for coupling in (1e3, 0)
    )
    assert np.abs(coupled - source).max() < 2e-3 < 0.05 < np.abs(uncoupled - source).max()


def test_source_only_features_shrink_towards_source_weights():
    is_absent = ~TARGET.matrix.any(axis=0)
    actual = flatten_weights(train_coupled("w", "transfer", COUPLING).weights[0])[is_absent]
    source = flatten_weights(train_monolingual(1).weights[0])[is_absent]
    assert np.abs(source).max() > 0.01
    assert actual == pytest.approx(COUPLING * source / (RIDGE + COUPLING))


@pytest.mark.parametrize("strength", [np.inf, 0.3])
def test_constraints_are_enforced_and_gap_remains_valid(strength):
    def train_constrained(step_count):
        constraint = fastparse.precedes_head("B", 0.52, margin=0.02, strength=strength)
        lagrangian = AugmentedLagrangian([constraint], TEXTS[0], TAG_NAMES)
        solution = train_monolingual(0, step_count, lagrangian=lagrangian)
        # The lower bound is the minimum of the linearized Lagrangian at the final multipliers.
        y, w = solution.trees[0][TARGET.cells], flatten_weights(solution.weights[0])
        gradient = compute_gradient(lambda x: TARGET.compute_objective(x, w), y)
        offsets = lagrangian.cell_offsets[TARGET.cells] / TARGET.word_count
        minimum = TARGET.minimize_over_trees(gradient - offsets)
        lower_bound = TARGET.compute_objective(y, w) - gradient @ y + minimum
        assert solution.value - solution.gap == pytest.approx(lower_bound, abs=1e-10)
        return solution

    def compute_ratio(solution):
        y = solution.trees[0][TARGET.cells]
        columns = [
            index for index, (name, _, tag, *_) in enumerate(FEATURES) if (name, tag) == ("m", "B")
        ]
        preceding = [index for index in columns if FEATURES[index][1] > 0]
        return (y @ TARGET.matrix[:, preceding]).sum() / (y @ TARGET.matrix[:, columns]).sum()

    unconstrained = train_monolingual(0, 600)
    coarse, refined = train_constrained(100), train_constrained(600)
    assert compute_ratio(unconstrained) < 0.4
    if strength == np.inf:
        assert compute_ratio(refined) == pytest.approx(0.5, abs=0.003)
    else:
        assert compute_ratio(unconstrained) + 0.01 < compute_ratio(refined) < 0.48
    assert unconstrained.value < refined.value
    assert coarse.value - coarse.gap <= refined.value <= coarse.value + 1e-4
    assert 0 <= refined.gap < 0.005

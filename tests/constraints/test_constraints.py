"""Constructing constraints, and counting their ratios on trees."""

import numpy as np
import pytest

from fastparse import (
    ROOT,
    Constraint,
    ConstraintWarning,
    arcs,
    count_constraints,
    count_ratios,
    precedes,
    precedes_head,
)

# "dogs of war bark at cats", and "dogs".
TAGS = [["NOUN", "ADP", "NOUN", "VERB", "ADP", "NOUN"], ["NOUN"]]
HEADS = [[4, 3, 1, 0, 4, 5], [0]]
EXPECTED_RATIOS = [
    (precedes_head("NOUN"), 1 / 4),
    (precedes("ADP", "NOUN"), 1),
    (precedes("NOUN", "ADP"), 0),
    (precedes("NOUN", "ADJ"), None),
    (Constraint(arcs("NOUN", ROOT), arcs(head=ROOT)), 1 / 2),
    (Constraint(arcs(direction="follows"), arcs(["ADP", "VERB"])), 5 / 3),
    (Constraint(arcs("NOUN", "VERB") | arcs(head="VERB"), arcs()), 2 / 7),
]


@pytest.mark.parametrize(
    "heads",
    [
        HEADS,
        [[-1, *row] for row in HEADS],
        np.array([[-1, *HEADS[0]], [-1, 0, -1, -1, -1, -1, -1]]),
        [[-1, *HEADS[0]], [-1, 0, -1, -1, -1, -1, -1]],
    ],
)
def test_count_ratios_accepts_all_head_layouts(heads):
    constraints, expected = zip(*EXPECTED_RATIOS, strict=True)
    with pytest.warns(ConstraintWarning, match="no word is tagged 'ADJ'"):
        assert count_ratios(constraints, heads, tags=TAGS) == list(expected)


def test_unknown_heads_are_not_counted():
    assert count_ratios([precedes_head("NOUN")], [[4, -1, -1, -1, -1, 5], [-1]], tags=TAGS) == [0.5]


@pytest.mark.parametrize("heads", [HEADS[0], np.array([-1, *HEADS[0]])])
def test_count_ratios_accepts_single_sentence(heads):
    assert count_ratios([precedes_head("NOUN")], heads, tags=TAGS[0]) == [1 / 3]


def test_unknown_first_head_is_not_read_as_root_position():
    assert count_ratios([precedes_head("N")], np.array([[-1, 3, 0]]), tags=[["X", "N", "V"]]) == [1]


def test_count_ratios_accepts_tag_iterator():
    assert count_ratios([precedes_head("NOUN")], HEADS, tags=iter(TAGS)) == [1 / 4]
    with pytest.raises(TypeError, match="a sequence per sentence"):
        count_ratios([precedes_head("NOUN")], HEADS, tags=None)


def test_union_rejects_non_arc_set():
    with pytest.raises(TypeError):
        arcs("NOUN") | "ADP"


def test_count_constraints_sets_counted_ratios_as_targets():
    templates = [precedes_head("NOUN", at_least=0.9, strength=2), precedes("NOUN", "ADJ")]
    with pytest.warns(ConstraintWarning, match="no word is tagged 'ADJ'"):
        counted = count_constraints(templates, HEADS, tags=TAGS, margin=0.05)
    assert counted == [precedes_head("NOUN", 0.25, 0.05, strength=2)]


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        (HEADS[:1], "heads for 1 sentences"),
        ([HEADS[0], [2]], "sentence 1: the head of word 1 must be .* got 2"),
        ([HEADS[0], [1]], "sentence 1: the head of word 1 must be .* got 1"),
        ([HEADS[0][:3], [0]], "sentence 0: got 6 tags but 3 heads"),
        ([HEADS[0], ["0"]], "sentence 1: heads must be"),
        (np.array([HEADS[0], [0] * 6]), "padded heads must have -1 at position 0"),
    ],
)
def test_count_ratios_rejects_invalid_heads(heads, message):
    with pytest.raises(ValueError, match=message):
        count_ratios([precedes_head("NOUN")], heads, tags=TAGS)


@pytest.mark.parametrize(
    ("build_constraint", "message"),
    [
        (lambda: precedes("NOUN", "NOUN", 0.5), "must be different tags"),
        (lambda: precedes_head("NOUN", 92), r"ratio must be in \[0, 1\]"),
        (lambda: precedes_head("NOUN", float("nan")), r"ratio must be in \[0, 1\]"),
        (lambda: precedes_head("NOUN", 0.5, -0.1), "margin must be"),
        (lambda: precedes_head("NOUN", "0.5"), "must be a number"),
        (lambda: precedes_head("NOUN", 0.5, at_least=0.2), "ratio cannot be combined"),
        (lambda: precedes_head("NOUN", at_least=0.2, margin=0.1), "margin needs a ratio"),
        (lambda: precedes_head("NOUN", at_least=0.8, at_most=0.2), "must not exceed at_most"),
        (lambda: precedes_head("NOUN", 0.5, strength=-1), "strength must be at least 0"),
        (lambda: precedes_head(None, 0.5), "string or an integer"),
        (lambda: Constraint(arcs("A", "B"), arcs("A"), 1.5), r"ratio must be in \[0, 1\]"),
        (lambda: arcs("NOUN", direction="left"), "'precedes', 'follows' or None"),
        (lambda: arcs(ROOT), "cannot be a dependent"),
        (lambda: arcs([]), "empty"),
        (lambda: arcs(b"NOUN"), "string or an integer"),
    ],
)
def test_constructors_reject_invalid_arguments(build_constraint, message):
    with pytest.raises(ValueError, match=message):
        build_constraint()

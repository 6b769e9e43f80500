"""Diagnostics for constraints that match no arc of a corpus, or that its trees violate."""

import math
import warnings
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.tags import ConstraintWarning, Tag, build_tag_index, diagnose_missing_tag
from fastparse.constraints.groups import ArcGroups
from fastparse.constraints.ratios import Constraint

MAX_LISTED_ITEMS = 5


def find_vacuous(
    constraints: Sequence[Constraint], groups: ArcGroups, corpus_tags: Collection[Tag]
) -> NDArray[np.bool_]:
    """Return, per constraint, whether an absent tag makes its numerator or denominator empty."""
    present_tags = build_tag_index(corpus_tags)
    tag_occurs = np.array([True, *(tag in present_tags for tag in groups.tags), True])
    group_occurs = groups.sum_by_group(np.outer(tag_occurs, tag_occurs).repeat(2)) > 0
    is_vacuous: NDArray[np.bool_] = (groups.numerators @ group_occurs) * (
        groups.denominators @ group_occurs
    ) == 0
    for index in np.flatnonzero(is_vacuous).tolist():  # A set can also be empty in every corpus.
        is_vacuous[index] = not all(tag in present_tags for tag in constraints[index].tags)
    return is_vacuous


def warn_unmatched(
    constraints: Sequence[Constraint],
    groups: ArcGroups,
    corpus_tags: Collection[Tag],
    ratios: Sequence[float | None] | None = None,
) -> list[str]:
    """Issue one `ConstraintWarning` for all misspelt tags and all constraints without an arc.

    A soft constraint with `sampling` describes a language, of whose tags a text uses only some. It
    is reported only if none of `constraints` matches an arc.

    Args:
        constraints: The constraints to check.
        groups: The groups of `constraints` and of any prior, whose tags are checked too.
        corpus_tags: The distinct tags of the corpus. An empty corpus causes no warning.
        ratios: The ratio of each constraint on the corpus's trees, if there are trees.

    Returns:
        A note for each tag that the corpus lacks, whether or not the warning includes it.
    """
    if not corpus_tags:
        return []
    is_vacuous = find_vacuous(constraints, groups, corpus_tags)
    is_empty = np.array([ratio is None for ratio in ratios or [0] * len(constraints)], np.bool_)
    matches_nothing = bool(constraints) and (is_vacuous | is_empty).all()
    should_warn = [
        matches_nothing or not _is_soft_with_sampling(constraint) for constraint in constraints
    ]
    vacuous_tags = {
        index: build_tag_index(constraints[index].tags)
        for index in np.flatnonzero(is_vacuous).tolist()
    }

    notes, messages, present_tags = [], [], build_tag_index(corpus_tags)
    for tag in groups.tags:
        if tag in present_tags:
            continue
        note = f"no word is tagged {tag!r}"
        if affected := [index for index, tags in vacuous_tags.items() if tag in tags]:
            names = [f"'{constraints[index]}'" for index in affected]
            note += f", which disables {join_truncated(names)}"
        if (diagnosis := diagnose_missing_tag(tag, corpus_tags)) is not None:
            note += f"; {diagnosis}"
        notes.append(note)
        if diagnosis is not None or any(should_warn[index] for index in affected):
            messages.append(note)
    if empty := np.flatnonzero(is_empty & ~is_vacuous & np.array(should_warn, np.bool_)).tolist():
        names = [f"'{constraints[index]}'" for index in empty]
        messages.insert(0, f"no arc of the trees matches {join_truncated(names)}: the ratio is 0/0")
    if messages:
        summary = "the constraints have no effect: " if matches_nothing and messages[1:] else ""
        warnings.warn(summary + join_truncated(messages, "\n"), ConstraintWarning, stacklevel=3)
    return notes


def is_met(constraint: Constraint, ratio: float | None) -> bool:
    """Return whether `ratio` is 0/0, or within the bounds of `constraint`."""
    return ratio is None or constraint.low <= ratio <= constraint.high


def describe_hard_violations(
    constraints: Iterable[Constraint], ratios: Iterable[float | None]
) -> str:
    """Describe the hard constraints that `ratios` violate. The string is empty if there is none."""
    violations = [
        describe_violation(constraint, ratio)
        for constraint, ratio in zip(constraints, ratios, strict=True)
        if ratio is not None and constraint.strength == math.inf and not is_met(constraint, ratio)
    ]
    return join_truncated(violations, "; ")


def describe_violation(constraint: Constraint, ratio: float) -> str:
    """Format `ratio` and the bound that it violates, with enough decimals to distinguish them."""
    relation, bound = (
        ("below", constraint.low) if ratio < constraint.low else ("above", constraint.high)
    )
    precision = next((count for count in range(3, 9) if round(ratio - bound, count - 1)), 9)
    return f"'{constraint}' is {ratio:.{precision}f}, {relation} {bound:.{precision}f}"


def join_truncated(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first `MAX_LISTED_ITEMS` items, and append the number of the others."""
    omitted_count = len(items) - MAX_LISTED_ITEMS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return separator.join(items[:MAX_LISTED_ITEMS]) + suffix


def _is_soft_with_sampling(constraint: Constraint) -> bool:
    is_soft = constraint.strength < math.inf
    return is_soft and constraint.sampling > 0

"""Sets of arcs, selected by dependent tag, head tag and direction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.tags import (
    CONJUNCTION_TAG,
    LEGACY_CONJUNCTION_TAG,
    MAX_NAMED_TAGS,
    Tag,
    build_tag_index,
    convert_tag,
)

ROOT = "ROOT"
"""The tag of the artificial root, which is valid only as a head. Every word follows it."""

type Direction = Literal["precedes", "follows"]
DIRECTIONS = ("follows", "precedes")  # In the order of the last axis of an offset table.


class Pattern(NamedTuple):
    """A field of None matches every arc."""

    dependent: tuple[Tag, ...] | None
    head: tuple[Tag, ...] | None
    direction: Direction | None

    def __str__(self) -> str:
        dependent, head = ("|".join(map(str, tags or "*")) for tags in self[:2])
        return f"{dependent} {self.direction or 'under'} {head}"


@dataclass(frozen=True)
class ArcSet:
    """An immutable, hashable set of arcs. Create one with `arcs`, and form unions with `|`.

    Attributes:
        patterns: (dependent tags, head tags, direction) triples. An arc is in the set if it
            matches at least one.
    """

    patterns: tuple[Pattern, ...]

    def __or__(self, other: "ArcSet") -> "ArcSet":
        if not isinstance(other, ArcSet):
            return NotImplemented
        return ArcSet(self.patterns + other.patterns)

    def __str__(self) -> str:
        return ", ".join(map(str, self.patterns))

    @property
    def tags(self) -> list[Tag]:
        """The distinct tags in `patterns`, without `ROOT`."""
        all_tags = (tag for pattern in self.patterns for tags in pattern[:2] for tag in tags or ())
        return [tag for tag in dict.fromkeys(all_tags) if tag != ROOT]


def arcs(
    dependent: Tag | Iterable[Tag] | None = None,
    head: Tag | Iterable[Tag] | None = None,
    direction: Direction | None = None,
) -> ArcSet:
    """Select arcs by the tags of their ends and by their direction.

    A tag is a string or an integer. `CONJ` and `CCONJ` are treated as one tag. `ROOT` is the
    string `"ROOT"`, so a word tag with that spelling cannot be selected.

    Args:
        dependent: A tag, an iterable of tags, or None for every tag.
        head: The same for the head, which may also be `ROOT`.
        direction: Whether the dependent `"precedes"` or `"follows"` its head. None selects both.

    Returns:
        The set of the arcs that match all three arguments.

    Raises:
        ValueError: If a tag or `direction` is invalid, an iterable is empty, or `dependent`
            includes `ROOT`.
    """
    if direction is not None and direction not in DIRECTIONS:
        raise ValueError(f"direction must be 'precedes', 'follows' or None, got {direction!r}")
    pattern = Pattern(
        _normalize_tags("dependent", dependent), _normalize_tags("head", head), direction
    )
    if ROOT in (pattern.dependent or ()):
        raise ValueError(f"ROOT cannot be a dependent, got dependent={pattern.dependent!r}")
    return ArcSet((pattern,))


def build_class_mask(arc_set: ArcSet, table_tags: Sequence[Tag]) -> NDArray[np.bool_]:
    """Return the [dependent tag, head tag, direction] mask of the classes in `arc_set`."""
    tag_indices = {ROOT: 0} | build_tag_index(table_tags)
    mask = np.zeros((len(table_tags) + 2, len(table_tags) + 2, 2), dtype=np.bool_)
    for dependent, head, direction in arc_set.patterns:
        direction_index = slice(None) if direction is None else DIRECTIONS.index(direction)
        rows, columns = (
            [slice(None)] if tags is None else [tag_indices[tag] for tag in tags]
            for tags in (dependent, head)
        )
        for row in rows:
            for column in columns:
                mask[row, column, direction_index] = True
    # No word precedes ROOT, and ROOT is no dependent. These values add no group for such classes.
    mask[:, 0, 1] = mask[:, 0, 0]
    mask[0] = False
    return mask


def collect_table_tags(arc_sets: Iterable[ArcSet]) -> tuple[Tag, ...]:
    """Return the tags that need an index in an offset table for `arc_sets`."""
    tags = tuple(dict.fromkeys(tag for arc_set in arc_sets for tag in arc_set.tags))
    if CONJUNCTION_TAG in tags:  # Its synonym maps to the same index.
        tags = tuple(tag for tag in tags if tag != LEGACY_CONJUNCTION_TAG)
    if len(tags) > MAX_NAMED_TAGS:
        raise ValueError(
            f"constraints and prior must use at most {MAX_NAMED_TAGS} tags, got {len(tags)}"
        )
    return tags


def _normalize_tags(parameter: str, tags: object) -> tuple[Tag, ...] | None:
    if tags is None:
        return None
    if isinstance(tags, str | bytes | dict) or not isinstance(tags, Iterable):
        return (convert_tag(tags),)
    distinct_tags = sorted(set(map(convert_tag, tags)), key=repr)
    if not distinct_tags:
        raise ValueError(f"{parameter} must have at least one tag or be None, got an empty list")
    return tuple(distinct_tags)

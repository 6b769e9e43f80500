"""Counts the ratios of constraints on existing trees."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastparse.arrays.conversion import read_lengths, to_numpy
from fastparse.arrays.tags import Tag, Tags, collect_tag_rows
from fastparse.arrays.types import DoubleArray, IntArray, Integers, Lengths, TagSequences
from fastparse.constraints.groups import ArcGroups, classify_arcs
from fastparse.constraints.matching import warn_unmatched
from fastparse.constraints.ratios import DEFAULT_MARGIN, Constraint, read_constraints


def count_ratios(
    constraints: Iterable[Constraint],
    heads: Integers,
    *,
    tags: TagSequences,
    lengths: Lengths = None,
) -> list[float | None]:
    """Count the ratio of each constraint on a set of trees.

    A constraint that matches no arc causes a `ConstraintWarning`.

    Args:
        constraints: Constraints or templates. Their bounds are ignored.
        heads: The heads of one sentence or of several: either as `decode` returns them, with -1 at
            position 0, or one per word as in CoNLL-U. Words with the head -1 are not counted, so
            trees may be partial.
        tags: A string or integer per word, in a sequence per sentence or a padded
            `[sentence, word]` array.
        lengths: `[sentence]` word counts, required only if `tags` is padded.

    Returns:
        A ratio per constraint: None for 0/0, and infinity if only the denominator is 0.

    Raises:
        TypeError: If `constraints` or `tags` has an invalid type.
        ValueError: If a head is out of range, or `heads` and `tags` differ in shape.
    """
    constraints = read_constraints(constraints)
    groups, counts, corpus_tags = count_groups(constraints, heads, tags, lengths)
    ratios = groups.compute_ratios(counts)
    warn_unmatched(constraints, groups, corpus_tags, ratios)
    return ratios


def count_constraints(
    templates: Iterable[Constraint],
    heads: Integers,
    *,
    tags: TagSequences,
    lengths: Lengths = None,
    margin: float = DEFAULT_MARGIN,
) -> list[Constraint]:
    """Create constraints whose targets are the ratios counted on a set of trees.

    Args:
        templates: Constraints such as `precedes("NOUN", "ADP")`. Their bounds are replaced.
        heads: As for `count_ratios`.
        tags: As for `count_ratios`.
        lengths: As for `count_ratios`.
        margin: The margin of every result.

    Returns:
        A copy of each template with `ratio` and `margin` set. A template whose denominator matches
        no arc is omitted, with the warning of `count_ratios`.

    Raises:
        TypeError: As for `count_ratios`.
        ValueError: As for `count_ratios`, or if `margin` is out of range.
    """
    templates = read_constraints(templates)
    ratios = count_ratios(templates, heads, tags=tags, lengths=lengths)
    return [
        replace(template, ratio=ratio, margin=margin, at_least=None, at_most=None)
        for template, ratio in zip(templates, ratios, strict=True)
        if ratio is not None and ratio < np.inf
    ]


def count_arcs(
    constraints: Iterable[Constraint], heads: Integers, *, tags: TagSequences
) -> tuple[DoubleArray, DoubleArray]:
    """Return the numerators and the denominators of `count_ratios`."""
    groups, counts, _ = count_groups(read_constraints(constraints), heads, tags)
    return groups.numerators @ counts, groups.denominators @ counts


def count_groups(
    constraints: Sequence[Constraint], heads: Integers, tags: TagSequences, lengths: Lengths = None
) -> tuple[ArcGroups, DoubleArray, tuple[Tag, ...]]:
    """Return the groups of `constraints`, the arc count per group, and the distinct tags."""
    head_rows: Any = heads  # An array of any library, or nested sequences.
    tag_rows = collect_tag_rows(tags)
    if len(head_rows) and np.ndim(head_rows[0]) == 0:  # One sentence.
        head_rows = [head_rows]
        tag_rows = [tag_rows] if len(tag_rows) == 0 or np.ndim(tag_rows[0]) == 0 else tag_rows
    lengths = read_lengths(list(map(len, tag_rows)) if lengths is None else lengths).ravel()
    groups = ArcGroups(constraints)
    word_tags = Tags.read(tag_rows, lengths)
    word_heads = _pack_heads(head_rows, lengths)
    tag_indices = word_tags.get_table_indices(groups.tags)
    classes = classify_arcs(word_heads, lengths, tag_indices, groups.shape[0])[word_heads >= 0]
    histogram = np.bincount(classes, minlength=len(groups.class_to_group))
    return groups, groups.sum_by_group(histogram), word_tags.names


def _pack_heads(heads: Sequence[object] | np.ndarray, lengths: IntArray) -> IntArray:
    """Validate a row of heads per sentence, and return one head per word."""
    if len(heads) != len(lengths):
        raise ValueError(f"got heads for {len(heads)} sentences, and tags for {len(lengths)}")
    is_padded, includes_root = getattr(heads, "ndim", 0) == 2, False
    if is_padded:
        heads = to_numpy(heads)
        includes_root = heads.shape[1] > lengths.max(initial=0) and (heads[:, 0] == -1).all()
    rows = [np.empty(0, np.int64)]
    for index, (row, length) in enumerate(zip(map(to_numpy, heads), lengths.tolist(), strict=True)):
        if row.ndim != 1 or (row.size and row.dtype.kind not in "iu"):
            raise ValueError(
                f"sentence {index}: heads must be a sequence of integers, got {row.dtype} with"
                f" shape {row.shape}"
            )
        if includes_root or (not is_padded and _includes_root_position(row, length)):
            row = row[1 : length + 1]
        if len(row) != length:
            hint = " (padded heads must have -1 at position 0)" if is_padded else ""
            raise ValueError(f"sentence {index}: got {length} tags but {len(row)} heads{hint}")
        rows.append(row.astype(np.int64))
    packed = np.concatenate(rows)
    sentences = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.arange(len(packed)) - (np.cumsum(lengths) - lengths)[sentences] + 1
    if (is_invalid := (packed < -1) | (packed > lengths[sentences]) | (packed == positions)).any():
        word = np.argmax(is_invalid)
        raise ValueError(
            f"sentence {sentences[word]}: the head of word {positions[word]} must be another"
            f" position in [0, {lengths[sentences[word]]}] or -1, got {packed[word]}"
        )
    return packed


def _includes_root_position(row: np.ndarray, length: int) -> bool:
    if len(row) <= length + 1:
        return len(row) > length and row[0] <= 0
    return bool(row[0] == -1 and (row[length + 1 :] == -1).all())  # A row of a padded batch.

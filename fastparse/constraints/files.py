"""The TOML format of constraints. Its keys are the names of the Python functions and parameters."""

import difflib
import functools
import math
import operator
import re
import tomllib
from collections.abc import Collection, Iterable
from typing import Any

from fastparse.constraints.arc_sets import ArcSet, Pattern, arcs
from fastparse.constraints.ratios import (
    Constraint,
    get_precedence_tags,
    precedes,
    precedes_head,
    read_constraints,
    require_targets,
)
from fastparse.storage import PathLike, check_version, read_text_file, write_atomically

VERSION = 1
OPTION_KEYS = ("name", "ratio", "margin", "at_least", "at_most", "strength", "sampling")
ARC_SET_KEYS = ("precedes_head", "precedes", "numerator", "denominator")


def load_constraints(path: PathLike) -> list[Constraint]:
    """Read constraints from a TOML file.

    Args:
        path: A UTF-8 file with one `[[constraint]]` table per constraint.

    Returns:
        The constraints in file order.

    Raises:
        OSError: If the file cannot be read.
        ValueError: If its content is invalid. The message has the path, and the line number or
            the constraint's number.
    """
    with read_text_file(path) as text:
        document = parse_toml(text)
        check_version(document.get("version", VERSION), VERSION)
        check_keys(document, ("version", "constraint"))
        entries = document.get("constraint", None if not document else [])
        if not isinstance(entries, list):
            raise ValueError("each constraint must begin with the line [[constraint]]")
        constraints = []
        for number, entry in enumerate(entries, start=1):
            try:
                constraints.append(_parse_constraint(entry))
                require_targets(constraints[-1:])
                if not all(str(tag).strip() for tag in constraints[-1].tags):
                    raise ValueError('a tag is empty; expected a tag such as "NOUN"')
            except (ValueError, OverflowError) as error:
                raise ValueError(f"constraint {number}: {error}") from None
        return constraints


def save_constraints(constraints: Iterable[Constraint], path: PathLike) -> None:
    """Write constraints to a TOML file that `load_constraints` reads.

    Args:
        constraints: Constraints that have bounds.
        path: The output file. An existing file is replaced atomically.

    Raises:
        OSError: If the file cannot be written.
        TypeError: If an item of `constraints` is not a `Constraint`.
        ValueError: If a constraint has no bound, or `path` is a device or a pipe.
    """
    import tomlkit  # Slow to import, and rarely needed.

    constraints = read_constraints(constraints)
    require_targets(constraints)
    entries = tomlkit.aot()
    for constraint in constraints:
        entry = tomlkit.table()
        if tags := get_precedence_tags(constraint):
            entry.update({"precedes": list(tags)} if tags[1:] else {"precedes_head": tags[0]})
        else:
            for key in ("numerator", "denominator"):
                patterns = tomlkit.array()
                patterns.extend(map(_serialize_pattern, getattr(constraint, key).patterns))
                entry[key] = patterns.multiline(len(patterns) > 1)
        for key in OPTION_KEYS:
            value = (constraint.sampling or None) if key == "sampling" else getattr(constraint, key)
            if value not in (None, math.inf) and (key != "margin" or constraint.ratio is not None):
                entry[key] = value
        entries.append(entry)
    with write_atomically(path) as temporary_path:
        text = tomlkit.dumps({"version": VERSION, "constraint": entries})
        temporary_path.write_text(text, encoding="utf-8")


def parse_toml(text: str) -> dict[str, Any]:
    """Parse `text`, or raise a ValueError that quotes the invalid line."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line's repr shows invisible characters, such as a no-break space.
        location = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(location[1]) - 1 if location else -1]
        excerpt = f" in {line[:100]!r}" if line else ""
        raise ValueError(f"not valid TOML: {error}{excerpt}") from None


def check_keys(table: object, valid_keys: Collection[str]) -> None:
    """Raise ValueError unless `table` is a dict whose keys are among `valid_keys`."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a table with the keys {', '.join(valid_keys)}, got {table!r}")
    for key in table:
        if key not in valid_keys:
            if matches := difflib.get_close_matches(key.lower(), valid_keys, n=1):
                raise ValueError(f"unknown key {key!r}; did you mean {matches[0]!r}?")
            raise ValueError(f"unknown key {key!r}; the valid keys are {', '.join(valid_keys)}")


def _parse_constraint(entry: dict[str, Any]) -> Constraint:
    check_keys(entry, ARC_SET_KEYS + OPTION_KEYS)
    options = {key: entry[key] for key in OPTION_KEYS if key in entry}
    match keys := [key for key in ARC_SET_KEYS if key in entry]:
        case ["precedes_head"]:
            return precedes_head(entry["precedes_head"], **options)
        case ["precedes"]:
            if not isinstance(tags := entry["precedes"], list) or len(tags) != 2:
                raise ValueError(f'precedes must be two tags, as in ["NOUN", "ADP"], got {tags!r}')
            return precedes(tags[0], tags[1], **options)
        case ["numerator", "denominator"]:
            return Constraint(
                _parse_arc_set(entry["numerator"]), _parse_arc_set(entry["denominator"]), **options
            )
    raise ValueError(
        "expected exactly one of precedes_head, precedes, or numerator with denominator;"
        f" got {' and '.join(keys) or 'none'}"
    )


def _parse_arc_set(patterns: object) -> ArcSet:
    arc_sets = []
    tables: list[Any] = patterns if isinstance(patterns, list) and patterns else [patterns]
    for table in tables:
        check_keys(table, Pattern._fields)
        arc_sets.append(arcs(**table))
    return functools.reduce(operator.or_, arc_sets)


def _serialize_pattern(pattern: Pattern) -> dict[str, object]:
    fields = {key: value for key, value in pattern._asdict().items() if value is not None}
    return {key: value[0] if len(value) == 1 else value for key, value in fields.items()}

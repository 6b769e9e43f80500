"""Universal attachment rules, which list the typical dependent tags of each head tag."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from fastparse.constraints.arc_sets import ROOT, ArcSet, arcs
from fastparse.constraints.files import check_keys, parse_toml
from fastparse.storage import PathLike, check_version, read_text_file

FORMAT_VERSION = 1
UNIVERSAL_RULES_PATH = Path(__file__).with_name("rules.toml")

type Rules = Mapping[str, Sequence[str]]
"""The dependent tags for each head tag, or for `ROOT`."""


def load_rules(path: PathLike = UNIVERSAL_RULES_PATH) -> dict[str, list[str]]:
    """Read a rules file, for `universal_prior` or grammar induction.

    Args:
        path: A TOML file whose `[rules]` table has entries such as `VERB = ["NOUN", "ADV"]`. The
            default is the built-in file for Universal Dependencies.

    Returns:
        The dependent tags for each head tag or `ROOT`, in upper case.

    Raises:
        ValueError: The file is malformed. The message names the file and the entry.
        OSError: The file cannot be read.
    """
    with read_text_file(path) as text:
        document = parse_toml(text)
        check_version(document.get("version", FORMAT_VERSION), FORMAT_VERSION)
        if "rules" not in document:
            raise ValueError("the rules must follow the line [rules]")
        check_keys(document, ("version", "rules"))
        return _normalize_rules(document["rules"])


def resolve_rules(rules: Rules | PathLike | None) -> Rules:
    """Return validated rules from a mapping or a path, or the built-in rules for None."""
    if rules is None:
        return _load_default_rules()
    return _normalize_rules(rules) if isinstance(rules, Mapping) else load_rules(rules)


def build_rule_arc_sets(rules: Rules) -> list[ArcSet]:
    """Return the arcs that match `rules`, as disjoint sets."""
    return [arcs(dependents, head) for head, dependents in rules.items() if dependents]


_load_default_rules = functools.cache(load_rules)


def _normalize_rules(rules: object) -> dict[str, list[str]]:
    """Validate `rules`, and convert tags to upper case like those of an input text."""
    example = 'as in VERB = ["NOUN", "ADV"]'
    if not isinstance(rules, Mapping) or not any(rules.values()):
        raise ValueError(f"there are no rules; map each head to a list of dependents, {example}")
    normalized: dict[str, list[str]] = {}
    for head, dependents in rules.items():
        if not isinstance(dependents, list | tuple):
            raise ValueError(
                f"{head}: the dependents must be a list, {example}, got {dependents!r}"
            )
        for tag in (head, *dependents):
            if not isinstance(tag, str) or len(tag.split()) != 1 or "," in tag.strip()[1:]:
                raise ValueError(f"{head}: {tag!r} is not one tag; list the tags {example}")
        head_tag, *dependent_tags = (tag.strip().upper() for tag in (head, *dependents))
        if ROOT in dependent_tags:
            raise ValueError(f"{head}: ROOT cannot be a dependent; the head goes before the =")
        normalized[head_tag] = list(dict.fromkeys([*normalized.get(head_tag, ()), *dependent_tags]))
    return normalized

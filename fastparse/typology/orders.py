"""Word orders: the dominant side of its head for each type of dependent."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

type Side = Literal["before", "after", "both"]
type Orders = dict[str, Side]
"""Keyed like `HEAD_NAMES`. "both" means no dominant order, and an unknown order is absent."""
type StatedOrders = str | Iterable[str] | Mapping[str, str]

SIDES: tuple[Side, ...] = ("before", "after", "both")
SIDE_SIGNS = {"before": 1.0, "after": -1.0, "both": 0.0}


class OrderFeature(NamedTuple):
    """The encoding of one word order in WALS and in URIEL.

    Attributes:
        head: The category of the head, such as `"noun"`.
        wals_id: The identifier of the WALS feature, such as `"85A"`.
        wals_values: The feature values that mean before, after and both. Any other value, such as
            that for affixes, leaves the order unknown.
        uriel_pattern: The name of the two URIEL features, with `{}` for `BEFORE` or `AFTER`.
    """

    head: str
    wals_id: str
    wals_values: tuple[tuple[int, ...], ...]
    uriel_pattern: str


_DEFAULT_VALUES = (1,), (2,), (3,)
ORDERS = {
    "subject": OrderFeature("verb", "82A", _DEFAULT_VALUES, "SUBJECT_{}_VERB"),
    "object": OrderFeature("verb", "83A", _DEFAULT_VALUES, "OBJECT_{}_VERB"),
    "oblique": OrderFeature("verb", "84A", ((2, 3, 4), (1, 5), (6,)), "OBLIQUE_{}_VERB"),
    "adposition": OrderFeature("noun", "85A", ((2,), (1,), (4,)), "ADPOSITION_{}_NOUN"),
    "genitive": OrderFeature("noun", "86A", _DEFAULT_VALUES, "POSSESSOR_{}_NOUN"),
    "adjective": OrderFeature("noun", "87A", _DEFAULT_VALUES, "ADJECTIVE_{}_NOUN"),
    "demonstrative": OrderFeature(
        "noun", "88A", ((1,), (2,), (5, 6)), "DEMONSTRATIVE_WORD_{}_NOUN"
    ),
    "numeral": OrderFeature("noun", "89A", _DEFAULT_VALUES, "NUMERAL_{}_NOUN"),
    "relative": OrderFeature("noun", "90A", ((2,), (1,), (7,)), "RELATIVE_{}_NOUN"),
    "degree": OrderFeature("adjective", "91A", _DEFAULT_VALUES, "DEGREE_WORD_{}_ADJECTIVE"),
    "subordinator": OrderFeature(
        "clause", "94A", ((1,), (2,), (5,)), "SUBORDINATOR_WORD_{}_CLAUSE"
    ),
    "negation": OrderFeature(
        "verb", "143A", ((1, 7, 8), (2, 9, 10), (6,)), "NEGATIVE_WORD_{}_VERB"
    ),
}
"""The twelve word orders that are read from WALS, keyed by the name of the dependent."""

# WALS has no order of article and noun, and no regression uses it. It decides only the side of DET.
HEAD_NAMES = {name: feature.head for name, feature in ORDERS.items()} | {"article": "noun"}


def _generate_phrases() -> Iterator[tuple[str, Orders]]:
    """Yield every phrase that `read_orders` accepts, with the orders that it states."""
    for clause in ("sov", "svo", "vso", "vos", "ovs", "osv", "sv", "vs", "ov", "vo"):
        yield (
            clause,
            {
                name: "before" if clause.index(name[0]) < clause.index("v") else "after"
                for name in ("subject", "object")
                if name[0] in clause
            },
        )
    for suffix in ("", "s", "al"):
        yield f"preposition{suffix}", {"adposition": "before"}
        yield f"postposition{suffix}", {"adposition": "after"}
    for name, head in HEAD_NAMES.items():
        yield f"{name}-{head}", {name: "before"}
        yield f"{head}-{name}", {name: "after"}
        for side in SIDES:
            yield f"{name}={side}", {name: side}


_PHRASES = dict(_generate_phrases())


def read_orders(stated: StatedOrders) -> Orders:
    """Parse word orders.

    These are the dependents of each head, with their WALS features:

    - `verb`: `subject` (82A), `object` (83A), `oblique` (84A), `negation` (143A).
    - `noun`: `adposition` (85A), `genitive` (86A), `adjective` (87A), `demonstrative` (88A),
      `numeral` (89A), `relative` (90A), `article`.
    - `adjective`: `degree` (91A).
    - `clause`: `subordinator` (94A).

    WALS has no order of articles. The built-in data has `article=before` for the Celtic languages,
    Hebrew, Coptic, Maori and Malagasy.

    Args:
        stated: A mapping such as `{"adposition": "after"}`, or a string or list of strings with
            case-insensitive phrases separated by commas, semicolons or spaces:

            - a clause order: `SOV`, `VSO`, `OV`, `VS`;
            - `prepositions` or `postpositions`;
            - a dependent and its head, in order: `adjective-noun`, `noun-genitive`;
            - a dependent and its side: `numeral=before`, `adjective=after`, `object=both`.

    Returns:
        For each stated dependent, the side of its head on which it usually occurs: `"before"`,
        `"after"`, or `"both"` if neither dominates.

    Raises:
        ValueError: A phrase is unknown, or two phrases contradict each other.
    """
    if isinstance(stated, Mapping):
        stated = [f"{name}={side}" for name, side in stated.items()]
    text = stated if isinstance(stated, str) else ",".join(stated)
    text = re.sub(r"\s*[=:]\s*", "=", re.sub(r"\s*[-_\u2010-\u2015]\s*", "-", text.lower()))
    orders: Orders = {}
    for phrase in re.findall(r"[^\s,;]+", text):
        if phrase not in _PHRASES:
            suggestions = difflib.get_close_matches(phrase, _PHRASES, n=1, cutoff=0.7)
            hint = f"did you mean {suggestions[0]!r}? " if suggestions else ""
            raise ValueError(
                f"unknown word order {phrase!r}; {hint}expected a phrase such as SOV,"
                " postpositions, adjective-noun, or NAME=before, after or both, where NAME is one"
                f" of {', '.join(HEAD_NAMES)}"
            )
        for name, side in _PHRASES[phrase].items():
            if orders.setdefault(name, side) != side:
                raise ValueError(
                    f"the {name} order is stated as both {orders[name]!r} and {side!r};"
                    f" if neither dominates, use {name}=both"
                )
    return orders

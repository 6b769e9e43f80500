"""The constraint templates of the rich preset, and the word orders relevant to each.

A template is a `Constraint` without a target ratio.
"""

from fastparse.constraints.arc_sets import arcs
from fastparse.constraints.ratios import Constraint, precedes_head

_CLAUSE_ORDERS, _NOUN_PHRASE_ORDERS = "subject object oblique", "genitive object"
# Keyed by dependent tag and head tag, where None is any head. The pairs are the most frequent in
# UD. A minus sign marks a negative correlation: auxiliaries follow the verb if objects precede it.
_RELEVANT_ORDERS = {
    "NOUN": {
        None: "subject object genitive",
        "VERB": _CLAUSE_ORDERS,
        "NOUN": _NOUN_PHRASE_ORDERS,
        "PROPN": _NOUN_PHRASE_ORDERS,
        "ADJ": "subject object",
    },
    "PROPN": {
        None: "subject object genitive",
        "VERB": _CLAUSE_ORDERS,
        "NOUN": _NOUN_PHRASE_ORDERS,
        "PROPN": _NOUN_PHRASE_ORDERS,
    },
    "PRON": {
        None: "subject object",
        "VERB": "subject object",
        "NOUN": "genitive demonstrative",
        "ADJ": "subject",
    },
    "VERB": {None: "object relative", "VERB": "object", "NOUN": "relative object", "ADJ": "object"},
    "ADJ": {None: "adjective", "NOUN": "adjective", "PROPN": "adjective", "VERB": "object"},
    "ADP": dict.fromkeys((None, "NOUN", "PROPN", "PRON", "VERB", "NUM"), "adposition"),
    "ADV": {
        None: "object degree",
        "VERB": "subject object",
        "ADJ": "degree",
        "ADV": "degree",
        "NOUN": "degree",
    },
    "AUX": dict.fromkeys((None, "VERB", "NOUN", "ADJ"), "-object"),
    "DET": dict.fromkeys((None, "NOUN", "PROPN"), "demonstrative"),
    "NUM": {None: "numeral", "NOUN": "numeral", "VERB": "object"},
    "SCONJ": dict.fromkeys((None, "VERB"), "subordinator"),
    "CCONJ": dict.fromkeys((None, "VERB", "NOUN"), ""),
    "PART": {None: "negation object", "VERB": "negation object", "NOUN": "adposition"},
}


def build_direction_template(dependent_tag: str, head_tag: str | None) -> Constraint:
    """Return the template for the fraction of such arcs whose dependent precedes its head."""
    if head_tag is None:
        return precedes_head(dependent_tag)
    return Constraint(
        arcs(dependent_tag, head_tag, "precedes"),
        arcs(dependent_tag, head_tag),
        name=f"{dependent_tag} precedes its {head_tag}",
    )


def _build_attachment_template(dependent_tag: str, head_tag: str) -> Constraint:
    """Return the template for the fraction of `dependent_tag` words whose head has `head_tag`."""
    return Constraint(
        arcs(dependent_tag, head_tag),
        arcs(dependent_tag),
        name=f"{dependent_tag} depends on {head_tag}",
    )


# For each template, the sign of its correlation with each relevant order.
DIRECTION_TEMPLATES = {
    build_direction_template(dependent_tag, head_tag): {
        name.lstrip("-"): -1 if "-" in name else 1 for name in order_names.split()
    }
    for dependent_tag, orders_by_head in _RELEVANT_ORDERS.items()
    for head_tag, order_names in orders_by_head.items()
}
_ATTACHMENT_TEMPLATES = [
    _build_attachment_template(dependent_tag, head_tag)
    for dependent_tag, orders_by_head in _RELEVANT_ORDERS.items()
    for head_tag in orders_by_head
    if head_tag
]
RICH_TEMPLATES = [*DIRECTION_TEMPLATES, *_ATTACHMENT_TEMPLATES]

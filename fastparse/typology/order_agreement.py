"""Overrides a predicted ratio that contradicts the known word orders.

A regression on few treebanks can contradict its inputs: nearly all of those with demonstratives
after the noun have articles before it. The constants were tuned on training sets.
"""

from typing import NamedTuple

from fastparse.constraints.ratios import Constraint
from fastparse.typology.orders import Orders
from fastparse.typology.templates import build_direction_template

# A prediction is overridden if it puts a smaller fraction of the arcs on the known side.
MIN_FRACTION = 0.6
# The replacement if one order describes nearly all arcs of the ratio. It is also the upper bound
# for either side of such a ratio if the language has no dominant order.
DOMINANT_FRACTION = 0.75


class AgreementRule(NamedTuple):
    """If all of `order_names` have the same known side, `fraction` replaces a contradiction."""

    order_names: tuple[str, ...]
    fraction: float


def _build_rules(
    order_names: str, fraction: float, *tag_pairs: str
) -> dict[Constraint, AgreementRule]:
    """Each of `tag_pairs` is "DEPENDENT HEAD", or "DEPENDENT" for any head."""
    rule = AgreementRule(tuple(order_names.split()), fraction)
    return {
        build_direction_template(dependent_tag, head_tag or None): rule
        for dependent_tag, _, head_tag in (pair.partition(" ") for pair in tag_pairs)
    }


AGREEMENT_RULES = {
    **_build_rules("adposition", DOMINANT_FRACTION, "ADP", "ADP NOUN", "ADP PROPN", "ADP PRON"),
    **_build_rules("adposition", MIN_FRACTION, "ADP VERB", "ADP NUM", "PART NOUN"),
    **_build_rules("adjective", DOMINANT_FRACTION, "ADJ NOUN"),
    **_build_rules("adjective", MIN_FRACTION, "ADJ", "ADJ PROPN"),
    **_build_rules("demonstrative", DOMINANT_FRACTION, "DET", "DET NOUN", "DET PROPN"),
    **_build_rules("numeral", DOMINANT_FRACTION, "NUM NOUN"),
    **_build_rules("numeral", MIN_FRACTION, "NUM"),
    **_build_rules("subordinator", DOMINANT_FRACTION, "SCONJ", "SCONJ VERB"),
    **_build_rules("degree", DOMINANT_FRACTION, "ADV ADJ"),
    **_build_rules("degree", MIN_FRACTION, "ADV ADV"),
    **_build_rules("relative", DOMINANT_FRACTION, "VERB NOUN"),
    **_build_rules("negation", MIN_FRACTION, "PART VERB"),
    **_build_rules("genitive", MIN_FRACTION, "NOUN NOUN", "PROPN NOUN"),
    **_build_rules("genitive demonstrative", MIN_FRACTION, "PRON NOUN"),
    **_build_rules("subject object", MIN_FRACTION, "NOUN VERB", "PROPN VERB", "PRON VERB"),
    **_build_rules("subject object genitive", MIN_FRACTION, "NOUN", "PROPN", "PRON"),
}


def override_contradicting_ratio(template: Constraint, ratio: float, orders: Orders) -> float:
    """Return the `ratio` predicted for `template`, or a replacement if it contradicts `orders`."""
    if (rule := AGREEMENT_RULES.get(template)) is None:
        return ratio
    # In a language with articles, most determiners are articles.
    uses_article = rule.order_names == ("demonstrative",) and "article" in orders
    sides = {orders.get(name) for name in (("article",) if uses_article else rule.order_names)}
    if sides == {"before"} and ratio < MIN_FRACTION:
        return rule.fraction
    if sides == {"after"} and ratio > 1 - MIN_FRACTION:
        return 1 - rule.fraction
    if sides == {"both"} and rule.fraction == DOMINANT_FRACTION:
        return min(max(ratio, 1 - DOMINANT_FRACTION), DOMINANT_FRACTION)
    return ratio

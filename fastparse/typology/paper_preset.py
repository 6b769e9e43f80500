"""The "paper" preset: the three hard constraints of Meng, Peng and Chang (2019, §4.1)."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fastparse.constraints.counting import count_arcs
from fastparse.constraints.ratios import DEFAULT_MARGIN, Constraint, precedes, precedes_head
from fastparse.typology.languages import Language
from fastparse.typology.orders import Orders
from fastparse.typology.ridge_regression import C1_PREDICTORS, predict_c1

if TYPE_CHECKING:
    from fastparse.treebank import Sentence

TEMPLATES = precedes_head("NOUN"), precedes("NOUN", "ADP"), precedes("NOUN", "ADJ")
"""The constraints C1, C2 and C3 of Meng, Peng and Chang (2019), without target ratios."""

# The ratio and margin of "NOUN precedes X", keyed by the side of the noun on which X occurs.
_TARGETS_BY_SIDE = {"before": (0.125, 0.125), "after": (0.875, 0.125), "both": (0.5, 0.25)}


def build_paper_constraints(
    orders: Orders,
    sample: "Sequence[Sentence]",
    exclude: Iterable[str | Language],
    margin: float | None,
) -> list[Constraint]:
    """Take each ratio from `sample` if that has arcs for it, and otherwise from `orders`."""
    targets = [
        None if orders.keys().isdisjoint(C1_PREDICTORS) else predict_c1(orders, exclude),
        *(_TARGETS_BY_SIDE.get(orders.get(name, "")) for name in ("adposition", "adjective")),
    ]
    heads, tags = [tree.heads for tree in sample], [tree.tags for tree in sample]
    numerators, denominators = count_arcs(TEMPLATES, heads, tags=tags)
    for index, (numerator, denominator) in enumerate(zip(numerators, denominators, strict=True)):
        if denominator:
            ratio = numerator / denominator
            targets[index] = (
                ratio,
                _compute_wilson_margin(ratio, denominator) if margin is None else margin,
            )
    return [
        replace(template, ratio=target[0], margin=target[1])
        for template, target in zip(TEMPLATES, targets, strict=True)
        if target
    ]


def _compute_wilson_margin(ratio: float, arc_count: float) -> float:
    """Return the distance from `ratio` to the far end of the Wilson score interval for z = 1."""
    radius = math.sqrt(arc_count * ratio * (1 - ratio) + 0.25)
    return max(DEFAULT_MARGIN, round((abs(ratio - 0.5) + radius) / (arc_count + 1), 3))

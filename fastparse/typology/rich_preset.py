"""The "rich" preset: soft constraints on arc direction and, with a sample, on the head's tag.

The constants were tuned on development sets.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastparse.constraints.counting import count_arcs
from fastparse.constraints.ratios import Constraint
from fastparse.typology.bayesian_regression import predict_ratios
from fastparse.typology.languages import Language
from fastparse.typology.orders import Orders
from fastparse.typology.templates import DIRECTION_TEMPLATES, RICH_TEMPLATES

if TYPE_CHECKING:
    from fastparse.treebank import Sentence

MARGIN_FACTOR = 0.4  # `Constraint.margin`, in standard deviations of the estimated ratio.
SAMPLING_FACTOR = 0.5  # `Constraint.sampling`, in standard errors of the decoded corpus.
CONSTRAINT_STRENGTH = 2.0


def build_rich_constraints(
    orders: Orders,
    sample: "Sequence[Sentence]",
    exclude: Iterable[str | Language],
    margin: float | None,
) -> list[Constraint]:
    """Update a beta prior, with the moments predicted from `orders`, by the counts in `sample`."""
    prior_ratios, prior_stds = predict_ratios(orders, exclude)
    pseudocounts = np.maximum(prior_ratios * (1 - prior_ratios) / prior_stds**2 - 1, 0.5)
    heads, tags = [tree.heads for tree in sample], [tree.tags for tree in sample]
    numerators, denominators = count_arcs(RICH_TEMPLATES, heads, tags=tags)
    ratios = (numerators + pseudocounts * prior_ratios) / (denominators + pseudocounts)
    margins = MARGIN_FACTOR * np.sqrt(ratios * (1 - ratios) / (denominators + pseudocounts + 1))
    # Word orders predict the attachment ratios too poorly, so those need arcs in the sample.
    is_included = (denominators > 0) | [
        bool(orders) and template in DIRECTION_TEMPLATES for template in RICH_TEMPLATES
    ]
    return [
        replace(
            RICH_TEMPLATES[index],
            ratio=round(ratios[index], 3),
            margin=round(margins[index], 3) if margin is None else margin,
            sampling=SAMPLING_FACTOR,
            strength=CONSTRAINT_STRENGTH,
        )
        for index in np.flatnonzero(is_included)
    ]

"""Predicts C1, the fraction of nouns that precede their head (Meng et al., 2019, §2.2 and §4.1).

The model is a ridge regression on the known word orders, fitted to the stored treebank counts.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fastparse.arrays.types import DoubleArray
from fastparse.constraints.ratios import precedes_head
from fastparse.typology.languages import Language
from fastparse.typology.order_agreement import override_contradicting_ratio
from fastparse.typology.orders import SIDE_SIGNS, Orders
from fastparse.typology.treebank_counts import load_treebank_counts

# WALS 82A, 83A and 85A to 89A.
C1_PREDICTORS = (
    "subject",
    "object",
    "adposition",
    "genitive",
    "adjective",
    "demonstrative",
    "numeral",
)
C1_NAME = "NOUN precedes its head"
L2_PENALTY = 1.0
MIN_MARGIN = 0.05


def predict_c1(orders: Orders, exclude: Iterable[str | Language] = ()) -> tuple[float, float]:
    """Return the ratio and its margin, which grows by twice the error that unknown orders add."""
    examples = [
        (treebank_orders, counts[C1_NAME][0] / max(counts[C1_NAME][1], 1))
        for treebank_orders, counts in load_treebank_counts(exclude)
    ]
    known_names = [name for name in C1_PREDICTORS if name in orders]
    weights, error = fit_ridge(examples, known_names)
    ratio = float(np.clip(_encode_orders(orders, known_names) @ weights, 0, 1))
    ratio = override_contradicting_ratio(precedes_head("NOUN"), ratio, orders)
    margin = MIN_MARGIN + 2 * max(0.0, error - fit_ridge(examples, C1_PREDICTORS)[1])
    return round(ratio, 3), round(min(margin, 1.0), 3)


def fit_ridge(
    examples: Sequence[tuple[Orders, float]], order_names: Sequence[str]
) -> tuple[DoubleArray, float]:
    """Return the weights, intercept first, and the root mean square leave-one-out error."""
    inputs = np.array([_encode_orders(orders, order_names) for orders, _ in examples])
    ratios = np.array([ratio for _, ratio in examples])
    penalty = np.diag([0.0] + [L2_PENALTY] * len(order_names))
    pseudoinverse = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T)
    weights = pseudoinverse @ ratios
    errors = (ratios - inputs @ weights) / (1 - np.diag(inputs @ pseudoinverse))
    return weights, float(np.sqrt(np.mean(errors**2)))


def _encode_orders(orders: Orders, order_names: Sequence[str]) -> DoubleArray:
    return np.array([1.0] + [SIDE_SIGNS[orders.get(name, "both")] for name in order_names])

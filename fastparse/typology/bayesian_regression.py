"""Predicts the ratio of every rich template, with its uncertainty, from word orders.

Each template has a Bayesian linear regression of its logit on all twelve orders, fitted to the
stored treebank counts. Those treebanks are few and mostly European, so the orders that are relevant
to a template get a much wider prior than the others, which suppresses spurious correlations.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastparse.arrays.types import DoubleArray
from fastparse.typology.features import list_builtin_orders
from fastparse.typology.languages import Language
from fastparse.typology.order_agreement import override_contradicting_ratio
from fastparse.typology.orders import ORDERS, SIDE_SIGNS, Orders
from fastparse.typology.templates import DIRECTION_TEMPLATES, RICH_TEMPLATES
from fastparse.typology.treebank_counts import load_treebank_counts

# Prior standard deviations of the regression weights.
INTERCEPT_PRIOR_STD, RELEVANT_PRIOR_STD, IRRELEVANT_PRIOR_STD = 10.0, 2.0, 0.25
# The sum of the absolute prior means of a template's relevant weights. It determines the effect of
# an order that has the same value in all treebanks.
RELEVANT_PRIOR_MEAN_SUM = 2.5
MAX_LOGIT = 4.0
# A treebank with this many arcs for a template has a sample weight of one half.
HALF_WEIGHT_ARC_COUNT = 20
# The largest standard deviation that a ratio gets from `override_contradicting_ratio`.
MAX_OVERRIDE_STD = 0.25


class RatioPrediction(NamedTuple):
    """Means and standard deviations, both `[template]` in the order of `RICH_TEMPLATES`."""

    ratios: DoubleArray
    standard_deviations: DoubleArray


def predict_ratios(orders: Orders, exclude: Iterable[str | Language] = ()) -> RatioPrediction:
    """Predict the ratios. With empty `orders`, the result is the cross-lingual average."""
    weights, variances = _fit_regressions(exclude)
    signs, sign_covariance = _impute_signs(orders)
    means = weights @ [1, *signs]
    variances += ((weights[:, 1:] @ sign_covariance) * weights[:, 1:]).sum(axis=1)
    # The mean of a logistic-normal variable, by MacKay's (1992) approximation.
    ratios = _apply_sigmoid(means / np.sqrt(1 + variances * np.pi / 8))
    logit_stds = variances**0.5
    ratio_stds = (_apply_sigmoid(means + logit_stds) - _apply_sigmoid(means - logit_stds)) / 2
    overridden_ratios = np.array(
        [
            override_contradicting_ratio(template, ratio, orders)
            for template, ratio in zip(RICH_TEMPLATES, ratios, strict=True)
        ]
    )
    # The size of an override is a lower bound on the uncertainty of that ratio.
    override_stds = np.minimum(abs(overridden_ratios - ratios), MAX_OVERRIDE_STD)
    return RatioPrediction(overridden_ratios, np.maximum(ratio_stds, override_stds))


def _fit_regressions(exclude: Iterable[str | Language]) -> tuple[DoubleArray, DoubleArray]:
    """Return the weights `[template, 1 + order]` and leave-one-out variances `[template]`."""
    treebanks = load_treebank_counts(exclude)
    # [treebank, feature]
    inputs = np.array([[1, *_impute_signs(orders)[0]] for orders, _ in treebanks])
    # [template, treebank]
    numerators, denominators = np.array(
        [[counts[str(template)] for template in RICH_TEMPLATES] for _, counts in treebanks]
    ).T
    odds = (numerators + 0.5) / (denominators - numerators + 0.5)
    logits = np.log(odds).clip(-MAX_LOGIT, MAX_LOGIT)
    sample_weights = (denominators + 1) / (denominators + 1 + HALF_WEIGHT_ARC_COUNT)
    # [template, feature]
    relevance = np.array(
        [
            [0, *(DIRECTION_TEMPLATES.get(template, {}).get(name, 0) for name in ORDERS)]
            for template in RICH_TEMPLATES
        ]
    )
    relevant_counts = np.abs(relevance).sum(axis=1, keepdims=True).clip(1)
    prior_means = RELEVANT_PRIOR_MEAN_SUM * relevance / relevant_counts
    prior_stds = np.where(
        relevance, RELEVANT_PRIOR_STD, [INTERCEPT_PRIOR_STD, *[IRRELEVANT_PRIOR_STD] * len(ORDERS)]
    )
    # [template, feature, treebank]
    weighted_inputs = inputs.T * sample_weights[:, None]
    prior_precisions = np.eye(prior_stds.shape[1]) / prior_stds[:, None] ** 2
    pseudoinverses = np.linalg.solve(weighted_inputs @ inputs + prior_precisions, weighted_inputs)

    prior_residuals = logits - prior_means @ inputs.T
    weights = prior_means + np.einsum("tfl,tl->tf", pseudoinverses, prior_residuals)
    leverages = np.einsum("lf,tfl->tl", inputs, pseudoinverses)
    leave_one_out_errors = (logits - weights @ inputs.T) / (1 - leverages)
    return weights, np.average(leave_one_out_errors**2, axis=1, weights=sample_weights)


def _apply_sigmoid(logits: DoubleArray) -> DoubleArray:
    probabilities: DoubleArray = np.reciprocal(1 + np.exp(-logits))
    return probabilities


def _impute_signs(orders: Orders) -> tuple[DoubleArray, DoubleArray]:
    """Return the Gaussian mean and covariance of all orders' signs, conditioned on `orders`."""
    mean, covariance = _estimate_sign_distribution()
    is_known = np.array([name in orders for name in ORDERS])
    signs = np.array([SIDE_SIGNS[orders[name]] for name in ORDERS if name in orders])
    regression_coefficients = np.linalg.solve(
        covariance[is_known][:, is_known], covariance[is_known]
    ).T
    conditional_mean = (mean + regression_coefficients @ (signs - mean[is_known])).clip(-1, 1)
    return conditional_mean, covariance - regression_coefficients @ covariance[is_known]


@functools.cache
def _estimate_sign_distribution() -> tuple[DoubleArray, DoubleArray]:
    """Return the mean and covariance of the orders' signs over all built-in languages."""
    signs = np.array(
        [
            [SIDE_SIGNS[orders[name]] if name in orders else np.nan for name in ORDERS]
            for orders in list_builtin_orders()
        ]
    )
    mean, known_mask = np.nanmean(signs, axis=0), np.isfinite(signs).astype(np.float64)
    centered = np.nan_to_num(signs - mean)
    # Each entry is estimated on different languages, so the matrix need not be positive definite.
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered / (known_mask.T @ known_mask))
    return mean, (eigenvectors * eigenvalues.clip(0.05)) @ eigenvectors.T

"""The result of `constrained_decode`, and its text representation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fastparse.constraints.ratios import Constraint
from fastparse.corpus.offsets import Offsets

if TYPE_CHECKING:
    HeadsType = TypeVar("HeadsType", covariant=True, default=Any)
else:
    HeadsType = TypeVar("HeadsType", covariant=True)  # Python 3.12 has no defaults.


@dataclass(frozen=True, eq=False, repr=False)
class Result(Generic[HeadsType]):  # noqa: UP046
    """The trees and statistics of `constrained_decode`. It prints as a table of the constraints.

    Lists follow the order of `constraints`, and a ratio of 0/0 is None. With a process group,
    `heads` and `mixed` describe this rank's shard; the other attributes describe the whole corpus
    and are equal on all ranks. The type parameter is the type of `heads`.

    Attributes:
        heads: The trees, in the form that `decode` returns for the same scores.
        constraints: The constraints, with `sampling` converted to the margins that were used.
        ratios: The ratios on `heads`.
        ratios_before: The ratios on the trees that the same options produce without constraints.
        expected_ratios: For `"pr"`, the ratios under the regularized posterior; fewer than 0.001
            expected arcs in both sets count as 0/0. None for `"lr"`.
        met: Whether each of `ratios` is within its bounds.
        converged: Whether the solver solved its optimization problem. A soft constraint can be
            violated in a solve that converged.
        passes: The number of passes over the corpus.
        gap: The duality gap per word: no trees that meet the constraints score more than this per
            word above `heads`. None for `"pr"`, and if a hard constraint is violated.
        offsets: The fitted adjustment, which `decode` can apply to other sentences.
        mixed: The indices of the sentences whose trees differ from those of
            `decode(scores, offsets=offsets)`.
        notes: A message for each tag of the constraints or the prior that the corpus lacks.
    """

    heads: HeadsType
    constraints: Sequence[Constraint]
    ratios: list[float | None]
    ratios_before: list[float | None]
    expected_ratios: list[float | None] | None
    met: list[bool]
    converged: bool
    passes: int
    gap: float | None
    offsets: Offsets
    mixed: Sequence[int]
    notes: Sequence[str]

    @property
    def satisfied(self) -> bool:
        """Whether all of `ratios` are within their bounds."""
        return all(self.met)

    def __repr__(self) -> str:
        precisions = [
            _select_precision(constraint, ratio, is_met=is_met)
            for constraint, ratio, is_met in zip(
                self.constraints, self.ratios, self.met, strict=True
            )
        ]
        columns = {
            "constraint": list(map(str, self.constraints)),
            "target": list(map(_format_target, self.constraints, precisions)),
            "before": list(map(_format_ratio, self.ratios_before, precisions)),
            "expected": list(map(_format_ratio, self.expected_ratios or (), precisions)),
            "after": list(map(_format_ratio, self.ratios, precisions)),
            "met": ["yes" if is_met else "no" for is_met in self.met],
        }
        padded_columns = [
            [cell.ljust(max(map(len, [title, *cells]))) for cell in [title, *cells]]
            for title, cells in columns.items()
            if cells
        ]
        lines = ["  ".join(row).rstrip() for row in zip(*padded_columns, strict=True)]
        status = "converged" if self.converged else "did not converge"
        passes = f"{self.passes} pass{'es' * (self.passes != 1)}"
        gap = "" if self.gap is None else f", gap {self.gap:.2g} per word"
        summary = f"{self.offsets.method.upper()} {status} in {passes}{gap}"
        return "\n".join([*lines, summary, *self.notes])


def _select_precision(constraint: Constraint, ratio: float | None, *, is_met: bool) -> int:
    """Use enough decimals that a margin does not round to 0, nor a violation to the bound."""
    for precision in range(3, 8):
        low, high = round(constraint.low, precision), round(constraint.high, precision)
        is_met_if_rounded = ratio is not None and low <= round(ratio, precision) <= high
        if (is_met or not is_met_if_rounded) and not 0 < constraint.margin < 10**-precision:
            break
    return precision


def _format_ratio(ratio: float | None, precision: int) -> str:
    return "0/0" if ratio is None else f"{ratio:.{precision}f}"


def _format_target(constraint: Constraint, precision: int) -> str:
    if constraint.ratio is not None:
        target = f"{constraint.ratio:.{precision}f} +/- {constraint.margin:.{precision}f}"
    elif constraint.at_most is None:
        target = f">= {constraint.low:.{precision}f}"
    elif constraint.at_least is None:
        target = f"<= {constraint.high:.{precision}f}"
    else:
        target = f"{constraint.low:.{precision}f} to {constraint.high:.{precision}f}"
    return target + " (soft)" * (constraint.strength < math.inf)

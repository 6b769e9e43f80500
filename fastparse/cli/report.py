"""A self-contained HTML report of the constraints' effect on a corpus."""

import math
from dataclasses import dataclass
from importlib import resources

import jinja2

from fastparse.cli.console import format_bounds
from fastparse.cli.drawing import compute_arc_levels, is_right_to_left
from fastparse.constraints.ratios import Constraint
from fastparse.runtime import __version__
from fastparse.solvers.result import Result
from fastparse.streaming.changes import MAX_RETAINED_LENGTH, MIN_RANKING_LENGTH, Changes


@dataclass(frozen=True)
class RatioRow:
    constraint: Constraint
    before: float | None
    after: float | None
    is_met: bool

    @property
    def is_soft(self) -> bool:
        return self.constraint.strength < math.inf

    def compute_axis_percentage(self, value: float) -> float:
        """The axis is [0, 1] for a fraction, and otherwise extends to the largest finite value."""
        values = (1, self.constraint.low, self.constraint.high, self.before, self.after)
        finite_values = [candidate for candidate in values if candidate and candidate < math.inf]
        axis_end = 1 if self.constraint.is_fraction else max(finite_values)
        return round(100 * min(value / axis_end, 1), 2)


def render_report(input_name: str, constraint_source: str, result: Result, changes: Changes) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = resources.files("fastparse.cli").joinpath("report.html").read_text("utf-8")
    rows = map(RatioRow, result.constraints, changes.ratios_before, result.ratios, result.met)
    html = environment.from_string(template).render(
        input_name=input_name,
        constraint_source=constraint_source,
        version=__version__,
        result=result,
        changes=changes,
        ratios=list(rows),
        min_ranking_length=MIN_RANKING_LENGTH,
        max_drawn_length=MAX_RETAINED_LENGTH,
        format_bounds=format_bounds,
        compute_arc_levels=compute_arc_levels,
        is_right_to_left=is_right_to_left,
    )
    return html.encode(errors="replace").decode()  # A file name may contain lone surrogates.

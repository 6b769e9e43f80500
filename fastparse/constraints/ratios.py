"""Bounds on the ratio of two arc counts over a corpus (Meng, Peng and Chang, 2019, §2.3)."""

import copy
import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import TypedDict, Unpack

from fastparse.arrays.tags import Tag, convert_tag
from fastparse.constraints.arc_sets import ROOT, ArcSet, arcs, build_class_mask, collect_table_tags

DEFAULT_MARGIN = 0.01
MAX_RATIO = 1e6
MAX_SAMPLING = 100


@dataclass(frozen=True)
class Constraint:
    """Bounds on `count(numerator) / count(denominator)`, counted over all trees of a corpus.

    A ratio of 0/0 satisfies the constraint. A constraint without bounds is a template, which only
    `count_ratios` and `count_constraints` accept. Bounds are in [0, 1] if `numerator` is a subset
    of `denominator`, and otherwise in [0, 1e6].

    Attributes:
        numerator: An arc set from `arcs`.
        denominator: An arc set from `arcs`.
        ratio: The target. The counted ratio must be within `ratio ± margin`.
        margin: The half-width of the interval around `ratio`.
        at_least: A lower bound, as an alternative to `ratio`.
        at_most: An upper bound, as an alternative to `ratio`.
        strength: The penalty, in units of score, for each arc by which the numerator violates its
            bound. A finite value makes the constraint soft.
        sampling: For a `ratio` that describes a language rather than the corpus: the number of
            standard errors, at the corpus's size, that are added to `margin`.
        name: The label in results and warnings.

    Raises:
        TypeError: If `numerator` or `denominator` is not an `ArcSet`.
        ValueError: If a number is out of range, or the bounds are inconsistent.
    """

    numerator: ArcSet
    denominator: ArcSet
    ratio: float | None = None
    margin: float = DEFAULT_MARGIN
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    strength: float = math.inf
    sampling: float = 0.0
    name: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.numerator, ArcSet) and isinstance(self.denominator, ArcSet)):
            raise TypeError(
                "numerator and denominator must be results of fastparse.arcs, got"
                f" {self.numerator!r} and {self.denominator!r}"
            )
        if not isinstance(self.name, str | None):
            raise ValueError(f"name must be a string or None, got {self.name!r}")
        self._normalize_number("strength", math.inf)
        max_ratio = 1 if self.is_fraction else MAX_RATIO
        self._normalize_number("sampling", MAX_SAMPLING)
        if self.sampling and (self.ratio is None or max_ratio > 1):
            raise ValueError(
                "sampling needs a ratio, and a numerator that is a subset of the denominator; got"
                f" sampling={self.sampling:g} and ratio={self.ratio} for '{self}'"
            )
        self._normalize_number("margin", max_ratio)
        for field in ("ratio", "at_least", "at_most"):
            if getattr(self, field) is not None:
                self._normalize_number(field, max_ratio)
        if self.ratio is not None and (self.at_least, self.at_most) != (None, None):
            raise ValueError(
                f"ratio cannot be combined with at_least or at_most, got ratio={self.ratio},"
                f" at_least={self.at_least} and at_most={self.at_most}"
            )
        if self.ratio is None and self.margin != DEFAULT_MARGIN:
            raise ValueError(f"margin needs a ratio, got margin={self.margin:g} without one")
        if self.low > self.high:
            raise ValueError(
                f"at_least must not exceed at_most, got {self.low:g} and {self.high:g}"
            )

    @property
    def low(self) -> float:
        """The lower bound, or 0 if there is none."""
        if self.ratio is None:
            return self.at_least or 0.0
        # Without rounding, 0.92 - 0.01 differs from 0.91 in binary floating point.
        return max(0.0, round(self.ratio - self.margin, 14))

    @property
    def high(self) -> float:
        """The upper bound, or infinity if there is none."""
        if self.ratio is not None:
            return round(self.ratio + self.margin, 14)
        return math.inf if self.at_most is None else self.at_most

    @property
    def has_target(self) -> bool:
        """Whether `ratio`, `at_least` or `at_most` is set."""
        return (self.ratio, self.at_least, self.at_most) != (None, None, None)

    @property
    def tags(self) -> list[Tag]:
        """The distinct tags of `numerator` and `denominator`, without `ROOT`."""
        return (self.numerator | self.denominator).tags

    @property
    def is_fraction(self) -> bool:
        """Whether `numerator` is a subset of `denominator`, which limits the ratio to 1."""
        if get_precedence_tags(self):
            return True
        tags = collect_table_tags([self.numerator, self.denominator])
        numerator_mask = build_class_mask(self.numerator, tags)
        return not (numerator_mask & ~build_class_mask(self.denominator, tags)).any()

    def with_sampling_margin(self, denominator_count: float) -> "Constraint":
        """Convert `sampling` to a wider margin for a corpus of a known size.

        Args:
            denominator_count: The number of the corpus's arcs that are in `denominator`.

        Returns:
            An equivalent constraint with `sampling=0`.
        """
        if not self.sampling or self.ratio is None:
            return self
        standard_error = math.sqrt(self.ratio * (1 - self.ratio) / max(denominator_count, 1))
        margin = min(self.margin + self.sampling * standard_error, 1.0)
        widened = copy.copy(self)  # `replace` would validate, which is slower than a small solve.
        object.__setattr__(widened, "margin", margin)
        object.__setattr__(widened, "sampling", 0.0)
        return widened

    def __str__(self) -> str:
        if self.name:
            return self.name
        if tags := get_precedence_tags(self):
            return f"{tags[0]} precedes {tags[1] if tags[1:] else 'its head'}"
        return f"({self.numerator}) / ({self.denominator})"

    def _normalize_number(self, field: str, maximum: float) -> None:
        value = getattr(self, field)
        if not isinstance(value, Real) or isinstance(value, bool):
            raise ValueError(f"{field} must be a number, such as 0.25, got {value!r}")
        if not 0 <= value <= maximum:  # type: ignore[operator]
            accepted = "at least 0" if maximum == math.inf else f"in [0, {maximum:g}]"
            raise ValueError(f"{field} must be {accepted}, got {value}")
        object.__setattr__(self, field, float(value))


class ConstraintOptions(TypedDict, total=False):
    """The keyword-only fields of `Constraint`."""

    at_least: float | None
    at_most: float | None
    strength: float
    sampling: float
    name: str | None


def precedes_head(
    tag: Tag,
    ratio: float | None = None,
    margin: float = DEFAULT_MARGIN,
    **options: Unpack[ConstraintOptions],
) -> Constraint:
    """Constrain the fraction of the words with a tag that precede their head.

    A root word follows its head, `ROOT`. This is the ratio in Table 3 of Meng, Peng and Chang
    (2019); their section 2 defines its complement.

    Args:
        tag: The dependent's tag.
        ratio: The target in [0, 1], or None for a template or for `at_least` and `at_most`.
        margin: The half-width of the interval around `ratio`.
        **options: `at_least`, `at_most`, `strength`, `sampling` and `name`, as for `Constraint`.

    Returns:
        `Constraint(arcs(tag, None, "precedes"), arcs(tag), ratio, margin, **options)`.

    Raises:
        ValueError: If `tag` or a bound is invalid.
    """
    return Constraint(*_build_order_sets(convert_tag(tag)), ratio, margin, **options)


def precedes(
    first: Tag,
    second: Tag,
    ratio: float | None = None,
    margin: float = DEFAULT_MARGIN,
    **options: Unpack[ConstraintOptions],
) -> Constraint:
    """Constrain the fraction of the arcs between two tags in which `first` is on the left.

    Args:
        first: The tag of one end of the arc, which may be the head or the dependent.
        second: The tag of the other end.
        ratio: The target in [0, 1], or None for a template or for `at_least` and `at_most`.
        margin: The half-width of the interval around `ratio`.
        **options: `at_least`, `at_most`, `strength`, `sampling` and `name`, as for `Constraint`.

    Returns:
        A constraint whose denominator has all arcs between the two tags.

    Raises:
        ValueError: If the tags are equal, or if a tag or a bound is invalid.
    """
    if first == second:
        raise ValueError(f"first and second must be different tags, got {first!r} for both")
    arc_sets = _build_order_sets(convert_tag(first), convert_tag(second))
    return Constraint(*arc_sets, ratio, margin, **options)


def get_precedence_tags(constraint: Constraint) -> tuple[Tag, ...]:
    """Return the tags for which `precedes_head` or `precedes` builds the same sets, if any."""
    dependent, head, _ = constraint.numerator.patterns[0]
    tags = (*(dependent or ()), *(head or ()))
    if not dependent or len(tags) > 2 or ROOT in tags:
        return ()
    arc_sets = constraint.numerator, constraint.denominator
    return tags if _build_order_sets(*tags) == arc_sets else ()


def read_constraints(constraints: Constraint | Iterable[Constraint]) -> tuple[Constraint, ...]:
    """Validate the type of a `constraints` argument, and convert it to a tuple."""
    if isinstance(constraints, Constraint):
        return (constraints,)
    items = tuple(constraints)
    for item in items:
        if not isinstance(item, Constraint):
            raise TypeError(
                "constraints must be a Constraint or a list of Constraint, got an item of type"
                f" {type(item).__name__}; read a file with load_constraints"
            )
    return items


def require_targets(constraints: Iterable[Constraint]) -> None:
    """Raise ValueError if one of `constraints` is a template."""
    for constraint in constraints:
        if not constraint.has_target:
            raise ValueError(f"'{constraint}' needs a ratio, at_least or at_most")


def _build_order_sets(first: Tag, second: Tag | None = None) -> tuple[ArcSet, ArcSet]:
    if second is None:
        return arcs(first, None, "precedes"), arcs(first)
    return (
        arcs(first, second, "precedes") | arcs(second, first, "follows"),
        arcs(first, second) | arcs(second, first),
    )

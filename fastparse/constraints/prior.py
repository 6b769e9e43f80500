"""A fixed adjustment of arc scores, applied before the constraints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fastparse.arrays.tags import Tag
from fastparse.arrays.types import DoubleArray
from fastparse.constraints.arc_sets import ArcSet, build_class_mask


@dataclass(frozen=True)
class Prior:
    """Maps each arc's score to `scale * score + bonus - distance * log(arc length)`.

    Attributes:
        scale: A positive factor on the scores.
        distance: The penalty per unit of log arc length. It does not apply to root arcs.
        bonuses: Maps sets from `arcs` to numbers. An arc's bonus is the sum over the sets that
            contain it.

    Raises:
        TypeError: If a key of `bonuses` is not an `ArcSet`.
        ValueError: If a number is not finite, or `scale` is not positive.
    """

    scale: float = 1.0
    distance: float = 0.0
    bonuses: Mapping[ArcSet, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in self.bonuses:
            if not isinstance(key, ArcSet):
                raise TypeError(f"keys of bonuses must be results of fastparse.arcs, got {key!r}")
        if not (math.isfinite(self.scale) and self.scale > 0):
            raise ValueError(f"scale must be finite and positive, got {self.scale}")
        if not math.isfinite(self.distance):
            raise ValueError(f"distance must be finite, got {self.distance}")
        for arc_set, bonus in self.bonuses.items():
            if not math.isfinite(bonus):
                raise ValueError(f"bonuses must be finite, got {bonus} for '{arc_set}'")

    def build_bonus_table(self, table_tags: Sequence[Tag]) -> DoubleArray:
        """Tabulate `bonuses` in the layout of `Offsets.bonuses`.

        Args:
            table_tags: Distinct tags that include those of every set in `bonuses`.

        Returns:
            A `[len(table_tags) + 2, len(table_tags) + 2, 2]` array.
        """
        table = np.zeros((len(table_tags) + 2, len(table_tags) + 2, 2))
        for arc_set, bonus in self.bonuses.items():
            table += bonus * build_class_mask(arc_set, table_tags)
        return table

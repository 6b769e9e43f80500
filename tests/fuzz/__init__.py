"""Fuzzing. A target is a function of a random generator, so its name and a seed identify a case.
It writes its files to the current directory.

A case passes with a valid result or a ValueError, TypeError or OSError. It fails with any other
exception, a crash, or more memory or time than the limits in `runner`.
"""

from collections.abc import Sequence

import numpy as np

EXPECTED_ERRORS = ValueError, TypeError, OSError


class Random(np.random.Generator):
    def __init__(self, seed: int) -> None:
        super().__init__(np.random.PCG64(seed))

    def draw_item[T](self, items: Sequence[T]) -> T:
        return items[self.draw_index(len(items))]

    def draw_index(self, size: int) -> int:
        return int(self.integers(size))

    def draw_bool(self, probability: float = 0.5) -> bool:
        return self.random() < probability


class RejectedInputError(Exception):
    """Raised by a target whose input was correctly rejected."""

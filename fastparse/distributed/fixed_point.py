"""Fixed-point sums, which do not depend on how terms are split among chunks, threads and ranks.

A number is a column of int64 digits in base 2**32: the integer part, followed by the fractional
digits. Digits are summed separately, and carries are propagated by `to_floats`.
"""

import numpy as np

from fastparse import _core
from fastparse.arrays.types import DoubleArray, IntArray

DIGIT_BITS = 32
assert _core.FIXED_POINT_SCALE == 2**DIGIT_BITS
FLOAT_DIGIT_COUNT = 3
# Inputs saturate here. No offset changes a sentence's score by this much.
MAX_MAGNITUDE = 2.0**50


def from_floats(values: DoubleArray) -> IntArray:
    """Return the [FLOAT_DIGIT_COUNT, len(values)] digits of `values`."""
    digits = np.empty((FLOAT_DIGIT_COUNT, len(values)), dtype=np.int64)
    remainder = np.minimum(np.maximum(values, -MAX_MAGNITUDE), MAX_MAGNITUDE)
    for digit in digits:
        digit[:] = remainder
        remainder -= digit
        remainder *= 2.0**DIGIT_BITS
    return digits


def from_counts(counts: IntArray) -> IntArray:
    """Return the [2, *counts.shape] digits of the kernels' multiples of 1 / FIXED_POINT_SCALE."""
    return np.array([counts >> DIGIT_BITS, counts & (2**DIGIT_BITS - 1)])


def to_floats(digits: IntArray) -> DoubleArray:
    """Propagate the carries along the first axis of `digits`, and convert to float64."""
    fraction, carry = 0.0, 0
    for digit in digits[:0:-1]:  # Rounding the carry to nearest keeps small negative sums exact.
        digit = digit + carry
        carry = (digit + 2 ** (DIGIT_BITS - 1)) >> DIGIT_BITS
        fraction = (digit - (carry << DIGIT_BITS) + fraction) * 2.0**-DIGIT_BITS
    return np.asarray(digits[0] + carry + fraction)

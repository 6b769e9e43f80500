import math

import numpy as np
import pytest

from fastparse.distributed import fixed_point


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_fixed_point_sum_matches_exact_sum(scale):
    values = np.random.default_rng(0).normal(-0.1, 1, 10_000) * scale
    digits = fixed_point.from_floats(values)
    total = fixed_point.to_floats(digits.sum(axis=1))
    assert total == pytest.approx(math.fsum(values), rel=1e-10)
    assert fixed_point.to_floats(digits) == pytest.approx(values, abs=2**-63, rel=1e-15)

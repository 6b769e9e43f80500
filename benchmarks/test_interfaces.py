"""The cases of `benchmarks.interfaces`, for the summary."""

import pytest

from benchmarks.features import FEATURES
from benchmarks.interfaces import WORKLOAD, measure_slowdowns
from benchmarks.results import FASTPARSE, Timing


@pytest.mark.filterwarnings("ignore::fastparse.ConstraintWarning")
@pytest.mark.parametrize("feature", FEATURES)
def test_interfaces(results, feature):
    reference, cells = measure_slowdowns(FEATURES[feature])
    for case, slowdown in {FASTPARSE: 1, **cells}.items():
        results.add(Timing(feature, WORKLOAD, case, reference * slowdown))

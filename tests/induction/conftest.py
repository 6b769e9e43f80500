import pytest

from fastparse.induction import induce
from tests.support.induction_cases import TOY_TREES


@pytest.fixture(scope="package")
def toy_model():
    return induce(TOY_TREES)

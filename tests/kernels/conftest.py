import pytest

import fastparse
from fastparse import runtime


@pytest.fixture(params=fastparse.build_info()["instruction_sets"])
def instruction_set(request):
    runtime.set_instruction_set(request.param)

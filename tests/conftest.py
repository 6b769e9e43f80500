import os

import pytest
from hypothesis import HealthCheck, settings

import fastparse
from fastparse import runtime
from tests.support.gpus import GPUS, route_numpy_to_device, use_gpu

# Must precede the import of torch, whose spinning threads slow tests down on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _restore_runtime():
    original = fastparse.build_info()
    yield
    runtime.set_instruction_set(original["instruction_set"])
    fastparse.set_num_threads(original["threads"])


@pytest.fixture(params=GPUS)
def gpu(request, monkeypatch):
    """The torch device whose tensors go to the GPU kernels."""
    return use_gpu(request.param, monkeypatch)


@pytest.fixture(params=["cpu", *GPUS])
def torch_device(request, monkeypatch):
    """The torch device for the CPU kernels, and then that for each GPU."""
    return "cpu" if request.param == "cpu" else use_gpu(request.param, monkeypatch)


@pytest.fixture(params=["cpu", *GPUS])
def device(request, monkeypatch):
    """Runs a test on each device. NumPy scores are copied to it, and results back."""
    if request.param != "cpu":
        route_numpy_to_device(use_gpu(request.param, monkeypatch), monkeypatch)


@pytest.fixture(params=[*fastparse.build_info()["instruction_sets"], *GPUS])
def backend(request, monkeypatch):
    """Like `device`, with a case for each of the CPU's instruction sets."""
    if request.param in GPUS:
        route_numpy_to_device(use_gpu(request.param, monkeypatch), monkeypatch)
    else:
        runtime.set_instruction_set(request.param)


@pytest.fixture(params=[False, True], ids=["non-projective", "projective"])
def projective(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["one-root", "many-roots"])
def single_root(request):
    return request.param


@pytest.fixture
def tree_options(projective, single_root):
    return {"projective": projective, "single_root": single_root}

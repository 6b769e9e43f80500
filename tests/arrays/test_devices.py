"""The test emulator replaces `devices.get_kernel_device`, so all callers must look it up there."""

import re
from pathlib import Path

import pytest

import fastparse
from fastparse.arrays.score_batch import read_scores
from tests.support.gpus import EmulatedDevice, emulate_gpu


def test_get_kernel_device_is_called_only_as_module_attribute():
    bare_call = re.compile(r"(?<!devices\.)(?<!def )\bget_kernel_device\b")
    paths = Path(fastparse.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if bare_call.search(path.read_text("utf-8"))] == []


def test_emulate_gpu_routes_cpu_tensors_to_the_emulator(monkeypatch):
    scores = pytest.importorskip("torch").zeros(3, 3)
    emulate_gpu(monkeypatch)
    for input_scores in (scores, [scores]):
        assert isinstance(read_scores(input_scores, None).device, EmulatedDevice)
    emulate_gpu(monkeypatch, block=None)
    assert read_scores(scores, None).device is None

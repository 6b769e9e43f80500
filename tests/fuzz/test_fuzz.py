"""A short run of tests/fuzz. FASTPARSE_FUZZ=50 makes it 50 times as long."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from fastparse import _core

FUZZ_DIRECTORY = Path(__file__).parent


def run_fuzzer(*arguments):
    command = [sys.executable, "-m", "tests.fuzz", *arguments]
    process = subprocess.run(command, cwd=FUZZ_DIRECTORY.parents[1], capture_output=True, text=True)
    return process.returncode, process.stdout + process.stderr


@pytest.mark.parametrize("group", ["native", "files"])
def test_fuzz_targets_pass(group):
    exit_code, output = run_fuzzer(group)
    assert exit_code == 0, output


def test_every_native_function_is_fuzzed():
    source = "".join(path.read_text() for path in FUZZ_DIRECTORY.glob("native*.py"))
    fuzzed_names = set(re.findall(r"(?:_core|batch)\.(\w+)", source))
    members = vars(_core) | vars(_core.Batch) | vars(_core.LabelledBatch)
    functions = {name for name, member in members.items() if callable(member) and name[0] != "_"}
    assert functions - {"Batch", "ConversionRequiredError"} <= fuzzed_names


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("crash", "Segmentation fault"),
        ("timeout", "timer expired"),
        ("memory_error", "MemoryError"),
        ("unexpected_error", "KeyError"),
    ],
)
def test_runner_reports_the_failing_case(target, message, tmp_path, monkeypatch):
    if target == "memory_error" and sys.platform != "linux":
        pytest.skip("memory is limited on Linux only")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    exit_code, output = run_fuzzer(f"failures.{target}", "--effort", "1", "--seconds", "0.3")
    assert exit_code == 1
    assert message in output
    [directory] = re.findall(
        rf"tests.fuzz failures.{target} --seed 2; its input is in (.*)", output
    )
    assert Path(directory, "input").read_text() == "bad"

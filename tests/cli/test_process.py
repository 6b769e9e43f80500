"""Commands with closed or full standard streams, signals and failed allocations."""

import os
import re
import shlex
import signal
import subprocess
import sys

import pytest
import torch

from fastparse.cli import main
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.treebank import read_conllu
from tests.support.commands import REPOSITORY_ROOT, run_main
from tests.support.toy_parser import ToyParser

# Runs the real entry point, with a parser that does not import torch.
ENTRY_POINT_SCRIPT = """
import os, fastparse.cli, tests.support.toy_parser
class LoggingParser(tests.support.toy_parser.ToyParser):
    def predict_labels(self, *arguments):
        try:
            os.write(2, b"native log")
        except OSError:
            pass
        return super().predict_labels(*arguments)
fastparse.cli.parse._load_parser = lambda *_: LoggingParser()
fastparse.cli.run()
"""
requires_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


def run_in_shell(arguments, directory, script=ENTRY_POINT_SCRIPT):
    command = f"{shlex.join([sys.executable, '-c', script])} {arguments}"
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "IN": str(SAMPLE_PATH)}
    return subprocess.run(
        command, shell=True, cwd=directory, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "redirection", ["2>&-", pytest.param("2>/dev/full", marks=requires_dev_full)]
)
def test_messages_are_not_written_to_stdout_if_stderr_is_unusable(tmp_path, redirection):
    result = run_in_shell(f'parse "$IN" >out {redirection}', tmp_path)
    assert result.returncode == 0
    assert read_conllu(tmp_path / "out") == ToyParser().parse(read_conllu(SAMPLE_PATH)).sentences


def test_file_to_file_run_succeeds_with_closed_streams(tmp_path):
    assert run_in_shell('parse "$IN" -o out <&- >&- 2>&-', tmp_path).returncode == 0
    assert read_conllu(tmp_path / "out") == ToyParser().parse(read_conllu(SAMPLE_PATH)).sentences


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("parse <&-", "<stdin>: the stream is closed"),
        ('parse "$IN" >&-', "<stdout>: the stream is closed"),
        ('evaluate "$IN" "$IN" >&-', "<stdout>: the stream is closed"),
        ('parse "$IN" -l hi -o /dev/stdout >&-', "/dev/stdout: .*"),
        ("--version >&-", "<stdout>: the stream is closed"),
        pytest.param(
            "induce --print-rules >/dev/full",
            "No space left on device",
            marks=requires_dev_full,
        ),
    ],
)
def test_unusable_stream_prints_one_line_error(tmp_path, arguments, message):
    result = run_in_shell(arguments, tmp_path)
    assert result.returncode == 1
    assert re.fullmatch(
        f"fastparse: error: .*{message}\n", result.stderr.removeprefix("native log")
    )


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "fastparse", "train", "--help"]
    result = subprocess.run(
        command, text=True, check=True, cwd=REPOSITORY_ROOT, capture_output=True
    )
    assert "--learning-rate" in result.stdout
    assert not re.search(r"\| +(torch|scipy|jinja2|tqdm|pycldf)$", result.stderr, re.MULTILINE)


def test_broken_pipe_exits_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fastparse", "constraints", "save", "-l", "ta"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=REPOSITORY_ROOT)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("signal_number", "handler", "expected_code"),
    [
        (signal.SIGTERM, signal.SIG_DFL, 143),
        (signal.SIGHUP, signal.SIG_DFL, 129),
        (signal.SIGHUP, signal.SIG_IGN, 0),  # nohup
    ],
)
def test_signal_removes_temporary_work_directory(
    tmp_path, monkeypatch, signal_number, handler, expected_code
):
    class SignallingParser(ToyParser):
        def predict_labels(self, *arguments):
            assert os.listdir(tmp_path)
            assert signal.getsignal(signal_number) != signal.SIG_DFL  # That would kill pytest.
            signal.raise_signal(signal_number)
            return super().predict_labels(*arguments)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("fastparse.cli.parse._load_parser", lambda *_: SignallingParser())
    previous_handler = signal.signal(signal_number, handler)
    try:
        exit_code = run_main(["parse", str(SAMPLE_PATH), "--no-constraints"])
    finally:
        final_handler = signal.signal(signal_number, previous_handler)
    assert (exit_code, final_handler, os.listdir(tmp_path)) == (expected_code, handler, [])


def test_quiet_training_prints_nothing(tmp_path):
    arguments = 'train "$IN" -o model -q --epochs 1 --layers 1 --device cpu'
    result = run_in_shell(arguments, tmp_path, "import fastparse.cli; fastparse.cli.run()")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def raise_error(error):
    raise error


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "out of memory"),
        (
            lambda: raise_error(torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")),
            "out of GPU memory; free some, or pass --device cpu",
        ),
    ],
    ids=["CPU", "GPU"],
)
def test_failed_allocation_prints_one_line_error(monkeypatch, capsys, allocate, message):
    monkeypatch.setattr("fastparse.nn.network.Network.forward", lambda *_: allocate())
    assert main(["parse", str(SAMPLE_PATH), "-l", "hi"]) == 1
    assert capsys.readouterr() == ("", f"fastparse: error: {message}\n")


def test_other_runtime_errors_propagate(monkeypatch):
    monkeypatch.setattr(
        "fastparse.cli.parse._load_parser", lambda *_: raise_error(RuntimeError("bug"))
    )
    with pytest.raises(RuntimeError, match="bug"):
        main(["parse", str(SAMPLE_PATH)])

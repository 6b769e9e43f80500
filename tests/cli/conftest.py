import io
import shutil
import sys

import pytest

from fastparse.cli.demo import SAMPLE_PATH
from tests.support.commands import run_main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """A function that runs a command, checks its exit code, and returns its stdout and stderr.

    The current directory contains the demo sample as `in.conllu`.
    """
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_PATH, "in.conllu")

    def run_command(command, *extra_arguments, exit_code=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        actual_code = run_main([*command.split(), *map(str, extra_arguments)])
        captured = capsys.readouterr()
        assert actual_code == exit_code, captured.err
        return captured

    return run_command

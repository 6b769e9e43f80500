"""`fastparse parse` on several ranks. Every socket is on the loopback interface."""

import os
import shutil
import socket
import subprocess
import sys

import pytest
from torch import distributed

from fastparse.cli import main
from fastparse.cli.demo import SAMPLE_PATH
from tests.support.commands import REPOSITORY_ROOT
from tests.support.torchrun import TORCHRUN_SCRIPT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires the interface lo")
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

# Rank 1 fails on its second block. Rank 0 would need minutes for its shard, and gets torchrun's
# SIGTERM while it cleans up after the error.
FAILURE_SCRIPT = """
import os, signal, sys, time
import fastparse.cli, tests.support.toy_parser
class FailingParser(tests.support.toy_parser.ToyParser):
    def compute_scores(self, *arguments):
        if os.environ["RANK"] == "0":
            time.sleep(0.5)
        elif self.scored_blocks:
            exec(sys.argv[1])
        return super().compute_scores(*arguments)
fastparse.cli.parse._load_parser = lambda *_: FailingParser()
list_score_files = fastparse.streaming.work_directory.WorkDirectory.list_score_files
def signal_and_list_files(work_directory):
    if isinstance(sys.exception(), OSError):
        signal.raise_signal(signal.SIGTERM)
    return list_score_files(work_directory)
fastparse.streaming.work_directory.WorkDirectory.list_score_files = signal_and_list_files
sys.exit(fastparse.cli.main(sys.argv[2:]))
"""


def test_three_ranks_match_single_process_output(tmp_path):
    def build_arguments(name):  # Two blocks, so one rank has none.
        files = [SAMPLE_PATH, "-o", tmp_path / name, "--report", tmp_path / f"{name}.html"]
        return ["parse", *map(str, files), "-l", "hi", "--block-words", "100", "--device", "cpu"]

    command = [sys.executable, "-c", TORCHRUN_SCRIPT, "--nproc-per-node=3", "-m", "fastparse"]
    process = subprocess.run(
        [*command, *build_arguments("three")],
        env=ENVIRONMENT,
        cwd=REPOSITORY_ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (process.returncode, process.stderr.count("Parsed ")) == (0, 1), process.stderr
    assert main(build_arguments("one")) == 0
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert (files.pop("three"), files.pop("three.html")) == (files["one"], files["one.html"])
    assert len(files) == 2


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "was lost"),
        ("raise OSError(28, 'No space left on device')", "No space left"),
    ],
)
def test_rank_failure_terminates_rank_on_another_machine(tmp_path, failure, message):
    (input_path := tmp_path / "in").write_bytes(SAMPLE_PATH.read_bytes() * 15)
    server = socket.create_server(("127.0.0.1", 0))
    host, port = server.getsockname()
    _store = distributed.TCPStore(host, port, None, True, master_listen_fd=server.detach())
    variables = {
        "MASTER_ADDR": host,
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "LOCAL_RANK": "0",
    }
    variables |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    arguments = [input_path, "-o", tmp_path / "out", "--block-words=1", "-l", "hi", "--device=cpu"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", FAILURE_SCRIPT, failure, "parse", *arguments],
            env=ENVIRONMENT | variables | {"RANK": rank},
            cwd=REPOSITORY_ROOT,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        stderr_0, stderr_1 = (process.communicate(timeout=60)[1] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert (processes[0].returncode, "fastparse" in stderr_1) == (1, False), stderr_0 + stderr_1
    assert message in stderr_0.partition("fastparse: error:")[2]
    assert list(tmp_path.glob("out.fastparse-work/*.scored"))
    assert not (tmp_path / "out").exists()


def test_rank_variables_without_torchrun_create_no_process_group(tmp_path, monkeypatch):
    monkeypatch.setattr(distributed, "init_process_group", pytest.fail)
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    shutil.copy(SAMPLE_PATH, tmp_path / "in")
    assert main(["parse", str(tmp_path / "in"), "-l", "hi", "-o", str(tmp_path / "out")]) == 0
    assert (tmp_path / "out").stat().st_size

"""Threads, fork, interruption and settings."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastparse

SCORES = np.random.default_rng(0).standard_normal((200, 31, 31), dtype=np.float32)
TAGS = np.random.default_rng(1).integers(3, size=(200, 30))


def run_workload(workload):
    if workload < 2:
        return fastparse.marginals(SCORES, projective=bool(workload))
    # A margin of 0 also runs the linear program solver, which has a separate thread pool.
    constraint = fastparse.precedes(0, 1, 0.75, 0.01 * (workload == 2))
    return fastparse.constrained_decode(SCORES, constraint, tags=TAGS).heads


def test_calls_are_thread_safe():
    fastparse.set_num_threads(3)
    expected = [run_workload(workload) for workload in range(4)]
    with ThreadPoolExecutor(5) as pool:
        assert all(map(np.array_equal, pool.map(run_workload, [0, 1, 2, 3] * 5), expected * 5))


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_calls_succeed_after_fork():
    fastparse.set_num_threads(3)
    expected = [run_workload(workload) for workload in range(4)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(run_workload, range(4)).get(timeout=120)
    assert all(map(np.array_equal, results, expected))


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(
    ("shape", "call"),
    [
        (
            (3000, 1500),
            "constrained_decode(scores, precedes_head(0, 0.9), tags=tags, projective=True)",
        ),
        ((400_000, 64), "log_partition(scores, projective=True)"),
        ((300, 4096), "log_partition(scores)"),
    ],
)
def test_ctrl_c_interrupts_a_long_call(thread_count, shape, call):
    sentence_count, word_count = shape
    code = f"""
import os, signal, threading
import numpy as np
from fastparse import *
signal.signal(signal.SIGINT, signal.default_int_handler)
set_num_threads({thread_count})
size = {word_count + 1}
matrix = np.random.default_rng(0).standard_normal((size, size), dtype=np.float32)
scores = np.broadcast_to(matrix * 1e5, ({sentence_count}, size, size))
tags = np.zeros((3000, 1500), int)
threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {call}
except KeyboardInterrupt:
    print(decode(np.zeros((100, 2, 2))).sum())
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert process.stdout.strip() == b"-100", process.stderr.decode()


def test_environment_variable_selects_the_instruction_set():
    code = "import fastparse; print(fastparse.build_info()['instruction_set'])"
    for name, expected in (("baseline", "baseline"), ("mmx", "got 'mmx'")):
        environment = os.environ | {"FASTPARSE_ISA": name}
        process = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True
        )
        assert expected in process.stdout + process.stderr


def test_set_num_threads_rejects_zero_and_keeps_the_previous_value():
    fastparse.set_num_threads(5)
    with pytest.raises(ValueError, match="from 1 to"):
        fastparse.set_num_threads(0)
    assert fastparse.get_num_threads() == fastparse.build_info()["threads"] == 5

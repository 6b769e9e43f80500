"""Targets that fail at seed 2, to test the runner."""

import ctypes
import itertools
from pathlib import Path

from tests.fuzz import Random


def is_failing_case(random):
    is_failing = random.random() == Random(2).random()
    Path("input").write_text("bad" if is_failing else "good")
    return is_failing


def fuzz_crash(random):
    return is_failing_case(random) and ctypes.string_at(0)


def fuzz_timeout(random):
    return is_failing_case(random) and max(itertools.repeat(0))  # Native code, which holds the GIL.


def fuzz_memory_error(random):
    return is_failing_case(random) and bytes(2 << 30)


def fuzz_unexpected_error(random):
    return is_failing_case(random) and {}[0]


TARGETS = dict.fromkeys([fuzz_crash, fuzz_timeout, fuzz_memory_error, fuzz_unexpected_error], 4)

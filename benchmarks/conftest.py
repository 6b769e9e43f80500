"""Times everything on one thread, and prints each target and its measurement at the end."""

import math
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from threadpoolctl import threadpool_limits

import fastparse
from benchmarks.results import FASTPARSE, Results, Timing, format_number

# Each implementation is timed for this many seconds, and at least twice after its warm-up.
MIN_TIMING_SECONDS = 0.25
_results = Results()


@pytest.fixture
def results() -> Iterator[Results]:
    """Yield the collection of timings, with fastparse limited to one thread."""
    thread_count = fastparse.get_num_threads()
    fastparse.set_num_threads(1)
    yield _results
    fastparse.set_num_threads(thread_count)


@pytest.fixture
def run_benchmark(benchmark: Any, results: Results) -> Callable[..., Any]:
    """Return a function that times `run` and returns its result.

    `max_seconds` is a target for fastparse's time. See `Timing` for the other parameters.
    """

    def time_call(
        job: str,
        workload: str,
        implementation: str,
        run: Callable[[], Any],
        target: float | None = None,
        max_seconds: float | None = None,
        topic: str | None = None,
    ) -> Any:
        benchmark.group = f"{job}, {workload}"
        run()  # Compiles, and loads the libraries whose threads are limited next.
        with threadpool_limits(1):
            first_seconds = timeit.timeit(run, number=1)
            result = benchmark.pedantic(run, rounds=math.ceil(MIN_TIMING_SECONDS / first_seconds))
        if benchmark.stats:
            best = min(first_seconds, benchmark.stats["min"])
            results.add(Timing(job, workload, implementation, best, target, topic))
            if max_seconds:
                results.add(
                    Timing(job, workload, f"{max_seconds * 1e3:g} ms on an H100", max_seconds, 1)
                )
        return result

    return time_call


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any) -> None:
    if not _results.timings:
        return
    _results.save()
    terminalreporter.section("fastparse's best time, and each other best time divided by it")
    ratios_by_case = defaultdict(list)
    for job, workload, implementation in _results.timings:
        cells = ratios_by_case[job, workload]
        if implementation != FASTPARSE:
            ratio = _results.compute_ratio(job, workload, implementation)
            cells.append(f"{implementation} {format_number(ratio)}")
    for (job, workload), cells in ratios_by_case.items():
        if elapsed := _results.get_seconds(job, workload):
            terminalreporter.line(
                f"{job:30} {workload:22} {elapsed * 1e3:9.4f} ms  {', '.join(cells)}"
            )
    terminalreporter.section("targets")
    terminalreporter.line(_results.format_targets())

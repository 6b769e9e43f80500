"""Runs fuzz targets in a child process with memory and time limits.

python -m tests.fuzz native files --effort 50    Whole groups, with 50 times the suite's cases.
python -m tests.fuzz files.offsets --seed 17     One case.
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

from tests.fuzz import Random, RejectedInputError

MEMORY_LIMIT_MIB = 1024  # In addition to the memory in use after the imports.
WALL_TIMEOUT_SECONDS = 300  # For a case that uses no processor time.
IS_SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")


def limit_memory():
    # The sanitizer reserves terabytes, and has a separate limit. Only Linux has statm.
    if not IS_SANITIZED and (status := Path("/proc/self/statm")).exists():
        page_count = int(status.read_text().split()[0])
        limit = page_count * resource.getpagesize() + (MEMORY_LIMIT_MIB << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def report_failure(case, directory, message):
    input_note = f"; its input is in {directory}" if any(directory.glob("*")) else ""
    print(f"{message}\nFAILED: python -m tests.fuzz {case}{input_note}\n", flush=True)


def run_targets(arguments, scratch_directory, current_case):
    """Run in the child process. If it crashes, `current_case` identifies the case."""
    faulthandler.enable()
    for timer in signal.SIGPROF, signal.SIGALRM:  # These also terminate native code.
        faulthandler.register(timer, chain=True)
    targets = {}
    for name in arguments.targets:
        group, _, target_name = name.partition(".")
        case_counts = importlib.import_module(f"tests.fuzz.{group}").TARGETS
        group_targets = {
            f"{group}.{target.__name__.removeprefix('fuzz_')}": (target, case_count)
            for target, case_count in case_counts.items()
        }
        targets |= {name: group_targets[name]} if target_name else group_targets
    limit_memory()
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)
    failures, directory = set(), scratch_directory / "case"
    for name, (target, case_count) in targets.items():
        seeds = range(arguments.start, arguments.start + round(case_count * arguments.effort))
        seeds = seeds if arguments.seed is None else [arguments.seed]
        accepted_count, start_time = 0, time.process_time()
        for seed in seeds:
            current_case.value = (case := f"{name} --seed {seed}").encode()
            if not directory.exists() or any(directory.iterdir()):
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                os.chdir(directory)
            signal.setitimer(signal.ITIMER_PROF, arguments.seconds)
            signal.alarm(WALL_TIMEOUT_SECONDS)
            try:
                target(Random(seed))
                accepted_count += 1
            except RejectedInputError:
                pass
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (signature := (name, type(error), frame.filename, frame.lineno)) not in failures:
                    failures.add(signature)
                    saved_directory = directory.rename(scratch_directory / f"{name}-{seed}")
                    report_failure(case, saved_directory, traceback.format_exc(limit=-4)[-3000:])
        seconds = time.process_time() - start_time
        print(f"{name}: {len(seeds)} cases, {accepted_count} accepted, {seconds:.1f} s", flush=True)
        if len(seeds) >= case_count and not 0 < accepted_count < len(seeds):
            failures.add(name)
            print(f"FAILED: {name} must generate both accepted and rejected input")
    current_case.value = b""
    sys.exit(bool(failures))


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.fuzz",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("targets", nargs="+", metavar="GROUP[.TARGET]")
    parser.add_argument("--effort", type=float, default=os.environ.get("FASTPARSE_FUZZ", "1"))
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="run only this case")
    parser.add_argument("--seconds", type=float, default=20, help="CPU time limit per case")
    arguments = parser.parse_args()

    # A corrupted model may name any encoder. Each thread's stack and heap count against the limit.
    os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", MALLOC_ARENA_MAX="1")
    os.environ["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":hard_rss_limit_mb=3000"
    spawn = multiprocessing.get_context("spawn")
    scratch_directory = Path(tempfile.mkdtemp(prefix="fuzz-"))
    current_case = spawn.Array("c", 200, lock=False)
    child = spawn.Process(target=run_targets, args=(arguments, scratch_directory, current_case))
    child.start()
    child.join()
    if current_case.value:
        exit_code = child.exitcode
        message = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        message = f"The process terminated: {message}"
        report_failure(current_case.value.decode(), scratch_directory / "case", message)
    if not child.exitcode:
        shutil.rmtree(scratch_directory)
    sys.exit(bool(child.exitcode))

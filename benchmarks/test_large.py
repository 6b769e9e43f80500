"""Corpora on disk and on several ranks, beside the same solve in one process's memory."""

import functools
import os
import socket
import time

import numpy as np
import pytest

import fastparse
from benchmarks.results import FASTPARSE
from fastparse.example import generate

CONSTRAINTS = fastparse.constraints_from_typology("ta")
COPY_COUNT = 30


@functools.cache
def build_corpus(copies=range(COPY_COUNT)):
    scores, tags, _ = generate(2_000)
    packed = np.concatenate([matrix.ravel() for matrix in scores])
    noise = [
        np.random.default_rng(copy).standard_normal(len(packed), np.float32) for copy in copies
    ]
    return fastparse.ScoredCorpus.from_packed(
        np.concatenate([packed + part / 4 for part in noise]),
        list(map(len, tags)) * len(copies),
        tags=tags * len(copies),
    )


@pytest.mark.parametrize("implementation", [FASTPARSE, "mapped", "mapped, half precision"])
@pytest.mark.parametrize("method", ["lr", "pr"])
def test_mapped(run_benchmark, tmp_path, method, implementation):
    """From the page cache. Each round opens the file anew, and so checks all of it."""
    build_corpus().save(path := tmp_path / "corpus", half="half" in implementation)
    load = (
        build_corpus
        if implementation == FASTPARSE
        else functools.partial(fastparse.ScoredCorpus.load, path)
    )
    result = run_benchmark(
        f"{method.upper()}, rich",
        f"{build_corpus().lengths.sum():,} words",
        implementation,
        lambda: fastparse.constrained_decode(load(), CONSTRAINTS, method=method),
    )
    path.unlink()
    assert result.converged


@pytest.mark.parametrize("implementation", [FASTPARSE, "half precision", "writing its bytes"])
def test_save(run_benchmark, tmp_path, implementation):
    path = tmp_path / "corpus"
    save = functools.partial(build_corpus().save, path, half="half" in implementation)
    if "bytes" in implementation:
        save()
        save = functools.partial(path.write_bytes, path.read_bytes())
    run_benchmark("save", f"{build_corpus().lengths.sum():,} words", implementation, save)
    path.unlink()


def time_on_rank(rank, world_size, store):
    from torch import distributed

    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    distributed.init_process_group("gloo", f"file://{store}", world_size=world_size, rank=rank)
    fastparse.set_num_threads(1)
    shard = build_corpus(
        range(rank * COPY_COUNT // world_size, (rank + 1) * COPY_COUNT // world_size)
    )
    for method in ("lr", "pr"):
        times = []
        for _ in range(5):
            distributed.barrier()
            start = time.perf_counter()
            fastparse.constrained_decode(
                shard, CONSTRAINTS, method=method, group=distributed.group.WORLD
            )
            times.append(time.perf_counter() - start)
        if rank == 0:
            print(
                f"\n{method.upper()} on {world_size} ranks of one thread: {min(times) * 1e3:.0f} ms"
            )
    distributed.destroy_process_group()


@pytest.mark.parametrize("world_size", [1, 2])
def test_ranks(tmp_path, world_size, capfd):
    from torch import multiprocessing

    multiprocessing.spawn(time_on_rank, (world_size, tmp_path / "store"), world_size)
    report = capfd.readouterr().out
    with capfd.disabled():
        print(report)
    assert report.count(" ms") == 2

"""Checks the GPU kernels against the CPU's, times them, and tunes their block sizes.

    python -m benchmarks.gpu_kernels [--tune]

Kernel times are medians over replays of a CUDA graph, so they exclude the host's work.
"""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import fastparse
from fastparse import _core, search
from tests.support.workloads import load_matrices


class Algorithm(NamedTuple):
    function: Callable[..., Tensor]
    loads_per_cubed_length: float  # Operands that its recurrence reads, per words³.


ALGORITHMS = {
    "Chu-Liu-Edmonds": Algorithm(fastparse.decode, 0),
    "Eisner": Algorithm(functools.partial(fastparse.decode, projective=True), 1),
    "inside-outside": Algorithm(functools.partial(fastparse.marginals, projective=True), 3),
    "matrix-tree": Algorithm(fastparse.marginals, 2),
}
# The rows of kBlockSizes in csrc/cuda/tuning.h, and a typical length in each of its size classes.
TUNED_FUNCTIONS = [
    *(entry.function for entry in ALGORITHMS.values()),
    functools.partial(fastparse.marginals, tree=False),
    functools.partial(search.sample, seed=0, projective=True),
]
TUNING_LENGTHS = [12, 22, 40, 54, 100, 105]
BLOCK_SIZES = [32, 64, 96, 128, 192, 256, 416, 512]
SHAPES = [(1, 20), (128, 40), (32, 150), (4, 500), (32768, 20), (16384, 40), (1024, 100)]
CHECKED_SENTENCE_COUNT = 512


def time_call(call: Callable[[], object], repeat_count: int) -> float:
    """The median time in microseconds, until the GPU is idle."""
    samples = []
    for _ in range(repeat_count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples)


def time_kernels(call: Callable[[], object]) -> float:
    """The GPU's time for one call, in microseconds."""
    call()
    call_count = max(1, min(50, int(4000 / time_call(call, 1))))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(call_count):
            call()
        graph.capture_end()
    return time_call(graph.replay, 5) / call_count


def time_host(call: Callable[[], object], call_count: int = 200) -> float:
    """The host's time to queue one call, in microseconds."""
    samples = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples) / call_count


def generate_batch(count: int, length: int, deviation: float = 1) -> tuple[Tensor, Tensor]:
    scores = torch.randn(count, length + 1, length + 1, device="cuda") * deviation
    return scores, torch.full((count,), length, device="cuda")


def generate_workloads() -> Iterator[tuple[str, Tensor, Tensor]]:
    for count, length in SHAPES:
        yield f"{count}×{length}", *generate_batch(count, length)
    yield "16384×40, deviation 10", *generate_batch(16384, 40, 10)
    yield "64×100, deviation 10", *generate_batch(64, 100, 10)
    if "FASTPARSE_DATA" in os.environ:
        sentences = list(map(torch.from_numpy, load_matrices("hr")))
        scores = torch.nested.as_nested_tensor(sentences, layout=torch.strided).to_padded_tensor(0)
        scores = scores.cuda()
        lengths = torch.tensor([len(matrix) - 1 for matrix in sentences], device="cuda")
        yield "hr", scores, lengths
        yield "hr, 32 times", scores.repeat(32, 1, 1), lengths.repeat(32)
        yield "hr, 32 times, scores × 5", scores.repeat(32, 1, 1) * 5, lengths.repeat(32)


def check_result(function: Callable[..., Tensor], scores: Tensor, lengths: Tensor) -> Tensor:
    result = function(scores, lengths, check=False)
    sample = slice(None, None, max(1, len(scores) // CHECKED_SENTENCE_COUNT))
    expected = function(scores[sample].cpu(), lengths[sample].cpu())
    torch.testing.assert_close(result[sample].cpu(), expected, rtol=0, atol=1e-4)
    return result


def print_timings() -> None:
    source = torch.empty(2**28, device="cuda")
    memory_bandwidth = 2 * source.nbytes / time_call(source.clone, 9)  # Bytes per microsecond.
    # Each multiprocessor reads 32 floats of shared memory per cycle. The clock rate is in MHz.
    properties = torch.cuda.get_device_properties()
    load_rate = 32 * properties.multi_processor_count * properties.clock_rate / 1e3
    print(f"{properties.name}: memory {memory_bandwidth / 1e6:.1f} TB/s,", end=" ")
    print(f"shared memory {4 * load_rate / 1e6:.0f} TB/s")
    print("Microseconds, and the share of the tighter of the two limits that is reached.\n")
    print("| workload |", " | ".join(ALGORITHMS), "|\n" + "|---" * (len(ALGORITHMS) + 1) + "|")
    for name, scores, lengths in generate_workloads():
        cells = []
        for function, loads_per_cubed_length in ALGORITHMS.values():
            output_bytes = check_result(function, scores, lengths).nbytes
            input_bytes = int((lengths * (lengths + 1)).sum()) * scores.itemsize
            limit = max(
                (input_bytes + output_bytes) / memory_bandwidth,
                loads_per_cubed_length * int((lengths**3).sum()) / load_rate,
            )
            elapsed = time_kernels(functools.partial(function, scores, lengths, check=False))
            cells.append(f"{elapsed:,.0f} ({limit / elapsed:.0%})")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)

    scores, lengths = generate_batch(64, 40)
    print("\nHost time of a call on 64×40, in microseconds:")
    print(f"  decode {time_host(lambda: fastparse.decode(scores, lengths, check=False)):.1f}")
    print(f"  torch.argmax {time_host(lambda: scores.argmax(-1)):.1f}")


def find_best_block_size(function: Callable[..., Tensor], count: int, length: int) -> int:
    scores, _ = generate_batch(count, length)
    expected = function(scores)
    timings = {}
    for block_size in BLOCK_SIZES:
        _core.override_gpu_block_size(block_size)
        assert torch.equal(function(scores), expected), "a result depends on the block size"
        timings[block_size] = time_kernels(functools.partial(function, scores, check=False))
    _core.override_gpu_block_size(0)
    if max(timings.values()) <= 1.1 * min(timings.values()):
        return BLOCK_SIZES[-1]  # At this length the fast tier is not used.
    # The smallest that is within the timing noise of the best.
    return min(size for size in timings if timings[size] <= 1.02 * min(timings.values()))


def print_tuned_table() -> None:
    print("kBlockSizes for csrc/cuda/tuning.h:")
    for function in TUNED_FUNCTIONS:
        rows = [
            [find_best_block_size(function, 128, length) for length in TUNING_LENGTHS],
            [find_best_block_size(function, 2**23 // n**2, n) for n in TUNING_LENGTHS],
        ]
        print("   ", str(rows).translate(str.maketrans("[]", "{}")) + ",", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="also search for the best block sizes")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print_timings()
    if arguments.tune:
        print_tuned_table()

"""Runs a network so that its output is bit-identical for any thread count.

Each batch runs on one thread, and batches run in parallel. For batches that fit in cache, that is
also faster than intra-operation parallelism, and no thread waits for a descheduled one.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock, get_ident

import torch

# The original thread count, by the identifier of each thread inside `use_single_thread`. A thread
# that starts in the meantime inherits a count of 1 from torch, which it must not restore.
_saved_thread_counts: dict[int, int] = {}
_thread_count_lock = Lock()


@contextmanager
def use_single_thread() -> Iterator[int]:
    """Set torch's thread count to 1, and yield the previous count."""
    if (thread_id := get_ident()) in _saved_thread_counts:
        yield 1
        return
    with _thread_count_lock:
        thread_count = max([torch.get_num_threads(), *_saved_thread_counts.values()])
        _saved_thread_counts[thread_id] = thread_count
        torch.set_num_threads(1)
    try:
        yield thread_count
    finally:
        with _thread_count_lock:
            torch.set_num_threads(_saved_thread_counts.pop(thread_id))


def map_batches[Batch, Output](
    function: Callable[[Batch], Output],
    batches: Sequence[Batch],
    device: torch.device,
    on_batch_done: Callable[[Batch], object] | None = None,
) -> list[Output]:
    """Map `function` without autograd. `on_batch_done` runs in order, on the calling thread."""
    outputs = []
    with use_single_thread() as thread_count:
        pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
        is_parallel = device.type == "cpu" and min(thread_count, len(batches)) > 1
        try:
            results = (pool.map if is_parallel else map)(torch.no_grad()(function), batches)
            for batch, output in zip(batches, results, strict=True):
                outputs.append(output)
                if on_batch_done:
                    on_batch_done(batch)
        finally:
            pool.shutdown(cancel_futures=True)
    return outputs

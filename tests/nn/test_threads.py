"""Saving and restoring torch's thread count."""

from concurrent.futures import ThreadPoolExecutor

import torch

from fastparse.nn.threads import use_single_thread


def test_overlapping_contexts_restore_thread_count():
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    first_context, second_context = use_single_thread(), use_single_thread()
    with ThreadPoolExecutor(1) as concurrent_thread, ThreadPoolExecutor(1) as new_thread:
        with first_context, use_single_thread() as nested_count:
            concurrent_count = concurrent_thread.submit(second_context.__enter__).result()
        concurrent_thread.submit(second_context.__exit__, None, None, None).result()
        final_count = new_thread.submit(torch.get_num_threads).result()
    torch.set_num_threads(original_thread_count)
    assert (nested_count, concurrent_count, final_count) == (1, 3, 3)

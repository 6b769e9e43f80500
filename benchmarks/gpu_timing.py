"""Whether a GPU is available, and how to include its time in a measurement."""

from collections.abc import Callable

import torch

import fastparse

HAS_GPU = bool(fastparse.build_info()["cuda"]) and torch.cuda.is_available()


def add_synchronization[T](function: Callable[[], T], device: str) -> Callable[[], T]:
    """Return a function that calls `function` and then waits until `device` is idle."""
    return function if device == "cpu" else lambda: (function(), torch.cuda.synchronize())[0]

"""Seeds torch's random generators for one device, without affecting the caller or other GPUs."""

from contextlib import AbstractContextManager

import torch


def fork_generators(device: torch.device) -> AbstractContextManager[object]:
    """Return a context that restores the generators of the CPU and of `device` on exit."""
    context: AbstractContextManager[object]
    context = torch.random.fork_rng([device] if device.type == "cuda" else [])
    return context


def seed_generators(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed every GPU.
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)

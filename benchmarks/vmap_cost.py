"""The time that `torch.vmap` itself adds to a call of a custom function."""

import functools
import timeit

import torch

VMAP_SLOWDOWN = 1.3


class TrivialFunction(torch.autograd.Function):
    """A custom function that computes nothing, so that its time under `vmap` is torch's own."""

    @staticmethod
    def forward(scores, *others):
        return scores.detach()

    @staticmethod
    def setup_context(ctx, inputs, output):
        """It has no derivative."""

    @staticmethod
    def vmap(info, in_dims, scores, *others):
        return scores.detach(), 0


def measure_fixed_cost(inputs):
    run = functools.partial(torch.vmap(TrivialFunction.apply), *inputs)
    return min(timeit.repeat(run, number=1, repeat=200))

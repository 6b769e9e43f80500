"""A minimal Adam optimizer. `torch.optim.Adam` takes a second to import torch's compiler."""

from collections.abc import Iterable

import torch
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Iterable[torch.Tensor]) -> None:
        # Each parameter, its first and second moments, and its step count.
        self._states = [
            (weights, torch.zeros_like(weights), torch.zeros_like(weights), weights.new_zeros(()))
            for weights in parameters
        ]

    @torch.no_grad()
    def update_parameters(self, learning_rate: float) -> None:
        states = [(*state, state[0].grad) for state in self._states if state[0].grad is not None]
        parameters, first_moments, second_moments, step_counts, gradients = map(
            list, zip(*states, strict=True)
        )
        adam(
            parameters,
            gradients,
            first_moments,
            second_moments,
            [],
            step_counts,
            fused=True,
            amsgrad=False,
            maximize=False,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0,
        )

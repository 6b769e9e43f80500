"""Members of a distribution over one matrix of arc scores, computed in NumPy.

For one sentence, `TreeModel` spends ten times as long in torch's calls as in the kernels. This
module serves the calls on the CPU that neither autograd nor a transform observes.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastparse import _core
from fastparse.arrays import devices
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import read_scores
from fastparse.arrays.tracing import has_tangent, is_recording
from fastparse.arrays.types import IntArray
from fastparse.distribution.moderate_scores import adds_mask, compute_moderate_cross_entropy
from fastparse.distribution.tree_model import penalize_masked_arcs
from fastparse.inference.kernels import decode_k_best_batch, sample_batch

_CHECK_LEVELS = _core.LossCheck.NONE, _core.LossCheck.SCORES


def view_eager_tensor(tensor: Tensor, *, differentiable: bool) -> np.ndarray | None:
    """Return None if a transform, or autograd for a `differentiable` result, must see the call."""
    if is_recording() or type(tensor) is not Tensor or devices.get_kernel_device(tensor):
        return None
    if differentiable and tensor.requires_grad:
        return None
    try:
        array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (RuntimeError, TypeError):  # `torch.func` has wrapped it, or it is not on the CPU.
        return None
    return None if differentiable and has_tangent(tensor) else array


@dataclass(slots=True, eq=False)
class SingleMatrix:
    """`[dependent, head]` scores in float32 or float64. Results are tensors."""

    scores: np.ndarray
    lengths: IntArray | None  # One valid word count.
    options: TreeOptions
    check: bool

    def decode_heads(self) -> Tensor:
        return torch.from_numpy(self._decode_array(self.scores))

    def compute_max_score(self) -> Tensor:
        heads = self._decode_array(self.scores).tolist()[1 : self._count_positions()]
        if heads and heads[0] < 0:
            return self._create_scalar(math.nan)
        return self._create_scalar(sum(map(self.scores.item, range(1, len(heads) + 1), heads)))

    def compute_max_marginals(self) -> Tensor:
        batch = _core.make_batch(self.scores, self.lengths)
        return torch.from_numpy(_core.compute_max_marginals(batch, self.options, check=self.check))

    def compute_log_partition(self) -> Tensor:
        batch = _core.make_batch(self.scores, self.lengths)
        total, _ = _core.sum_trees(batch, self.options, with_marginals=False, check=self.check)
        return torch.from_numpy(np.asarray(total))

    def compute_log_prob(self, heads: object) -> Tensor | None:
        """Return None unless `heads` is one unwrapped int64 array, with an entry per position."""
        if isinstance(heads, Tensor):
            heads = view_eager_tensor(heads, differentiable=False)
        if type(heads) is not np.ndarray or (heads.dtype, heads.shape) != (
            np.int64,
            self.scores.shape[:1],
        ):
            return None
        batch, check_level = _core.make_batch(self.scores, self.lengths), _CHECK_LEVELS[self.check]
        loss, _ = _core.compute_crf_loss(batch, self.options, heads, check=check_level)
        return self._create_scalar(-loss.item())

    def compute_log_count(self) -> Tensor:
        zeroed = np.where(np.isfinite(self.scores), np.float64(0), self.scores)
        return SingleMatrix(zeroed, self.lengths, self.options, self.check).compute_log_partition()

    @np.errstate(invalid="ignore", over="ignore")
    def decode_minimum_risk(self) -> Tensor:
        _, marginals = _core.sum_trees(
            _core.make_batch(self.scores, self.lengths),
            self.options,
            with_log_partitions=False,
            check=self.check,
        )
        arcs = self.scores.copy()
        arcs.flat[:: len(arcs) + 1] = arcs[:, self._count_positions() :] = -np.inf
        gains = penalize_masked_arcs(arcs, np.asarray(marginals))
        return torch.from_numpy(self._decode_array(gains))

    def compute_cross_entropy(self, q: "SingleMatrix", *, subtract_entropy: bool) -> Tensor | None:
        """Return None unless the scores are valid, moderate and of one dtype."""
        p_total, marginals = self._sum_unchecked()
        q_total = p_total
        if q is not self:
            if q.scores.dtype != self.scores.dtype or adds_mask(self.scores, q.scores):
                return None
            q_total, _ = q._sum_unchecked()
        value = compute_moderate_cross_entropy(marginals, q.scores, q_total)
        if subtract_entropy:
            value -= compute_moderate_cross_entropy(marginals, self.scores, p_total)
        return None if math.isnan(value) else self._create_scalar(max(value, 0))

    def sample_heads(self, sample_count: int, seed: int) -> Tensor:
        batch = read_scores(self.scores, self.lengths)
        return torch.from_numpy(
            sample_batch(batch, self.options, count=sample_count, seed=seed, check=self.check)
        )

    def decode_k_best(self, k: int) -> tuple[Tensor, Tensor]:
        batch = read_scores(self.scores, self.lengths)
        heads, tree_scores = decode_k_best_batch(batch, self.options, k=k, check=self.check)
        return torch.from_numpy(heads), torch.from_numpy(tree_scores)

    def _count_positions(self) -> int:
        return len(self.scores) if self.lengths is None else self.lengths.item() + 1

    def _decode_array(self, scores: np.ndarray) -> IntArray:
        if self.lengths is None:
            return _core.decode_array(scores, self.options, check=self.check)
        batch = _core.make_batch(scores, self.lengths)
        return np.asarray(_core.decode_trees(batch, self.options, check=self.check))

    def _sum_unchecked(self) -> tuple[float, np.ndarray]:
        batch = _core.make_batch(self.scores, self.lengths)
        log_partition, marginals = _core.sum_trees(batch, self.options, check=False)
        return log_partition.item(), np.asarray(marginals)

    def _create_scalar(self, value: float) -> Tensor:
        if abs(value) < 2.0**127:
            return torch.from_numpy(np.array(value, self.scores.dtype))
        with np.errstate(over="ignore"):  # A sum of masks may exceed the range of float32.
            return torch.from_numpy(np.array(value, self.scores.dtype))

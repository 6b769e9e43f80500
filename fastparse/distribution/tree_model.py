"""The computations behind `TreeDistribution` for unlabelled scores, on validated, batched input."""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fastparse.arrays.backends import get_namespace
from fastparse.arrays.dtypes import convert_dtype
from fastparse.arrays.options import TREE_OPTIONS, TreeOptions
from fastparse.distribution.caching import cached_with_grad
from fastparse.distribution.entropy import EntropyCache
from fastparse.distribution.losses import MASK_THRESHOLD, compute_losses
from fastparse.distribution.potentials import BatchLengths, Operands, TreePotentials
from fastparse.inference.max_marginals import compute_max_marginals


class KBestTrees(NamedTuple):
    heads: Tensor  # [tree, sentence, position]
    labels: Tensor | None
    scores: Tensor  # [tree, sentence]


class TreeModel:
    """A distribution over the unlabelled trees of a batch, which caches intermediate results.

    `LabelledTreeModel` extends it. Here the three `*_potentials` are one object.
    """

    def __init__(
        self,
        scores: Tensor,
        siblings: Tensor | None,
        lengths: BatchLengths,
        options: TreeOptions,
        *,
        check: bool,
    ) -> None:
        self.scores = scores  # [sentence, dependent, head], and any label axis.
        self.siblings, self.lengths, self.options, self.check = siblings, lengths, options, check

    @classmethod
    def from_operands(cls, *operands: *Operands) -> Self:
        scores, lengths, siblings, structure, single_root, check = operands
        return cls(scores, siblings, lengths, TREE_OPTIONS[structure][single_root], check=check)

    def get_operands(self) -> Operands:
        """As `TreePotentials.get_operands`, but the scores keep any label axis."""
        return self.make_potentials(self.scores).get_operands()

    @cached_with_grad
    def logsumexp_potentials(self) -> TreePotentials:
        """The potentials with the log-sum-exp over each arc's labels."""
        return self.make_potentials(self.scores)

    @cached_with_grad
    def max_potentials(self) -> TreePotentials:
        """The potentials with the maximum over each arc's labels."""
        return self.logsumexp_potentials

    @cached_with_grad
    def precise_potentials(self) -> TreePotentials:
        """Potentials with the same distribution, in which masks cost no precision."""
        return self.logsumexp_potentials

    @cached_with_grad
    def best_heads(self) -> Tensor:
        return self.max_potentials.decode_heads()

    @cached_with_grad
    def unlabelled_marginals(self) -> tuple[Tensor, ...]:
        """Of arcs, and of siblings if they have scores."""
        return self.precise_potentials.compute_marginals()

    @cached_with_grad
    def log_count(self) -> Tensor:
        potentials = self.max_potentials.without_grad()
        arcs, *siblings = (
            x - x.nan_to_num(0, 0, 0) for x in potentials.tensors
        )  # Finite scores become 0.
        potentials = potentials.with_tensors(self._add_log_label_counts(arcs), *siblings)
        return potentials.with_dtype(torch.float64).compute_log_partitions()

    @property
    def word_mask(self) -> Tensor:
        """`[sentence, position]`, false at ROOT and in padding."""
        arcs = self.scores if self.scores.ndim == 3 else self.scores[..., 0]
        return TreePotentials(arcs, None, self.lengths, self.options, self.check).word_mask

    @cached_property
    def entropy_cache(self) -> EntropyCache:
        return EntropyCache(self.precise_potentials)

    def compute_log_partitions(self) -> Tensor:
        return self.logsumexp_potentials.compute_log_partitions()

    def compute_marginals(self) -> Tensor:
        return self.unlabelled_marginals[0]

    def decode_best_trees(self) -> tuple[Tensor, Tensor | None]:
        """Return heads, and labels or None."""
        return self.best_heads, self.select_best_labels(self.best_heads)

    def compute_max_marginals(self) -> Tensor:
        totals: Tensor = compute_max_marginals(
            self.max_potentials.arcs, self.lengths, self.options, check=self.check
        )
        return totals

    def compute_max_scores(self) -> Tensor:
        potentials, heads = self.max_potentials, self.best_heads
        scores = potentials.compute_tree_scores(heads)
        if potentials.check:
            return scores
        return scores.where(((heads >= 0) == potentials.word_mask).all(-1), math.nan)

    def compute_losses(self, heads: Tensor, labels: Tensor | None) -> Tensor:
        """Return `[tree]` losses. The rows of `heads` and `labels` cycle through the batch."""
        return compute_losses(self.logsumexp_potentials, heads)

    def decode_minimum_risk(self, arc_gains: Tensor) -> Tensor:
        """Return the heads that maximize the sum of `[sentence, dependent, head]` marginals."""
        potentials = self.logsumexp_potentials.without_grad()
        arc_gains = penalize_masked_arcs(potentials.mask_unused_arcs(), arc_gains)
        sibling_penalties = (
            x.masked_fill(x > MASK_THRESHOLD, 0).to(arc_gains.dtype) for x in potentials.tensors[1:]
        )
        return potentials.with_tensors(arc_gains, *sibling_penalties).decode_heads()

    def decode_k_best(self, k: int) -> KBestTrees:
        heads, kernel_scores = self.max_potentials.decode_k_best(k)
        scores = self.max_potentials.compute_tree_scores(heads)
        scores = scores.where(kernel_scores > -math.inf, -math.inf)
        return KBestTrees(heads, None, scores.masked_fill(kernel_scores.isnan(), math.nan))

    def select_best_labels(self, heads: Tensor) -> Tensor | None:
        return None

    def sample_labels(self, heads: Tensor, seed: int) -> Tensor | None:
        return None

    def _add_log_label_counts(self, arcs: Tensor) -> Tensor:
        return arcs

    def make_potentials(self, arcs: Tensor) -> TreePotentials:
        siblings = None if self.siblings is None else self.siblings.to(arcs.dtype)
        return TreePotentials(arcs, siblings, self.lengths, self.options, check=self.check)


def penalize_masked_arcs[A: (np.ndarray, Tensor)](arcs: A, arc_gains: A) -> A:
    """Replace the gains of forbidden and masked arcs, which the largest total gain may need.

    `arcs` has the scores, with -inf in unused columns and on the diagonal.
    """
    xp = get_namespace(arcs)
    penalties = arcs - xp.amax(arcs, -1, keepdims=True)
    is_allowed = (penalties > MASK_THRESHOLD) | (arc_gains > 1e-6)
    gains: A = xp.where(is_allowed, arc_gains, convert_dtype(penalties, arc_gains.dtype))
    return gains

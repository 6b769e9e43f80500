"""The computations behind `TreeDistribution` for labelled scores.

Each is the unlabelled computation on scores that are reduced over labels. A huge mask rounds away
the label weights in that reduction, so results that involve one are recomputed with smaller masks
that define the same distribution.
"""

import math
from typing import cast

import torch
from torch import Tensor

from fastparse.arrays.tracing import can_unwrap_values, is_only_batched, is_transformed
from fastparse.distribution import label_search
from fastparse.distribution.caching import cached_with_grad
from fastparse.distribution.losses import compute_kernel_losses, compute_losses
from fastparse.distribution.potentials import TreePotentials
from fastparse.distribution.tree_model import KBestTrees, TreeModel
from fastparse.inference import label_reduction
from fastparse.inference.label_kernels import LabelKernels, try_create_label_kernels
from fastparse.inference.label_loss import compute_labelled_losses
from fastparse.inference.labelled import (
    compute_arc_logsumexp,
    decode_labelled_trees,
    distribute_marginals,
)
from fastparse.inference.labelled_masks import (
    compress_masks,
    has_huge_log_partition,
    has_huge_value,
    restore_huge_results,
)
from fastparse.inference.padding import convert_lengths
from fastparse.inference.values import call_unbatched


class LabelledTreeModel(TreeModel):
    """A distribution over the labelled trees of a batch."""

    _is_compressed = False

    @cached_with_grad
    def logsumexp_potentials(self) -> TreePotentials:
        return self.make_potentials(compute_arc_logsumexp(self.scores, self.lengths))

    @cached_with_grad
    def max_potentials(self) -> TreePotentials:
        kernels = self.try_create_kernels()
        arcs = kernels.compute_arc_maxima() if kernels else self.scores.max(-1).values
        return self.make_potentials(arcs)

    @cached_with_grad
    def precise_potentials(self) -> TreePotentials:
        """`logsumexp_potentials`, with compressed masks if a best tree has a huge score."""
        if self.needs_compression(self.logsumexp_potentials.arcs):
            potentials = self.logsumexp_potentials.without_grad().without_checks()
            if has_huge_value(potentials.gather_scores(potentials.decode_heads())):
                return self.compressed.logsumexp_potentials
        return self.logsumexp_potentials

    @cached_with_grad
    def compressed(self) -> "LabelledTreeModel":
        """The same distribution, with masks that do not round away the label weights."""
        scores, *siblings = compress_masks(self.scores, self.lengths, self.siblings)
        model = LabelledTreeModel(
            scores,
            siblings[0] if siblings else None,
            self.lengths,
            self.options,
            check=self.check,
        )
        model._is_compressed = True
        return model

    @cached_with_grad
    def label_log_probs(self) -> Tensor:
        """The log-probability of each label, conditioned on its arc."""
        _, relative_scores, weight_sums = label_reduction.sum_labels(self.scores)
        return relative_scores - weight_sums.log()[..., None]

    def try_create_kernels(self) -> LabelKernels | None:
        return try_create_label_kernels(self.scores, self.lengths, differentiable=True)

    def compute_log_partitions(self) -> Tensor:
        log_partitions = self.logsumexp_potentials.compute_log_partitions()
        if self.can_compress and has_huge_log_partition(log_partitions):
            precise_values = self.compressed.logsumexp_potentials.compute_log_partitions()
            return restore_huge_results(precise_values, log_partitions)
        return log_partitions

    def compute_marginals(self) -> Tensor:
        return distribute_marginals(self.scores, self.lengths, self.unlabelled_marginals[0])

    def compute_losses(self, heads: Tensor, labels: Tensor | None) -> Tensor:
        if is_only_batched(self.scores) and heads.shape[0] == self.scores.shape[0]:
            inputs = self.scores, convert_lengths(self.lengths), self.siblings, heads, labels
            return call_unbatched(self._compute_unbatched_losses, *inputs, matrix_ndim=3)
        losses = self._compute_losses_from(self.logsumexp_potentials, heads, labels)
        if self.precise_potentials is not self.logsumexp_potentials or self.needs_compression(
            losses
        ):
            model = self.compressed
            precise_losses = model._compute_losses_from(model.logsumexp_potentials, heads, labels)
            return restore_huge_results(precise_losses, losses)
        return losses

    def decode_k_best(self, k: int) -> KBestTrees:
        potentials = self.max_potentials
        heads, kernel_scores = potentials.decode_k_best(k)
        terms = potentials.without_grad().with_dtype(torch.float64).gather_scores(heads)
        tree_scores = terms.sum(-1).where(kernel_scores > -math.inf, -math.inf)
        heads, labels, is_present, label_offsets = label_search.search_k_best_labels(
            self.scores, heads, tree_scores
        )
        scores = potentials.compute_tree_scores(heads) + label_offsets
        scores = scores.where(is_present, -math.inf).masked_fill(kernel_scores.isnan(), math.nan)
        scores = scores.to(self.scores.dtype)
        if self.needs_compression(terms) or self.needs_compression(label_offsets):
            trees = self.compressed.decode_k_best(k)
            return trees._replace(scores=restore_huge_results(trees.scores, scores))
        return KBestTrees(heads, labels, scores)

    def decode_best_trees(self) -> tuple[Tensor, Tensor | None]:
        if self.siblings is not None or not is_transformed(self.scores, self.lengths):
            return super().decode_best_trees()
        trees = decode_labelled_trees(self.scores, self.lengths, self.options, check=self.check)
        return cast("tuple[Tensor, Tensor]", trees)

    def compute_max_marginals(self) -> Tensor:
        scores, best_scores = self.scores.detach(), self.max_potentials.arcs.detach()[..., None]
        totals = super().compute_max_marginals()[..., None]
        # Where no tree has the arc, its scores may be anything.
        return totals.where(~totals.isfinite(), totals + (scores - best_scores))

    def select_best_labels(self, heads: Tensor) -> Tensor:
        return label_reduction.select_best_labels(self.scores.detach(), heads)

    def sample_labels(self, heads: Tensor, seed: int) -> Tensor:
        return label_search.sample_labels(self.scores.detach(), heads, seed)

    @property
    def can_compress(self) -> bool:
        return not self._is_compressed and can_unwrap_values(
            self.scores, may_synchronize=self.check
        )

    def needs_compression(self, values: Tensor) -> bool:
        return self.can_compress and has_huge_value(values)

    def _add_log_label_counts(self, arcs: Tensor) -> Tensor:
        return arcs + self.scores.isfinite().sum(-1).double().log()

    def _compute_unbatched_losses(
        self,
        scores: Tensor,
        lengths: Tensor | None,
        siblings: Tensor | None,
        heads: Tensor,
        labels: Tensor | None,
    ) -> Tensor:
        """Compute the losses of all examples of a `vmap`, which slows each operation down."""
        model = LabelledTreeModel(scores, siblings, lengths, self.options, check=self.check)
        return model.compute_losses(heads, labels)

    def _compute_losses_from(
        self, potentials: TreePotentials, heads: Tensor, labels: Tensor | None
    ) -> Tensor:
        if labels is None:
            return compute_losses(potentials, heads)
        repeated = potentials.repeat_batch(potentials.count_repeats(heads))

        def select_potentials(arcs: Tensor) -> TreePotentials:
            return potentials if arcs is potentials.arcs else repeated.with_arcs(arcs)

        def compute_selected_losses(
            arcs: Tensor, gold_heads: Tensor, is_selected: Tensor
        ) -> Tensor:
            word_counts = repeated.word_mask.sum(-1) * is_selected
            return compute_kernel_losses(
                arcs, gold_heads, word_counts, self.options, check=self.check
            )

        losses: Tensor = compute_labelled_losses(
            self.scores,
            potentials.arcs,
            heads,
            labels,
            repeated.word_mask,
            lambda arcs, gold_heads: compute_losses(select_potentials(arcs), gold_heads),
            lambda arcs: select_potentials(arcs).without_checks().decode_heads(),
            may_synchronize=self.check,
            compute_selected_losses=compute_selected_losses if self.siblings is None else None,
        )
        return losses

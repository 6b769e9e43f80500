"""A batch of unlabelled scores with its tree options, and the kernel calls on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fastparse.arrays.options import TREE_OPTIONS, TreeOptions
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.arrays.tracing import is_on_host, is_transformed
from fastparse.arrays.types import IntArray
from fastparse.inference import dispatch, kernels
from fastparse.inference.autograd import sums
from fastparse.inference.autograd.definition import Definition, OperatorPair
from fastparse.inference.label_loss import build_word_mask
from fastparse.inference.padding import convert_lengths
from fastparse.inference.values import call_on_values

# A tensor is on the device of the scores. None means that no sentence is padded.
type BatchLengths = IntArray | Tensor | None
# Detached scores, lengths, detached sibling scores, structure, single_root and check.
type Operands = tuple[Tensor, Tensor | None, Tensor | None, int, bool, bool]
OPERAND_SCHEMA = (
    "Tensor scores, Tensor? lengths, Tensor? siblings, SymInt structure, bool single_root,"
    " bool check"
)


@dataclass(eq=False)
class TreePotentials:
    """Log-potentials of arcs and, optionally, of adjacent siblings.

    In all methods, heads are `[sentence, position]`, and a negative head is unknown or absent.
    """

    arcs: Tensor  # [sentence, dependent, head]
    siblings: Tensor | None  # [sentence, dependent, head, sibling]
    lengths: BatchLengths
    options: TreeOptions
    check: bool

    @staticmethod
    def from_operands(*operands: *Operands) -> "TreePotentials":
        arcs, lengths, siblings, structure, single_root, check = operands
        return TreePotentials(arcs, siblings, lengths, TREE_OPTIONS[structure][single_root], check)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.arcs,) if self.siblings is None else (self.arcs, self.siblings)

    @property
    def position_count(self) -> int:
        return self.arcs.shape[-1]

    @cached_property
    def word_mask(self) -> Tensor:
        """`[sentence, position]`, false at ROOT and in padding."""
        word_mask: Tensor = build_word_mask(self.lengths, self.arcs.detach()[..., 0])
        return word_mask

    @cached_property
    def is_on_host(self) -> bool:
        """Whether the host can branch on a value without synchronization."""
        return is_on_host(self.arcs) and not is_transformed(*self.tensors, self.lengths)

    @property
    def may_synchronize(self) -> bool:
        """Whether the host is allowed to read values."""
        return self.check or self.is_on_host

    def get_operands(self) -> Operands:
        """Return the first arguments of an operator that has no derivatives."""
        siblings = None if self.siblings is None else self.siblings.detach()
        settings = self.options.structure.value, self.options.single_root, self.check
        return self.arcs.detach(), convert_lengths(self.lengths), siblings, *settings

    def with_tensors(self, arcs: Tensor, siblings: Tensor | None = None) -> "TreePotentials":
        return TreePotentials(arcs, siblings, self.lengths, self.options, check=self.check)

    def with_arcs(self, arcs: Tensor) -> "TreePotentials":
        return self.with_tensors(arcs, self.siblings)

    def without_checks(self) -> "TreePotentials":
        return TreePotentials(self.arcs, self.siblings, self.lengths, self.options, check=False)

    def with_dtype(self, dtype: torch.dtype) -> "TreePotentials":
        return self.with_tensors(*[tensor.to(dtype) for tensor in self.tensors])

    def without_grad(self) -> "TreePotentials":
        return self.with_tensors(*[tensor.detach() for tensor in self.tensors])

    def count_repeats(self, heads: Tensor) -> int:
        """Return the number of trees per sentence in `[tree, position]` heads."""
        sentence_count = self.arcs.shape[0]
        return heads.shape[0] // sentence_count if sentence_count != 0 else 1

    def repeat_batch(self, repeat_count: int) -> "TreePotentials":
        if repeat_count == 1:
            return self
        arcs, *siblings = (x.expand(repeat_count, *x.shape).flatten(0, 1) for x in self.tensors)
        lengths = self.lengths
        if isinstance(lengths, Tensor):
            lengths = lengths.repeat(repeat_count)
        elif lengths is not None:
            lengths = np.tile(lengths, repeat_count)
        return TreePotentials(
            arcs, siblings[0] if siblings else None, lengths, self.options, check=self.check
        )

    def condition_on_heads(self, heads: Tensor) -> "TreePotentials":
        """Forbid the arcs that contradict a known head."""
        positions, heads = torch.arange(self.position_count, device=heads.device), heads[..., None]
        penalties = self.arcs.new_zeros(()).where((heads < 0) | (heads == positions), -math.inf)
        return self.with_arcs(self.arcs + penalties)

    def mask_unused_arcs(self) -> Tensor:
        """Return the arc scores with -inf in padding, in row 0 and on the diagonal."""
        positions = torch.arange(self.position_count, device=self.arcs.device)
        is_head = self.word_mask | (positions == 0)
        is_arc = (
            self.word_mask[:, :, None] & is_head[:, None, :] & (positions[:, None] != positions)
        )
        return self.arcs.where(is_arc, -math.inf)

    def decode_heads(self) -> Tensor:
        arcs, lengths, options, check = self.arcs, self.lengths, self.options, self.check
        heads: Tensor = (
            dispatch.decode_arcs(arcs, lengths, options, check=check)
            if self.siblings is None
            else _SIBLING_DECODE_OPERATORS.call(*self.get_operands(), check=True)
        )
        return heads

    def decode_k_best(self, k: int) -> tuple[Tensor, Tensor]:
        """Return heads and scores, without a gradient. The score of a missing tree is -inf."""

        def rank_trees(
            arcs: Tensor, lengths: object, siblings: Tensor | None
        ) -> tuple[Tensor, ...]:
            batch = read_padded_scores(arcs, siblings, lengths, on_host=True)
            return kernels.decode_k_best_batch(batch, self.options, k=k, check=self.check)

        heads, scores = call_on_values(rank_trees, self.arcs, self.lengths, self.siblings)
        return heads, scores

    def sample_heads(self, sample_count: int, seed: int) -> Tensor:
        def sample_trees(arcs: Tensor, lengths: object, siblings: Tensor | None) -> Tensor:
            batch = read_padded_scores(arcs, siblings, lengths)
            heads: Tensor = kernels.sample_batch(
                batch, self.options, count=sample_count, seed=seed, check=self.check
            )
            return heads

        return call_on_values(sample_trees, self.arcs, self.lengths, self.siblings)

    def compute_log_partitions(self) -> Tensor:
        return self._sum_trees(marginals=False)[0]

    def compute_marginals(self) -> tuple[Tensor, ...]:
        """Return one tensor for each of `tensors`."""
        return self._sum_trees(marginals=True)

    def multiply_hessian(self, directions: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return the marginals' derivative along `directions`, one for each of `tensors`."""
        if self.siblings is None:
            return (sums.multiply_hessian(self.arcs, self.lengths, directions[0], self.options),)
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            # The views prevent this derivative from running the hooks of the caller's tensors.
            inputs = [
                x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
                for x in self.tensors
            ]
            marginals = self.with_tensors(*inputs).without_checks().compute_marginals()
        return torch.autograd.grad(marginals, inputs, directions, create_graph=create_graph)

    def compute_indicators(self, heads: Tensor) -> tuple[Tensor, ...]:
        """For each of `tensors`, return 1 at the entries that complete trees use, else 0."""
        if self.siblings is None:
            positions = torch.arange(self.position_count, device=heads.device)
            return ((heads[..., None] == positions).double(),)
        marginals = (
            self.without_grad().without_checks().condition_on_heads(heads).compute_marginals()
        )
        return tuple(x.round().double() for x in marginals)

    def is_tree(self, heads: Tensor) -> Tensor:
        """Return whether complete heads, with -1 outside words, form an allowed tree."""
        ancestors = heads.clamp(0, self.position_count - 1)
        if self.options.projective:
            arcs = self.arcs.new_full(self.arcs.shape, -math.inf)
            restricted = self.with_tensors(arcs.scatter_(-1, ancestors[..., None], 0))
            return (restricted.without_checks().decode_heads() == heads).all(-1)
        for _ in range((self.position_count - 1).bit_length()):  # Pointer jumping.
            ancestors = ancestors.gather(-1, ancestors)
        is_rooted = (ancestors.sum(-1) == 0) & (heads.amax(-1) <= self.word_mask.sum(-1))
        return is_rooted & ((heads == 0).sum(-1) <= 1) if self.options.single_root else is_rooted

    def compute_tree_scores(self, heads: Tensor) -> Tensor:
        """Return the scores of complete trees. `heads` may have a leading axis of trees."""
        terms = self.gather_scores(heads)
        return terms.sum(-1, dtype=torch.float64).to(terms.dtype)

    def gather_scores(self, heads: Tensor) -> Tensor:
        """Return the terms of `compute_tree_scores` along the last axis, padded with 0."""
        arc_terms = gather_arc_values(self.arcs, heads).where(heads >= 0, 0)
        if self.siblings is None:
            return arc_terms
        # After a stable sort by head, adjacent siblings are consecutive.
        sorted_heads, dependents = heads.sort(stable=True)
        head, left, right = sorted_heads[..., 1:], dependents[..., :-1], dependents[..., 1:]
        is_pair = (head == sorted_heads[..., :-1]) & (head >= 0) & ((left < head) == (right < head))
        outer, inner = left.where(left < head, right), right.where(left < head, left)
        sentences = torch.arange(self.arcs.shape[0], device=heads.device)[:, None]
        terms = self.siblings[sentences, outer, head.clamp(max=self.position_count - 1), inner]
        return torch.cat([arc_terms, terms.where(is_pair, 0)], -1)

    def _sum_trees(self, *, marginals: bool) -> tuple[Tensor, ...]:
        """Return the marginals of each of `tensors`, or else only the log-partitions."""
        arcs, lengths, options, check = self.arcs, self.lengths, self.options, self.check
        if self.siblings is None:
            return (dispatch.sum_arcs(arcs, lengths, options, check=check, marginals=marginals),)
        results = dispatch.sum_with_siblings(
            arcs, self.siblings, lengths, options, check=check, marginals=marginals
        )
        return results[1:] if marginals else results[:1]


def gather_arc_values(values: Tensor, heads: Tensor) -> Tensor:
    """Return `values[sentence, dependent, head]`, which is arbitrary for an out-of-range head."""
    columns = heads.clamp(0, values.shape[-1] - 1)
    if heads.ndim == 2:
        return values.gather(-1, columns[..., None]).squeeze(-1)
    return values.gather(-1, columns.permute(1, 2, 0)).permute(2, 0, 1)


def _decode_with_siblings(*operands: *Operands) -> object:
    potentials = TreePotentials.from_operands(*operands)
    batch = read_padded_scores(potentials.arcs, potentials.siblings, potentials.lengths)
    return kernels.decode_sibling_batch(batch, potentials.options, check=potentials.check)


def _fake_heads(arcs: Tensor, *_: object) -> Tensor:
    return arcs.new_empty(arcs.shape[:-1], dtype=torch.int64)


_SIBLING_DECODE_OPERATORS = OperatorPair(
    "decode_with_siblings",
    Definition(f"({OPERAND_SCHEMA}) -> Tensor", _decode_with_siblings, _fake_heads),
)

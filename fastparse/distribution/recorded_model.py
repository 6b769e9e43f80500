"""`LabelledTreeModel` in a compiled or exported graph, which cannot branch on a value.

Operators decide at run time whether masks need compression. Their results replace the values of
the graph's own, which supply the derivatives.
"""

import torch
from torch import Tensor

from fastparse.distribution.caching import cached_with_grad
from fastparse.distribution.dot_products import view_per_sentence
from fastparse.distribution.labelled_tree_model import LabelledTreeModel
from fastparse.distribution.potentials import OPERAND_SCHEMA, Operands, TreePotentials
from fastparse.inference.autograd.definition import Definition, OperatorPair
from fastparse.inference.labelled_masks import replace_values, restore_huge_results


class RecordedLabelledModel(LabelledTreeModel):
    """`precise_potentials` is a separate object even if it equals `logsumexp_potentials`."""

    @cached_with_grad
    def precise_potentials(self) -> TreePotentials:
        pairs = zip(self.logsumexp_potentials.tensors, self._refined_scores[1:], strict=False)
        return self.logsumexp_potentials.with_tensors(
            *[replace_values(x, values) for x, values in pairs]
        )

    def compute_log_partitions(self) -> Tensor:
        return restore_huge_results(
            self.precise_potentials.compute_log_partitions(),
            self.logsumexp_potentials.without_grad().compute_log_partitions(),
        )

    def compute_losses(self, heads: Tensor, labels: Tensor | None) -> Tensor:
        potentials = self.precise_potentials
        shape = potentials.count_repeats(heads), self.scores.shape[0]

        def group_by_sentence(rows: Tensor) -> Tensor:
            return torch.unflatten(rows, 0, shape).transpose(0, 1)

        if labels is not None:
            # A label without a head reads its scores directly, and those are not compressed.
            lacks_head = group_by_sentence((labels >= 0) & (heads < 0)).any(1)
            is_direct = (lacks_head & potentials.word_mask).any(-1)
            pairs = zip(self.logsumexp_potentials.tensors, potentials.tensors, strict=True)
            potentials = potentials.with_tensors(
                *[x.where(view_per_sentence(is_direct, x), y) for x, y in pairs]
            )
        losses = self._compute_losses_from(potentials, heads, labels)
        refined: Tensor = _LOSS_OPERATORS.call(
            *self.get_operands(),
            self._refined_scores[0],
            group_by_sentence(losses.detach()),
            group_by_sentence(heads),
            None if labels is None else group_by_sentence(labels),
            check=self.check or self.siblings is not None,
        )
        return replace_values(losses, refined.T.flatten())

    @cached_with_grad
    def _refined_scores(self) -> tuple[Tensor, ...]:
        outputs: tuple[Tensor, ...] = _SCORE_OPERATORS.call(
            *self.get_operands(),
            self.logsumexp_potentials.arcs.detach(),
            check=self.check or self.siblings is not None,
        )
        return outputs


def _refine_scores(*inputs: *tuple[*Operands, Tensor]) -> tuple[Tensor, ...]:
    """Return whether each sentence is compressed, then the parts of `precise_potentials`."""
    model, summed_arcs = LabelledTreeModel.from_operands(*inputs[:-1]), inputs[-1]
    model.logsumexp_potentials = model.make_potentials(summed_arcs)
    precise_potentials = model.precise_potentials
    siblings = (
        summed_arcs.new_empty(0)
        if precise_potentials.siblings is None
        else precise_potentials.siblings
    )
    return (
        summed_arcs.new_full(
            summed_arcs.shape[:1],
            precise_potentials is not model.logsumexp_potentials,
            dtype=torch.bool,
        ),
        *[
            x.clone(memory_format=torch.contiguous_format)
            for x in (precise_potentials.arcs, siblings)
        ],
    )


def _fake_scores(
    scores: Tensor, _: object, siblings: Tensor | None, *__: object
) -> tuple[Tensor, ...]:
    return (
        scores.new_empty(scores.shape[:1], dtype=torch.bool),
        scores.new_empty(scores.shape[:-1], dtype=torch.float64),
        scores.new_empty((0,) if siblings is None else siblings.shape, dtype=torch.float64),
    )


def _refine_losses(*inputs: *tuple[*Operands, Tensor, Tensor, Tensor, Tensor | None]) -> Tensor:
    """Copy `[sentence, tree]` losses, or compute them again if masks affect them."""
    model = LabelledTreeModel.from_operands(*inputs[:6])
    is_compressed, losses, heads, labels = inputs[6:]
    if model.can_compress and (is_compressed.any() or model.needs_compression(losses)):
        label_rows = None if labels is None else labels.transpose(0, 1).flatten(0, 1)
        rows = model.compute_losses(heads.transpose(0, 1).flatten(0, 1), label_rows)
        losses = rows.view(losses.shape[::-1]).T.to(losses.dtype)
    return losses.clone(memory_format=torch.contiguous_format)


def _fake_losses(*inputs: Tensor) -> Tensor:
    *_, losses, _, _ = inputs
    return losses.new_empty(losses.shape)


_SCORE_OPERATORS = OperatorPair(
    "refine_labelled_scores",
    Definition(
        f"({OPERAND_SCHEMA}, Tensor summed_arcs) -> (Tensor, Tensor, Tensor)",
        _refine_scores,
        _fake_scores,
        labelled=True,
    ),
)
_LOSS_OPERATORS = OperatorPair(
    "refine_labelled_losses",
    Definition(
        f"({OPERAND_SCHEMA}, Tensor is_compressed, Tensor losses, Tensor heads, Tensor? labels)"
        " -> Tensor",
        _refine_losses,
        _fake_losses,
        labelled=True,
    ),
)

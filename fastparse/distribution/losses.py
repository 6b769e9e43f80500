"""The CRF loss of `TreePotentials`: the negative log-probability of complete or partial trees.

Most calls use the loss kernel. That kernel has no sibling scores, and would repeat its sum for each
of several trees of one sentence. In those cases the loss is a log-partition minus a score, and both
may be as large as a mask. So if |log Z| is large, each row's maximum is subtracted from the row,
and if it is still large, the computation uses float64. If even that loses precision, as when every
tree must use an arc masked with -1e32, probabilities come from the chain rule over marginals, which
the kernels compute accurately at any scale.

These decisions read log Z on the host. An unchecked call on a GPU must not synchronize, so it
always uses float64, and returns NaN where the chain rule would be needed. A transformed call
gets its values from an operator, which takes the decisions at run time.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fastparse._core import LossCheck
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.tracing import is_transformed
from fastparse.distribution.potentials import (
    OPERAND_SCHEMA,
    BatchLengths,
    Operands,
    TreePotentials,
    gather_arc_values,
)
from fastparse.inference.autograd.definition import Definition, OperatorPair
from fastparse.inference.dispatch import compute_arc_losses

# A score whose difference from its row's maximum is below this is a mask.
MASK_THRESHOLD = -(2.0**20)
# The largest |log Z| at which each dtype has an absolute precision of about 1e-4.
MAX_LOG_PARTITION = {torch.float32: 2.0**9, torch.float64: 2.0**33}
LOG_UNDERFLOW = -745.0  # The log of the smallest positive float64.


def compute_losses(potentials: TreePotentials, heads: Tensor) -> Tensor:
    """Return `[tree]` losses, +inf if impossible. The rows of `heads` cycle through the batch."""
    sentence_count, repeat_count = potentials.arcs.shape[0], potentials.count_repeats(heads)
    if potentials.siblings is not None or (
        repeat_count > 1 and potentials.is_on_host and not is_transformed(heads)
    ):
        heads = heads.reshape(repeat_count, sentence_count, potentials.position_count)
        if is_transformed(*potentials.tensors, potentials.lengths, heads):
            return _compute_transformed_losses(potentials, heads)
        return -_compute_log_probs(_shift_potentials(potentials), heads).flatten()
    repeated = potentials.repeat_batch(repeat_count)
    return compute_kernel_losses(
        repeated.arcs, heads, repeated.lengths, repeated.options, check=repeated.check
    )


def compute_kernel_losses(
    arcs: Tensor, heads: Tensor, lengths: BatchLengths, options: TreeOptions, *, check: bool
) -> Tensor:
    """Return the loss of one tree per matrix, +inf if impossible."""
    check_level = LossCheck.SCORES if check else LossCheck.NONE
    losses: Tensor = compute_arc_losses(arcs, heads, lengths, options, check_level=check_level)
    return losses


@dataclass(frozen=True, eq=False)
class _ShiftedPotentials:
    """Potentials that define the same distribution as the original ones."""

    potentials: TreePotentials
    log_partitions: Tensor
    is_precise: bool  # Whether a score minus `log_partitions` is accurate.


def _shift_potentials(potentials: TreePotentials) -> _ShiftedPotentials:
    may_synchronize = potentials.may_synchronize
    if may_synchronize:
        log_partitions = potentials.compute_log_partitions()
        if _is_precise(log_partitions, torch.float32):
            return _ShiftedPotentials(potentials, log_partitions, is_precise=True)
    arcs = potentials.mask_unused_arcs()
    unmasked_arcs = _remove_root_mask(arcs) if potentials.options.single_root else arcs
    row_maxima = unmasked_arcs.detach().amax(-1, keepdim=True).nan_to_num(0, 0, 0)
    for dtype in dict.fromkeys([arcs.dtype if may_synchronize else torch.float64, torch.float64]):
        shifted = potentials.with_arcs(unmasked_arcs.to(dtype) - row_maxima).with_dtype(dtype)
        log_partitions = shifted.compute_log_partitions()
        if not may_synchronize:
            is_in_range = log_partitions.abs() <= MAX_LOG_PARTITION[dtype]
            log_partitions = log_partitions.where(is_in_range, math.nan)
        if not may_synchronize or _is_precise(log_partitions, dtype):
            return _ShiftedPotentials(shifted, log_partitions, is_precise=True)
    unshifted = potentials.with_arcs(arcs).with_dtype(torch.float64)
    return _ShiftedPotentials(unshifted, unshifted.compute_log_partitions(), is_precise=False)


def _compute_log_probs(shifted: _ShiftedPotentials, heads: Tensor) -> Tensor:
    """`heads` is `[tree, sentence, position]`, and may have unknown entries."""
    potentials, log_partitions = shifted.potentials.repeat_batch(len(heads)), shifted.log_partitions
    flat_heads = heads.flatten(0, 1).where(potentials.word_mask, -1)
    if potentials.may_synchronize and torch.equal(flat_heads >= 0, potentials.word_mask):
        is_possible = potentials.is_tree(flat_heads)
        log_weights = potentials.compute_tree_scores(flat_heads)
    else:
        conditioned = potentials.condition_on_heads(flat_heads).without_checks()
        is_possible = ((conditioned.decode_heads() >= 0) == potentials.word_mask).all(-1)
        # A sentence without a tree would propagate NaN through the gradient.
        arcs = conditioned.arcs.where(is_possible[:, None, None], potentials.arcs)
        log_weights = conditioned.with_arcs(arcs).compute_log_partitions()
    log_probs = (log_weights.view(heads.shape[:2]) - log_partitions).flatten()
    if not shifted.is_precise:
        # The difference is accurate where its magnitude is large, and the chain rule elsewhere.
        rounding_error = 1e-12 * log_partitions.detach().abs().repeat(len(heads))
        is_likely = is_possible & (log_probs > -20 - rounding_error)
        exact, is_nonzero = _apply_chain_rule(potentials, flat_heads.where(is_likely[:, None], -1))
        exact = exact.detach().where(is_nonzero, log_probs.detach().clamp(max=LOG_UNDERFLOW))
        # The derivatives of the difference are correct even where its value is not.
        log_probs = (exact + (log_probs - log_probs.detach())).where(is_likely, log_probs)
    log_probs = log_probs.where(is_possible, -math.inf).view(heads.shape[:2])
    if not potentials.check:
        log_probs = log_probs.masked_fill(log_partitions.isnan(), math.nan)
    return log_probs - log_probs.detach().clamp(min=0)  # Rounding may make a value positive.


def _is_precise(log_partitions: Tensor, dtype: torch.dtype) -> bool:
    return not (log_partitions.abs() > MAX_LOG_PARTITION[dtype]).any()


def _remove_root_mask(arcs: Tensor) -> Tensor:
    """Subtract a mask that is on all root arcs, if that is exact. Each tree has one such arc."""
    root_arcs, word_arcs = arcs[..., :1], arcs[..., 1:]
    maxima = root_arcs.detach().amax(1, keepdim=True)
    is_masked = maxima < MASK_THRESHOLD + arcs.detach().amax((1, 2), keepdim=True).clamp(max=0)
    # Sterbenz's lemma: the difference of two floats within a factor of 2 is exact.
    is_exact = ((root_arcs >= 2 * maxima) | (root_arcs == -math.inf)).all(1, keepdim=True)
    shifts = maxima.where(is_masked & is_exact & maxima.isfinite(), 0)
    return torch.cat([root_arcs - shifts, word_arcs], -1)


def _apply_chain_rule(potentials: TreePotentials, heads: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probability of the known heads, and whether the probability is nonzero."""
    potentials = potentials.without_grad()
    log_probs = potentials.arcs.new_zeros(len(heads))
    is_nonzero = (heads < potentials.position_count).all(-1)
    fixed_heads = torch.full_like(heads, -1)
    for word in range(1, potentials.position_count):
        marginals = potentials.condition_on_heads(fixed_heads).compute_marginals()[0]
        probabilities = gather_arc_values(marginals, heads)[:, word].where(heads[:, word] >= 0, 1)
        is_nonzero = is_nonzero & (probabilities > 0)
        log_probs = log_probs + probabilities.where(is_nonzero, 1).log()
        fixed_heads[:, word] = heads[:, word].where(is_nonzero, -1)
    return log_probs, is_nonzero


def _compute_transformed_losses(potentials: TreePotentials, heads: Tensor) -> Tensor:
    """A difference of log-partitions has the derivatives of the loss, even if its value is lost."""
    operands = *potentials.get_operands(), heads.transpose(0, 1)  # `vmap` merges the first axis.
    values: Tensor = _LOSS_OPERATORS.call(*operands, check=True).T
    potentials = potentials.without_checks().with_dtype(torch.float64)
    repeated, is_possible = potentials.repeat_batch(heads.shape[0]), values != math.inf
    # Conditioning on impossible heads would propagate NaN through the gradient.
    known_heads = heads.where(is_possible[..., None], -1).flatten(0, 1)
    log_weights = repeated.condition_on_heads(known_heads).compute_log_partitions()
    surrogate = potentials.compute_log_partitions() - log_weights.view(values.shape)
    return (values + (surrogate - surrogate.detach()).where(is_possible, 0)).flatten()


def _run_losses(*inputs: *tuple[*Operands, Tensor]) -> Tensor:
    """Return float64 `[sentence, tree]` losses of `[sentence, tree, position]` heads."""
    shifted = _shift_potentials(TreePotentials.from_operands(*inputs[:-1]))
    return -_compute_log_probs(shifted, inputs[-1].transpose(0, 1)).T.double().contiguous()


def _fake_losses(*inputs: Tensor) -> Tensor:
    return inputs[0].new_empty(inputs[-1].shape[:2], dtype=torch.float64)


_LOSS_OPERATORS = OperatorPair(
    "compute_sibling_losses",
    Definition(f"({OPERAND_SCHEMA}, Tensor heads) -> Tensor", _run_losses, _fake_losses),
)

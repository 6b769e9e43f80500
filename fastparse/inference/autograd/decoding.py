"""The operators `fastparse::decode` and `fastparse::decode_labelled`."""

import torch
from torch import Tensor

from fastparse.arrays.devices import split_packed_tensor
from fastparse.arrays.options import TreeOptions, resolve_tree_options
from fastparse.arrays.score_batch import read_scores
from fastparse.inference.autograd.definition import Definition, OperatorPair
from fastparse.inference.autograd.operands import convert_to_operands, read_operands
from fastparse.inference.kernels import decode_batch
from fastparse.inference.label_kernels import LabelKernels
from fastparse.inference.padding import convert_lengths


def decode_tensors(
    scores: object, lengths: object, options: TreeOptions, *, check: bool
) -> Tensor | list[Tensor]:
    """Decode a tensor or a list of tensors through the operator."""
    tensor, lengths, word_counts = convert_to_operands(scores, lengths)
    position_count = 0 if word_counts is None else sum(word_counts) + len(word_counts)
    settings = position_count, options.projective, options.single_root, check
    heads: Tensor = DECODE_OPERATORS.call(tensor.detach(), lengths, *settings, check=check)
    return heads if word_counts is None else split_packed_tensor(heads, word_counts, axis_count=1)


def decode_labelled_tensor(
    scores: Tensor, lengths: object, options: TreeOptions, *, check: bool
) -> tuple[Tensor, Tensor]:
    """Return heads and labels, for scores that `has_label_operators` accepts."""
    settings = options.projective, options.single_root, check
    outputs: tuple[Tensor, Tensor] = LABELLED_DECODE_OPERATORS.call(
        scores.detach(), convert_lengths(lengths), *settings, check=check
    )
    return outputs


def _run_decode(
    scores: Tensor,
    lengths: Tensor | None,
    position_count: int,
    projective: bool,
    single_root: bool,
    check: bool,
) -> object:
    options = resolve_tree_options(projective, single_root)
    return decode_batch(read_operands(scores, lengths), options, check=check)


def _fake_decode(scores: Tensor, lengths: Tensor | None, position_count: int, *_: bool) -> Tensor:
    """`position_count` is the size of the result for packed scores."""
    return scores.new_empty(scores.shape[:-1] or [position_count], dtype=torch.int64)


def _repeat_position_count(
    example_count: int, scores: Tensor, lengths: Tensor | None, position_count: int, *flags: bool
) -> tuple[object, ...]:
    return scores, lengths, example_count * position_count, *flags


DECODE_OPERATORS = OperatorPair(
    "decode",
    Definition(
        "(Tensor scores, Tensor? lengths, SymInt slots, bool projective, bool single_root,"
        " bool check) -> Tensor",
        _run_decode,
        _fake_decode,
        scale_sizes=_repeat_position_count,
    ),
)


def _run_labelled_decode(
    scores: Tensor, lengths: Tensor | None, projective: bool, single_root: bool, check: bool
) -> tuple[object, object]:
    kernels = LabelKernels(scores.resolve_neg(), lengths)
    batch = read_scores(kernels.native.max_over_labels(), lengths, keep_lengths_on_device=True)
    heads = decode_batch(batch, resolve_tree_options(projective, single_root), check=check)
    return kernels.backend.convert_result(heads), kernels.select_best_labels(heads)


def _fake_labelled_decode(scores: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    heads = scores.new_empty(scores.shape[:-2], dtype=torch.int64)
    return heads, torch.empty_like(heads)


LABELLED_DECODE_OPERATORS = OperatorPair(
    "decode_labelled",
    Definition(
        "(Tensor scores, Tensor? lengths, bool projective, bool single_root, bool check)"
        " -> (Tensor, Tensor)",
        _run_labelled_decode,
        _fake_labelled_decode,
        labelled=True,
    ),
)

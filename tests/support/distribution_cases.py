"""Small `TreeDistribution` batches with their enumerated references."""

import math

import pytest
import torch

import fastparse
from tests.support.enumerated_distribution import EnumeratedDistribution

LENGTHS = [4, 3, 1, 0, 2]
parametrize_score_types = pytest.mark.parametrize("score_type", ["arcs", "labels", "siblings"])


def make_case(score_type, tree_options, input_case="normal", seed=0, dtype=torch.float64):
    """Return a distribution, its input tensors, and each sentence's `EnumeratedDistribution`.

    Every unused entry of the inputs is NaN.
    """
    if score_type == "siblings" and not tree_options["projective"]:
        pytest.skip("sibling scores require projective trees")
    generator = torch.Generator().manual_seed(seed)
    shape = [len(LENGTHS), 5, 5, *[2] * (score_type == "labels")]
    scores = 2 * torch.randn(shape, generator=generator, dtype=dtype)
    if input_case in ("-inf", "-1e32"):
        scores[:, [1, 2, 4], [3, 0, 2]] = float(input_case)
        scores[:, 3, 2, ...].view(len(LENGTHS), -1)[:, 0] = float(input_case)
    elif input_case == "offset":
        scores += 8e5
    elif input_case == "root mask":
        scores[:, :, 0] = -1e32
    elif input_case == "scaled":
        scores *= 300
    elif input_case.startswith("forced"):  # Every tree has a masked arc to word 1 or 2.
        scores[:, 1:3, 0] = scores[:, 1:3, 3:] = -float(input_case.split()[1])
    siblings = None
    if score_type == "siblings":
        siblings = torch.randn(*shape, 5, generator=generator, dtype=dtype)
        if input_case in ("-inf", "-1e32"):
            siblings[:, 4, 1, 2] = float(input_case)
    inputs = [scores] if siblings is None else [scores, siblings]
    scores[:, 0] = scores[:, range(5), range(5)] = math.nan
    for index, length in enumerate(LENGTHS):
        for tensor in inputs:
            tensor[index, length + 1 :] = tensor[index, :, length + 1 :] = math.nan
    references = [
        EnumeratedDistribution(
            scores[index], length, tree_options, None if siblings is None else siblings[index]
        )
        for index, length in enumerate(LENGTHS)
    ]
    inputs = [tensor.requires_grad_() for tensor in inputs]
    return build_distribution(inputs, tree_options), inputs, references


def build_distribution(inputs, tree_options):
    """`inputs` has the arc or labelled scores, and optionally the sibling scores."""
    scores, siblings = (*inputs, None)[:2]
    return fastparse.TreeDistribution(
        scores, LENGTHS, labelled=scores.ndim == 4, siblings=siblings, **tree_options
    )


def convert_to_keys(trees, sentence_index):
    """Return one sentence's trees as keys of `EnumeratedDistribution.scores`."""
    heads, labels = trees if isinstance(trees, tuple) else (trees, trees.clamp(max=0))
    size = LENGTHS[sentence_index] + 1
    tensors = (x[..., sentence_index, :size].reshape(-1, size) for x in (heads, labels))
    return list(zip(*(map(tuple, tensor.tolist()) for tensor in tensors), strict=True))


def compute_all_members(p):
    """Return the results of all deterministic members, as a flat list of tensors."""
    heads = p.argmax.heads if p.labelled else p.argmax
    trees = [p.argmax, p.mbr, p.topk(2)[0]]
    tree_tensors = [tensor for tree in trees for tensor in (tree if p.labelled else [tree])]
    values = [p.log_partition, p.marginals, p.max, p.count, p.entropy(), p.kl(p), p.topk(2)[1]]
    partial_heads = heads.where(heads != 0, -1)
    return [*tree_tensors, *values, p.log_prob(p.argmax), p.log_prob(partial_heads)]

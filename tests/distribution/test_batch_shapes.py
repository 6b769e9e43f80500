"""`TreeDistribution` with several batch axes."""

import math

import numpy as np
import pytest
import torch

import fastparse
from tests.support.distribution_cases import compute_all_members, parametrize_score_types


@parametrize_score_types
@pytest.mark.parametrize("batch_shape", [(2, 3), (1, 2, 3), (0, 3)])
def test_several_batch_axes_equal_flattened_batch(score_type, batch_shape):
    generator, rank = torch.Generator().manual_seed(0), len(batch_shape)
    labelled = score_type == "labels"
    scores = torch.randn(*batch_shape, 5, 5, *[2] * labelled, generator=generator)
    arguments = {
        "lengths": torch.randint(2, 5, batch_shape, generator=generator),
        "fixed": torch.randint(-1, 1, (*batch_shape, 5), generator=generator),
        "forbidden": torch.rand(*batch_shape, 5, 5, generator=generator) < 0.1,
    }
    arguments["forbidden"][..., 0] = False
    if score_type == "siblings":
        arguments["siblings"] = torch.randn(*batch_shape, 5, 5, 5, generator=generator)
    options = {"projective": True, "single_root": False, "labelled": labelled}
    p = fastparse.TreeDistribution(scores.requires_grad_(), **arguments, **options)
    flat_arguments = {name: x.flatten(0, rank - 1) for name, x in arguments.items()}
    flat = fastparse.TreeDistribution(scores.flatten(0, rank - 1), **flat_arguments, **options)
    assert p.batch_shape == p.lengths.shape == batch_shape
    for actual, expected in zip(compute_all_members(p), compute_all_members(flat), strict=True):
        axis = int(len(expected) != math.prod(batch_shape))  # Results of topk start with k.
        torch.testing.assert_close(actual, expected.unflatten(axis, batch_shape))
    log_probs = [x.log_prob(x.sample((4, 1), seed=0)) for x in (p, flat)]
    torch.testing.assert_close(log_probs[0], log_probs[1].unflatten(2, batch_shape))
    if score_type == "siblings":
        assert torch.equal(p.sibling_marginals.flatten(0, rank - 1), flat.sibling_marginals)
    torch.testing.assert_close(*(torch.autograd.grad(x.entropy().sum(), scores) for x in (p, flat)))


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_lengths_and_forbidden_broadcast_over_batch_axes(convert, gpu):
    scores, is_leaf = torch.zeros(2, 3, 4, 4, device=gpu), convert([False, True, False, False])
    p = fastparse.TreeDistribution(scores, convert([1, 2, 3]), forbidden=is_leaf)
    assert p.lengths.tolist() == [[1, 2, 3]] * 2
    assert p.count.tolist() == [[1, 1, 4]] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [1, 2]}, r"lengths must broadcast to \(2, 3\), got shape \(2,\)"),
        ({"lengths": [1] * 6}, r"lengths must broadcast to \(2, 3\)"),
        ({"lengths": [[1, 1, 1], [1, 4, 1]]}, "sentence 4: its length is 4"),
        ({"lengths": [1.0, 1.0, 1.0]}, "lengths must be integers"),
        ({"fixed": [[-1] * 4] * 6}, r"fixed heads must have shape \(2, 3, 4\)"),
        ({"forbidden": np.zeros((6, 4, 4), bool)}, r"forbidden must broadcast to \(2, 3, 4, 4\)"),
        ({"siblings": torch.zeros(6, 4, 4, 4), "projective": True}, "siblings must have shape"),
    ],
)
def test_rejects_arguments_that_do_not_match_batch_axes(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastparse.TreeDistribution(torch.zeros(2, 3, 4, 4), **arguments)

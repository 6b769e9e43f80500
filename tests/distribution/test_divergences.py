"""Entropies, cross-entropies and KL divergences with masks and extreme scores."""

import math

import numpy as np
import pytest
import torch

import fastparse
from tests.support.distribution_cases import (
    build_distribution,
    make_case,
    parametrize_score_types,
)
from tests.support.enumerated_distribution import INF, EnumeratedDistribution, assert_close
from tests.support.gpus import GPUS, use_gpu
from tests.support.hard_inputs import HARD_INPUT_TRANSFORMS, make_scores


@parametrize_score_types
def test_kl_is_infinite_only_if_other_forbids_a_tree(score_type, tree_options):
    p, inputs, _ = make_case(score_type, tree_options)
    masked, masked_inputs, _ = make_case(score_type, tree_options, "-inf", seed=1)
    assert p.kl(masked).isinf().tolist() == [True, True, False, False, True]
    assert masked.kl(p).isfinite().all()
    gradients = torch.autograd.grad(p.kl(masked).sum(), inputs + masked_inputs)
    assert all(x.isfinite().all() for x in gradients)


@pytest.mark.parametrize("mask", [-INF, -1e32])
def test_kl_ignores_masks_on_arcs_that_no_tree_uses(projective, mask):
    scores = torch.randn(40, 9, 9, generator=torch.Generator().manual_seed(0))
    fixed = torch.tensor([-1, -1, -1, 0, 5, -1, -1, -1, -1]).expand(40, 9)
    p = fastparse.TreeDistribution(scores, projective=projective, fixed=fixed)
    other_scores = p.scores.clone()
    other_scores[:, [1, 2, 5, 6, 7, 8], 0] = other_scores[:, 5, 4] = mask
    assert_close(p.kl(fastparse.TreeDistribution(other_scores, projective=projective)), 0, 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mask", [-1e32, "lowest"])
def test_entropies_treat_huge_masks_as_forbidden_arcs(tree_options, dtype, mask):
    scores = torch.randn(2, 40, 5, 5, dtype=dtype, generator=torch.Generator().manual_seed(0))
    is_forbidden = torch.zeros(5, 5, dtype=torch.bool)
    is_forbidden[1, 1:] = is_forbidden[3, 4] = True
    results = []
    for value in (-INF, torch.finfo(dtype).min if mask == "lowest" else mask):
        leaf = scores.clone().requires_grad_()
        p, q = (
            fastparse.TreeDistribution(s.masked_fill(is_forbidden, value), **tree_options)
            for s in leaf
        )
        values = torch.stack([p.entropy(), p.cross_entropy(q), p.kl(q)])
        results.append((values, *torch.autograd.grad(values.sum(), leaf)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mask", [-1e9, -1e32])
def test_kl_cancels_mask_that_every_tree_uses(projective, mask):
    p_scores, q_scores = torch.randn(2, 20, 3, 3, generator=torch.Generator().manual_seed(0))
    masked = q_scores.clone()
    masked[:, 1, 2] = masked[:, 2, 1] = mask  # Each of the two trees has one of these arcs.
    q_scores[:, 1, 2] = q_scores[:, 2, 1] = 0
    p, q, unmasked_q = (
        fastparse.TreeDistribution(x, projective=projective) for x in (p_scores, masked, q_scores)
    )
    torch.testing.assert_close(p.kl(q), p.kl(unmasked_q), atol=1e-4, rtol=0)


@pytest.mark.parametrize("score_type", ["arcs", "labels"])
def test_second_derivatives_equal_finite_differences(score_type, projective):
    tree_options = {"projective": projective, "single_root": True}
    inputs = [
        make_case(score_type, tree_options, seed=seed)[1][0].detach().nan_to_num()
        for seed in (0, 1)
    ]

    def compute_entropies(p_scores, q_scores):
        p, q = (
            build_distribution([p_scores], tree_options),
            build_distribution([q_scores], tree_options),
        )
        return p.entropy(), p.cross_entropy(q), p.kl(q)

    inputs = [x.requires_grad_() for x in inputs]
    assert torch.autograd.gradgradcheck(compute_entropies, inputs, fast_mode=True)


@pytest.mark.parametrize(
    "transform", HARD_INPUT_TRANSFORMS, ids=lambda transform: transform.__name__
)
@pytest.mark.parametrize("target", ["cpu", *GPUS])
def test_entropies_of_hard_inputs_equal_enumeration(target, transform, tree_options, monkeypatch):
    device = target if target == "cpu" else use_gpu(target, monkeypatch)
    rng = np.random.default_rng(0)
    scores = torch.tensor(np.array([make_scores(transform, 4, rng) for _ in range(8)]))
    scores = scores[
        fastparse.log_partition(scores.to(device), **tree_options, check=False).cpu() > -INF
    ]
    # The same masks and offsets, with different unmasked scores.
    other_scores = scores + torch.randn(scores.shape, generator=torch.Generator().manual_seed(0))
    p, q = (
        fastparse.TreeDistribution(x.to(device), **tree_options) for x in (scores, other_scores)
    )
    references = [
        [EnumeratedDistribution(matrix, 4, tree_options) for matrix in x]
        for x in (scores, other_scores)
    ]
    assert_close(p.entropy(), [x.cross_entropy(x) for x in references[0]], 1e-4)
    assert_close(
        p.cross_entropy(q), list(map(EnumeratedDistribution.cross_entropy, *references)), 1e-4
    )


def test_cross_entropy_includes_rare_arc_that_other_masks(projective):
    p_scores, q_scores = torch.zeros(2, 3, 3)
    p_scores[1, 2], q_scores[1, 2] = -40, -1e32
    p, q = (fastparse.TreeDistribution(x, projective=projective) for x in (p_scores, q_scores))
    assert_close(p.cross_entropy(q), 1e32 * math.exp(-40), 1e-5)

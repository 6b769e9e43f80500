"""The expectation and tangent kernels for sibling scores, against the general paths."""

import math

import numpy as np
import pytest

import fastparse
from fastparse import _core
from fastparse.arrays.options import resolve_tree_options

torch = pytest.importorskip("torch")

from fastparse.inference.autograd.sibling_entropies import compute_sibling_cross_entropies  # noqa: E402


def compute_entropies(p_scores, q_scores, lengths=None, **options):
    """Each of `p_scores` and `q_scores` is a pair of arc scores and sibling scores."""
    p, q = (
        fastparse.TreeDistribution(arcs, lengths, siblings=siblings, projective=True, **options)
        for arcs, siblings in (p_scores, q_scores)
    )
    return torch.stack([p.entropy(), p.cross_entropy(q), p.kl(q)])


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("p_score", "q_score", "uses_kernel"),
    [
        (1.0, 2.0, True),
        (-math.inf, -math.inf, True),
        (-1e32, -1e9, True),
        (-1e32, -math.inf, False),
        (-1e3, -1e32, False),
        (0.0, 1e7, False),
    ],
)
@pytest.mark.parametrize("score_index", [0, 1], ids=["arc", "sibling"])
def test_expectations_match_those_from_marginals(
    single_root, dtype, p_score, q_score, uses_kernel, score_index, monkeypatch
):
    torch.manual_seed(0)
    lengths = [11, 0, 1, 6]
    pairs = [tuple(torch.randn(4, *[12] * ndim, dtype=dtype).mT for ndim in (2, 3)) for _ in "pq"]
    for pair, score in zip(pairs, (p_score, q_score), strict=True):
        pair[score_index][(0, 2, 6, 4)[: 3 + score_index]] = score
        pair[1][3, 7:] = math.nan
    options = resolve_tree_options(projective=True, single_root=single_root)
    kernel_result = compute_sibling_cross_entropies(pairs[0], pairs[1:], lengths, options)
    assert (kernel_result is not None) == uses_kernel

    leaves = [scores.requires_grad_() for pair in pairs for scores in pair]
    weights = torch.rand(3, 4, dtype=dtype)

    def compute_entropies_and_gradients():
        entropies = compute_entropies(*pairs, lengths, single_root=single_root)
        return entropies, uses_kernel and torch.autograd.grad(entropies, leaves, weights)

    actual = compute_entropies_and_gradients()
    # NaN from the kernel selects the general path.
    kernel = _core.compute_expected_scores
    monkeypatch.setattr(_core, "compute_expected_scores", lambda *args: kernel(*args) * math.nan)
    assert compute_sibling_cross_entropies(pairs[0], pairs[1:], lengths, options) is None
    torch.testing.assert_close(actual, compute_entropies_and_gradients(), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("trainable_indices", [[0], [1], [2], [3], [0, 1, 2, 3]])
@pytest.mark.parametrize("batch_shape", [(), (2,)])
def test_expectations_are_differentiable_in_each_input(trainable_indices, batch_shape):
    torch.manual_seed(0)
    inputs = [torch.randn(*batch_shape, *[5] * ndim, dtype=torch.float64) for ndim in (2, 3, 2, 3)]
    for index in trainable_indices:
        inputs[index].requires_grad_()

    def compute_outputs(*scores):
        return compute_entropies(scores[:2], scores[2:])

    assert torch.autograd.gradcheck(compute_outputs, inputs, fast_mode=True)
    if min(trainable_indices) > 1:
        assert torch.autograd.gradgradcheck(compute_outputs, inputs, fast_mode=True)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("deviation", [1, 10])
def test_simd_tangents_match_dual_numbers(single_root, deviation):
    """A direction beyond 1e40 falls back to dual numbers."""
    random = np.random.default_rng(7)
    arcs, siblings, arc_direction, sibling_direction = (
        random.standard_normal((4, *[23] * ndim)) for ndim in (2, 3, 2, 3)
    )
    arcs[:, 2, 5] = siblings[:, 9, 1, 4] = -np.inf
    arc_direction[:, range(23), range(23)] = sibling_direction[1, 12:] = np.nan
    batch = _core.make_batch(arcs * deviation, np.array([22, 11, 1, 2]))
    options = resolve_tree_options(projective=True, single_root=single_root)

    def compute_tangents(scale):
        direction = arc_direction * scale, sibling_direction * scale
        results = _core.sum_sibling_trees(batch, options, siblings * deviation, direction=direction)
        return [tangent / scale for tangent in results[1:]]

    for actual, expected in zip(compute_tangents(1), compute_tangents(2.0**150), strict=True):
        assert abs(expected).max() > 1e-3
        np.testing.assert_allclose(actual, expected, atol=1e-11, equal_nan=False)


def test_entropy_reports_the_sentence_with_a_nan_sibling_score():
    arcs, siblings = torch.zeros(2, 4, 4), torch.zeros(2, 4, 4, 4)
    siblings[1, 3, 1, 2] = math.nan
    with pytest.raises(ValueError, match=r"sentence 1.*sibling 2 is NaN"):
        fastparse.TreeDistribution(arcs, siblings=siblings, projective=True).entropy()

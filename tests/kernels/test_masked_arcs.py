"""A masked arc has marginal exactly 0 if some tree has no masked arc."""

import numpy as np
import pytest

import fastparse
from fastparse import siblings

torch = pytest.importorskip("torch")

MASKS = [
    (dtype, mask)
    for dtype in (np.float16, np.float32, np.float64)
    for mask in (-1e4, -1e9, -1e32, float(np.finfo(dtype).min))
    if mask >= float(np.finfo(dtype).min)
]
LENGTHS = [2, 2, 3, 4, 5, 7, 12, 30, 70]

pytestmark = pytest.mark.parametrize(("dtype", "mask"), MASKS)


def make_masked_batch(dtype, mask, lengths=LENGTHS):
    """Return padded scores, their lengths, and a boolean array that marks the masked arcs.

    Each sentence keeps the arcs of one projective single-root tree. Deviations of 40 and 300 reach
    the precision fallbacks.
    """
    random = np.random.default_rng(0)
    width = max(lengths) + 1
    cases = [
        (length, deviation, pattern)
        for length in lengths
        for deviation in ((0, 1, 40, 300) if length < 20 else (1, 40))
        for pattern in ("random", "root row", "root column", "all")
    ]
    scores = random.standard_normal((len(cases), width, width))
    is_masked = np.zeros(scores.shape, bool)
    for index, (length, deviation, pattern) in enumerate(cases):
        heads = fastparse.decode(random.standard_normal((length + 1,) * 2), projective=True)
        arcs = is_masked[index, : length + 1, : length + 1]
        if pattern == "root row":
            arcs[heads == 0] = True
        elif pattern == "root column":
            arcs[:, 0] = True
        else:
            arcs[:] = random.random(arcs.shape) < (0.5 if pattern == "random" else 1)
        arcs[np.arange(1, length + 1), heads[1:]] = False
        scores[index] *= deviation
    return np.where(is_masked, mask, scores).astype(dtype), [case[0] for case in cases], is_masked


def assert_zero_where_masked(values, is_masked):
    values = np.asarray(values)
    assert np.isfinite(values).all()
    assert values.any()
    np.testing.assert_array_equal(values[is_masked], 0)


@pytest.mark.usefixtures("backend")
def test_tree_marginals_are_zero(dtype, mask, tree_options):
    scores, lengths, is_masked = make_masked_batch(dtype, mask)
    assert_zero_where_masked(fastparse.marginals(scores, lengths, **tree_options), is_masked)


@pytest.mark.usefixtures("backend")
def test_marginal_is_zero_if_the_only_non_root_head_is_masked(dtype, mask, tree_options):
    scores = np.zeros((3, 3), dtype)
    scores[1, 2] = mask
    assert (fastparse.marginals(scores, **tree_options) * scores).sum() == 0


@pytest.mark.usefixtures("backend")
def test_independent_head_marginals_are_zero(dtype, mask):
    scores, lengths, is_masked = make_masked_batch(dtype, mask)
    assert_zero_where_masked(fastparse.marginals(scores, lengths, tree=False), is_masked)


@pytest.mark.usefixtures("device")
def test_labelled_marginals_are_zero(dtype, mask, tree_options):
    scores, lengths, is_masked = make_masked_batch(dtype, mask, LENGTHS[:6])
    scores = np.stack([scores, np.full_like(scores, mask), scores], axis=-1)
    is_masked = np.stack([is_masked, np.ones_like(is_masked), is_masked], axis=-1)
    assert_zero_where_masked(
        fastparse.marginals(scores, lengths, labelled=True, **tree_options), is_masked
    )


def check_derivatives(dtype, mask, tree_options, torch_device):
    """Check the gradient of `log_partition`, and the first two derivatives of `marginals`."""
    scores, lengths, is_masked = make_masked_batch(dtype, mask, LENGTHS[:7])
    scores = torch.tensor(scores, device=torch_device, requires_grad=True)
    generator = torch.Generator().manual_seed(0)
    output = fastparse.log_partition(scores, lengths, **tree_options).sum()
    for order in range(3):
        [gradient] = torch.autograd.grad(output, scores, create_graph=order < 2)
        assert_zero_where_masked(gradient.detach().cpu().numpy(), is_masked)
        output = (gradient * torch.randn(scores.shape, generator=generator).to(torch_device)).sum()


def test_derivatives_are_zero_on_the_cpu(dtype, mask, tree_options):
    check_derivatives(dtype, mask, tree_options, "cpu")


def test_derivatives_are_zero_on_the_gpu(dtype, mask, tree_options, gpu):
    check_derivatives(dtype, mask, tree_options, gpu)


@pytest.mark.usefixtures("backend")
def test_sibling_marginals_are_zero(dtype, mask, single_root):
    scores, lengths, is_masked = make_masked_batch(dtype, mask, LENGTHS[:7])
    sibling_scores = np.random.default_rng(1).standard_normal((*scores.shape, scores.shape[-1]))
    for marginals in siblings.marginals(
        scores, sibling_scores.astype(dtype), lengths, single_root=single_root
    ):
        assert_zero_where_masked(marginals, is_masked)


def test_derivatives_of_sibling_marginals_are_zero(dtype, mask, single_root):
    scores, lengths, is_masked = make_masked_batch(dtype, mask, LENGTHS[:6])
    generator = torch.Generator().manual_seed(0)
    scores = torch.tensor(scores)
    sibling_scores = torch.randn(*scores.shape, scores.shape[-1], generator=generator)
    inputs = scores.requires_grad_(), sibling_scores.to(scores.dtype).requires_grad_()
    outputs = siblings.marginals(*inputs, lengths, single_root=single_root)
    directions = [torch.randn(output.shape, generator=generator) for output in outputs]
    for gradient in torch.autograd.grad(outputs, inputs, directions):
        assert_zero_where_masked(gradient, is_masked)

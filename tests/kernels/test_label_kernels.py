"""The CPU label kernels, against the array operations that they replace."""

import math

import numpy as np
import pytest

import fastparse

torch = pytest.importorskip("torch")


class ArraySubclass(np.ndarray):
    """The label kernels do not read subclasses, so these use array operations."""


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("label_count", [1, 3, 16, 37])
def test_results_match_array_operations(label_count, dtype):
    scores = np.random.default_rng(4).integers(-3, 3, (5, 7, 7, label_count)).astype(dtype)
    scores[0, 2, 3] = scores[0, 4, 1, 0] = -np.inf
    scores[1, 4:] = scores[1, :, 4:] = scores[:, 0] = scores[3, 1, 2, -1] = np.nan
    scores[4, 2, 0, 0] = np.inf
    lengths, options = [6, 3, 0, 2, 6], {"labelled": True, "check": False}
    negative_stride_scores = scores[:, ::-1, ::-1].copy()[:, ::-1, ::-1]
    for function in fastparse.decode, fastparse.log_partition, fastparse.marginals:
        for input_scores in scores, np.asfortranarray(scores), negative_stride_scores:
            expected = function(input_scores.view(ArraySubclass), lengths, **options)
            actual = function(input_scores, lengths, **options)
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
    list_results = fastparse.marginals(list(scores), lengths, **options)
    for unpadded, padded, length in zip(list_results, actual, lengths, strict=True):
        np.testing.assert_array_equal(unpadded, padded[: length + 1, : length + 1], strict=True)


@pytest.mark.parametrize("is_list", [False, True])
def test_log_partition_is_twice_differentiable(is_list):
    def compute_log_partition(scores):
        return fastparse.log_partition(list(scores) if is_list else scores, [3, 2], labelled=True)

    scores = torch.randn(2, 4, 4, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        compute_log_partition, scores, fast_mode=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(compute_log_partition, scores, fast_mode=True)


@pytest.mark.parametrize("create_graph", [False, True])
def test_gradient_hook_on_the_scores_runs_once(create_graph):
    scores = torch.randn(4, 4, 2, requires_grad=True)
    scores.register_hook(lambda gradient: 2 * gradient)
    log_partition = fastparse.log_partition(scores, labelled=True)
    [gradient] = torch.autograd.grad(log_partition, scores, create_graph=create_graph)
    torch.testing.assert_close(gradient, 2 * fastparse.marginals(scores, labelled=True))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("label_count", [2, 16, 37])
def test_cross_entropies_match_the_differentiable_path(label_count, dtype):
    torch.manual_seed(0)
    p_scores = torch.randn(7, 6, 6, label_count, dtype=dtype) + 1000
    q_scores = torch.randn(7, label_count, 6, 6, dtype=dtype).movedim(1, -1) * 30
    for scores in p_scores, q_scores:
        scores[0, 4:] = scores[0, :, 4:] = scores[:, 0] = math.nan
        scores[1, 2, 3, -1] = scores[1, 3, 1] = -math.inf
        scores[2, ..., 1:] = torch.finfo(dtype).min
    q_scores[3, 1, 2, -1] = q_scores[4, 1, 2, 0] = p_scores[4, 1, 2] = -math.inf
    q_scores[5, 2, 1, 1:] = -1e32

    def compute_entropies():
        lengths = [3, 5, 5, 5, 5, 5, 0]
        p = fastparse.TreeDistribution(p_scores, lengths, labelled=True)
        q = fastparse.TreeDistribution(q_scores, lengths, labelled=True)
        return torch.stack([p.entropy(), q.entropy(), p.cross_entropy(q), p.kl(q)]).detach()

    actual = compute_entropies()
    assert actual[-1].isinf().nonzero().tolist() == [[3]]
    p_scores.requires_grad_()
    q_scores.requires_grad_()
    torch.testing.assert_close(actual, compute_entropies(), rtol=1e-5, atol=1e-4)

"""Labelled sums in which trees must use arcs whose labels are all masked, against enumeration."""

import math

import numpy as np
import pytest

import fastparse
from tests.support.enumerated_distribution import EnumeratedDistribution, assert_close
from tests.support.enumerated_loss import enumerate_loss

torch = pytest.importorskip("torch")

# Multiples of these tie, differ by one rounding error, or dominate each other.
MASKS = {
    "one": [-1e32],
    "multiples": [-1e32, -2e32],
    "near-multiples": [-1e32, -3e32],
    "levels": [-1e9, -1e20, -1e36],
    "minimum": [-1e32, float(np.finfo(np.float32).min) / 4],
    "added": [-1e14],
}
LENGTHS = [3, 3, 3, 2]
for_each_mask_set = pytest.mark.parametrize("mask_set", MASKS)


def draw_scores(mask_set, seed=0):
    """Words 1 and 2 have no unmasked path to ROOT. Label 0 is always possible."""
    random = np.random.default_rng(seed)
    scores = random.standard_normal((len(LENGTHS), 4, 4, 3))
    masks = random.choice(MASKS[mask_set], scores.shape)
    is_masked = random.random(scores.shape[:3]) < 0.3
    is_masked[:, 1:3, 0] = is_masked[:, 1:3, 3] = True
    scores[is_masked] += masks[is_masked]
    scores[..., 1:][random.random(scores[..., 1:].shape) < 0.4] = -np.inf
    scores[:, 0] = scores[:, range(4), range(4)] = -7e33
    scores[-1, 3] = scores[-1, :, 3] = np.nan
    return scores if mask_set == "added" else scores.astype(np.float32)


def enumerate_batch(scores, tree_options, siblings=(None,) * 4):
    cases = zip(torch.tensor(scores), LENGTHS, siblings, strict=True)
    return [
        EnumeratedDistribution(matrix, length, tree_options, sibling_scores)
        for matrix, length, sibling_scores in cases
    ]


@for_each_mask_set
def test_marginals_and_gradients_equal_enumeration(tree_options, mask_set, torch_device):
    scores = draw_scores(mask_set)
    enumerations = enumerate_batch(scores, tree_options)
    expected = np.array([enumeration.marginals for enumeration in enumerations])
    options = {"labelled": True, **tree_options}
    tensor = torch.tensor(scores, device=torch_device, requires_grad=True)
    for input_scores in (tensor, tensor.detach()):
        marginals = fastparse.marginals(input_scores, LENGTHS, **options)
        assert marginals.dtype == tensor.dtype
        assert_close(marginals, expected, 1e-5)
    for input_scores in (tensor, list(tensor)):
        totals = fastparse.log_partition(input_scores, LENGTHS, **options)
        assert_close(totals, [enumeration.log_partition for enumeration in enumerations], 1e-6)
        assert_close(torch.autograd.grad(totals.sum(), tensor)[0], expected, 1e-5)
    for input_scores in (list(scores), list(tensor)):
        assert_close(
            torch.as_tensor(fastparse.marginals(input_scores, LENGTHS, **options)[3]),
            expected[3, :3, :3],
            1e-5,
        )
    np.testing.assert_allclose(fastparse.marginals(scores[0], **options), expected[0], atol=1e-5)
    assert fastparse.log_partition(scores[0], **options) == pytest.approx(
        enumerations[0].log_partition
    )


@for_each_mask_set
@pytest.mark.parametrize("unknown_rate", [0, 0.5])
def test_losses_and_gradients_equal_enumeration(tree_options, mask_set, unknown_rate, torch_device):
    scores, random = draw_scores(mask_set), np.random.default_rng(1)
    heads, labels = fastparse.decode(scores, LENGTHS, labelled=True, **tree_options)
    heads[0], labels[0] = [-1, 0, 1, 2], 0
    heads, labels = (
        np.where(random.random(x.shape) < unknown_rate, -1, x) for x in (heads, labels)
    )
    tensor = torch.tensor(scores, device=torch_device, requires_grad=True)
    distribution = fastparse.TreeDistribution(tensor, LENGTHS, labelled=True, **tree_options)
    expected = [
        enumerate_loss(
            scores[i, : n + 1, : n + 1], heads[i, : n + 1], tree_options, labels[i, : n + 1]
        )
        for i, n in enumerate(LENGTHS)
    ]
    expected_losses = [loss for loss, _ in expected]
    losses = fastparse.compute_crf_loss(scores, heads, LENGTHS, labels=labels, **tree_options)
    np.testing.assert_allclose(losses, expected_losses, 1e-5, 1e-5)
    for losses in (
        fastparse.compute_crf_loss(tensor, heads, LENGTHS, labels=labels, **tree_options),
        -distribution.log_prob(heads, labels),
    ):
        assert_close(losses, expected_losses, 1e-5)
        [gradient] = torch.autograd.grad(losses.sum(), tensor)
        for index, length in enumerate(LENGTHS):
            assert_close(gradient[index, : length + 1, : length + 1], expected[index][1], 1e-5)


@for_each_mask_set
@pytest.mark.parametrize("has_siblings", [False, True])
def test_distribution_equals_enumeration(mask_set, has_siblings, torch_device):
    tree_options = {"projective": has_siblings, "single_root": True}
    scores, siblings = draw_scores(mask_set), [None] * 4
    other_scores = np.where(scores == -np.inf, scores.max(-1, keepdims=True), scores)
    options = {"lengths": LENGTHS, "labelled": True, **tree_options}
    if has_siblings:
        siblings = torch.randn(4, 4, 4, 4, generator=torch.Generator().manual_seed(0))
        siblings[:, 3, 1, 2] = MASKS[mask_set][0]
        options["siblings"] = siblings
    batches = scores, other_scores
    distribution, other = (
        fastparse.TreeDistribution(torch.tensor(x, device=torch_device), **options) for x in batches
    )
    enumerations, other_enumerations = (enumerate_batch(x, tree_options, siblings) for x in batches)
    entropies = np.array([enumeration.cross_entropy(enumeration) for enumeration in enumerations])
    assert_close(
        distribution.marginals, [enumeration.marginals for enumeration in enumerations], 1e-5
    )
    assert_close(distribution.entropy(), entropies, 1e-4)
    cross_entropies = np.array(
        [p.cross_entropy(q) for p, q in zip(enumerations, other_enumerations, strict=True)]
    )
    assert_close(distribution.kl(other), cross_entropies - entropies, 1e-4)
    (heads, labels), _ = distribution.topk(8)
    for index, (enumeration, length) in enumerate(zip(enumerations, LENGTHS, strict=True)):
        ranked = sorted(enumeration.scores.values(), reverse=True)[:8]
        rows = (map(tuple, x[: len(ranked), index, : length + 1].tolist()) for x in (heads, labels))
        assert [enumeration.scores[tree] for tree in zip(*rows, strict=True)] == ranked


def make_two_word_scores():
    """Word 1 is the root under three labels, and word 2 under one."""
    scores = torch.zeros(3, 3, 3, dtype=torch.float64)
    scores[:, 0] = -1e32
    scores[2, 0, 1:] = -math.inf
    return scores


def test_samples_are_weighted_by_label_count():
    heads, _ = fastparse.TreeDistribution(make_two_word_scores(), labelled=True).sample(
        4000, seed=0
    )
    assert (heads[:, 1] == 0).double().mean().item() == pytest.approx(0.75, abs=0.03)


def test_cross_entropy_has_the_original_magnitude_of_a_mask():
    scores = make_two_word_scores()
    other_scores = scores.clone()
    other_scores[2, 1] = -1e32
    distribution, other = (
        fastparse.TreeDistribution(x, labelled=True) for x in (scores, other_scores)
    )
    assert_close(distribution.cross_entropy(other), 0.75e32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_long_sentence_with_the_lowest_mask_equals_moderate_mask(tree_options, dtype):
    generator = torch.Generator().manual_seed(0)
    scores = 5 * torch.randn(41, 41, 3, generator=generator, dtype=dtype)
    is_masked = torch.zeros(41, 41, 1, dtype=torch.bool)
    is_masked[1:9, 0] = is_masked[1:9, 9:] = is_masked[20] = True
    is_forbidden = torch.rand(scores.shape, generator=generator) < 0.3
    actual, expected = (
        fastparse.TreeDistribution(
            input_scores.masked_fill(is_masked, mask).masked_fill(is_forbidden, -math.inf),
            labelled=True,
            **tree_options,
        )
        for input_scores, mask in ((scores, torch.finfo(dtype).min), (scores.double(), -1e5))
    )
    assert_close(actual.marginals, expected.marginals, 1e-5)
    assert_close(
        fastparse.marginals(actual.scores, labelled=True, **tree_options), expected.marginals, 1e-5
    )
    assert_close(actual.entropy(), expected.entropy(), 1e-5)
    assert_close(actual.log_prob(expected.argmax), expected.log_prob(expected.argmax), 1e-5)
    heads, labels = expected.argmax
    loss = fastparse.compute_crf_loss(actual.scores, heads, labels=labels, **tree_options)
    assert_close(-loss, expected.log_prob(heads, labels), 1e-5)
    assert torch.equal(actual.topk(3)[0].labels, expected.topk(3)[0].labels)

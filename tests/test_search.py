"""Samples, the k best trees and sums with sibling scores, against enumeration."""

import math

import numpy as np
import pytest

import fastparse
from fastparse import runtime, search, siblings
from tests.support import hard_inputs
from tests.support.enumeration import compute_tree_score, is_tree
from tests.support.search_cases import (
    EnumeratedTrees,
    generate_arc_cases,
    generate_sibling_cases,
    iter_sibling_indices,
    make_padded_scores,
    parametrize_transforms,
)


@parametrize_transforms
def test_ranking_and_samples_match_enumeration(transform, tree_options):
    for scores, _ in generate_arc_cases(transform, [1, 2, 3, 4, 4, 4, 5]):
        enumeration = EnumeratedTrees(scores, **tree_options)
        if not enumeration.tree_scores:
            for function in (search.sample, lambda s, **options: search.topk(s, k=2, **options)):
                with pytest.raises(ValueError, match="sentence 0: no tree is possible"):
                    function(scores, **tree_options)
            continue
        for k in (1, 7, 130):
            enumeration.assert_ranking_matches(*search.topk(scores, k=k, **tree_options))
        enumeration.assert_samples_match_distribution(
            search.sample(scores, count=3000, seed=1, **tree_options)
        )


@pytest.mark.parametrize("bonus", [0, 1.5, 3, 30, 900])
def test_samples_match_distribution_with_and_without_elimination_fallback(bonus, single_root):
    scores = np.random.default_rng(0).standard_normal((6, 6)) / 2
    scores[[1, 4, 2, 3, 5], [4, 1, 3, 5, 2]] += bonus
    heads = search.sample(scores, count=40_000, seed=2, single_root=single_root)
    EnumeratedTrees(scores, single_root=single_root).assert_samples_match_distribution(heads)


@parametrize_transforms
def test_siblings_match_enumeration(transform, single_root):
    options = {"single_root": single_root}
    for arcs, sibling_scores in generate_sibling_cases(
        transform, [1, 2, 3, 4, 4, 4, 5, 5, 5], single_root
    ):
        word_count = len(arcs) - 1
        enumeration = EnumeratedTrees(arcs, sibling_scores, projective=True, **options)
        if not enumeration.tree_scores:
            for function in (siblings.decode, siblings.marginals, siblings.sample):
                with pytest.raises(ValueError, match="sentence 0: no tree is possible"):
                    function(arcs, sibling_scores, **options)
            continue
        heads, totals = siblings.topk(arcs, sibling_scores, k=40, **options)
        enumeration.assert_ranking_matches(heads, totals)
        enumeration.assert_ranking_matches(
            siblings.decode(arcs, sibling_scores, **options)[None], totals[:1]
        )
        enumeration.assert_samples_match_distribution(
            siblings.sample(arcs, sibling_scores, count=2000, seed=3, **options)
        )
        with np.errstate(over="ignore"):
            expected_log_partition = arcs.dtype.type(enumeration.log_partition)
        tolerance = 1e-6 if arcs.dtype == np.float32 else 1e-8
        log_partition = siblings.log_partition(arcs, sibling_scores, **options)
        np.testing.assert_allclose(
            log_partition, expected_log_partition, rtol=tolerance, atol=tolerance
        )
        expected = np.zeros(arcs.shape), np.zeros(sibling_scores.shape)
        for tree, probability in enumeration.probabilities.items():
            expected[0][range(1, word_count + 1), tree[1:]] += probability
            for cell in iter_sibling_indices(tree):
                expected[1][cell] += probability
        for actual, expected_marginals in zip(
            siblings.marginals(arcs, sibling_scores, **options), expected, strict=True
        ):
            assert actual.dtype == arcs.dtype
            np.testing.assert_allclose(actual, expected_marginals, atol=tolerance)


@pytest.mark.parametrize(
    "name", ["keep_scores", "scale_by_60", "add_nested_cycles", "lower_root_scores"]
)
def test_long_sentences_agree_with_the_other_kernels(name, tree_options):
    word_count, sample_count = 27, 300
    scores = hard_inputs.make_scores(
        getattr(hard_inputs, name), word_count, np.random.default_rng(4), float
    )
    expected = fastparse.marginals(scores, **tree_options)
    samples = search.sample(scores, count=sample_count, seed=5, **tree_options)
    assert all(is_tree(tree, **tree_options) for tree in samples)
    probabilities = (samples[..., None] == np.arange(word_count + 1)).mean(axis=0)
    assert (
        abs(probabilities - expected)
        < 5 * np.sqrt(expected * (1 - expected) / sample_count) + 0.015
    ).all()

    heads, _ = search.topk(scores, k=30, **tree_options)
    assert len(np.unique(heads, axis=0)) == 30
    assert all(is_tree(tree, **tree_options) for tree in heads)
    totals = [compute_tree_score(scores, tree) for tree in heads]
    assert totals == sorted(totals, reverse=True)
    assert totals[0] == compute_tree_score(scores, fastparse.decode(scores, **tree_options))
    # The second best tree is the best of those that omit one arc of the first.
    without_one_arc = np.stack([scores] * word_count)
    without_one_arc[range(word_count), range(1, word_count + 1), heads[0, 1:]] = -np.inf
    assert totals[1] == max(
        compute_tree_score(scores, t) for t in fastparse.decode(without_one_arc, **tree_options)
    )

    if tree_options["projective"]:
        sibling_scores, options = (
            np.zeros((word_count + 1,) * 3),
            {"single_root": tree_options["single_root"]},
        )
        assert (
            compute_tree_score(scores, siblings.decode(scores, sibling_scores, **options))
            == totals[0]
        )
        np.testing.assert_allclose(
            siblings.marginals(scores, sibling_scores, **options)[0], expected, atol=1e-9
        )


def compute_all_results(arcs, sibling_scores, lengths, projective, single_root):
    """Yield each sentence's results, without padding."""
    options = {"single_root": single_root}
    heads, totals = search.topk(arcs, lengths, k=4, projective=projective, **options)
    samples = search.sample(arcs, lengths, count=3, seed=6, projective=projective, **options)
    best = siblings.decode(arcs, sibling_scores, lengths, **options)
    trees = np.concatenate([heads, samples, best[None]])
    log_partitions = siblings.log_partition(arcs, sibling_scores, lengths, **options)
    probabilities = siblings.marginals(arcs, sibling_scores, lengths, **options)[1]
    for i, n in enumerate(np.add(lengths, 1)):
        assert (trees[:, i, n:] == -1).all()
        assert not probabilities[i, n:].any()
        parts = trees[:, i, :n], totals[:, i], log_partitions[i], probabilities[i, :n, :n, :n]
        yield [part.tolist() for part in parts]


def test_results_do_not_depend_on_the_batch_threads_strides_or_instruction_set(tree_options):
    lengths = [0, *range(1, 38)]
    arcs, sibling_scores = make_padded_scores(np.random.default_rng(7), lengths)
    fastparse.set_num_threads(1)
    expected = list(compute_all_results(arcs, sibling_scores, lengths, **tree_options))
    assert expected[0][1:3] == [[0, -np.inf, -np.inf, -np.inf], 0]
    fastparse.set_num_threads(3)
    for name in fastparse.build_info()["instruction_sets"]:
        runtime.set_instruction_set(name)
        assert (
            list(
                compute_all_results(arcs[::-1], sibling_scores[::-1], lengths[::-1], **tree_options)
            )
            == expected[::-1]
        )
    unbatched = arcs[20:21, :21, :21].copy("F"), sibling_scores[20:21, :21, :21, :21].copy("F")
    assert list(compute_all_results(*unbatched, [20], **tree_options)) == expected[20:21]


def test_seed_determines_samples_and_copies_are_independent(tree_options):
    scores = np.random.default_rng(8).standard_normal((5, 5))
    samples = search.sample(scores, count=50, seed=9, **tree_options)
    assert (search.sample(scores, count=20, seed=9, **tree_options) == samples[:20]).all()
    assert (search.sample(scores, count=50, seed=10, **tree_options) != samples).any()
    assert (
        search.sample(scores, count=50, **tree_options)
        != search.sample(scores, count=50, **tree_options)
    ).any()
    copies = np.broadcast_to(scores, (3000, 5, 5))
    EnumeratedTrees(scores, **tree_options).assert_samples_match_distribution(
        search.sample(copies, seed=9, **tree_options)[0]
    )


def test_empty_input_is_accepted_and_invalid_input_raises():
    arcs, sibling_scores = np.zeros((2, 4, 4)), np.zeros((2, 4, 4, 4))
    assert search.sample(arcs[:0], count=2).shape == (2, 0, 4)
    assert search.sample(arcs, count=0).shape == (0, 2, 4)
    assert siblings.marginals(arcs[:0], sibling_scores[:0])[1].shape == (0, 4, 4, 4)
    with pytest.raises(ValueError, match="k must be at least 1"):
        search.topk(arcs, k=0)
    with pytest.raises(TypeError, match="one matrix or a padded batch"):
        search.sample(list(arcs))
    with pytest.raises(ValueError, match="sibling scores must be"):
        siblings.decode(arcs, sibling_scores[..., :3])
    with pytest.raises(ValueError, match="sentence 0: it has 513 words"):
        siblings.decode(np.zeros((514, 514)), np.broadcast_to(0.0, (514,) * 3))
    sibling_scores[1, 3, 1, 2] = np.nan
    for function in (siblings.decode, siblings.log_partition):
        with pytest.raises(
            ValueError, match=r"sentence 1: .* word 3 with head 1 and sibling 2 is NaN"
        ):
            function(arcs, sibling_scores)
    for probabilities in siblings.marginals(arcs, sibling_scores, check=False):
        assert np.isfinite(probabilities[0]).all()
        assert np.isnan(probabilities[1]).all()
    arcs[1, 2, 1] = np.inf
    with pytest.raises(ValueError, match=r"sentence 1: .* word 2 with head 1 is \+inf"):
        search.sample(arcs)
    heads, totals = search.topk(arcs, k=2, check=False)
    assert (heads[:, 1] == -1).all()
    np.testing.assert_array_equal(totals, [[0, np.nan]] * 2)


def test_tensor_results_keep_device_dtype_and_gradient(gpu):
    torch = pytest.importorskip("torch")
    arcs = torch.randn(2, 5, 5, device=gpu, dtype=torch.bfloat16, requires_grad=True)
    sibling_scores = torch.randn(2, 5, 5, 5, device=gpu, requires_grad=True)
    lengths = torch.tensor([4, 2], device=gpu)
    heads, totals = search.topk(arcs, lengths, k=2)
    assert (heads.device, totals.dtype) == (arcs.device, torch.float32)
    assert torch.equal(heads, search.topk(arcs.double(), lengths, k=2)[0])
    assert search.sample(arcs, lengths, count=3).shape == (3, 2, 5)
    siblings.log_partition(arcs, sibling_scores, lengths).sum().backward()
    assert torch.equal(sibling_scores.grad, siblings.marginals(arcs, sibling_scores, lengths)[1])
    assert arcs.grad.dtype == torch.bfloat16


@pytest.mark.parametrize("root_score", [0, -1e32])
def test_sibling_gradients_match_finite_differences(root_score, single_root):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    inputs = [torch.randn(2, *[5] * n, dtype=torch.float64, requires_grad=True) for n in (2, 3)]

    def bind_options(function):
        return lambda arcs, sibling_scores: function(
            arcs.index_fill(-1, torch.tensor(0), root_score) if root_score else arcs,
            sibling_scores,
            [4, 3],
            single_root=single_root,
        )

    assert torch.autograd.gradcheck(bind_options(siblings.marginals), inputs, fast_mode=True)
    if not root_score:
        assert torch.autograd.gradcheck(
            bind_options(siblings.log_partition), inputs, fast_mode=True
        )
        assert torch.autograd.gradgradcheck(
            bind_options(siblings.log_partition), inputs, fast_mode=True
        )


@pytest.mark.parametrize("word_count", [330, 420])
def test_partition_function_may_exceed_float64_range(word_count, projective):
    arcs = np.zeros((word_count + 1,) * 2)
    samples = search.sample(arcs, count=2, seed=11, projective=projective)
    assert all(is_tree(tree, projective) for tree in samples)
    if projective:
        sibling_scores = np.broadcast_to(0.0, (word_count + 1,) * 3)
        tree_count = math.comb(3 * word_count - 2, word_count - 1) // word_count
        assert siblings.log_partition(arcs, sibling_scores) == pytest.approx(
            math.log(tree_count), rel=1e-12
        )

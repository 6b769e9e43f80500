"""The input forms that `TreeDistribution` accepts, and its handling of invalid input."""

import math

import pytest
import torch

import fastparse
from tests.support.distribution_cases import (
    LENGTHS,
    compute_all_members,
    make_case,
    parametrize_score_types,
)
from tests.support.enumerated_distribution import INF, assert_close


@parametrize_score_types
def test_accepts_single_matrix_empty_batch_and_empty_sentence(score_type):
    tree_options = {"projective": True, "single_root": True}
    p, inputs, _ = make_case(score_type, tree_options)

    def select_sentences(index, lengths=None):
        scores, siblings = (*(x[index] for x in inputs), None)[:2]
        options = {"labelled": p.labelled, "siblings": siblings}
        return fastparse.TreeDistribution(scores, lengths, **tree_options, **options)

    for unbatched, batched in zip(
        compute_all_members(select_sentences(1, 3)), compute_all_members(p), strict=True
    ):
        torch.testing.assert_close(unbatched, batched.select(int(len(batched) == 2), 1))
    assert all(0 in x.shape for x in compute_all_members(select_sentences(slice(0))))
    shape = [1] * (3 if p.labelled else 2)
    empty = fastparse.TreeDistribution(torch.ones(shape), labelled=p.labelled)
    assert empty.entropy() == empty.log_prob(empty.sample()) == empty.count - 1 == 0
    assert empty.topk(2)[1].tolist() == [0, -INF]
    assert p.log_prob(p.sample(0)).shape == (0, 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])
@pytest.mark.parametrize("input_case", ["-inf", "-1e32", "offset", "forced 1e32"])
@pytest.mark.parametrize(("index", "length"), [(0, None), (1, 3)], ids=["unpadded", "padded"])
def test_matrix_without_gradient_equals_batch(projective, index, length, input_case, dtype):
    tree_options = {"projective": projective, "single_root": True}
    matrices = [
        make_case("arcs", tree_options, input_case, seed, dtype)[1][0][index].detach()
        for seed in (0, 1)
    ]

    def compute_results(p_scores, q_scores):
        p, q = (fastparse.TreeDistribution(x, length, **tree_options) for x in (p_scores, q_scores))
        return [*compute_all_members(p), p.kl(q), p.cross_entropy(q), p.sample(2, seed=0)]

    batched = compute_results(*(matrix[None] for matrix in matrices))
    expected = [x.squeeze(int(len(x) == 2)) for x in batched]
    torch.testing.assert_close(compute_results(*matrices), expected, atol=1e-4, rtol=1e-6)


def test_results_are_independent_of_array_type_and_grad_mode():
    scores = torch.randn(2, 4, 4).half()
    expected = compute_all_members(fastparse.TreeDistribution(scores.float()))
    with torch.inference_mode(), torch.autocast("cpu"):
        for equivalent_scores in (
            scores,
            scores.numpy(),
            scores.float().numpy()[::-1].copy()[::-1],
        ):
            torch.testing.assert_close(
                compute_all_members(fastparse.TreeDistribution(equivalent_scores)), expected
            )
    p = fastparse.TreeDistribution(scores.requires_grad_())
    with torch.no_grad():
        p.entropy(), p.log_partition
    assert p.entropy().requires_grad
    assert p.log_partition.requires_grad


def test_nan_scores_raise_or_return_nan_if_unchecked():
    scores = torch.zeros(2, 3, 3)
    scores[1, 2, 1] = math.nan
    heads = torch.tensor([-1, 0, 1])
    members = [
        lambda p: p.entropy(),
        lambda p: p.max,
        lambda p: p.count,
        lambda p: p.log_prob(heads.expand(*p.batch_shape, 3)),
    ]
    for compute_member in members:
        with pytest.raises(ValueError, match=r"sentence 1.*NaN"):
            compute_member(fastparse.TreeDistribution(scores))
        unchecked = compute_member(fastparse.TreeDistribution(scores, check=False))
        assert unchecked.isnan().tolist() == [False, True]
        with pytest.raises(ValueError, match="NaN"):
            compute_member(fastparse.TreeDistribution(scores[1]))
        assert compute_member(fastparse.TreeDistribution(scores[1], check=False)).isnan()


@pytest.mark.parametrize("labelled", [False, True])
def test_topk_distinguishes_invalid_sentence_from_missing_trees(projective, labelled):
    scores = torch.zeros(2, 3, 3, *[1] * labelled)
    scores[1, 2, 1] = math.nan
    options = {"projective": projective, "labelled": labelled, "check": False}
    trees, totals = fastparse.TreeDistribution(scores, **options).topk(3)
    assert totals[:, 0].tolist() == [0, 0, -math.inf]
    assert totals[:, 1].isnan().all()
    assert ((trees.heads if labelled else trees)[:, 1] == -1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda create, x: create(x, [2, 3]), "sentence 1"),
        (lambda create, x: create(x[..., None]), "labelled=True"),
        (lambda create, x: create([x[0], x[1, :2]]), "sentence 1: scores must be square"),
        (lambda create, x: create([x[0], x[1, :2, :2]], [2, 2]), "sentence 1: its length is 2"),
        (lambda create, x: create([x[0], x[1, :2, :2]], labelled=True), "dependent, head, label"),
        (lambda create, x: create(fastparse.ScoredCorpus(x), [2, 2]), "None for a ScoredCorpus"),
        (lambda create, x: create(x, siblings=x), "projective=True"),
        (lambda create, x: create(x, siblings=x, projective=True), "siblings must have shape"),
        (lambda create, x: create(x, fixed=[[-1, 2, 1]] * 2).argmax, "sentence 0"),
        (lambda create, x: create(x).log_prob([0, 1]), "position for ROOT"),
        (lambda create, x: create(x).log_prob(x[0]), "integers"),
        (lambda create, x: create(x).log_prob(x[:, 0].long(), x[:, 0].long()), "labelled=True"),
        (
            lambda create, x: create(x).kl(create(x, projective=True)),
            "other must have projective=False, got projective=True",
        ),
        (
            lambda create, x: create(x).kl(create(x, [1, 2])),
            "sentence 0: other must have length 2, got 1",
        ),
        (lambda create, x: create(x).sample(-1), "negative"),
    ],
)
def test_rejects_invalid_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(fastparse.TreeDistribution, torch.zeros(2, 3, 3))


def test_log_prob_accepts_any_tuple_of_heads_and_labels():
    scores = torch.randn(2, 4, 4, 3)
    p = fastparse.TreeDistribution(scores, labelled=True)
    expected = p.log_prob(*p.argmax)
    assert torch.equal(p.log_prob(tuple(p.argmax)), expected)
    assert torch.equal(p.log_prob(fastparse.decode_unique(scores, unique=[])), expected)


def test_single_root_none_selects_default():
    assert fastparse.TreeDistribution(torch.zeros(3, 3), single_root=None).count == 2


@pytest.mark.parametrize("form", ["tensors", "arrays", "corpus", "labelled"])
def test_list_and_corpus_inputs_equal_padded_batch(tree_options, form):
    expected, [scores], _ = make_case(
        "labels" if form == "labelled" else "arcs", tree_options, "-inf"
    )
    matrices = [matrix[: n + 1, : n + 1] for matrix, n in zip(scores, LENGTHS, strict=True)]
    if form in ("arrays", "corpus"):
        matrices = [matrix.detach().numpy() for matrix in matrices]
    input_scores = fastparse.ScoredCorpus(matrices) if form == "corpus" else matrices
    options = {"labelled": expected.labelled, **tree_options}
    p = fastparse.TreeDistribution(input_scores, **options)
    assert p.lengths.tolist() == LENGTHS
    torch.testing.assert_close(compute_all_members(p), compute_all_members(expected))
    trees = fastparse.decode(input_scores, **options)
    torch.testing.assert_close(p.log_prob(trees), expected.log_prob(expected.argmax))
    fixed = fastparse.TreeDistribution(
        input_scores, **options, fixed=trees.heads if p.labelled else trees
    )
    assert_close(
        fixed.marginals.reshape(*scores.shape[:3], -1).sum(-1).amax((1, 2)), [1, 1, 1, 0, 1]
    )
    if form in ("tensors", "labelled"):
        gradients = (torch.autograd.grad(x.entropy().sum(), scores) for x in (p, expected))
        torch.testing.assert_close(*gradients)
    assert fastparse.TreeDistribution([], **options).entropy().shape == (0,)

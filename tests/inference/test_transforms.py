"""The four entry points under `torch.func` transforms and forward-mode differentiation."""

import functools
import itertools

import numpy as np
import pytest

import fastparse
from fastparse import _core, search, siblings
from tests.support.enumeration import enumerate_trees
from tests.support.transform_cases import (
    HEADS,
    LABEL_COUNT,
    LABELS,
    LENGTHS,
    SUMS,
    bind_function,
    draw_scores,
    with_labels,
)

torch = pytest.importorskip("torch")
func, forward_ad, assert_close = torch.func, torch.autograd.forward_ad, torch.testing.assert_close

# torch scripts its own forward-mode decompositions.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")


def enumerate_function(name, heads, labels, *, labelled, projective):
    """Return the function for one sentence, as a differentiable sum over all its trees."""
    word_count, label_count = len(heads) - 1, LABEL_COUNT if labelled else 1
    pairs = itertools.product(
        enumerate_trees(word_count, projective=projective)[:, 1:],
        itertools.product(range(label_count), repeat=word_count),
    )
    tree_heads, tree_labels = torch.tensor(np.array(list(pairs))).unbind(1)
    indicators = torch.zeros(len(tree_heads), len(heads), len(heads), label_count).double()
    trees, words = torch.arange(len(tree_heads))[:, None], torch.arange(1, len(heads))
    indicators[trees, words, tree_heads, tree_labels] = 1
    is_gold = (heads[1:] < 0) | (heads[1:] == tree_heads)
    if labelled:
        is_gold &= (labels[1:] < 0) | (labels[1:] == tree_labels)

    def call(scores):
        totals = indicators.flatten(1) @ scores.flatten()
        if name == "marginals":
            return (totals.softmax(0) @ indicators.flatten(1)).view(scores.shape)
        gold_total = 0 if name == "log_partition" else totals[is_gold.all(1)].logsumexp(0)
        return totals.logsumexp(0) - gold_total

    return call


@with_labels
@pytest.mark.parametrize("name", SUMS)
def test_derivatives_match_enumeration(name, labelled, projective):
    gold = {"heads": HEADS[1], "labels": LABELS[1]}
    function = bind_function(name, labelled=labelled, projective=projective)
    function = functools.partial(function, lengths=None, **gold)
    reference = enumerate_function(name, **gold, labelled=labelled, projective=projective)
    scores = draw_scores(4, 4, labelled=labelled)
    jacobian, hessian = func.jacrev(reference)(scores), func.hessian(reference)(scores)
    assert_close(
        func.grad(lambda x: function(x).sum())(scores),
        func.grad(lambda x: reference(x).sum())(scores),
    )
    for inner in (func.jacrev, func.jacfwd):
        assert_close(inner(function)(scores), jacobian)
        for outer in (func.jacrev, func.jacfwd):
            assert_close(outer(inner(function))(scores), hessian)


@with_labels
@pytest.mark.parametrize("name", SUMS)
def test_gradcheck_passes_in_forward_and_batched_modes(torch_device, name, labelled):
    scores = draw_scores(3, 4, 4, labelled=labelled).to(torch_device).requires_grad_()
    function = bind_function(name, labelled=labelled)
    modes = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(
        function, scores, check_forward_ad=True, check_batched_forward_grad=True, **modes
    )
    assert torch.autograd.gradgradcheck(function, scores, check_fwd_over_rev=True, **modes)


@with_labels
@pytest.mark.parametrize("name", SUMS)
def test_tangents_in_unused_cells_are_ignored(name, labelled):
    function = bind_function(name, labelled=labelled)
    scores, tangent = draw_scores(2, 3, 4, 4, labelled=labelled).float()
    expected = torch.autograd.functional.jvp(function, scores, tangent)[1]
    for tensor in (scores, tangent):
        tensor[:, 0] = tensor[2, 2:] = tensor[2, :, 2:] = torch.nan
    assert_close(func.jvp(function, (scores,), (tangent,))[1], expected)
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(scores.clone(), tangent.clone()))
        assert_close(forward_ad.unpack_dual(result).tangent, expected)


@with_labels
@pytest.mark.parametrize("name", ["decode", *SUMS])
def test_vmap_matches_a_loop_for_all_in_dims(torch_device, name, labelled):
    function = bind_function(name, labelled=labelled)
    heads = HEADS.where(torch.arange(4) > 3, -1).index_fill(1, torch.tensor(1), 0)
    heads[0, 2] = 1
    inputs = draw_scores(3, 4, 4, labelled=labelled), LENGTHS, heads, LABELS
    inputs = [tensor.to(torch_device) for tensor in inputs]
    for in_dims in [
        (0, 0, 0, 0),
        (2, None, 1, None),
        (None, 0, None, None),
        (None, None, 0, 1),
        (None, None, None, 0),
    ]:
        pairs = list(zip(inputs, in_dims, strict=True))
        results = func.vmap(function, in_dims)(
            *(x[0] if axis is None else x.movedim(0, axis) for x, axis in pairs)
        )
        for index in range(3):
            expected = function(*(x[0 if axis is None else index] for x, axis in pairs))
            is_pair = isinstance(results, tuple)
            assert_close(tuple(x[index] for x in results) if is_pair else results[index], expected)


@with_labels
@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("decode", "decode_trees"),
        *zip(SUMS, ["sum_trees", "sum_trees", "compute_crf_loss"], strict=True),
    ],
)
def test_nested_vmap_makes_one_kernel_call(name, kernel, labelled, monkeypatch):
    function = functools.partial(
        bind_function(name, labelled=labelled), labels=LABELS.where(HEADS >= 0, -1)
    )
    scores = draw_scores(2, 5, 3, 4, 4, labelled=labelled).requires_grad_()
    expected = function(scores[1, 3])
    calls, original = [], getattr(_core, kernel)

    def record_call(batch, *arguments, **keywords):
        calls.append(len(batch.get_lengths()))
        return original(batch, *arguments, **keywords)

    monkeypatch.setattr(_core, kernel, record_call)
    results = func.vmap(func.vmap(function), in_dims=1, out_dims=1)(scores)
    if name in ("log_partition", "compute_crf_loss"):
        results.sum().backward()  # The same call has computed the gradient.
    assert calls == [30]
    is_pair = isinstance(results, tuple)
    assert_close(tuple(x[1, 3] for x in results) if is_pair else results[1, 3], expected)


@with_labels
@pytest.mark.parametrize("name", SUMS)
def test_per_sentence_gradients_match_the_batch(name, labelled):
    function = bind_function(name, labelled=labelled)
    scores = draw_scores(3, 4, 4, labelled=labelled).requires_grad_()

    def compute_loss(*inputs):
        return function(*inputs).square().sum()

    [expected] = torch.autograd.grad(compute_loss(scores), scores)
    assert_close(func.vmap(func.grad(compute_loss))(scores, LENGTHS, HEADS, LABELS), expected)
    mapped_loss = func.vmap(compute_loss, (0, 0, 0, 0))
    assert_close(
        func.grad(lambda x: mapped_loss(x, LENGTHS, HEADS, LABELS).sum())(scores), expected
    )


@with_labels
@pytest.mark.parametrize("name", ["decode", *SUMS])
def test_inputs_may_be_constants_of_the_transform(name, labelled):
    function = bind_function(name, labelled=labelled)
    scores = draw_scores(3, 4, 4, labelled=labelled).requires_grad_()

    def scale_result(factor):
        return factor * function(scores, LENGTHS.tolist())[0].sum()

    factors = torch.ones(2, dtype=torch.float64)
    assert_close(func.grad(scale_result)(factors[0]), scale_result(factors[0]))
    assert_close(func.vmap(scale_result)(factors)[1], scale_result(factors[0]))


@with_labels
@pytest.mark.parametrize("name", ["decode", *SUMS])
def test_transforms_accept_a_list_of_matrices(name, labelled):
    function = bind_function(name, labelled=labelled)
    scores = draw_scores(2, 3, 4, 4, labelled=labelled)

    def sum_squares(scores, *, as_list):
        results = function(list(scores) if as_list else scores)
        results = results.labels if isinstance(results, tuple) else results
        return sum(x.clamp(min=0).double().square().sum() for x in results)

    transforms = [func.vmap] + [
        lambda f, derive=derive: func.vmap(derive(f))
        for derive in ((func.grad, func.jacfwd, func.hessian) if name != "decode" else ())
    ]
    for transform in transforms:
        actual, expected = (
            transform(functools.partial(sum_squares, as_list=as_list))(scores)
            for as_list in (True, False)
        )
        assert_close(actual, expected)


def test_vmap_over_the_lengths_of_a_list_raises():
    matrices = list(draw_scores(3, 4, 4, labelled=False))
    with pytest.raises(ValueError, match="only if scores is one tensor"):
        func.vmap(lambda lengths: fastparse.decode(matrices, lengths))(LENGTHS.repeat(2, 1))


@with_labels
@pytest.mark.parametrize("name", ["decode", *SUMS])
def test_vmap_raises_or_marks_an_invalid_sentence(name, labelled):
    inputs = draw_scores(3, 4, 4, labelled=labelled), LENGTHS, HEADS, LABELS
    inputs[0][1, 2, 0] = torch.nan
    with pytest.raises(ValueError, match=r"sentence 1: .*NaN"):
        func.vmap(bind_function(name, labelled=labelled))(*inputs)
    function = bind_function(name, labelled=labelled, check=False)
    results = func.vmap(function)(*inputs)
    assert_close(results, function(*inputs), equal_nan=True)
    values = results[0] if isinstance(results, tuple) else results
    assert (values[1] == -1).all() if name == "decode" else values[1].isnan().any()


def test_transformed_loss_names_an_impossible_label():
    function = bind_function("compute_crf_loss", labelled=True)
    labels = LABELS.clone()
    labels[2, 1] = 7
    with pytest.raises(ValueError, match="sentence 2: the gold label of word 1 is 7"):
        func.vmap(func.grad(function))(draw_scores(3, 4, 4, labelled=True), LENGTHS, HEADS, labels)


@pytest.mark.parametrize("name", SUMS)
def test_huge_masks_cost_no_accuracy_under_transforms(name):
    function = bind_function(name, labelled=True)
    scores = draw_scores(3, 4, 4, labelled=True)
    scores[:, 1, :, 0] = scores[:, 1, ::2, 1] = 0
    scores[:, 1, 1::2, 1] = -torch.inf
    gradient = func.vmap(func.grad(lambda *inputs: function(*inputs).flatten()[-1]))
    expected = gradient(scores, LENGTHS, HEADS, LABELS)
    scores[:, 1] -= 1e32  # Every tree has one of these arcs.
    assert_close(gradient(scores, LENGTHS, HEADS, LABELS), expected)


@pytest.mark.parametrize("shape", [(0, 4, 4), (0, 2, 4, 4), (2, 0, 4, 4)])
def test_vmap_accepts_empty_axes(shape):
    scores = torch.zeros(shape)
    assert func.vmap(fastparse.log_partition)(scores).shape == shape[:-2]
    assert func.vmap(fastparse.marginals)(scores).shape == shape
    assert func.vmap(fastparse.decode)(scores).shape == shape[:-1]


@pytest.mark.parametrize("function", [siblings.log_partition, siblings.marginals])
def test_sibling_sums_support_transforms(torch_device, function):
    arcs, sibling_scores = (
        draw_scores(3, *[4] * ndim, labelled=False).to(torch_device).requires_grad_()
        for ndim in (2, 3)
    )
    call = functools.partial(function, lengths=LENGTHS)
    assert_close(func.vmap(function)(arcs, sibling_scores, LENGTHS), call(arcs, sibling_scores))
    assert torch.autograd.gradcheck(
        call, (arcs, sibling_scores), check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )
    assert_close(*(derive(call, 1)(arcs, sibling_scores) for derive in (func.jacrev, func.jacfwd)))
    hessian = func.hessian(siblings.log_partition)(arcs[0], sibling_scores[0])
    assert_close(hessian, func.jacrev(siblings.marginals)(arcs[0], sibling_scores[0])[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: siblings.decode(x, x[..., None].expand(4, 4, 4)),
        search.sample,
        lambda x: fastparse.decode_unique(x[..., None], unique=[0]),
        lambda x: search.topk(x, k=2),
    ],
)
def test_searches_reject_transforms(function):
    with pytest.raises(TypeError, match=r"inside a torch\.func transform"):
        func.vmap(function)(draw_scores(2, 4, 4, labelled=False))


def test_decoding_with_offsets_rejects_transforms():
    scores, tags = draw_scores(2, 3, 3, labelled=False), [["NOUN", "VERB"]]
    constraint = fastparse.Constraint(
        fastparse.arcs(direction="precedes"), fastparse.arcs(), ratio=0.5, margin=0.5
    )
    offsets = fastparse.constrained_decode(scores, [constraint], tags=tags * 2).offsets
    with pytest.raises(TypeError, match="decoding with offsets cannot read"):
        func.vmap(lambda x: fastparse.decode(x, offsets=offsets, tags=tags))(scores)

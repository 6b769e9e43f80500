"""`TreeDistribution` under `torch.func`, `torch.compile` and `torch.export`."""

import functools
import math
import subprocess
import sys

import pytest
import torch
from torch import func

import fastparse
from fastparse import _core
from tests.support.distribution_cases import LENGTHS, make_case
from tests.support.enumerated_distribution import assert_close
from tests.support.enumeration import enumerate_trees

parametrize_labels = pytest.mark.parametrize("score_type", ["arcs", "labels"])
HARD_CASES = ["-inf", "-1e32", "offset", "root mask", "forced 1e32"]
TREE_OPTIONS = {"projective": False, "single_root": True}


def compute_members(p_scores, q_scores, lengths, heads, labels, tree_options=TREE_OPTIONS):
    """Return the differentiable members, and the best heads."""
    p, q = (
        fastparse.TreeDistribution(x, lengths, labelled=labels is not None, **tree_options)
        for x in (p_scores, q_scores)
    )
    values = {
        "log_prob": p.log_prob(heads, labels),
        "entropy": p.entropy(),
        "cross_entropy": p.cross_entropy(q),
        "kl": p.kl(q),
        "log_partition": p.log_partition,
        "marginals": p.marginals,
    }
    return values, p.argmax.heads if p.labelled else p.argmax


def sum_members(values):
    marginals = values["marginals"]
    return sum(x.sum() for x in values.values() if x is not marginals) + marginals.square().sum()


@functools.cache
def make_arguments(score_type, input_case, dtype=torch.float32):
    """Return the arguments of `compute_members`, with the head and label of word 3 unknown."""
    p, q = (make_case(score_type, TREE_OPTIONS, input_case, seed, dtype)[0] for seed in (0, 1))
    heads, labels = q.argmax if p.labelled else (q.argmax, None)
    is_known = torch.arange(5) != 3
    labels = labels.where(is_known, -1) if p.labelled else None
    scores = p.scores.detach(), q.scores.detach()
    return *scores, torch.tensor(LENGTHS), heads.where(is_known, -1), labels


def compute_with_gradients(function, arguments):
    leaves = [x.clone().requires_grad_() for x in arguments[:2]]
    values, heads = function(*leaves, *arguments[2:])
    return values, heads, torch.autograd.grad(sum_members(values), leaves)


def assert_equals_eager(actual, arguments):
    expected = compute_with_gradients(compute_members, arguments)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)


def enumerate_members(p_scores, q_scores, heads, labels, tree_options):
    """The values of `compute_members` for one sentence, from torch's own operations."""
    word_count = len(p_scores) - 1
    trees = torch.tensor(enumerate_trees(word_count, **tree_options))[:, 1:].long()
    parts = torch.nn.functional.one_hot(trees, word_count + 1)
    if labels is not None:
        tree_labels = torch.cartesian_prod(*[torch.arange(p_scores.shape[-1])] * word_count)
        label_parts = torch.nn.functional.one_hot(tree_labels)
        parts = (parts[:, None, :, :, None] * label_parts[:, :, None]).flatten(0, 1)
    p_totals, q_totals = ((parts * x[1:]).flatten(1).sum(1) for x in (p_scores, q_scores))
    log_p, log_q = p_totals.log_softmax(0), q_totals.log_softmax(0)
    is_gold = torch.ones(len(parts), dtype=torch.bool)
    for word in range(1, word_count + 1):
        head = slice(None) if heads[word] < 0 else heads[word]
        index = (head,) if labels is None else (head, labels[word])
        is_gold &= parts[:, word - 1, *index].reshape(len(parts), -1).any(1)
    marginals = torch.tensordot(log_p.exp(), parts.double(), 1)
    return {
        "log_prob": log_p[is_gold].logsumexp(0),
        "entropy": -log_p.exp() @ log_p,
        "cross_entropy": -log_p.exp() @ log_q,
        "kl": log_p.exp() @ (log_p - log_q),
        "log_partition": p_totals.logsumexp(0),
        "marginals": torch.cat([torch.zeros_like(marginals[:1]), marginals]),
    }


@parametrize_labels
def test_derivatives_equal_enumeration(score_type, projective):
    tree_options = {"projective": projective, "single_root": projective}
    generator, labelled = torch.Generator().manual_seed(0), score_type == "labels"
    scores, tangent = torch.randn(2, 2, 4, 4, *[2] * labelled, generator=generator).double()
    gold = torch.tensor([-1, 2, 0, -1]), torch.tensor([-1, 1, 0, 1]) if labelled else None

    def compute_derivatives(function):
        return (
            func.jacrev(function)(scores),
            func.jvp(function, (scores,), (tangent,)),
            func.hessian(function)(scores),
            func.jacrev(func.grad(lambda x: sum_members(function(x))))(scores),
        )

    torch.testing.assert_close(
        compute_derivatives(lambda x: compute_members(*x, None, *gold, tree_options)[0]),
        compute_derivatives(lambda x: enumerate_members(*x, *gold, tree_options)),
    )


@parametrize_labels
def test_vmapped_members_pass_gradcheck(score_type):
    *scores, lengths, heads, labels = make_arguments(score_type, "normal", torch.float64)
    mapped = func.vmap(compute_members, (0, 0, 0, 0, None if labels is None else 0))

    def compute_values(*scores):
        return tuple(mapped(*scores, lengths, heads, labels)[0].values())

    inputs = [x.nan_to_num().requires_grad_() for x in scores]
    assert torch.autograd.gradcheck(compute_values, inputs, fast_mode=True, check_forward_ad=True)


@parametrize_labels
@pytest.mark.parametrize("input_case", HARD_CASES)
def test_per_sentence_gradients_equal_eager(score_type, input_case):
    arguments = make_arguments(score_type, input_case)

    def compute_total(*sentence):
        results = compute_members(*sentence)
        return sum_members(results[0]), results

    in_dims = tuple(None if x is None else 0 for x in arguments)
    mapped = func.vmap(func.grad(compute_total, (0, 1), has_aux=True), in_dims)
    gradients, results = mapped(*arguments)
    assert_equals_eager((*results, gradients), arguments)


@parametrize_labels
def test_vmap_runs_on_gpu_without_checks(score_type, gpu):
    scores, _, lengths, *_ = make_arguments(score_type, "-inf")
    scores, lengths = scores.to(gpu), lengths.to(gpu)

    def compute_total(scores, lengths):
        p = fastparse.TreeDistribution(
            scores, lengths, labelled=score_type == "labels", check=False
        )
        return (p.entropy() + p.log_prob(p.argmax)).sum()

    leaf = scores.clone().requires_grad_()
    [expected] = torch.autograd.grad(compute_total(leaf, lengths), leaf)
    torch.testing.assert_close(func.vmap(func.grad(compute_total))(scores, lengths), expected)


@parametrize_labels
def test_kernel_calls_do_not_grow_with_vmapped_size(score_type, monkeypatch):
    arguments, calls = make_arguments(score_type, "normal"), []

    def record_call(kernel, *inputs, **keywords):
        calls.append(kernel)
        return kernel(*inputs, **keywords)

    for name in ("decode_trees", "sum_trees", "compute_crf_loss"):
        monkeypatch.setattr(_core, name, functools.partial(record_call, getattr(_core, name)))
    mapped = func.vmap(compute_members, tuple(None if x is None else 0 for x in arguments))
    mapped(*(None if x is None else x[:2] for x in arguments))
    expected, calls[:] = calls.copy(), []
    mapped(*arguments)
    assert calls == expected != []


@parametrize_labels
def test_distribution_built_outside_transform_stays_usable(score_type):
    p, [scores], _ = make_case(score_type, TREE_OPTIONS)
    q = make_case(score_type, TREE_OPTIONS, seed=1)[0]

    def compute_kl(q_scores):
        return p.kl(fastparse.TreeDistribution(q_scores, LENGTHS, labelled=p.labelled)).sum()

    for _ in range(2):
        torch.testing.assert_close(func.grad(compute_kl)(q.scores), q.marginals - p.marginals)
    torch.testing.assert_close(func.vmap(compute_kl)(q.scores[None])[0], p.kl(q).sum())
    samples = p.sample(3, seed=0)
    mapped = func.vmap(lambda trees: p.log_prob(trees) + p.entropy())(samples)
    expected = p.log_prob(samples) + p.entropy()
    torch.testing.assert_close(mapped, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), scores, retain_graph=True) for x in (mapped, expected))
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_vmap_maps_over_lengths_and_fixed_heads(labelled):
    scores = torch.zeros(2, 4, 4, *[1] * labelled)

    def compute_entropy(lengths, fixed):
        return fastparse.TreeDistribution(scores, lengths, labelled=labelled, fixed=fixed).entropy()

    lengths, fixed = torch.tensor([[3, 2], [1, 3]]), torch.full((2, 2, 4), -1)
    assert_close(func.vmap(compute_entropy, (0, None))(lengths, None).exp(), [[9, 2], [1, 9]], 1e-5)
    fixed[1, :, 1] = 0
    assert_close(func.vmap(compute_entropy, (None, 0))(None, fixed).exp(), [[9, 9], [3, 3]], 1e-5)


def test_invalid_sentence_gives_nan_under_vmap():
    scores = torch.zeros(3, 3, 3)
    scores[1, 2, 1] = math.nan

    def compute_kl(scores, length, other_length):
        p, q = (fastparse.TreeDistribution(scores, n, check=False) for n in (length, other_length))
        return p.kl(q)

    values = func.vmap(compute_kl)(scores, torch.tensor([2, 2, 2]), torch.tensor([2, 2, 1]))
    assert values.isnan().tolist() == [False, True, True]


@parametrize_labels
def test_sample_and_topk_work_under_grad(score_type):
    _, [scores], _ = make_case(score_type, TREE_OPTIONS)

    def compute_total(scores):
        p = fastparse.TreeDistribution(scores, LENGTHS, labelled=score_type == "labels")
        return p.log_prob(p.sample(3, seed=0)).sum() + p.topk(2)[1][0].sum()

    [expected] = torch.autograd.grad(compute_total(scores), scores)
    torch.testing.assert_close(func.grad(compute_total)(scores), expected)
    with pytest.raises(RuntimeError, match="sample cannot run under vmap"):
        func.vmap(compute_total)(scores[None])


@parametrize_labels
def test_compiled_members_equal_eager(score_type):
    torch.compiler.reset()
    # The labelled graph has all operators of the other, so only its backward pass is traced.
    backend = "aot_eager" if score_type == "labels" else "eager"
    compiled = torch.compile(compute_members, fullgraph=True, dynamic=True, backend=backend)
    *scores, lengths, heads, labels = make_arguments(score_type, "normal")
    other_shape = (
        *(x[1:, :4, :4].clone() for x in scores),
        lengths[1:].clone(),
        *(None if x is None else x[1:, :4].clone() for x in (heads, labels)),
    )
    # Equal sizes would share a symbol, and so would not in the later calls.
    first_shape = tuple(None if x is None else x[:3].clone() for x in other_shape)
    assert_equals_eager(compute_with_gradients(compiled, first_shape), first_shape)
    with torch.compiler.set_stance("fail_on_recompile"):
        for arguments in [other_shape, *(make_arguments(score_type, x) for x in HARD_CASES)]:
            assert_equals_eager(compute_with_gradients(compiled, arguments), arguments)


class Members(torch.nn.Module):
    def forward(self, p_scores, q_scores, lengths, heads, labels):
        return compute_members(p_scores, q_scores, lengths, heads, labels)


@parametrize_labels
def test_exported_members_equal_eager(score_type):
    sentences = {0: torch.export.Dim("sentence_count")}
    positions = sentences | {1: torch.export.Dim("position_count", min=2)}
    matrices = positions | {2: positions[1]}
    is_labelled = score_type == "labels"
    heads = torch.zeros(3, 7, dtype=torch.int64)
    example = (
        *(torch.zeros(3, 7, 7, *[2] * is_labelled) for _ in range(2)),
        torch.tensor([6, 6, 6]),
        heads,
        heads.clone() if is_labelled else None,
    )
    shapes = matrices, matrices, sentences, positions, positions if is_labelled else None
    module = torch.export.export(Members(), example, dynamic_shapes=shapes).module()
    for input_case in HARD_CASES:
        arguments = make_arguments(score_type, input_case)
        assert_equals_eager(compute_with_gradients(module, arguments), arguments)


def test_importing_torch_registers_operators_and_resolves_lazy_import():
    """`torch.export.load` needs the former, and `torch.compile` the latter."""
    code = (
        "import fastparse, torch; torch.ops.fastparse.compute_cross_entropy;"
        " assert isinstance(vars(fastparse)['TreeDistribution'], type)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("labelled", [False, True])
def test_members_with_siblings_equal_eager(labelled):
    tree_options = {"projective": True, "single_root": True}

    def make_inputs(input_case):
        p, q = (make_case("siblings", tree_options, input_case, seed)[0] for seed in (0, 1))
        scores = [
            torch.stack([x.scores, x.scores + 1], -1) if labelled else x.scores for x in (p, q)
        ]
        tensors = [x.detach() for x in (scores[0], p.siblings, scores[1], q.siblings)]
        return *tensors, torch.tensor(LENGTHS), q.argmax.where(torch.arange(5) != 3, -1)

    def compute_values(*inputs):
        p, q = (
            fastparse.TreeDistribution(x, inputs[4], siblings=y, labelled=labelled, **tree_options)
            for x, y in (inputs[:2], inputs[2:4])
        )
        values = p.entropy() + p.kl(q) + p.log_prob(inputs[5]) + p.log_prob(q.argmax)
        return values.sum() + p.marginals.square().sum(), values

    def compute_gradients(function, inputs):
        leaves = [x.clone().requires_grad_() for x in inputs[:4]]
        total, values = function(*leaves, *inputs[4:])
        return torch.autograd.grad(total, leaves), values

    class Values(torch.nn.Module):
        def forward(self, *inputs):
            return compute_values(*inputs)

    module = torch.export.export(Values(), make_inputs("normal")).module() if labelled else None
    mapped = func.vmap(func.grad(compute_values, (0, 1, 2, 3), has_aux=True))
    for inputs in map(make_inputs, ["-inf", "forced 1e32"]):
        expected = compute_gradients(compute_values, inputs)
        torch.testing.assert_close(mapped(*inputs), expected)
        if module:
            torch.testing.assert_close(compute_gradients(module, inputs), expected)


def test_vmap_accepts_zero_examples():
    def compute_kl(scores, length):
        return fastparse.TreeDistribution(scores, length).kl(
            fastparse.TreeDistribution(-scores, length)
        )

    def compute_log_prob(scores, heads):
        return fastparse.TreeDistribution(scores[..., None], labelled=True).log_prob(heads, heads)

    scores, heads = torch.zeros(0, 4, 4), torch.zeros(0, 4, dtype=torch.int64)
    assert torch.vmap(compute_kl)(scores, heads[:, 0]).shape == (0,)
    assert torch.vmap(compute_log_prob)(scores, heads).shape == (0,)

"""Derivatives of sums, and their behaviour under autocast, inference mode and compilation."""

import functools

import numpy as np
import pytest

import fastparse
from tests.support.enumeration import TreeEnumeration, enumerate_trees
from tests.support.hard_inputs import HARD_INPUT_TRANSFORMS, make_scores

torch = pytest.importorskip("torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx

SUM_FUNCTIONS = [fastparse.log_partition, fastparse.marginals]
TREE_OPTIONS = [
    {},
    {"single_root": False},
    {"projective": True},
    {"projective": True, "single_root": False},
    {"tree": False},
]
# What follows the arguments `scores` and `lengths`.
STORED_SCHEMAS = {
    "decode": "SymInt slots, bool projective, bool single_root, bool check) -> Tensor",
    "sum_trees": (
        "SymInt structure, bool single_root, bool check, SymInt wanted) -> (Tensor, Tensor)"
    ),
    "differentiate_marginals": (
        "Tensor first, Tensor? second, SymInt structure, bool single_root) -> Tensor"
    ),
    "compute_crf_loss": (
        "Tensor heads, bool projective, bool single_root, bool needs_gradient, SymInt check)"
        " -> (Tensor, Tensor)"
    ),
}


def draw_scores(shape, torch_device, dtype=torch.float64):
    scores = torch.randn(shape, generator=torch.manual_seed(0))
    return scores.to(torch_device, dtype).requires_grad_()


@pytest.mark.parametrize("options", TREE_OPTIONS, ids=str)
@pytest.mark.parametrize("function", SUM_FUNCTIONS)
def test_first_and_second_derivatives_match_finite_differences(torch_device, function, options):
    scores = draw_scores((3, 5, 5), torch_device)
    call = functools.partial(function, lengths=[4, 0, 2], **options)
    assert torch.autograd.gradcheck(call, scores)
    assert torch.autograd.gradgradcheck(call, scores)


@pytest.mark.parametrize("function", SUM_FUNCTIONS)
def test_derivatives_of_a_matrix_and_a_list_match_finite_differences(torch_device, function):
    def call_on_list(*matrices):
        return torch.cat([part.flatten() for part in function(iter(matrices), [3, 1])])

    matrices = draw_scores((4, 4), torch_device), draw_scores((3, 3), torch_device)
    for call, inputs in ((function, matrices[0]), (call_on_list, matrices)):
        assert torch.autograd.gradcheck(call, inputs)
        assert torch.autograd.gradgradcheck(call, inputs)


@pytest.mark.parametrize("options", TREE_OPTIONS, ids=str)
@pytest.mark.parametrize(
    "transform", HARD_INPUT_TRANSFORMS, ids=lambda transform: transform.__name__
)
def test_hessian_equals_arc_covariance(torch_device, transform, options):
    random = np.random.default_rng(0)
    matrix = make_scores(transform, 4, random)
    if (enumeration := TreeEnumeration(matrix, **options)).best_score == -np.inf:
        np.fill_diagonal(matrix[1:], 0)
        enumeration = TreeEnumeration(matrix, **options)
    direction = random.standard_normal((5, 5))
    trees, words = enumerate_trees(4, **options)[:, 1:], np.arange(1, 5)
    tree_projections = direction[words, trees].sum(axis=1)
    expected = np.zeros((5, 5))
    deviations = tree_projections - enumeration.weights @ tree_projections
    np.add.at(expected, (words, trees), (enumeration.weights * deviations)[:, None])

    direction[0] = direction[words, words] = np.nan
    scores = torch.tensor(matrix, device=torch_device, requires_grad=True)
    fastparse.marginals(scores, **options).backward(scores.new_tensor(direction))
    np.testing.assert_allclose(scores.grad.numpy(force=True), expected, atol=1e-5)


@pytest.mark.parametrize("options", TREE_OPTIONS, ids=str)
def test_long_sentence_hessian_matches_finite_differences(torch_device, options):
    scores = draw_scores((91, 91), torch_device)
    direction = torch.randn_like(scores)
    [product] = torch.autograd.grad(fastparse.marginals(4 * scores, **options), scores, direction)
    upper, lower = (
        fastparse.marginals(4 * (scores.detach() + h * direction), **options) for h in (1e-6, -1e-6)
    )
    torch.testing.assert_close(product, (upper - lower) / 2e-6, atol=1e-6, rtol=0)


def test_backward_ignores_later_changes_to_lengths_and_marginals():
    scores, lengths = draw_scores((2, 5, 5), "cpu"), np.array([4, 3])
    [expected] = torch.autograd.grad(2 * fastparse.marginals(scores, lengths)[0, 1, 2], scores)
    value = fastparse.marginals(scores, lengths).mul_(2)[0, 1, 2]
    lengths[0] = 2
    assert torch.equal(torch.autograd.grad(value, scores)[0], expected)


def test_traced_graph_uses_new_input():
    traced_input, new_input = draw_scores((2, 4, 4), "cpu").detach()
    traced = make_fx(lambda scores: fastparse.marginals(scores))(traced_input)
    assert torch.equal(traced(new_input), fastparse.marginals(new_input))


def test_compiled_call_accepts_varying_length_lists():
    torch.compiler.reset()
    compiled = torch.compile(fastparse.log_partition, fullgraph=True, backend="eager")
    scores = draw_scores((2, 14, 14), "cpu")
    for word_count in range(2, 14):
        assert torch.equal(
            compiled(scores, [word_count, 2]), fastparse.log_partition(scores, [word_count, 2])
        )
    with pytest.raises(Exception, match="square matrices"):
        compiled([scores[0, :3]])


def test_third_derivative_of_marginals_raises():
    scores = draw_scores((4, 4), "cpu")
    value = fastparse.marginals(scores)
    for _ in range(2):
        [value] = torch.autograd.grad(value[1, 2], scores, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiated twice"):
        value.sum().backward()


@pytest.mark.parametrize("function", SUM_FUNCTIONS)
def test_invalid_input_raises_under_autograd(torch_device, function):
    scores = draw_scores((2, 3, 3), torch_device)
    for arguments, message in (
        ((scores, [2, 3]), "sentence 1: its length is 3"),
        ((scores.flatten(),), "not 1 axes"),
        (([scores[0], scores[1, :2]],), "sentence 1: scores must be square"),
        ((scores * np.nan,), "sentence 0: .* NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            function(*arguments)


def test_sums_support_autocast_and_inference_mode(torch_device):
    features = draw_scores((2, 6, 3), torch_device, torch.float32)
    with torch.autocast(torch_device, torch.bfloat16):
        scores = features @ features.mT
        totals = fastparse.log_partition(scores)
    assert (scores.dtype, totals.dtype) == (torch.bfloat16, torch.float32)
    [gradient] = torch.autograd.grad(totals.sum(), scores)
    with torch.inference_mode():
        assert torch.equal(fastparse.marginals(scores.clone()).bfloat16(), gradient)


@pytest.mark.parametrize("form", ["matrix", "padded", "packed"])
def test_operators_pass_opcheck(torch_device, form):
    from fastparse.inference.autograd import sums

    operators = torch.ops.fastparse
    shape, lengths = {
        "matrix": ((4, 4), None),
        "padded": ((2, 4, 4), [3, 1]),
        "packed": ((20,), [3, 1]),
    }[form]
    scores = draw_scores(shape, torch_device, torch.float32)
    lengths = lengths and torch.tensor(lengths)
    direction = torch.randn_like(scores).requires_grad_()
    for operator, arguments in (
        (operators.decode, (scores.detach(), lengths, 6, True, True, True)),
        (operators.sum_trees, (scores, lengths, 0, True, True, sums.RETURNED_MARGINALS)),
        (operators.sum_trees, (scores, lengths, 2, True, True, sums.SAVED_MARGINALS)),
        (operators.sum_trees, (scores, lengths, 1, True, True, sums.NO_MARGINALS)),
        (operators.differentiate_marginals, (scores, lengths, direction, None, 1, False)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fullgraph_compilation_matches_eager(torch_device, as_list, compiler):
    def compute_loss(scores, lengths):
        arguments = (list(2 * scores), None) if as_list else (2 * scores, lengths)
        heads = fastparse.decode(*arguments, projective=True)
        sum_of_squares = fastparse.marginals(*arguments, projective=True)[0].square().sum()
        return fastparse.log_partition(*arguments).sum() + sum_of_squares, heads[1]

    torch.compiler.reset()
    compiled = torch.compile(compute_loss, fullgraph=True, backend=compiler)
    for size in (5, 7) if compiler == "aot_eager" else (5,):
        scores = draw_scores((2, size, size), torch_device, torch.float32)
        lengths = torch.tensor([size - 1, 2], device=torch_device)
        results = [function(scores, lengths) for function in (compiled, compute_loss)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(value, scores) for value, _ in results))


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("function", [fastparse.decode, *SUM_FUNCTIONS])
def test_compiled_labelled_call_matches_eager(function, as_list):
    def call(scores):
        return function(list(scores) if as_list else scores, [4, 2], labelled=True)

    torch.compiler.reset()
    scores = draw_scores((2, 5, 5, 3), "cpu")
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(scores), call(scores))


@pytest.mark.parametrize("overflow", [np.inf, -np.inf])
def test_tree_loss_has_nan_gradient_after_float16_overflow(torch_device, overflow):
    from fastparse.nn.losses import compute_tree_loss

    scores = torch.zeros(1, 3, 3, dtype=torch.float16, device=torch_device)
    scores[0, 2, 1] = overflow
    loss = compute_tree_loss(
        scores.requires_grad_(), torch.tensor([[-1, 0, 1]], device=torch_device), [2]
    )
    assert loss.isnan()
    assert torch.autograd.grad(loss, scores)[0].isnan().any()


@pytest.mark.parametrize("suffix", ["", "_capturable"])
@pytest.mark.parametrize("name", STORED_SCHEMAS)
def test_operator_schemas_match_exported_programs(name, suffix):
    schema = getattr(torch.ops.fastparse, name + suffix).default._schema
    expected = f"fastparse::{name}{suffix}(Tensor scores, Tensor? lengths, {STORED_SCHEMAS[name]}"
    assert str(schema) == expected

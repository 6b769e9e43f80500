"""The four entry points under `torch.compile` and `torch.export`, and their operators."""

import io

import pytest

import fastparse
from tests.support.transform_cases import (
    HEADS,
    LABELS,
    LENGTHS,
    SUMS,
    bind_function,
    draw_scores,
    with_labels,
)

torch = pytest.importorskip("torch")
func, assert_close = torch.func, torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script")


class AllFunctions(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.functions = [bind_function(name, **options) for name in ("decode", *SUMS)]

    def forward(self, scores, lengths, heads, labels):
        trees, *sums = [function(scores, lengths, heads, labels) for function in self.functions]
        return sum(x.square().sum() for x in sums), *trees[:2]


def draw_batch(sentence_count, width, *, labelled):
    """Return scores, lengths, and heads and labels of which some are unknown."""
    scores = draw_scores(sentence_count, width, width, labelled=labelled)
    lengths = torch.randint(1, width, (sentence_count,))
    heads = fastparse.decode(torch.randn(sentence_count, width, width), lengths)
    heads[::2, 2] = -1
    return scores.requires_grad_(), lengths, heads, torch.randint_like(heads, -1, 2)


def assert_same_step(function, reference, batch):
    results = function(*batch), reference(*batch)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result[0], batch[0]) for result in results))


@with_labels
def test_one_compiled_graph_serves_all_shapes(labelled):
    module = AllFunctions(labelled=labelled)
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_step(compiled, module, draw_batch(3, 5, labelled=labelled))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_step(compiled, module, draw_batch(4, 9, labelled=labelled))


@pytest.mark.parametrize(
    ("labelled", "strict", "check"), [(False, True, True), (True, False, False)]
)
def test_exported_program_serves_all_shapes(labelled, strict, check):
    module = AllFunctions(labelled=labelled, check=check)
    size, width = torch.export.Dim("size"), torch.export.Dim("width")
    positions = {0: size, 1: width}
    shapes = {**positions, 2: width}, {0: size}, positions, positions
    example = tuple(x.detach() for x in draw_batch(3, 5, labelled=labelled))
    program = torch.export.export(module, example, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, stream := io.BytesIO())
    loaded, batch = torch.export.load(stream).module(), draw_batch(4, 9, labelled=labelled)
    assert_same_step(loaded, module, batch)
    assert_close(*(func.grad(lambda *x, f=f: f(*x)[0])(*batch) for f in (loaded, module)))


@pytest.mark.parametrize(
    ("name", "labelled", "transform"),
    [
        ("decode", True, func.vmap),
        ("compute_crf_loss", True, lambda f: func.vmap(func.grad(f))),
        ("log_partition", False, func.hessian),
    ],
)
def test_transforms_can_be_compiled(name, labelled, transform):
    function = transform(bind_function(name, labelled=labelled))
    inputs = draw_scores(3, 4, 4, labelled=labelled), LENGTHS, HEADS, LABELS
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs), function(*inputs))


def test_compiled_forward_mode_keeps_the_tangent():
    forward_ad = torch.autograd.forward_ad

    def compute_tangent(scores, tangent):
        with forward_ad.dual_level():
            totals = fastparse.log_partition(forward_ad.make_dual(scores, tangent))
            return forward_ad.unpack_dual(totals).tangent

    inputs = [draw_scores(3, 4, 4, labelled=False, seed=seed) for seed in range(2)]
    torch.compiler.reset()
    compiled = torch.compile(compute_tangent, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*inputs), compute_tangent(*inputs))


def test_label_and_sibling_operators_pass_opcheck(torch_device):
    scores, weights, siblings = (
        draw_scores(3, 4, 4, *shape, labelled=False).to(torch_device).float().requires_grad_()
        for shape in ([2], [], [4])
    )
    operators, labels = torch.ops.fastparse, LABELS.clamp(min=0).to(torch_device)
    for operator, arguments in (
        (operators.decode_labelled, (scores.detach(), LENGTHS, True, True, True)),
        (operators.sum_labels, (scores, LENGTHS)),
        (operators.distribute_over_labels, (scores, LENGTHS, weights)),
        (operators.select_label_scores, (scores, None, labels)),
        (operators.sum_sibling_trees, (weights, LENGTHS, siblings, True, True, True)),
    ):
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}

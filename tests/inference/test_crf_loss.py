"""compute_crf_loss against enumeration, in every input form and under torch's transformations."""

import itertools
import math

import numpy as np
import pytest

import fastparse
from fastparse import compute_crf_loss
from tests.support.enumerated_loss import enumerate_loss
from tests.support.enumeration import compute_tree_score, enumerate_trees
from tests.support.hard_inputs import make_scores
from tests.support.search_cases import parametrize_transforms

torch = pytest.importorskip("torch")

LENGTHS = [4, 0, 2, 3]
COMPLETE_HEADS = [[-1, 2, 0, 2, 3], [-1] * 5, [-1, 0, 1, -1, -1], [-1, 3, 3, 0, -1]]
PARTIAL_HEADS = [[-1, -1, 0, -1, 3], [-1] * 5, [-1] * 5, [-1, 3, 3, 0, -1]]
LABELS = [[-1, 1, 0, -1, 2], [-1] * 5, [-1, -1, 1, -1, -1], [-1, 2, 0, 0, -1]]


def draw_scores(shape, torch_device="cpu", dtype=torch.float64):
    scores = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return scores.to(torch_device, dtype).requires_grad_()


def draw_heads(scores, tree_options, random):
    """Draw the best tree, a random tree or arbitrary integers. Some heads may become unknown."""
    trees = enumerate_trees(len(scores) - 1, **tree_options)
    heads = [
        max(trees, key=lambda tree: compute_tree_score(scores, tree)),
        trees[random.integers(len(trees))],
        random.integers(len(scores) + 1, size=len(scores)),
    ][random.choice(3, p=[0.5, 0.35, 0.15])]
    return np.where(random.random(len(scores)) < random.choice([0, 0.5]), -1, heads)


def assert_matches_enumeration(matrices, heads, labels, tree_options, torch_device, tolerance):
    """Run the sentences as one batch, with NaN and arbitrary integers in the padding."""
    width = max(map(len, matrices)) + 1
    padded = np.full((len(heads), width, width, *matrices[0].shape[2:]), np.nan, matrices[0].dtype)
    gold = np.full((2, len(heads), width), 99)
    for index, matrix in enumerate(matrices):
        padded[index, : len(matrix), : len(matrix)] = matrix
        gold[:, index, 1 : len(matrix)] = heads[index][1:], (labels or heads)[index][1:]
    scores = torch.tensor(padded, device=torch_device, requires_grad=True)
    lengths = torch.tensor([len(matrix) - 1 for matrix in matrices], device=torch_device)
    gold = torch.tensor(gold, device=torch_device)
    losses = compute_crf_loss(
        scores, gold[0], lengths, labels=gold[1] if labels else None, **tree_options, check=False
    )
    [gradient] = torch.autograd.grad(losses.sum(), scores)
    for index, matrix in enumerate(matrices):
        expected = enumerate_loss(matrix, heads[index], tree_options, labels and labels[index])
        if expected is None:
            assert losses[index].isnan()
            continue
        assert losses[index].item() == pytest.approx(expected[0], rel=1e-6, abs=tolerance)
        expected_gradient = np.zeros(padded.shape[1:])
        expected_gradient[: len(matrix), : len(matrix)] = expected[1]
        np.testing.assert_allclose(
            gradient[index].numpy(force=True), expected_gradient, atol=tolerance
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@parametrize_transforms
def test_loss_and_gradient_equal_enumeration(torch_device, tree_options, transform, dtype):
    random = np.random.default_rng(0)
    matrices = [
        make_scores(transform, word_count, random, dtype) for word_count in [1, 2, 3, 3, 4, 4, 4, 4]
    ]
    heads = [draw_heads(matrix, tree_options, random) for matrix in matrices]
    tolerance = 2e-5 if dtype == np.float32 else 2e-6
    assert_matches_enumeration(matrices, heads, None, tree_options, torch_device, tolerance)


@pytest.mark.parametrize("case", ["unmasked", "offset", "-inf", "-1e32", "root", "row"])
def test_labelled_loss_and_gradient_equal_enumeration(torch_device, tree_options, case):
    random = np.random.default_rng(0)
    matrices = [random.standard_normal((n + 1, n + 1, 2), np.float32) for n in [1, 2] + [3] * 14]
    for matrix in matrices:
        if case == "offset":
            matrix += 8e5
        elif case == "-inf":
            matrix[random.random(matrix.shape) < 0.3] = -np.inf
        elif case == "-1e32":
            matrix[random.random(matrix.shape[:2]) < 0.3] = -1e32
        elif case != "unmasked":
            matrix[(slice(None), 0) if case == "root" else 1] = -1e32
    heads = [draw_heads(matrix.max(-1), tree_options, random) for matrix in matrices]
    labels = [random.choice([-1, 0, 1, 2], len(x), p=[0.3, 0.33, 0.33, 0.04]) for x in matrices]
    assert_matches_enumeration(matrices, heads, labels, tree_options, torch_device, 2e-5)


def test_loss_of_uniform_scores_counts_the_compatible_trees(device, tree_options):
    heads = np.array([(-1, *row) for row in itertools.product(range(-1, 6), repeat=4)])[::3]
    losses = compute_crf_loss(
        np.zeros((len(heads), 5, 5), "f4"), heads, **tree_options, check=False
    )
    trees = enumerate_trees(4, **tree_options)
    counts = ((heads[:, None] < 0) | (heads[:, None] == trees)).all(-1).sum(-1)
    np.testing.assert_allclose(np.exp(-losses) * len(trees), counts, rtol=1e-5)


def test_long_sentences_agree_with_log_partitions(backend, tree_options):
    random = np.random.default_rng(0)
    matrices = [random.standard_normal((n + 1, n + 1), np.float32) for n in [70, 33, 17, 9, 9, 5]]
    heads = fastparse.decode([-matrix for matrix in matrices], **tree_options)
    for row in heads[::2]:
        row[random.random(len(row)) < 0.5] = -1
    float64_matrices = [matrix.astype(np.float64) for matrix in matrices]
    restricted = fastparse.restrict(float64_matrices, fixed=heads)
    expected = fastparse.log_partition(float64_matrices, **tree_options) - fastparse.log_partition(
        restricted, **tree_options
    )
    np.testing.assert_allclose(
        compute_crf_loss(matrices, heads, **tree_options), expected, rtol=1e-5
    )


def test_results_do_not_depend_on_threads_or_the_batch(projective):
    random = np.random.default_rng(0)
    scores, lengths = draw_scores((300, 31, 31), dtype=torch.float32), random.integers(31, size=300)
    heads = fastparse.decode(-scores, lengths, projective=projective)
    heads[::2, 3:9] = -1

    def compute_losses(sentence_count, thread_count):
        fastparse.set_num_threads(thread_count)
        losses = compute_crf_loss(
            scores[:sentence_count],
            heads[:sentence_count],
            lengths[:sentence_count],
            projective=projective,
        )
        return losses[:5], torch.autograd.grad(losses.sum(), scores)[0][:5], losses.sum()

    torch.testing.assert_close(compute_losses(300, 1), compute_losses(300, 3), atol=0, rtol=0)
    torch.testing.assert_close(compute_losses(300, 1)[:2], compute_losses(5, 1)[:2], atol=0, rtol=0)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_all_input_forms_return_equal_losses(library, labelled):
    convert = np.array if library == "numpy" else torch.tensor
    values = draw_scores((4, 5, 5, *[3] * labelled), dtype=torch.float16).detach().numpy()
    scores, heads, labels = convert(values), convert(PARTIAL_HEADS), convert(LABELS)

    def compute_losses(scores, select, lengths=None):
        return compute_crf_loss(
            scores, select(heads), lengths, labels=select(labels) if labelled else None
        )

    def crop_rows(rows):
        return [row[: length + 1] for row, length in zip(rows, LENGTHS, strict=True)]

    expected = compute_losses(scores, lambda rows: rows, LENGTHS)
    assert (type(expected), expected.dtype) == (type(scores), convert(np.float32(0)).dtype)
    matrices = [x[:, : len(x)] for x in crop_rows(scores)]
    results = [
        compute_losses(matrices, crop_rows),
        compute_losses(iter(matrices), lambda rows: rows),
        compute_losses(list(scores), crop_rows, LENGTHS),
        compute_losses(scores, lambda rows: rows.tolist(), convert(LENGTHS)),
        compute_losses(scores, lambda rows: np.array(rows.tolist(), np.int8, order="F"), LENGTHS),
    ]
    if not labelled:
        results.append(compute_losses(fastparse.ScoredCorpus(matrices), crop_rows))
    for result in results:
        assert (type(result), result.tolist()) == (type(expected), expected.tolist())
    unbatched = compute_losses(scores[3], lambda rows: rows[3], 3)
    assert (unbatched.shape, unbatched.item()) == ((), expected[3].item())
    assert compute_losses(scores[:0], lambda rows: rows[:0]).shape == (0,)
    assert compute_losses([], lambda rows: []).shape == (0,)


def test_list_of_integer_tensors_is_read_as_float64(torch_device):
    scores = torch.arange(9, device=torch_device).view(3, 3)
    actual, expected = (compute_crf_loss([x], [[-1, 0, 1]]) for x in (scores, scores.double()))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize("heads", [COMPLETE_HEADS, PARTIAL_HEADS], ids=["complete", "partial"])
@pytest.mark.parametrize("form", ["padded", "list", "labelled"])
def test_first_and_second_derivatives_match_finite_differences(
    torch_device, projective, form, heads
):
    scores = draw_scores((2, 5, 5, *[3] * (form == "labelled")), torch_device)
    options = {"projective": projective, "labels": LABELS[::3] if form == "labelled" else None}

    def compute_losses(scores):
        return compute_crf_loss(
            list(scores) if form == "list" else scores, heads[::3], [4, 3], **options
        )

    assert torch.autograd.gradcheck(compute_losses, scores, fast_mode=True)
    assert torch.autograd.gradgradcheck(compute_losses, scores, fast_mode=True)


@pytest.mark.parametrize("as_list", [False, True])
def test_impossible_heads_have_zero_derivatives(torch_device, as_list):
    scores = draw_scores((2, 3, 3), torch_device)
    heads = [[-1, 2, 1], [-1, 0, 1]]
    losses = compute_crf_loss(list(scores) if as_list else scores, heads, check=False)
    [first] = torch.autograd.grad(losses.sum(), scores, create_graph=True)
    [second] = torch.autograd.grad(first.square().sum(), scores)
    for derivative in (first, second):
        assert derivative.flatten(1).ne(0).any(1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("heads", "options", "message"),
    [
        ([0, 1, 4, 9], {}, "word 3 is 4, but the sentence has only 3 words"),
        ([0, 2, 1, 9], {}, "word 2 is 2, which closes a cycle"),
        ([3, 0, 1, 9], {}, "word 3 is 1, which closes a cycle"),
        ([0, -1, 0, 9], {}, "word 3 is 0, which is a second root, but single_root is True"),
        ([3, 0, 2, 9], {"projective": True}, "word 2 is 0, which crosses .* projective is True"),
        ([0, 1, 1, 9], {}, "word 3 is 1, but that arc scores -inf"),
        ([0, 3, -1, 9], {}, "no tree with a single root has all the known gold heads"),
    ],
)
@pytest.mark.parametrize("labelled", [False, True])
def test_impossible_heads_raise_with_the_reason(torch_device, labelled, heads, options, message):
    scores = torch.zeros(2, 5, 5, *[2] * labelled, device=torch_device)
    scores[1, 3, 1] = -math.inf
    arguments = scores, [COMPLETE_HEADS[0], [7, *heads]], torch.tensor([4, 3], device=torch_device)
    options = options | {"labels": [[0] * 5] * 2 if labelled else None}
    with pytest.raises(ValueError, match=f"sentence 1: .*{message}"):
        compute_crf_loss(*arguments, **options)
    assert compute_crf_loss(*arguments, **options, check=False).isinf().tolist() == [False, True]


@pytest.mark.parametrize(
    ("head", "label", "message"),
    [
        (0, 2, "label of word 1 is 2, but there are only 2 labels"),
        (0, 1, "label of word 1 is 1, but with head 0 it scores -inf"),
        (-1, 1, "every tree with the known gold heads and labels has a score of -inf"),
    ],
)
def test_impossible_labels_raise_with_the_reason(head, label, message):
    scores = np.zeros((2, 3, 3, 2))
    scores[1, 1, :, 1] = -np.inf
    with pytest.raises(ValueError, match=f"sentence 1: .*{message}"):
        compute_crf_loss(scores, [[-1, head, -1]] * 2, labels=[[-1, 0, 0], [-1, label, 0]])


@pytest.mark.parametrize("heads", [[-1, 0, 1], [-1, -1, 1], [-1, -1, -1], [-1, 2, 1]])
@pytest.mark.parametrize("labelled", [False, True])
def test_invalid_scores_raise_or_return_nan(torch_device, labelled, heads):
    scores = torch.zeros(2, 3, 3, *[2] * labelled, device=torch_device)
    scores[1, 1, 2] = math.nan
    arguments = scores.requires_grad_(), [[-1, 0, 1], heads]
    options = {"labels": [[0] * 3] * 2 if labelled else None}
    with pytest.raises(ValueError, match="sentence 1: the score of word 1 with head 2 is NaN"):
        compute_crf_loss(*arguments, **options)
    losses = compute_crf_loss(*arguments, **options, check=False)
    [gradient] = torch.autograd.grad(losses.sum(), scores)
    assert losses.isnan().tolist() == gradient.isnan().flatten(1).any(1).tolist() == [False, True]


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_loss_rejects_invalid_shapes_and_dtypes(convert):
    scores, heads = convert(np.zeros((2, 3, 3))), convert([[-1, 0, 1]] * 2)
    labelled = scores[..., None]
    for arguments, options, message in (
        (
            (scores, heads[:, 1:]),
            {},
            r"heads must have shape \(2, 3\), including position 0 for ROOT",
        ),
        ((scores, heads.T), {}, r"heads must have shape \(2, 3\)"),
        ((scores, heads * 1.0), {}, "heads must be integers"),
        ((scores, heads, [2, 3]), {}, "sentence 1: its length is 3"),
        ((list(scores), heads[:1]), {}, "heads must have 2 rows"),
        ((list(scores), heads[:, 1:]), {}, r"sentence 0: heads must have shape \(3,\)"),
        ((labelled, heads), {}, "not 4 axes"),
        ((labelled, heads), {"labels": heads[:1]}, r"labels must have shape \(2, 3\)"),
        ((labelled, heads, [2]), {"labels": heads}, "1 lengths for 2 sentences"),
        ((fastparse.ScoredCorpus(scores), heads), {"labels": heads}, "no label scores"),
        ((scores, heads), {"labels": heads}, r"\[dependent, head, label\]"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            compute_crf_loss(*arguments, **options)


def test_loss_supports_autocast_inference_mode_and_in_place_scaling(torch_device):
    features = draw_scores((4, 5, 3), torch_device, torch.float32)
    with torch.autocast(torch_device, torch.bfloat16):
        scores = features @ features.mT
        losses = compute_crf_loss(scores, COMPLETE_HEADS, LENGTHS)
    assert (scores.dtype, losses.dtype) == (torch.bfloat16, torch.float32)
    with torch.inference_mode():
        assert torch.equal(compute_crf_loss(scores.float(), COMPLETE_HEADS, LENGTHS), losses)
    [gradient] = torch.autograd.grad(losses.div_(2).sum(), scores)
    is_gold = torch.tensor(COMPLETE_HEADS)[..., None] == torch.arange(5)
    expected = (fastparse.marginals(scores, LENGTHS).cpu() - is_gold.float()) / 2
    torch.testing.assert_close(gradient.cpu(), expected.bfloat16())


@pytest.mark.parametrize("form", ["padded", "packed"])
def test_loss_operator_passes_opcheck(torch_device, form):
    shapes = ((2, 4, 4), (2, 4)) if form == "padded" else ((20,), (6,))
    scores = draw_scores(shapes[0], torch_device, torch.float32)
    heads = torch.tensor([-1, 0, -1, 1, -1, 0, -1, -1], device=torch_device)
    heads = heads[: math.prod(shapes[1])].view(shapes[1])
    for needs_gradient in (False, True):
        arguments = scores, torch.tensor([3, 1]), heads, True, True, needs_gradient, 2
        results = torch.library.opcheck(torch.ops.fastparse.compute_crf_loss, arguments)
        assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("form", ["padded", "list", "labelled", "labelled list"])
def test_fullgraph_compilation_matches_eager(form, check):
    def compute_losses(scores, heads, labels, lengths):
        is_list = "list" in form
        return compute_crf_loss(
            list(2 * scores) if is_list else 2 * scores,
            heads,
            LENGTHS if is_list else lengths,
            labels=labels if "labelled" in form else None,
            check=check,
        ).sum()

    torch.compiler.reset()
    compiled = torch.compile(compute_losses, fullgraph=True, backend="aot_eager")
    scores = draw_scores((4, 5, 5, *[3] * ("labelled" in form)), dtype=torch.float32)
    gold_inputs = [torch.tensor(values) for values in (PARTIAL_HEADS, LABELS, LENGTHS)]
    results = [function(scores, *gold_inputs) for function in (compiled, compute_losses)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result, scores) for result in results))


@pytest.mark.parametrize(
    ("check", "lengths", "is_capturable"),
    [
        (False, "tensor", True),
        (False, "none", True),
        (True, "tensor", False),
        (False, "list", False),
    ],
)
def test_only_calls_without_synchronization_use_capturable_operators(check, lengths, is_capturable):
    from torch.fx.experimental.proxy_tensor import make_fx

    def compute_step(scores, heads, length_tensor):
        call_lengths = {"tensor": length_tensor, "none": None, "list": None}[lengths]
        batch = list(scores) if lengths == "list" else scores
        total = compute_crf_loss(batch, heads, call_lengths, check=check).sum()
        total = total + fastparse.marginals(batch, call_lengths, check=check)[0].square().sum()
        return torch.autograd.grad(total, scores), fastparse.decode(
            batch, call_lengths, check=check
        )

    arguments = draw_scores((4, 5, 5)), torch.tensor(PARTIAL_HEADS), torch.tensor(LENGTHS)
    graph = make_fx(compute_step)(*arguments).graph
    operators = [node.target for node in graph.nodes if "fastparse" in str(node.target)]
    unsafe_operators = [
        operator for operator in operators if torch.Tag.cudagraph_unsafe in operator.tags
    ]
    # The Hessian-vector product never checks its input.
    assert (len(operators), len(unsafe_operators)) == (4, 0 if is_capturable else 3 if check else 4)

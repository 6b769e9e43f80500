"""Sibling scores, samples and labels in the GPU kernels, against the CPU and enumeration."""

from contextlib import contextmanager

import numpy as np
import pytest

import fastparse
from fastparse import search, siblings
from fastparse.arrays import conversion
from fastparse.inference.label_kernels import LabelKernels
from tests.support import hard_inputs
from tests.support.enumeration import is_tree
from tests.support.gpus import GPUS, emulate_gpu
from tests.support.search_cases import (
    EnumeratedTrees,
    generate_arc_cases,
    generate_sibling_cases,
    make_padded_scores,
    parametrize_transforms,
)

torch = pytest.importorskip("torch")
requires_cuda = pytest.mark.skipif("cuda" not in GPUS, reason="needs a GPU and a CUDA build")
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def send_to_device(gpu, *values):
    return [torch.tensor(value, device=gpu) for value in values]


@contextmanager
def use_cpu_kernels():
    with pytest.MonkeyPatch.context() as patch:
        emulate_gpu(patch, None)
        yield


def assert_matches_cpu(compute_results, gpu, *inputs, tolerance=2e-6):
    """`compute_results` maps tensors to a list of tensors. Integer results must be equal."""
    tensors = [torch.as_tensor(value) for value in inputs]
    results = compute_results(*(tensor.to(gpu) for tensor in tensors))
    with use_cpu_kernels():
        expected = compute_results(*tensors)
    assert {result.device.type for result in results} == {gpu}
    results = [result.cpu() for result in results]
    torch.testing.assert_close(results, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def run_sibling_kernels(arcs, sibling_scores, lengths=None, **options):
    """Return the results of each kernel that reads sibling scores."""
    arcs, sibling_scores = (scores.detach().requires_grad_() for scores in (arcs, sibling_scores))
    marginals = siblings.marginals(arcs, sibling_scores, lengths, **options)
    directions = [torch.arange(x.numel()).cos().view(x.shape).to(x) for x in marginals]
    products = torch.autograd.grad(marginals, (arcs, sibling_scores), directions)
    return [
        siblings.decode(arcs, sibling_scores, lengths, **options),
        siblings.sample(arcs, sibling_scores, lengths, count=3, seed=1, **options),
        siblings.log_partition(arcs.detach(), sibling_scores.detach(), lengths, **options),
        *marginals,
        *(products if arcs.itemsize > 2 else []),
    ]


def run_label_kernels(scores, other_scores, lengths=None):
    """Return the results of each label kernel."""
    options = {"labelled": True, "check": False}
    kernels, other = (LabelKernels(tensor, lengths) for tensor in (scores, other_scores))
    return [
        *fastparse.decode(scores, lengths, **options),
        fastparse.log_partition(scores, lengths, **options),
        fastparse.marginals(scores, lengths, **options),
        kernels.compute_arc_maxima(),
        kernels.compute_arc_logsumexp(),
        kernels.compute_cross_entropies(kernels),
        kernels.compute_cross_entropies(other),
    ]


@parametrize_transforms
def test_siblings_match_cpu(gpu, transform, single_root):
    for arcs, sibling_scores in generate_sibling_cases(
        transform, [1, 2, 3, 4, 5, 6, 7, 9, 18], single_root
    ):
        assert_matches_cpu(
            lambda *scores: run_sibling_kernels(*scores, single_root=single_root, check=False),
            gpu,
            arcs,
            sibling_scores,
            tolerance=2e-6 if arcs.dtype == np.float32 else 1e-8,
        )


@parametrize_transforms
def test_samples_of_short_sentences_match_cpu(gpu, transform, tree_options):
    def draw_samples(scores):
        return [search.sample(scores, count=12, seed=2, check=False, **tree_options)]

    for scores, _ in generate_arc_cases(transform, [1, 2, 3, 4, 5, 7, 12, 23]):
        assert_matches_cpu(draw_samples, gpu, scores)


@pytest.mark.parametrize("bonus", [0, 3, 900])
def test_samples_match_enumeration(gpu, bonus, tree_options):
    """A positive `bonus` makes the random walks reach their step limit in some or all samples."""
    scores = np.random.default_rng(0).standard_normal((6, 6)) / 2
    scores[[1, 4, 2, 3, 5], [4, 1, 3, 5, 2]] += bonus
    heads = search.sample(*send_to_device(gpu, scores), count=3000, seed=3, **tree_options)
    EnumeratedTrees(scores, **tree_options).assert_samples_match_distribution(
        conversion.to_numpy(heads)
    )


@pytest.mark.parametrize("transform", [hard_inputs.keep_scores, hard_inputs.add_nested_cycles])
def test_samples_of_long_sentences_match_the_marginals(gpu, transform, single_root):
    word_count, sample_count = (90, 300) if gpu == "cuda" else (45, 60)
    scores = hard_inputs.make_scores(transform, word_count, np.random.default_rng(4), float)
    expected = fastparse.marginals(scores, single_root=single_root)
    heads = search.sample(
        *send_to_device(gpu, scores), count=sample_count, seed=5, single_root=single_root
    )
    heads = conversion.to_numpy(heads)
    assert all(is_tree(tree, single_root=single_root) for tree in heads)
    errors = abs((heads[..., None] == np.arange(word_count + 1)).mean(axis=0) - expected)
    assert (errors < 5 * np.sqrt(expected * (1 - expected) / sample_count) + 4 / sample_count).all()


def test_samples_are_determined_by_the_seed(gpu, tree_options):
    scores = np.random.default_rng(8).standard_normal((5, 5))
    [tensor] = send_to_device(gpu, scores)
    heads = search.sample(tensor, count=50, seed=9, **tree_options)
    assert torch.equal(search.sample(tensor, count=20, seed=9, **tree_options), heads[:20])
    assert not torch.equal(search.sample(tensor, count=50, seed=10, **tree_options), heads)
    copies = search.sample(tensor.expand(2000, 5, 5), seed=9, **tree_options)[0]
    EnumeratedTrees(scores, **tree_options).assert_samples_match_distribution(
        conversion.to_numpy(copies)
    )


def test_results_do_not_depend_on_the_batch_padding_or_strides(gpu, tree_options):
    lengths = [3, 0, 20, 1, 12, 7]
    arcs, sibling_scores = send_to_device(
        gpu, *make_padded_scores(np.random.default_rng(7), lengths)
    )

    def compute_results(arcs, sibling_scores, lengths):
        options = {"single_root": tree_options["single_root"]}
        return [
            search.sample(arcs, lengths, count=3, seed=6, **tree_options).transpose(0, 1),
            siblings.decode(arcs, sibling_scores, lengths, **options),
            siblings.log_partition(arcs, sibling_scores, lengths, **options),
            *siblings.marginals(arcs, sibling_scores, lengths, **options),
        ]

    expected = compute_results(arcs, sibling_scores, lengths)
    assert all(
        map(
            torch.equal,
            compute_results(arcs, sibling_scores, *send_to_device(gpu, lengths)),
            expected,
        )
    )
    for index in (2, 4):
        size = lengths[index] + 1
        unpadded_scores = arcs[[index], :size, :size], sibling_scores[[index], :size, :size, :size]
        unbatched = compute_results(
            *(scores.mT.contiguous().mT for scores in unpadded_scores), None
        )
        for result, batched in zip(unbatched, expected, strict=True):
            assert torch.equal(result[0], batched[index][tuple(map(slice, result.shape[1:]))])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_strided_padded_scores_match_cpu(gpu, dtype):
    lengths = [9, 0, 4, 1, 11]
    arcs, sibling_scores = (
        torch.tensor(x).to(dtype) for x in make_padded_scores(np.random.default_rng(1), lengths)
    )
    sibling_scores = sibling_scores.permute(3, 1, 0, 2).contiguous().permute(2, 1, 3, 0)
    assert_matches_cpu(run_sibling_kernels, gpu, arcs.mT.contiguous().mT, sibling_scores, lengths)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int32, torch.float64], ids=str)
def test_mixed_dtypes_are_promoted_as_on_the_cpu(gpu, dtype):
    arcs, sibling_scores = torch.randn(5, 5).mul(3).to(dtype), torch.randn(5, 5, 5)
    assert_matches_cpu(lambda *scores: list(siblings.marginals(*scores)), gpu, arcs, sibling_scores)
    assert_matches_cpu(
        lambda scores: list(siblings.marginals(scores, sibling_scores.numpy())), gpu, arcs
    )


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e32, np.finfo(np.float64).min])
def test_avoidable_masks_have_marginal_zero(gpu, mask, single_root):
    for word_count in (6, 20):
        random = np.random.default_rng(word_count)
        arcs, sibling_scores = (random.standard_normal((word_count + 1,) * axes) for axes in (2, 3))
        arcs[2, 4] = arcs[3, 0] = sibling_scores[5, 1, 3] = mask
        arc_marginals, sibling_marginals = siblings.marginals(
            *send_to_device(gpu, arcs, sibling_scores), single_root=single_root
        )
        assert arc_marginals[2, 4] == arc_marginals[3, 0] == sibling_marginals[5, 1, 3] == 0
        assert sibling_marginals[5, 1, 2] > 0


def test_errors_match_cpu(gpu):
    def assert_raises(message, arcs, sibling_scores, lengths):
        for function in (siblings.decode, siblings.marginals, siblings.sample):
            with pytest.raises(ValueError, match=message):
                function(*send_to_device(gpu, arcs, sibling_scores, lengths))

    arcs, sibling_scores, lengths = np.zeros((2, 5, 5)), np.zeros((2, 5, 5, 5)), [4, 3]
    assert_raises("sibling scores must be", arcs, sibling_scores[..., :3], lengths)
    assert_raises("sentence 1: its length is 5 but", arcs, sibling_scores, [4, 5])
    results = run_sibling_kernels(*send_to_device(gpu, arcs, sibling_scores, [4, 5]), check=False)
    assert (results[0][1] == -1).all()
    assert all(tensor[0].isfinite().all() and tensor[1].isnan().all() for tensor in results[2:])
    sibling_scores[1, 3, 1, 2] = np.nan
    assert_raises(
        "sentence 1: .* word 3 with head 1 and sibling 2 is NaN", arcs, sibling_scores, lengths
    )
    sibling_scores[1, 3, 1, 2], arcs[1, 1:, 0] = -1e300, -1e200
    assert_raises("sentence 1: it has scores of different sizes", arcs, sibling_scores, lengths)
    sibling_scores[1, 3, 1, 2], arcs[1, 1:, 0] = 0, -np.inf
    assert_raises("sentence 1: no tree is possible", arcs, sibling_scores, lengths)
    arcs[0, 2, 1] = np.inf
    assert_raises(r"sentence 0: .* word 2 with head 1 is \+inf", arcs, sibling_scores, lengths)
    with pytest.raises(ValueError, match=r"sentence 0: .* word 2 with head 1 is \+inf"):
        search.sample(*send_to_device(gpu, arcs))
    zero = torch.zeros((), device=gpu)
    with pytest.raises(ValueError, match="sentence 0: it has 513 words"):
        siblings.decode(zero.expand(514, 514), zero.expand(514, 514, 514))
    with pytest.raises(TypeError, match="real numbers"):
        search.sample(zero.expand(3, 3).cfloat())


def test_empty_batches_match_cpu(gpu):
    arcs, sibling_scores = torch.zeros(0, 4, 4), torch.zeros(0, 4, 4, 4)
    assert_matches_cpu(run_sibling_kernels, gpu, arcs, sibling_scores)
    assert_matches_cpu(run_label_kernels, gpu, sibling_scores, sibling_scores)
    assert search.sample(torch.zeros(2, 4, 4, device=gpu), count=0).shape == (0, 2, 4)


def make_labelled_scores(random, lengths, label_count):
    """Return scores with ties, masks and a large offset, and with NaN in the unused cells."""
    width = max(lengths) + 2
    scores = random.standard_normal((len(lengths), width, width, label_count)).round(1)
    masks = random.choice([-np.inf, -1e4], scores.shape)
    scores[..., 1:] = np.where(random.random(scores.shape) < 0.1, masks, scores)[..., 1:]
    scores[:, 2, 1] = -np.inf
    scores[0] += 2e4
    scores[:, 0] = scores[:, range(width), range(width)] = np.nan
    for matrix, word_count in zip(scores, lengths, strict=True):
        matrix[word_count + 1 :] = matrix[:, word_count + 1 :] = np.nan
    return torch.from_numpy(scores)


@pytest.mark.parametrize("label_count", [1, 7, 45])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_labels_match_cpu(gpu, dtype, label_count):
    lengths, random = [5, 0, 18, 1, 3], np.random.default_rng(label_count)
    scores, other = (make_labelled_scores(random, lengths, label_count).to(dtype) for _ in range(2))
    scores[4, 1, 2, -1] = np.nan
    other = other.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    options = {"tolerance": 1e-9 if dtype == torch.float64 else 1e-5}
    assert_matches_cpu(run_label_kernels, gpu, scores, other, lengths, **options)
    assert_matches_cpu(lambda *x: run_label_kernels(*x, lengths), gpu, other, scores, **options)
    assert_matches_cpu(run_label_kernels, gpu, scores[0, :6, :6], other[0, :6, :6], **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_label_gradients_match_cpu(gpu, dtype):
    def compute_derivatives(scores, lengths):
        scores, lengths = scores.detach().requires_grad_(), lengths.clone()
        log_partitions = fastparse.log_partition(scores, lengths, labelled=True)
        [marginals] = torch.autograd.grad(log_partitions.sum(), scores, create_graph=True)
        [second] = torch.autograd.grad(marginals.square().sum(), scores, retain_graph=True)
        return [
            log_partitions,
            marginals,
            second,
            *torch.autograd.grad(log_partitions.sum(), scores),
        ]

    scores = torch.randn(3, 6, 6, 4, generator=torch.manual_seed(0)).to(dtype)
    tolerance = 1e-9 if dtype == torch.float64 else 1e-2
    assert_matches_cpu(compute_derivatives, gpu, scores, [5, 2, 4], tolerance=tolerance)


@pytest.mark.parametrize("check", [False, True])
def test_distributions_with_labels_and_siblings_match_cpu(gpu, check):
    def compute_results(scores, sibling_scores, lengths):
        inputs = [tensor.detach().requires_grad_() for tensor in (scores, sibling_scores)]
        options = {"projective": True, "labelled": True, "check": check}
        distribution = fastparse.TreeDistribution(inputs[0], lengths, siblings=inputs[1], **options)
        other = fastparse.TreeDistribution(scores / 2, lengths, siblings=-sibling_scores, **options)
        total = distribution.entropy() + distribution.kl(other)
        total = total - distribution.log_prob(distribution.argmax)
        gradients = torch.autograd.grad(total.sum(), inputs)
        return [total, *gradients, *distribution.argmax, other.marginals]

    torch.manual_seed(0)
    scores, sibling_scores = (torch.randn(3, 6, 6, size, dtype=torch.float64) for size in (4, 6))
    assert_matches_cpu(compute_results, gpu, scores, sibling_scores, [5, 2, 4], tolerance=1e-8)


def run_training_calls(arcs, sibling_scores, scores, lengths):
    options = {"check": False}
    results = [
        siblings.decode(arcs, sibling_scores, lengths, **options),
        siblings.sample(arcs, sibling_scores, lengths, seed=0, **options),
        search.sample(arcs, lengths, seed=0, **options),
        *fastparse.decode(scores, lengths, labelled=True, **options),
    ]
    inputs = [tensor.detach().requires_grad_() for tensor in (arcs, sibling_scores, scores)]
    loss = (
        siblings.log_partition(*inputs[:2], lengths, **options).sum()
        + siblings.marginals(*inputs[:2], lengths, **options)[1].square().sum()
        + fastparse.log_partition(inputs[2], lengths, labelled=True, **options).sum()
    )
    return [*results, *torch.autograd.grad(loss, inputs)]


def test_training_calls_do_not_copy_to_the_host(gpu, monkeypatch):
    inputs = [torch.randn(3, 6, 6, *shape, device=gpu) for shape in ((), (6,), (4,))]
    inputs += send_to_device(gpu, [5, 2, 4])
    distribution = fastparse.TreeDistribution(*inputs[2:], labelled=True, check=False)
    expected = [*run_training_calls(*inputs), *distribution.sample(2, seed=0)]
    for name in ("numpy", "tolist", "item", "cpu"):
        monkeypatch.setattr(torch.Tensor, name, None)
    results = [*run_training_calls(*inputs), *distribution.sample(2, seed=0)]
    monkeypatch.undo()
    assert all(map(torch.equal, results, expected))


@requires_cuda
@pytest.mark.parametrize("word_count", [40, 85])
def test_cuda_graph_capture(word_count):
    """A capture fails if any call synchronizes with the device."""
    size = word_count + 1
    inputs = [torch.randn(8, size, size, *shape, device="cuda") for shape in ((), (size,), (9,))]
    lengths = torch.randint(size, (8,), device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        run_training_calls(*inputs, lengths)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = run_training_calls(*inputs, lengths)
    for scores in inputs:
        scores.normal_()
    lengths.random_(size)
    graph.replay()
    assert all(map(torch.equal, captured, run_training_calls(*inputs, lengths)))


def assert_batch_matches_cpu(gpu, lengths, tree_options):
    """Sentences 1, 2 and 3 need the exact tier, need elimination, and are invalid."""
    random = np.random.default_rng(5)
    arcs, sibling_scores = make_padded_scores(random, lengths)
    arcs[1, 1:, 1:] -= 1e32
    arcs[2, [1, 2], [2, 1]] += 30
    arcs[3, 1, 0] = np.nan
    options = {"single_root": tree_options["single_root"], "check": False}

    def draw_samples(scores, length_tensor):
        # Beyond 41 words, the step limit of the walks differs from the CPU's.
        length_tensor = length_tensor if tree_options["projective"] else length_tensor.clamp(max=41)
        return [search.sample(scores, length_tensor, count=3, seed=4, check=False, **tree_options)]

    assert_matches_cpu(draw_samples, gpu, arcs, lengths)
    if tree_options["projective"]:
        assert_matches_cpu(
            lambda *x: run_sibling_kernels(*x, **options), gpu, arcs, sibling_scores, lengths
        )
    else:
        scores = make_labelled_scores(random, lengths, 11)
        assert_matches_cpu(run_label_kernels, gpu, scores, scores.flip(-1), lengths)


@pytest.mark.parametrize(
    ("block", "lengths"),
    [((2, 2, 8192), [7, 3, 4, 2, 0, 5, 1]), ((2, 4, 2048), [11, 3, 9, 2])],
    ids=["shared-memory", "global-memory"],
)
def test_multithreaded_blocks_match_cpu(block, lengths, tree_options, monkeypatch):
    """The emulator's threads run concurrently here, so the thread sanitizer checks the barriers."""
    emulate_gpu(monkeypatch, block)
    assert_batch_matches_cpu("cpu", lengths, tree_options)


@pytest.mark.parametrize(
    ("block", "word_count"),
    [((2, 2, 1024), 9), ((2, 32, 65536), 5)],
    ids=["two-blocks", "real-warps"],
)
def test_multithreaded_blocks_cooperate_on_one_sentence(
    block, word_count, single_root, monkeypatch
):
    """The only sentence that exceeds shared memory is assigned all of the emulator's blocks."""

    def compute_results(arcs, sibling_scores):
        samples = search.sample(arcs, count=2, seed=4, single_root=single_root)
        return [samples, *run_sibling_kernels(arcs, sibling_scores, single_root=single_root)]

    random = np.random.default_rng(6)
    arcs, sibling_scores = (random.standard_normal((word_count + 1,) * axes) for axes in (2, 3))
    arcs[[1, 2, 3, 4], [2, 1, 4, 3]] += 30
    emulate_gpu(monkeypatch, block)
    assert_matches_cpu(compute_results, "cpu", arcs, sibling_scores)


def test_every_path_through_a_launch_matches_cpu(gpu, tree_options):
    """Covers shared and global memory and all number types, and is short enough to sanitize."""
    assert_batch_matches_cpu(gpu, [85 if gpu == "cuda" else 26, 6, 9, 3, 0, 18], tree_options)


@requires_cuda
def test_cuda_size_classes_of_a_large_batch_match_cpu(tree_options):
    lengths = [47, 5, 5, 5, *np.random.default_rng(0).integers(0, 36, 420)]
    assert_batch_matches_cpu("cuda", lengths, tree_options)

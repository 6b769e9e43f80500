"""GPU-specific behaviour of the kernels, and their agreement with the CPU."""

import pickle

import numpy as np
import pytest

import fastparse
from fastparse.arrays import backends, conversion, devices
from fastparse.example import generate
from tests.support import hard_inputs
from tests.support.gpus import GPUS, emulate_gpu
from tests.support.hard_inputs import make_scores
from tests.support.search_cases import parametrize_transforms

torch = pytest.importorskip("torch")
requires_cuda = pytest.mark.skipif("cuda" not in GPUS, reason="needs a GPU and a CUDA build")

SCORES, TAGS, _ = generate(200)
HEAD_FINAL_CONSTRAINTS = [
    fastparse.precedes_head("NOUN", 0.9),
    fastparse.precedes("NOUN", "ADP", 0.875, 0.125),
]
FUNCTIONS = [fastparse.decode, fastparse.log_partition, fastparse.marginals]


def send_to_device(matrices, gpu):
    return [torch.from_numpy(matrix).to(gpu) for matrix in matrices]


def assert_results_match(results, expected_results):
    """Heads must be equal, and real numbers equal to single precision."""
    for actual, expected in zip(results, expected_results, strict=True):
        actual, expected = conversion.to_numpy(actual), conversion.to_numpy(expected)
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=5e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@parametrize_transforms
def test_trees_match_cpu(gpu, transform, dtype, tree_options):
    random = np.random.default_rng(0)
    matrices = [
        make_scores(transform, word_count, random, dtype) for word_count in [*range(1, 26), 40, 70]
    ]
    options = {**tree_options, "check": False}
    assert_results_match(
        fastparse.decode(send_to_device(matrices, gpu), **options),
        fastparse.decode(matrices, **options),
    )


def test_tie_breaking_matches_cpu_if_greedy_heads_form_a_tree(gpu, tree_options):
    matrices = [(fastparse.marginals(scores * 9) > 0.1).astype(np.float32) for scores in SCORES]
    assert_results_match(
        fastparse.decode(send_to_device(matrices, gpu), **tree_options),
        fastparse.decode(matrices, **tree_options),
    )


@pytest.mark.parametrize(
    ("block", "lengths"),
    [
        ((4, 2, 8192), [3, 0, 4, 1, 2, 5, 3, 2] * 4 + [9, 16, 7, 2]),
        ((2, 4, 4096), [17, 2, 5, 12, 3, 1, 4, 6]),
        ((2, 2, 2048), [22]),
        ((1, 4, 65536), [3, 30, 2, 17, 5, 16, 1]),
        ((8, 32, 65536), [6]),
    ],
    ids=["four-warps", "global-memory", "two-blocks", "size-classes", "real-size"],
)
def test_multithreaded_blocks_match_cpu(block, lengths, tree_options, monkeypatch):
    """The emulator's threads run concurrently here, so the thread sanitizer checks the barriers."""
    random = np.random.default_rng(1)
    transforms = [
        hard_inputs.keep_scores,
        hard_inputs.round_scores,
        hard_inputs.add_dominant_cycle,
    ] * 20
    padded = np.zeros((len(lengths), max(lengths) + 1, max(lengths) + 1), np.float32)
    for scores, transform, word_count in zip(padded, transforms, lengths, strict=False):
        scores[: word_count + 1, : word_count + 1] = make_scores(transform, word_count, random)
    if len(lengths) > 1:
        padded[0, 1:, 1:] -= 1e32  # This requires the last precision fallback.
        padded[2, 1:, 2], padded[-1, 1, 0] = -np.inf, np.nan
    direction = torch.from_numpy(random.standard_normal(padded.shape, dtype=np.float32))

    def compute_results():
        scores, length_tensor = torch.tensor(padded, requires_grad=True), torch.tensor(lengths)
        actual = [
            function(scores, length_tensor, **tree_options, check=False) for function in FUNCTIONS
        ]
        if block[1] < 32:
            actual += torch.autograd.grad(actual[-1], scores, direction)
            actual.append(fastparse.marginals(scores, length_tensor, tree=False, check=False))
        return actual

    expected = compute_results()
    emulate_gpu(monkeypatch, block)
    assert_results_match(compute_results(), expected)


@pytest.mark.parametrize(
    "options", [{}, {"method": "pr", "tree_marginals": True}], ids=["lr", "pr"]
)
def test_solvers_with_multithreaded_blocks_match_cpu(options, monkeypatch):
    constraint = fastparse.precedes_head("NOUN", at_least=0.8)
    scores, tags = [matrix[:5, :5] for matrix in SCORES[:9]], [(row * 4)[:4] for row in TAGS[:9]]
    tags = [row[: len(matrix) - 1] for row, matrix in zip(tags, scores, strict=True)]
    expected = fastparse.constrained_decode(scores, constraint, tags=tags, **options)
    emulate_gpu(monkeypatch, (2, 2, 8192))
    result = fastparse.constrained_decode(
        send_to_device(scores, "cpu"), constraint, tags=tags, **options
    )
    assert result.passes > 2
    assert_results_match(result.heads, expected.heads)


@pytest.mark.parametrize("sentence_count", [200, 6])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": fastparse.Prior(0.6, 0.5, {fastparse.arcs("ADJ", "NOUN"): 1.0})},
        {"schedule": "paper"},
        {"method": "pr"},
        {"method": "pr", "schedule": "paper"},
        {"method": "pr", "tree_marginals": True},
        {"method": "pr", "mbr": True},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::fastparse.ConstraintWarning")
def test_solvers_match_cpu(gpu, options, sentence_count, projective):
    scores, tags = SCORES[:sentence_count], TAGS[:sentence_count]
    corpus = fastparse.ScoredCorpus(send_to_device(scores, gpu), tags=tags)
    assert corpus.batch.device
    options = {**options, "projective": projective}
    result = fastparse.constrained_decode(corpus, HEAD_FINAL_CONSTRAINTS, **options)
    expected = fastparse.constrained_decode(scores, HEAD_FINAL_CONSTRAINTS, tags=tags, **options)
    assert result.heads[0].device.type == gpu
    assert_results_match(result.heads, expected.heads)
    assert (result.ratios, result.converged) == (expected.ratios, expected.converged)
    assert result.gap == pytest.approx(expected.gap, abs=1e-6)
    assert_results_match(
        fastparse.decode(corpus, offsets=result.offsets),
        fastparse.decode(scores, tags=tags, offsets=result.offsets),
    )


def test_every_path_through_a_launch_matches_cpu(gpu, tree_options):
    """Covers each size class and precision tier, and is short enough for the sanitizers."""
    random = np.random.default_rng(3)
    lengths = [230, 110, 70, 50, 33, 25, 0, *random.integers(1, 7, 400 if gpu == "cuda" else 50)]
    matrices = [make_scores(hard_inputs.keep_scores, word_count, random) for word_count in lengths]
    matrices += [
        make_scores(transform, 9, random)
        for transform in (hard_inputs.scale_by_10000, hard_inputs.MASKS[5])
    ]
    for function in FUNCTIONS:
        expected = function(matrices, **tree_options)
        assert_results_match(function(send_to_device(matrices, gpu), **tree_options), expected)
        assert_results_match(
            function(send_to_device(matrices[1:], gpu), **tree_options, check=False), expected[1:]
        )
    corpus = fastparse.ScoredCorpus(send_to_device(SCORES, gpu), tags=TAGS)
    assert fastparse.constrained_decode(
        corpus, HEAD_FINAL_CONSTRAINTS, method="pr", tree_marginals=True, **tree_options
    ).converged


@pytest.mark.parametrize("function", FUNCTIONS)
def test_results_are_independent_of_the_batch(gpu, function, tree_options):
    random = np.random.default_rng(4)
    transforms = [hard_inputs.keep_scores, hard_inputs.round_scores, hard_inputs.scale_by_60] * 3
    lengths = [5, 16, 17, 28, 40, 45, 66, 110, 180]
    matrices = send_to_device(
        [make_scores(*case, random) for case in zip(transforms, lengths, strict=True)], gpu
    )
    short_matrices = matrices[:1] * (500 if gpu == "cuda" else 5)
    batched = function(matrices + short_matrices, **tree_options, check=False)
    for scores, actual in zip(matrices, batched, strict=False):
        assert torch.equal(actual, function(scores, **tree_options))


@pytest.mark.parametrize("deviation", [0.01, 3, 10, 30])
def test_float32_sums_match_float64_at_each_deviation(gpu, deviation, tree_options):
    random = np.random.default_rng(5)
    lengths = [10, 20, 24, 25, 30, 40, 60, 100]
    matrices = [
        deviation * make_scores(hard_inputs.keep_scores, word_count, random)
        for word_count in lengths
    ]
    float64_matrices = [scores.astype(np.float64) for scores in matrices]
    for function in FUNCTIONS[1:]:
        expected = [
            result.astype(np.float32) for result in function(float64_matrices, **tree_options)
        ]
        assert_results_match(function(send_to_device(matrices, gpu), **tree_options), expected)


def test_mbr_decoding_of_a_padded_batch_satisfies_constraints(gpu):
    width = max(map(len, SCORES))
    [padded] = send_to_device(
        [np.stack([np.pad(matrix, (0, width - len(matrix))) for matrix in SCORES])], gpu
    )
    lengths = torch.tensor(list(map(len, TAGS)), device=gpu)
    result = fastparse.constrained_decode(
        padded, HEAD_FINAL_CONSTRAINTS, lengths, tags=TAGS, mbr=True
    )
    assert result.satisfied
    assert ((result.heads >= 0).sum(dim=1) == lengths).all()
    assert fastparse.count_ratios(HEAD_FINAL_CONSTRAINTS, result.heads, tags=TAGS) == result.ratios


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_device_lengths_are_read_and_validated(gpu, function, dtype):
    scores = torch.randn(9, 12, 24, generator=torch.manual_seed(0)).to(gpu, dtype)[:, :, ::2].mT
    lengths = torch.tensor([11, 0, 1, 5, 11, 7, 3, 2, 9], dtype=torch.int32, device=gpu)
    expected = function(scores.float().numpy(force=True), lengths.tolist())
    assert_results_match(function(scores, lengths), expected)
    assert_results_match(function(scores, list(lengths)), expected)
    for length, message in ((12, "is 12 but its matrix holds only 11"), (-1, "is negative")):
        lengths[4] = length
        with pytest.raises(ValueError, match=f"sentence 4: its length {message}"):
            function(scores, lengths)
    expected[4] = -1 if function is fastparse.decode else np.nan
    assert_results_match(function(scores, lengths, check=False), expected)
    scores[3, 2, 4] = np.inf
    with pytest.raises(ValueError, match=r"sentence 3: the score of word 2 with head 4 is \+inf"):
        function(scores, lengths)


def test_integers_and_mixed_dtypes_are_converted_to_float64(gpu):
    matrices = [SCORES[0].astype(np.int32), SCORES[1]]
    assert_results_match(
        fastparse.marginals(send_to_device(matrices, gpu)), fastparse.marginals(matrices)
    )
    with pytest.raises(TypeError, match="real numbers"):
        fastparse.decode(torch.zeros(2, 2, dtype=torch.complex64, device=gpu))


def test_corpus_keeps_the_device_of_its_first_batch(gpu):
    gpu_corpus, host_corpus = (
        fastparse.ScoredCorpus(send_to_device(SCORES[:1], gpu)[0].bfloat16()),
        fastparse.ScoredCorpus(SCORES[0]),
    )
    for corpus in (gpu_corpus, host_corpus):
        corpus.extend(SCORES[1].astype(np.float64))
        corpus.extend(send_to_device(SCORES[2:4], gpu))
        copy = pickle.loads(pickle.dumps(corpus))
        assert bool(copy.batch.device) == (corpus is gpu_corpus)
        assert_results_match(copy[1:], [matrix.astype(np.float64) for matrix in SCORES[1:4]])


def test_gpu_dlpack_arrays_return_results_in_their_library(gpu, monkeypatch):
    class DlpackArray:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    monkeypatch.setattr(backends, "DLPACK_CUDA", torch.empty(1, device=gpu).__dlpack_device__()[0])
    monkeypatch.setitem(globals(), "from_dlpack", DlpackArray)
    monkeypatch.setitem(globals(), "asarray", None)
    monkeypatch.setattr(
        DlpackArray,
        "__array_namespace__",
        lambda self: pytest.importorskip(__name__),
        raising=False,
    )
    heads = fastparse.decode(DlpackArray(send_to_device(SCORES[:1], gpu)[0]))
    assert isinstance(heads, DlpackArray)
    monkeypatch.undo()
    assert_results_match([torch.from_dlpack(heads)], fastparse.decode(SCORES[:1]))


def test_build_without_gpu_kernels_warns_once(monkeypatch):
    class CudaTensorStub:
        is_cuda = True

    monkeypatch.setattr(fastparse._core, "CUDA_VERSION", None)
    devices._warn_missing_kernels.cache_clear()
    with pytest.warns(RuntimeWarning, match="FASTPARSE_CUDA=ON") as warning_records:
        assert (
            devices.get_kernel_device(CudaTensorStub())
            is devices.get_kernel_device(CudaTensorStub())
            is None
        )
    assert len(warning_records) == 1


@requires_cuda
@pytest.mark.parametrize("function", FUNCTIONS)
def test_cuda_graph_capture(function, projective):
    scores, lengths = (
        torch.randn(32, 41, 41, device="cuda"),
        torch.randint(41, (32,), device="cuda"),
    )
    function(scores, lengths, projective=projective)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = function(scores, lengths, projective=projective, check=False)
    scores.normal_()
    lengths.random_(41)
    graph.replay()
    assert torch.equal(captured, function(scores, lengths, projective=projective))


@requires_cuda
@pytest.mark.parametrize("function", FUNCTIONS)
def test_cuda_graph_capture_with_size_classes_and_long_sentences(function, projective):
    scores = torch.randn(500, 261, 261, device="cuda")
    lengths = torch.randint(60, (500,), device="cuda")
    function(scores, lengths, projective=projective)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = function(scores, lengths, projective=projective, check=False)
    for long_sentence_count in (3, 0, 200):
        lengths.random_(60)[:long_sentence_count].random_(100, 261)
        graph.replay()
        assert torch.equal(captured, function(scores, lengths, projective=projective))


@requires_cuda
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("check", [True, False])
def test_cuda_scratch_memory_is_proportional_to_the_batch(function, projective, check):
    scores = torch.randn(64, 41, 41, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    result = function(scores, projective=projective, check=check)
    scratch_bytes = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert len(result) == len(scores)
    assert 0 < scratch_bytes <= (1024 if check else 1.1 * scores.nbytes)


@requires_cuda
def test_cuda_kernels_are_queued_on_the_current_stream():
    scores = torch.randn(64, 31, 31, device="cuda")
    expected, delayed_scores = fastparse.decode(scores, check=False), torch.zeros_like(scores)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        heads = fastparse.decode(delayed_scores.copy_(scores), check=False)
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(heads, expected)


@requires_cuda
def test_cuda_large_batch_with_one_long_sentence_matches_cpu(tree_options):
    random = np.random.default_rng(2)
    lengths = [1200, *random.integers(0, 90, 5000)]
    matrices = [make_scores(hard_inputs.keep_scores, word_count, random) for word_count in lengths]
    for function in FUNCTIONS:
        assert_results_match(
            function(send_to_device(matrices, "cuda"), **tree_options),
            function(matrices, **tree_options),
        )

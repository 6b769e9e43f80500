"""Max-marginals, against enumeration and against decoding with one arc fixed."""

import math
import signal

import numpy as np
import pytest
import torch

import fastparse
from fastparse import runtime
from fastparse.arrays.options import resolve_tree_options
from fastparse.inference.max_marginals import compute_max_marginals
from tests.support import hard_inputs
from tests.support.enumeration import enumerate_trees
from tests.support.hard_inputs import HARD_INPUT_TRANSFORMS, make_scores


@pytest.fixture(
    params=[(False, True), (False, False), (True, True), (True, False)],
    ids=["spanning", "spanning-many-roots", "projective", "projective-many-roots"],
)
def options(request):
    return resolve_tree_options(*request.param)


def enumerate_max_marginals(scores, options):
    """Each tree's score is rounded once, to float64."""
    trees = enumerate_trees(len(scores) - 1, options.projective, options.single_root)
    words = np.arange(1, len(scores))
    tree_scores = [math.fsum(arcs) for arcs in scores[words, trees[:, 1:]].tolist()]
    expected = np.full(scores.shape, -np.inf)
    for word in words:
        np.maximum.at(expected[word], trees[:, word], tree_scores)
    return expected


def decode_with_arc(scores, options, word, head):
    """Return the score of the best tree in which `word` has `head`, or -inf."""
    fixed = scores.astype(np.float64)
    fixed[word, np.arange(len(scores)) != head] = -np.inf
    heads = fastparse.decode(
        fixed, projective=options.projective, single_root=options.single_root, check=False
    )
    return -np.inf if heads[word] < 0 else math.fsum(fixed[np.arange(1, len(scores)), heads[1:]])


def assert_close(actual, expected, dtype):
    rtol, atol = (1e-12, 1e-9) if dtype == np.float64 else (2e-6, 1e-4)
    with np.errstate(over="ignore"):  # Two masks of `finfo.min` round to -inf.
        expected = np.asarray(expected).astype(actual.dtype)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def pad_matrices(matrices, padding=0):
    width = max(map(len, matrices)) + padding
    scores = np.full((len(matrices), width, width), np.nan, matrices[0].dtype)
    for padded, matrix in zip(scores, matrices, strict=True):
        padded[: len(matrix), : len(matrix)] = matrix
    return scores, [len(matrix) - 1 for matrix in matrices]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_sentences_match_enumeration(options, dtype):
    random = np.random.default_rng(0)
    for transform in HARD_INPUT_TRANSFORMS:
        matrices = [make_scores(transform, n, random, dtype) for n in (1, 2, 3, 3, 4, 4, 4, 5, 5)]
        results = compute_max_marginals(*pad_matrices(matrices), options, check=False)
        for matrix, result in zip(matrices, results, strict=True):
            expected = enumerate_max_marginals(matrix, options)
            if expected.max() == -np.inf:
                assert np.isnan(result).all()
            else:
                padding = 0, len(result) - len(matrix)
                assert_close(result, np.pad(expected, padding, constant_values=-np.inf), dtype)


@pytest.mark.parametrize(
    ("word_count", "transforms"),
    [
        (11, HARD_INPUT_TRANSFORMS),
        (23, HARD_INPUT_TRANSFORMS),
        (70, HARD_INPUT_TRANSFORMS[:9]),
        (261, HARD_INPUT_TRANSFORMS[:1]),
    ],
)
def test_long_sentences_match_decoding_with_a_fixed_arc(options, word_count, transforms):
    random = np.random.default_rng(1)
    for transform in transforms:
        scores = make_scores(transform, word_count, random)
        result = np.nan_to_num(
            compute_max_marginals(scores, None, options, check=False), nan=-np.inf, neginf=-np.inf
        )
        for word in random.integers(1, word_count + 1, 6):
            for head in {0, *random.integers(word_count + 1, size=2)} - {word}:
                expected = decode_with_arc(scores, options, word, head)
                assert_close(result[word, head], expected, np.float32)


@pytest.mark.parametrize("mask", [-np.inf, -1e4, -1e9, -1e32, np.finfo(np.float64).min])
def test_a_cycle_that_only_root_can_enter(options, mask):
    scores = np.random.default_rng(2).standard_normal((6, 6))
    scores[2:4, [1, 4, 5]] = mask
    with np.errstate(over="ignore"):
        scores[2, [1, 4, 5]] = -np.inf  # No tree then has two masks, whose sum could overflow.
        expected = enumerate_max_marginals(scores, options)
    assert_close(compute_max_marginals(scores, None, options), expected, np.float64)


@pytest.mark.parametrize("bonus", [1e4, 1e9, 1e32])
def test_a_large_score_does_not_round_the_trees_without_it(options, bonus):
    scores = np.random.default_rng(3).standard_normal((6, 6), dtype=np.float32)
    scores[2, 4] = bonus
    expected = enumerate_max_marginals(scores, options)
    assert_close(compute_max_marginals(scores, None, options), expected, np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_do_not_depend_on_batch_threads_or_instruction_set(options, dtype):
    random = np.random.default_rng(4)
    transforms = [hard_inputs.keep_scores, hard_inputs.add_nested_cycles, hard_inputs.MASKS[2]]
    matrices = [make_scores(t, n, random, dtype) for t in transforms for n in [*range(1, 41), 67]]
    expected = [compute_max_marginals(matrix, None, options) for matrix in matrices]
    for index, name in enumerate(fastparse.build_info()["instruction_sets"]):
        runtime.set_instruction_set(name)
        fastparse.set_num_threads(1 + index)
        results = compute_max_marginals(*pad_matrices(matrices, padding=2), options)
        for result, matrix in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result[: len(matrix), : len(matrix)], matrix)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tensors_of_any_dtype_and_strides(options, dtype):
    generator = torch.Generator().manual_seed(5)
    scores = torch.randn(3, 12, 6, generator=generator).to(dtype)[:, ::2].mT.requires_grad_()
    result = compute_max_marginals(scores, torch.tensor([5, 0, 5]), options)
    assert result.dtype == torch.promote_types(dtype, torch.float32)
    assert not result.requires_grad
    assert result[1].isneginf().all()
    expected = enumerate_max_marginals(scores[2].detach().double().numpy(), options)
    assert_close(result[2].numpy(), expected, np.float32)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, r"\+inf"), (-np.inf, "")])
def test_an_invalid_sentence_fails_as_in_decode(options, value, message):
    scores = np.zeros((3, 5, 5), np.float32)
    scores[1, 2:4] = value
    if value == -np.inf:
        scores[1, 2, 3] = scores[1, 3, 2] = 0
    with pytest.raises(ValueError, match=f"sentence 1: .*{message}") as expected:
        fastparse.decode(scores, projective=options.projective, single_root=options.single_root)
    with pytest.raises(ValueError, match="sentence 1: ") as actual:
        compute_max_marginals(scores, None, options)
    assert str(actual.value) == str(expected.value)
    result = compute_max_marginals(scores, None, options, check=False)
    assert np.isnan(result[1]).all()
    assert not np.isnan(result[::2]).any()


def test_vmap_and_compile_match_the_batched_call():
    options = resolve_tree_options()
    scores = torch.randn(2, 3, 6, 6, generator=torch.Generator().manual_seed(6))
    lengths = torch.tensor([5, 2, 4])

    def compute(scores, lengths):
        return compute_max_marginals(scores, lengths, options)

    expected = torch.stack([compute(batch, lengths) for batch in scores])
    assert torch.equal(torch.vmap(compute, (0, None))(scores, lengths), expected)
    assert torch.equal(torch.vmap(compute)(scores[0], lengths), expected[0])
    compiled = torch.compile(compute, fullgraph=True, backend="aot_eager", dynamic=True)
    assert torch.equal(compiled(scores[0].requires_grad_(), lengths), expected[0])


@pytest.mark.parametrize("projective", [False, True])
def test_a_signal_interrupts_a_long_sentence(projective):
    scores = np.zeros((2, 3001, 3001), np.float32)
    scores[1, 1, 0] = np.nan  # A call that is not interrupted raises ValueError at its end.
    fastparse.set_num_threads(1)
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.15)
        with pytest.raises(KeyboardInterrupt) as interrupt:
            compute_max_marginals(scores, [3000, 1], resolve_tree_options(projective))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert interrupt.value.__context__ is None

"""The accepted forms, dtypes and strides of scores, and the errors for invalid ones."""

import subprocess
import sys

import numpy as np
import pytest

import fastparse

FUNCTIONS = [fastparse.decode, fastparse.log_partition, fastparse.marginals]
LENGTHS = [21, 0, 1, 16, 35]


@pytest.fixture(params=FUNCTIONS, ids=lambda function: function.__name__)
def function(request):
    return request.param


@pytest.fixture
def batch():
    """Every score is exact in float16 and bfloat16."""
    return (np.random.default_rng(0).integers(-100, 100, (5, 36, 36)) / 16).astype(np.float32)


@pytest.mark.usefixtures("device")
def test_results_have_documented_shapes_dtypes_and_padding(batch):
    heads, marginals = fastparse.decode(batch, LENGTHS), fastparse.marginals(batch, LENGTHS)
    assert (heads.dtype, heads.shape, marginals.shape) == (np.int64, (5, 36), batch.shape)
    for word_count, row, matrix in zip(LENGTHS, heads, marginals, strict=True):
        assert (row[1 : word_count + 1] >= 0).all()
        assert [row[0], *row[word_count + 1 :]] == [-1] * (36 - word_count)
        assert matrix[1 : word_count + 1, : word_count + 1].sum() == pytest.approx(word_count)
        for unused in (matrix[0], matrix[word_count + 1 :], matrix[:, word_count + 1 :]):
            assert not unused.any()
        assert not matrix.diagonal().any()
    assert fastparse.log_partition(batch, LENGTHS)[1:3].tolist() == [0, batch[2, 1, 0]]
    assert fastparse.log_partition(batch[0]).shape == ()
    assert np.array_equal(fastparse.decode(batch[0], 21), heads[0])


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_results_do_not_depend_on_strides(function, batch, dtype, projective):
    scores = batch.astype(dtype)
    expected = function(scores, LENGTHS, projective=projective)
    unaligned = np.frombuffer(b"\0" + scores.tobytes(), dtype, offset=1).reshape(scores.shape)
    for view in (
        np.asfortranarray(scores),
        scores.transpose(0, 2, 1).copy().transpose(0, 2, 1),
        scores[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
        scores[:, ::-1].copy()[:, ::-1],
        scores.repeat(2, axis=2)[:, :, ::2],
        unaligned,
    ):
        assert np.array_equal(function(view, LENGTHS, projective=projective), expected)
    repeated = np.broadcast_to(scores[0, 0], (36, 36))
    assert np.array_equal(function(repeated), function(repeated.copy()))


@pytest.mark.usefixtures("backend")
def test_float16_scores_return_float32_results(function, batch):
    batch[:, 3, 2], batch[:, 4, 2], batch[:, 5, 2] = -np.inf, -65504, 2**-20
    expected, result = function(batch, LENGTHS), function(batch.astype(np.float16), LENGTHS)
    assert result.dtype == expected.dtype
    assert np.array_equal(result, expected)


def test_other_real_dtypes_are_read_as_float64(function, batch):
    integers = (batch[0] * 16).astype(np.float64)
    for scores in (integers.astype(np.int32), integers.astype(">f4"), integers.tolist()):
        assert np.array_equal(function(scores), function(integers))
    for result in function((integers.astype(np.float32), integers.astype(np.int64))):
        assert np.array_equal(result, function(integers))


@pytest.mark.parametrize("padding_value", [np.nan, np.inf, 1e38])
@pytest.mark.usefixtures("device")
def test_unused_cells_are_ignored_and_not_modified(function, batch, padding_value, tree_options):
    expected = function(batch, LENGTHS, **tree_options)
    for word_count, scores in zip(LENGTHS, batch, strict=True):
        scores[0] = scores[word_count + 1 :] = scores[:, word_count + 1 :] = padding_value
        np.fill_diagonal(scores, padding_value)
    original_bytes = batch.tobytes()
    batch.flags.writeable = False
    assert np.array_equal(function(batch, LENGTHS, **tree_options), expected)
    assert batch.tobytes() == original_bytes


@pytest.mark.usefixtures("device")
def test_empty_batches_return_empty_results(function):
    assert len(function([])) == len(function(fastparse.ScoredCorpus())) == 0
    assert len(function(np.zeros((0, 4, 4)), [])) == 0


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, r"\+inf")])
@pytest.mark.parametrize("head", [0, 1, 16])
def test_invalid_score_error_names_the_cell(function, batch, projective, dtype, value, name, head):
    batch[3, 7, head] = batch[4, 2, 1] = value
    with pytest.raises(
        ValueError, match=f"sentence 3: the score of word 7 with head {head} is {name}"
    ):
        function(batch.astype(dtype), LENGTHS, projective=projective)


@pytest.mark.usefixtures("device")
def test_sentence_without_a_tree_raises_with_the_reason(function):
    scores = np.zeros((2, 4, 4))
    scores[1, 2] = -np.inf
    with pytest.raises(ValueError, match=r"sentence 1: .* every head of word 2 scores -inf"):
        function(scores)
    scores = np.full((4, 4), -np.inf)
    scores[[1, 2, 3], [3, 0, 2]] = 0
    with pytest.raises(ValueError, match="every projective tree with a single root"):
        function(scores, projective=True)


@pytest.mark.parametrize(
    ("scores", "lengths", "message"),
    [
        (np.zeros((2, 4, 4)), [3, 4], "sentence 1: its length is 4 but its matrix holds only 3"),
        (np.zeros((2, 4, 4)), [-1, 2], "sentence 0: its length is negative"),
        (np.zeros((2, 4, 4)), [1], "1 lengths for 2 sentences"),
        (np.zeros((2, 4, 4)), [1.5, 2], "one integer per sentence"),
        (np.zeros((2, 4, 4)), np.ones((2, 4), bool), "one integer per sentence"),
        (np.zeros((2, 4, 4)), [["A"], ["A", "B"]], "tags are passed as tags="),
        (np.zeros((3, 4)), None, "square"),
        (np.zeros((0, 0)), None, "ROOT"),
        (np.zeros(4), None, "not 1 axes"),
        (np.zeros((2, 4, 4, 4)), None, "not 4 axes"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], None, "sentence 1: scores must be square"),
        ([np.zeros((1, 2, 2))], None, "sentence 0: .* not 3 axes"),
        (np.broadcast_to(np.float32(0), (4098, 4098)), None, "4097 words, and the limit is 4096"),
    ],
)
@pytest.mark.usefixtures("device")
def test_invalid_shapes_and_lengths_raise(function, scores, lengths, message):
    with pytest.raises(ValueError, match=message):
        function(scores, lengths)


@pytest.mark.parametrize("scores", [None, "scores", np.zeros((2, 2), complex), np.ma.zeros((2, 2))])
def test_invalid_types_raise(function, scores):
    with pytest.raises(TypeError, match="scores"):
        function(scores)


def test_projective_independent_heads_raise():
    with pytest.raises(ValueError, match="cannot be projective"):
        fastparse.marginals(np.zeros((2, 2)), tree=False, projective=True)


@pytest.mark.usefixtures("backend")
def test_unchecked_calls_mark_invalid_sentences(function, batch, tree_options):
    expected = function(batch, LENGTHS, **tree_options)
    batch[0, 3, 2], batch[3, 5] = np.nan, -np.inf
    expected[[0, 3]] = -1 if function is fastparse.decode else np.nan
    np.testing.assert_array_equal(function(batch, LENGTHS, check=False, **tree_options), expected)


def test_dlpack_array_is_accepted(function, batch):
    class DLPackArray:
        __dlpack__ = staticmethod(batch.__dlpack__)
        __dlpack_device__ = staticmethod(batch.__dlpack_device__)

    assert np.array_equal(function(DLPackArray(), LENGTHS), function(batch, LENGTHS))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_tensor_scores_return_tensors(function, batch, dtype):
    torch = pytest.importorskip("torch")
    scores = torch.tensor(batch.transpose(0, 2, 1).copy(), dtype=getattr(torch, dtype)).mT
    expected = torch.from_numpy(function(batch, LENGTHS))
    assert torch.equal(function(scores, torch.tensor(LENGTHS)), expected)
    scores.requires_grad_()
    for input_scores in (list(scores), fastparse.ScoredCorpus(scores)):
        for result, matrix in zip(function(input_scores), batch, strict=True):
            assert torch.equal(result, torch.from_numpy(function(matrix)))


def test_import_loads_neither_torch_nor_scipy():
    code = "import fastparse, sys; sys.exit(bool({'torch', 'scipy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

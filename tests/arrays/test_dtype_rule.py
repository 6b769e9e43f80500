"""All entry points apply one dtype rule."""

import numpy as np
import pytest

import fastparse
from fastparse import search, siblings

torch = pytest.importorskip("torch")

SCORES = np.random.default_rng(0).integers(-4, 5, (4, 4))  # Exact in every dtype.
# Each call maps one matrix to a scalar.
CALLS = {
    "log_partition": fastparse.log_partition,
    "labelled": lambda scores: fastparse.log_partition(scores[..., None], labelled=True),
    "distribution": lambda scores: fastparse.TreeDistribution(scores).log_partition,
    "topk": lambda scores: search.topk(scores, k=1)[1][0],
    "siblings": lambda scores: siblings.log_partition(scores, scores[..., None][..., [0] * 4]),
    "loss": lambda scores: fastparse.compute_crf_loss(scores, [-1, 0, 1, 2]),
}
for_each_call = pytest.mark.parametrize("name", CALLS)


def assert_matches_float64(name, result, itemsize):
    assert result.dtype.itemsize == itemsize
    assert result.item() == pytest.approx(CALLS[name](SCORES.astype(np.float64)).item(), rel=1e-5)


@for_each_call
@pytest.mark.parametrize(
    ("dtype", "itemsize"), [("f2", 4), ("f4", 4), ("f8", 8), (">f4", 8), ("i1", 8), ("g", 8)]
)
def test_numpy_dtype_determines_result_dtype(name, dtype, itemsize):
    assert_matches_float64(name, CALLS[name](SCORES.astype(dtype)), itemsize)


@for_each_call
@pytest.mark.parametrize(
    ("dtype", "itemsize"),
    [("float16", 4), ("bfloat16", 4), ("float64", 8), ("int32", 8), ("float8_e4m3fn", 8)],
)
def test_torch_dtype_determines_result_dtype(name, dtype, itemsize, torch_device):
    scores = torch.tensor(SCORES, device=torch_device).to(getattr(torch, dtype))
    assert_matches_float64(name, CALLS[name](scores), itemsize)


@for_each_call
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_complex_scores_are_rejected(name, convert):
    with pytest.raises(TypeError, match=r"scores must be real numbers, got .*complex128"):
        CALLS[name](convert(SCORES.astype(complex)))

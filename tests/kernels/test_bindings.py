"""Argument validation in `_core`."""

import numpy as np
import pytest

from fastparse import _core
from fastparse.arrays import devices
from fastparse.arrays.options import Structure, TreeOptions
from fastparse.arrays.score_batch import can_read_lengths_on_device

SCORES = np.zeros((3, 3))


@pytest.mark.parametrize(
    "call",
    [
        _core.decode_trees,
        _core.decode_k_best_trees,
        lambda *args: _core.sample_trees(*args, sample_count=1, seed=0),
        lambda *args: _core.compute_crf_loss(*args, np.array([-1, 0, 1])),
    ],
)
def test_tree_kernels_reject_independent_heads(call):
    with pytest.raises(ValueError, match="got INDEPENDENT"):
        call(_core.make_batch(SCORES), TreeOptions(Structure.INDEPENDENT))


def test_invalid_options_are_rejected():
    batch = _core.make_batch(SCORES)
    with pytest.raises(ValueError, match=r"options\.structure must be 0, 1 or 2, got 3"):
        _core.sum_trees(batch, (3, True))
    with pytest.raises(ValueError, match="must be PROJECTIVE with sibling_scores"):
        _core.sum_sibling_trees(batch, TreeOptions(), np.zeros((3, 3, 3)))
    for options in None, (0,), (0.0, True), [0, True]:
        with pytest.raises(TypeError):
            _core.sum_trees(batch, options)


@pytest.mark.parametrize("shape", [(4,), (4, 4), (2, 4, 4), (2, 2, 4, 4), (2, 4098, 4098)])
def test_make_device_batch_matches_tracing_predicate(gpu, shape):
    """Traced tensors have no storage, so Python repeats the conditions for them."""
    torch = pytest.importorskip("torch")
    scores = torch.zeros((), device=gpu).expand(shape)
    device = devices.get_kernel_device(scores)
    dtypes = torch.int64, torch.int8, torch.uint8, torch.uint16, torch.bool, torch.float64
    tensors = [
        torch.ones(size, dtype=dtype, device=gpu)
        for size in ((), (2,), (3,), (1, 2))
        for dtype in dtypes
    ]
    for lengths in None, [1, 1], torch.ones(2, dtype=torch.int64), *tensors:
        batch = _core.make_device_batch(scores, lengths, device)
        assert (batch is not None) == can_read_lengths_on_device(scores, lengths)


def test_keyword_arguments_follow_python_rules():
    batch, options = _core.make_batch(SCORES * np.nan), TreeOptions()
    uninterned_name = "CHECK".lower()
    for keywords in {"check": False}, {uninterned_name: False}:
        assert _core.decode_trees(batch, options, **keywords).tolist() == [-1] * 3
    assert _core.decode_trees(check=False, options=options, batch=batch).tolist() == [-1] * 3
    for arguments, keywords in (
        ((batch, options, False), {}),
        ((batch,), {"check": False}),
        ((batch, options), {"unknown": False}),
        ((batch, options), {"options": options}),
    ):
        with pytest.raises(TypeError, match="decode_trees"):
            _core.decode_trees(*arguments, **keywords)

"""Inputs that the zero-copy paths must detect and pass to the general ones."""

import numpy as np
import pytest

import fastparse
from fastparse.compat import allennlp, stanza, ufal

torch = pytest.importorskip("torch")


def test_list_may_mix_a_tensor_with_other_matrix_types():
    scores = torch.randn(6, 6)
    negated = torch.complex(scores, -scores).conj().imag
    for other in negated, scores.numpy(), scores.double(), scores.tolist(), scores.T.contiguous().T:
        first, second = fastparse.decode([scores, other])
        assert torch.equal(first, second)
    assert negated.is_neg()


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_restricting_a_list_of_tensors_matches_unbatched_calls(dtype, requires_grad):
    scores, fixed = (torch.randn(4, 4) * 9).to(dtype), torch.tensor([-1, 2, -1, 0])
    forbidden = np.eye(4, k=1, dtype=bool)
    matrices = [scores, scores.T, scores.float().clone().requires_grad_(requires_grad)]
    results = fastparse.restrict(matrices, fixed=[fixed] * 3, forbidden=[forbidden] * 3)
    for matrix, actual in zip(matrices, results, strict=True):
        expected = fastparse.restrict(matrix, fixed=fixed, forbidden=forbidden)
        torch.testing.assert_close(actual, expected)
        assert actual.requires_grad == matrix.requires_grad


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("function", [fastparse.log_partition, fastparse.marginals])
class TestTracingTensors:
    @pytest.mark.filterwarnings("ignore:Accessing the data pointer")
    def test_fake_tensors_are_not_read(self, function, labelled):
        from torch._subclasses import FakeTensorMode

        scores = torch.randn(2, 4, 4, *[3] * labelled)
        with FakeTensorMode() as mode:
            fake_scores = mode.from_tensor(scores)
            shape = function(fake_scores, labelled=labelled).shape
        assert shape == function(scores, labelled=labelled).shape
        with pytest.raises(TypeError, match="no data"):
            function(fake_scores, labelled=labelled)

    def test_results_are_not_traced_as_constants(self, function, labelled):
        from torch.fx.experimental.proxy_tensor import make_fx

        first, second = torch.randn(2, 2, 4, 4, *[3] * labelled)
        traced = make_fx(lambda scores: function(scores, labelled=labelled))(first)
        torch.testing.assert_close(traced(second), function(second, labelled=labelled))


@pytest.mark.parametrize(
    "decode",
    [
        stanza.chuliu_edmonds_one_root,
        ufal.chu_liu_edmonds,
        lambda scores: allennlp.decode_mst(scores, 3, has_labels=False),
    ],
)
def test_adapters_reject_masked_arrays(decode):
    with pytest.raises(TypeError, match=r"masked array.*filled"):
        decode(np.ma.masked_greater(np.eye(3)[::-1], 0))

"""Masked arrays and arrays that implement only DLPack, at every entry point."""

import numpy as np
import pytest

import fastparse
from fastparse import search, siblings
from fastparse.compat import allennlp, stanza, ufal

torch = pytest.importorskip("torch")

SCORES = np.random.default_rng(0).standard_normal((4, 4))
HEADS = np.array([-1, 2, 0, 2])


def add_labels(scores):
    return np.stack([scores, -scores], -1)


# Each call takes a function that wraps an array.
MATRIX_CALLS = {
    "decode": lambda wrap: fastparse.decode(wrap(SCORES)),
    "marginals": lambda wrap: fastparse.marginals(wrap(SCORES)),
    "loss": lambda wrap: fastparse.compute_crf_loss(wrap(SCORES), HEADS),
    "labelled": lambda wrap: fastparse.marginals(wrap(add_labels(SCORES)), labelled=True),
    "restrict": lambda wrap: fastparse.restrict(wrap(SCORES), fixed=HEADS),
    "corpus": lambda wrap: fastparse.ScoredCorpus(wrap(SCORES))[0],
    "packed": lambda wrap: fastparse.ScoredCorpus.from_packed(wrap(SCORES.ravel()), [3])[0],
    "distribution": lambda wrap: fastparse.TreeDistribution(wrap(SCORES)).marginals,
    "topk": lambda wrap: search.topk(wrap(SCORES), k=2)[0],
    "siblings": lambda wrap: siblings.decode(SCORES, wrap(np.zeros((4, 4, 4)))),
    "stanza": lambda wrap: stanza.chuliu_edmonds_one_root(wrap(SCORES)),
    "ufal": lambda wrap: ufal.chu_liu_edmonds(wrap(SCORES))[0],
    "allennlp": lambda wrap: allennlp.decode_mst(wrap(SCORES), 4, has_labels=False)[0],
}
LIST_CALLS = {
    "list": lambda wrap: fastparse.decode([wrap(SCORES), wrap(SCORES[:3, :3])]),
    "mixed list": lambda wrap: fastparse.decode([SCORES.astype(int), wrap(SCORES)]),
    "sum list": lambda wrap: fastparse.log_partition([wrap(SCORES), wrap(SCORES[:3, :3])]),
    "loss list": lambda wrap: fastparse.compute_crf_loss([wrap(SCORES)], [HEADS]),
    "labelled list": lambda wrap: fastparse.decode([wrap(add_labels(SCORES))], labelled=True),
    "labelled sum list": lambda wrap: fastparse.marginals(
        [wrap(add_labels(SCORES))], labelled=True
    ),
    "labelled loss list": lambda wrap: fastparse.compute_crf_loss(
        [wrap(add_labels(SCORES))], [HEADS], labels=[HEADS % 2]
    ),
    "unique list": lambda wrap: fastparse.decode_unique([wrap(add_labels(SCORES))], unique=[0]),
    "restrict list": lambda wrap: fastparse.restrict([wrap(SCORES)], fixed=[HEADS]),
    "corpus list": lambda wrap: fastparse.ScoredCorpus([wrap(SCORES)])[0],
    "distribution list": lambda wrap: fastparse.TreeDistribution([wrap(SCORES)]).marginals,
}
ARGUMENT_CALLS = {
    "lengths": lambda wrap: fastparse.decode(SCORES[None], wrap(np.array([2]))),
    "heads": lambda wrap: fastparse.compute_crf_loss(SCORES, wrap(HEADS)),
    "heads list": lambda wrap: fastparse.compute_crf_loss([SCORES], [wrap(HEADS)]),
    "log_prob": lambda wrap: fastparse.TreeDistribution(SCORES).log_prob(wrap(HEADS)),
    "fixed": lambda wrap: fastparse.restrict(SCORES, fixed=wrap(HEADS)),
    "forbidden": lambda wrap: fastparse.restrict(SCORES, forbidden=wrap(SCORES > 1)),
}
CALLS = MATRIX_CALLS | LIST_CALLS | ARGUMENT_CALLS


class ReadOnlyProducer:
    def __init__(self, array):
        self.array = array[::-1].copy()[::-1]
        self.array.flags.writeable = False

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class UnversionedProducer(ReadOnlyProducer):
    def __dlpack__(self, stream=None):
        return self.array.copy().__dlpack__()


def mask_first_entry(array):
    return np.ma.masked_array(array, np.arange(array.size).reshape(array.shape) == 0)


@pytest.mark.parametrize("name", CALLS)
def test_masked_array_is_rejected(name):
    with pytest.raises(TypeError, match=r"masked array.*filled"):
        CALLS[name](mask_first_entry)


@pytest.mark.parametrize("name", sorted(MATRIX_CALLS.keys() - {"packed", "topk", "siblings"}))
def test_list_of_masked_rows_is_rejected(name):
    with pytest.raises(TypeError, match="masked array"):
        CALLS[name](lambda array: list(mask_first_entry(array)))


@pytest.mark.parametrize("producer", [ReadOnlyProducer, UnversionedProducer])
@pytest.mark.parametrize("name", CALLS)
def test_dlpack_producer_result_equals_numpy_result(name, producer):
    torch.testing.assert_close(CALLS[name](producer), CALLS[name](np.asarray), atol=1e-12, rtol=0)


def test_list_of_bfloat16_producers_is_accepted():
    class Producer:
        __dlpack__ = torch.tensor(SCORES).bfloat16().__dlpack__

    expected = fastparse.marginals(torch.tensor(SCORES).bfloat16())
    np.testing.assert_array_equal(fastparse.marginals([Producer()])[0], expected)

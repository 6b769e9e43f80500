"""The pickled form of a `ScoredCorpus`."""

import io
import pickle

import numpy as np
import pytest

from fastparse import ScoredCorpus


@pytest.mark.parametrize("is_mapped", [False, True])
def test_pickle_refers_only_to_public_class(tmp_path, is_mapped):
    corpus = ScoredCorpus([np.eye(3)], tags=[["NOUN", "VERB"]])
    if is_mapped:
        corpus.save(tmp_path / "corpus")
        corpus = ScoredCorpus.load(tmp_path / "corpus")
    references = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            references.add(f"{module}.{name}")
            return super().find_class(module, name)

    assert RecordingUnpickler(io.BytesIO(pickle.dumps(corpus))).load().tags == corpus.tags
    assert {name for name in references if "fastparse" in name} == {"fastparse.ScoredCorpus"}


def test_version_1_state_loads():
    chunk = np.arange(4.0), np.array([1]), (("NOUN",), np.zeros(1, np.int32))
    corpus = ScoredCorpus.__new__(ScoredCorpus)
    corpus.__setstate__({"version": 1, "backend": ("numpy", "cpu"), "chunks": [chunk]})
    assert corpus[0].tolist() == [[0, 1], [2, 3]]
    assert corpus.tags == [["NOUN"]]


def test_unknown_state_version_is_rejected():
    with pytest.raises(ValueError, match="must be 1, got 2"):
        ScoredCorpus().__setstate__({"version": 2})

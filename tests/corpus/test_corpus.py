"""Constructing, extending, indexing and pickling a `ScoredCorpus`."""

import pickle

import numpy as np
import pytest

import fastparse
from fastparse import ScoredCorpus
from fastparse.example import generate

pytestmark = pytest.mark.usefixtures("device")

SCORES, TAGS, _ = generate(6)


def assert_corpus_equal(corpus, scores, tags):
    assert corpus.tags == tags
    assert corpus.lengths.tolist() == [len(matrix) - 1 for matrix in scores]
    assert all(np.array_equal(*pair) for pair in zip(corpus, scores, strict=True))


def test_results_have_one_array_per_sentence():
    corpus = ScoredCorpus(SCORES)
    for function in (fastparse.decode, fastparse.marginals):
        result, expected = function(corpus), function(SCORES)
        assert all(np.array_equal(*pair) for pair in zip(result, expected, strict=True))
        assert np.array_equal(result[-1], expected[-1])
        assert np.array_equal(result[1:3][1], expected[2])
        with pytest.raises(IndexError):
            result[6]
    assert np.array_equal(corpus[1:3][1], SCORES[2])
    with pytest.raises(IndexError, match="no sentence -7 among 6"):
        corpus[-7]


def test_corpus_copies_scores():
    input_scores = [matrix.copy() for matrix in SCORES]
    corpus = ScoredCorpus(input_scores, tags=TAGS)
    input_scores[0][:] = corpus[1][:] = np.nan
    assert_corpus_equal(corpus, SCORES, TAGS)


def test_extend_accepts_all_layouts_and_dtypes():
    half_scores = SCORES[0].astype(np.float16)
    corpus = ScoredCorpus()
    corpus.extend(half_scores, tags=TAGS[0])
    fastparse.decode(corpus)
    corpus.extend(
        np.pad(SCORES[1], (0, 3))[None], [len(TAGS[1])], tags=np.array([TAGS[1] + ["_"] * 3])
    )
    corpus.extend([])
    corpus.extend(ScoredCorpus(SCORES[2:], tags=TAGS[2:]))
    assert_corpus_equal(corpus, [half_scores, *SCORES[1:]], TAGS)


def test_from_packed_and_pickle_round_trip():
    packed, lengths = np.concatenate([matrix.ravel() for matrix in SCORES]), list(map(len, TAGS))
    corpus = ScoredCorpus.from_packed(packed, lengths, tags=TAGS)
    assert_corpus_equal(corpus, SCORES, TAGS)
    assert_corpus_equal(pickle.loads(pickle.dumps(corpus)), SCORES, TAGS)
    with pytest.raises(ValueError, match="sentence 5: the packed scores end"):
        ScoredCorpus.from_packed(packed[:-1], lengths)
    with pytest.raises(ValueError, match="more packed scores"):
        ScoredCorpus.from_packed(packed, lengths[:-1])


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([["A", "B"]], "tags must have 2 rows, one per sentence, got 1"),
        ([["A", "B"], ["A"]], "sentence 1: it has 2 words but 1 tags"),
        ([["ROOT", "A", "B"]] * 2, "sentence 0: .*ROOT takes no tag"),
        (np.zeros((2, 3), int), "seem to include ROOT"),
        (np.zeros((2, 1), int), "sentence 0: it has 2 words but 1 tags"),
        (["AB", "AB"], "sentence 0: tags must be a sequence"),
        ([["A", None]] * 2, "string or an integer"),
        (np.zeros((2, 2)), "string or an integer"),
        (None, "tags are required, because the corpus's earlier batches have tags"),
    ],
)
def test_extend_with_invalid_tags_leaves_corpus_unchanged(tags, message):
    corpus = ScoredCorpus(SCORES, tags=TAGS)
    with pytest.raises(ValueError, match=message):
        corpus.extend(np.zeros((2, 3, 3)), tags=tags)
    assert_corpus_equal(corpus, SCORES, TAGS)

"""Word vectors, from synthetic `.vec` files."""

import gzip
import shutil
from dataclasses import replace

import numpy as np
import pytest

from fastparse.nn import Parser, train
from fastparse.nn.vectors import WordVectors
from fastparse.treebank import Sentence, evaluate
from tests.support.toy_treebank import TINY_SETTINGS, generate_toy_sentences

VECTOR_FILE_TEXT = "4 2\nthe 3 4 \nThe 0 2 \ncafé -1 0 \n10\u00a0000 0 -5e-1 \n"


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        VECTOR_FILE_TEXT,
        "\ufeff" + VECTOR_FILE_TEXT.replace("\n", "\r\n"),
        VECTOR_FILE_TEXT.replace(" ", "\t").rstrip(),
        VECTOR_FILE_TEXT.replace("\n", "\n\n"),
        VECTOR_FILE_TEXT.replace("é", "e\u0301"),
        VECTOR_FILE_TEXT + "the 1 1\n",
    ],
)
def test_lookup_handles_case_normalization_and_whitespace(tmp_path, text):
    vectors = WordVectors(write_file(tmp_path / "a.vec", text))
    forms = ["the", "The", "THE", "cafe\u0301", "10\u00a0000", "absent"]
    embedded = vectors.embed_sentences([Sentence(forms), Sentence(["café"])])
    expected = [[0, 0], [0.6, 0.8], [0, 1], [0.6, 0.8], [-1, 0], [0, -1], [0, 0]]
    np.testing.assert_allclose(embedded, [expected, [[0, 0], [-1, 0]] + [[0, 0]] * 5], rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: expected the number of words"),
        (VECTOR_FILE_TEXT[4:], "line 1: expected the number of words"),
        ("4 2\n", "no vectors"),
        (VECTOR_FILE_TEXT.replace("3 4", "3"), "'the': expected 2 numbers, got 1"),
        (VECTOR_FILE_TEXT.replace("-1 0", "-1,0 0"), "'café': could not convert"),
        (VECTOR_FILE_TEXT.replace("-1 0", "nan 0"), "'café': .* NaN"),
        (gzip.compress(VECTOR_FILE_TEXT.encode(), mtime=0), "uncompressed"),
    ],
)
def test_malformed_file_raises_with_filename(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"a\.vec.*{message}"):
        WordVectors(write_file(tmp_path / "a.vec", content)).embed_sentences([Sentence(["café"])])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("9" + VECTOR_FILE_TEXT, "4 of the 94 vectors"),
        (VECTOR_FILE_TEXT.encode("latin-1"), "line 4: 2 of 4 .* not UTF-8"),
    ],
)
def test_truncated_or_non_utf8_file_warns(tmp_path, content, message):
    with pytest.warns(UserWarning, match=message):
        assert "the" in WordVectors(write_file(tmp_path / "a.vec", content))


def generate_language(directory, name, sentence_count, seed):
    """Return trees and a vector file. Every tag is X, so only the vectors identify a word."""
    sentences = [
        replace(
            sentence, forms=[f"{name}-{tag}" for tag in sentence.tags], tags=["X"] * len(sentence)
        )
        for sentence in generate_toy_sentences(sentence_count, seed)
    ]
    words = sorted({form for sentence in sentences for form in sentence.forms})
    rows = np.eye(7) + np.random.default_rng(seed).normal(0, 0.02, (7, 7))
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, rows, strict=True)]
    return sentences, write_file(directory / f"{name}.vec", "\n".join(["7 7", *lines]))


def test_model_transfers_through_aligned_vectors(tmp_path):
    source, source_vectors = generate_language(tmp_path, "aa", 150, 0)
    target, target_vectors = generate_language(tmp_path, "bb", 30, 1)
    model_directory = tmp_path / "model"
    train(
        source,
        target,
        model_directory,
        TINY_SETTINGS,
        vectors=source_vectors,
        dev_vectors=target_vectors,
    )
    moved_path = shutil.move(target_vectors, tmp_path / "moved.vec")
    parser = Parser.load(model_directory, vectors=moved_path)
    assert evaluate(target, parser.parse(target).sentences).las > 99
    with pytest.warns(UserWarning, match="has only 0 of .* this language"):
        assert evaluate(source, parser.parse(source).sentences).las < 70
    with pytest.raises(ValueError, match="need forms"):
        parser.parse([["X", "X"]])
    with pytest.raises(ValueError, match=r"size 7 .* none were passed"):
        Parser.load(model_directory)
    with pytest.raises(ValueError, match=r"size 7 .*a\.vec has size 2"):
        Parser.load(model_directory, vectors=write_file(tmp_path / "a.vec", VECTOR_FILE_TEXT))
    with pytest.raises(ValueError, match="tags only"):
        Parser.load(vectors=moved_path)

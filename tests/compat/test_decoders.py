"""The decoder adapters, compared with the libraries that they replace if those are installed."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from fastparse import compat
from tests.support.enumeration import TreeEnumeration, compute_tree_score, is_tree
from tests.support.parser_libraries import convert_to_stanza, load_allennlp_decoder
from tests.support.peers import pad_batch
from tests.support.workloads import load_matrices


@pytest.fixture(params=["3x1", "3x2", "20x10", "2x60", "ta"])
def sentences(request):
    return load_matrices(request.param)[:60]


def assert_equal_scores(scores, actual, expected, single_root):
    assert is_tree(actual, single_root=single_root)
    assert abs(compute_tree_score(scores, actual) - compute_tree_score(scores, expected)) < 1e-4


def test_stanza_adapter_matches_stanza(sentences):
    library = pytest.importorskip("stanza.models.common.chuliu_edmonds")
    for scores in map(convert_to_stanza, sentences):
        scores.flags.writeable = False
        actual = compat.stanza.chuliu_edmonds_one_root(scores)
        expected = library.chuliu_edmonds_one_root(scores - 1)  # Stanza requires a negative score.
        assert (type(actual), actual.dtype, actual.shape) == (
            type(expected),
            expected.dtype,
            expected.shape,
        )
        assert actual[0] == expected[0]
        assert_equal_scores(scores, actual, expected, True)


@pytest.mark.parametrize("forbidden_fraction", [0, 0.4])
def test_ufal_adapter_matches_ufal(sentences, forbidden_fraction):
    library = pytest.importorskip("ufal.chu_liu_edmonds")
    rng = np.random.default_rng(0)
    for scores in (matrix.astype(np.float64) for matrix in sentences):
        scores[np.triu(rng.random(scores.shape) < forbidden_fraction)] = np.nan
        original = scores.copy()
        actual, expected = compat.ufal.chu_liu_edmonds(scores), library.chu_liu_edmonds(scores)
        np.testing.assert_array_equal(scores, original)
        assert [*map(type, (actual, *actual, *actual[0]))] == [
            *map(type, (expected, *expected, *expected[0]))
        ]
        assert (actual[0][0], actual[1]) == (expected[0][0], pytest.approx(expected[1]))
        assert_equal_scores(scores, actual[0], expected[0], False)


@pytest.mark.parametrize("word_count", [1, 2, 3])
def test_ufal_adapter_equals_enumeration_on_short_sentences(word_count):
    """The scores have many ties and forbidden arcs."""
    rng = np.random.default_rng(0)
    for scores in rng.choice([np.nan, -np.inf, 0, 1, 2.5], (300, word_count + 1, word_count + 1)):
        best_score = TreeEnumeration(np.fmax(scores, -np.inf), single_root=False).best_score
        if best_score == -np.inf:
            with pytest.raises(ValueError, match="tree"):
                compat.ufal.chu_liu_edmonds(scores)
            continue
        heads, tree_score = compat.ufal.chu_liu_edmonds(scores)
        assert is_tree(heads, single_root=False)
        assert tree_score == best_score == compute_tree_score(scores, heads)
    with pytest.raises(ValueError, match="inf"):
        compat.ufal.chu_liu_edmonds(np.full((word_count + 1, word_count + 1), np.inf))


@pytest.mark.parametrize("multiroot", [False, True])
def test_supar_mst_adapter_matches_supar(sentences, multiroot):
    library = pytest.importorskip("supar.structs.fn")
    scores, lengths = map(torch.from_numpy, pad_batch(sentences, range(len(sentences))))
    mask = compat.supar.MatrixTree(scores, lengths).mask
    actual, expected = (
        compat.supar.mst(scores, mask, multiroot),
        library.mst(scores + 0, mask, multiroot),
    )
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert torch.equal(actual[~mask], expected[~mask])
    for matrix, *trees in zip(sentences, actual, expected, strict=True):
        assert_equal_scores(matrix, *(tree[: len(matrix)] for tree in trees), not multiroot)


def test_allennlp_adapter_matches_allennlp(sentences):
    library, rng = load_allennlp_decoder(), np.random.default_rng(0)
    for scores in sentences:
        energy = np.pad(scores.T, (0, 2)) + rng.random((3, len(scores) + 2, len(scores) + 2))
        actual, expected = (
            decode(energy, len(scores)) for decode in (compat.allennlp.decode_mst, library)
        )
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_allennlp_adapter_equals_enumeration(convert, length):
    for energy in np.random.default_rng(0).standard_normal((10, 4, 7, 7)):
        energy[:, length:] = energy[:, :, length:] = np.nan
        heads, labels = compat.allennlp.decode_mst(convert(energy), convert(np.array(length)))
        assert heads.dtype == labels.dtype == np.int32
        assert [heads[0], *heads[length:]] == [-1] + [0] * (7 - length)
        assert labels[length:].tolist() == [1] * (7 - length)
        best_score = TreeEnumeration(
            energy.max(0).T[:length, :length], single_root=False
        ).best_score
        assert is_tree(heads[:length], single_root=False)
        assert sum(energy[labels[d], heads[d], d] for d in range(1, length)) == pytest.approx(
            best_score
        )
        unlabelled_heads, no_labels = compat.allennlp.decode_mst(
            convert(energy.max(0)), length, False
        )
        assert (unlabelled_heads.tolist(), no_labels) == (heads.tolist(), None)


def test_adapters_accept_empty_sentence():
    assert compat.stanza.chuliu_edmonds_one_root(np.zeros((1, 1))).tolist() == [0]
    assert compat.ufal.chu_liu_edmonds(np.zeros((1, 1))) == ([-1], 0.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compat.stanza.chuliu_edmonds_one_root(np.zeros((2, 3, 3))), "one sentence"),
        (lambda: compat.stanza.chuliu_edmonds_one_root(np.full((3, 3), np.nan)), "NaN"),
        (lambda: compat.ufal.chu_liu_edmonds(np.zeros((2, 2, 2))), "one sentence"),
        (lambda: compat.ufal.chu_liu_edmonds(np.zeros((2, 3))), "square"),
        (lambda: compat.allennlp.decode_mst(np.zeros((3, 3)), 3), "3 axes"),
        (
            lambda: compat.allennlp.decode_mst(np.zeros((2, 3, 3)), 4),
            r"length.* must be in \[1, 3\] .* got 4",
        ),
    ],
)
def test_adapters_reject_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_numpy_adapters_import_neither_torch_nor_a_parser_library():
    code = (
        "import sys; from fastparse.compat import allennlp, patch, stanza, ufal;"
        "assert not {'torch', 'stanza', 'supar', 'ufal'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

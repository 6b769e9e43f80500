"""Labelled scores, fixed and forbidden arcs, and unique labels, against enumeration."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import fastparse
from tests.support.enumeration import enumerate_trees, is_tree


def draw_scores(seed, *shape):
    return 2 * np.random.default_rng(seed).standard_normal(shape)


def enumerate_labelled_trees(scores, tree_options):
    """Return heads and labels `[tree, word]`, and scores `[tree]`."""
    n = len(scores) - 1
    labels = np.array(list(itertools.product(range(scores.shape[-1]), repeat=n)))
    trees = enumerate_trees(n, **tree_options)[:, 1:]
    heads, labels = trees.repeat(len(labels), axis=0), np.tile(labels, (len(trees), 1))
    return heads, labels, scores[range(1, n + 1), heads, labels].astype(np.float64).sum(1)


def has_unique_labels(heads, labels, groups):
    result = np.ones(len(heads), bool)
    for group, head in itertools.product(groups, range(heads.shape[1] + 1)):
        result &= ((heads == head) & np.isin(labels, group)).sum(1) <= 1
    return result


@pytest.mark.parametrize("offset", [0, 8e5])
def test_labelled_results_equal_enumeration(tree_options, offset, device):
    scores = (draw_scores(0, 3, 5, 5, 3) + offset).astype(np.float32)
    scores[:, 1, 2] = scores[:, 2, 0, 1] = -np.inf
    scores[:, 2, 1, 2] = -1e32
    scores[:, 0] = scores[1, 3:] = scores[1, :, 3:] = np.nan
    lengths = [4, 2, 3]
    options = {"labelled": True, **tree_options}
    best = fastparse.decode(scores, lengths, **options)
    totals = fastparse.log_partition(scores, lengths, **options)
    marginals = fastparse.marginals(scores, lengths, **options)
    assert marginals.dtype == totals.dtype == np.float32
    for i, n in enumerate(lengths):
        heads, labels, tree_scores = enumerate_labelled_trees(
            scores[i, : n + 1, : n + 1], tree_options
        )
        assert best.heads[i].tolist() == [-1, *heads[tree_scores.argmax()], *[-1] * (4 - n)]
        assert best.labels[i].tolist() == [-1, *labels[tree_scores.argmax()], *[-1] * (4 - n)]
        total = np.logaddexp.reduce(tree_scores)
        expected = np.zeros(scores.shape[1:])
        np.add.at(expected, (range(1, n + 1), heads, labels), np.exp(tree_scores - total)[:, None])
        assert totals[i] == pytest.approx(total)
        np.testing.assert_allclose(marginals[i], expected, atol=1e-5)


def test_lists_matrices_and_tensors_return_equal_results():
    torch = pytest.importorskip("torch")
    matrices = [draw_scores(n, n + 1, n + 1, 2) for n in (3, 0, 5)]
    tensors = [torch.tensor(matrix, requires_grad=True) for matrix in matrices]
    heads, labels = fastparse.decode(tensors, labelled=True)
    fastparse.log_partition(tensors, labelled=True).sum().backward()
    for i, marginals in enumerate(fastparse.marginals(matrices, labelled=True)):
        unbatched = fastparse.decode(matrices[i], labelled=True)
        assert [heads[i].tolist(), labels[i].tolist()] == np.array(unbatched).tolist()
        np.testing.assert_allclose(tensors[i].grad, marginals, atol=1e-12)
    assert torch.autograd.gradcheck(lambda s: fastparse.marginals(s, labelled=True), tensors[0])
    assert fastparse.decode([], labelled=True) == ([], [])


@pytest.mark.parametrize("function", [fastparse.decode, fastparse.marginals])
def test_invalid_labelled_scores_raise(function):
    scores = np.zeros((2, 3, 3, 2))
    for invalid in (np.nan, np.inf):
        scores[1, 1, 2, 1] = invalid
        with pytest.raises(ValueError, match="sentence 1"):
            function(scores, labelled=True)
    for invalid in (scores[0, 0], scores[..., :0], scores[:, :2]):
        with pytest.raises(ValueError, match="labelled scores must be"):
            function(invalid, labelled=True)


def test_restrict_applies_and_validates_fixed_and_forbidden():
    scores = draw_scores(0, 2, 4, 4).astype(np.float32)
    fixed = np.array([[-1, 3, -1, -1], [-1, -1, 0, -1]])
    forbidden = np.arange(4) == 1  # Word 1 has no dependents.
    restricted = fastparse.restrict(scores, fixed=fixed, forbidden=forbidden)
    heads = fastparse.decode(restricted)
    assert (heads == fixed)[fixed >= 0].all()
    assert (heads != 1).all()
    assert np.isfinite(scores).all()
    assert restricted.dtype == np.float32
    assert (restricted == scores).sum() == 2 * (3 * 3 + 1)
    from_list = fastparse.restrict(list(scores), fixed=fixed, forbidden=[forbidden] * 2)
    assert np.array_equal(from_list, restricted)
    with pytest.raises(ValueError, match="position 0 for ROOT"):
        fastparse.restrict(scores, fixed=fixed[:, 1:])
    with pytest.raises(TypeError, match="boolean"):
        fastparse.restrict(scores, forbidden=scores)
    with pytest.raises(ValueError, match="broadcast"):
        fastparse.restrict(scores, forbidden=forbidden[1:])


@pytest.mark.parametrize("unique", [[0], [0, 1], [[0, 2]], [0, 1, 2]], ids=str)
def test_unique_labels_equal_enumeration(tree_options, unique):
    scores = draw_scores(1, 40, 5, 5, 3)
    scores[..., 0] += 3
    scores[:, :, 2] += 3
    scores[::2, 1, :, 1] = -np.inf
    unconstrained = fastparse.decode(scores, labelled=True, **tree_options)
    assert not has_unique_labels(
        unconstrained.heads[:, 1:], unconstrained.labels[:, 1:], unique
    ).all()
    result = fastparse.decode_unique(scores, unique=unique, **tree_options)
    assert result.optimal.all()
    for matrix, actual_heads, actual_labels in zip(
        scores, result.heads, result.labels, strict=True
    ):
        heads, labels, tree_scores = enumerate_labelled_trees(matrix, tree_options)
        best = np.where(has_unique_labels(heads, labels, unique), tree_scores, -np.inf).argmax()
        assert (actual_heads[1:].tolist(), actual_labels[1:].tolist()) == (
            list(heads[best]),
            list(labels[best]),
        )


def test_small_budget_returns_feasible_trees_and_reports_optimality():
    scores = draw_scores(2, 30, 9, 9, 3)
    scores[..., 0] += 4
    exhaustive = fastparse.decode_unique(scores, unique=[0], budget=10**5)
    limited = fastparse.decode_unique(scores, unique=[0], budget=4)
    assert exhaustive.optimal.all()
    assert 0 < limited.optimal.sum() < 30
    assert has_unique_labels(limited.heads[:, 1:], limited.labels[:, 1:], [0]).all()
    assert all(map(is_tree, limited.heads))
    assert (limited.heads == exhaustive.heads)[limited.optimal].all()


def test_decode_unique_accepts_all_forms_and_rejects_invalid_input():
    torch = pytest.importorskip("torch")
    scores = draw_scores(3, 6, 6, 2) + np.array([9, 0])
    expected = fastparse.decode_unique(scores[:5, :5], unique=[0])
    padded = fastparse.decode_unique(torch.tensor(scores[None]), [4], unique=torch.tensor([0]))
    from_list = fastparse.decode_unique([scores[:5, :5], scores[:1, :1]], unique=[0])
    assert padded.heads.tolist() == [[*expected.heads, -1]] == [[*from_list.heads[0], -1]]
    assert padded.optimal.dtype == torch.bool
    star_scores = np.full((4, 4, 1), -np.inf)
    star_scores[1, 0] = star_scores[2:, 1] = 0
    with pytest.raises(ValueError, match="sentence 0: no tree with unique labels exists"):
        fastparse.decode_unique(star_scores, unique=[0])
    with pytest.raises(ValueError, match="within a budget of 0"):
        fastparse.decode_unique(star_scores, unique=[0], budget=0)
    with pytest.raises(ValueError, match="label indices below"):
        fastparse.decode_unique(star_scores, unique=[1])
    with pytest.raises(ValueError, match="each label once"):
        fastparse.decode_unique(scores, unique=[0, [0, 1]])


def test_numpy_calls_do_not_import_torch():
    program = """import sys, numpy, fastparse
scores = fastparse.restrict(numpy.zeros((4, 4, 2)), fixed=[-1, 0, 1, 1], labelled=True)
fastparse.marginals(scores, labelled=True), fastparse.decode_unique(scores, unique=[0])
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_list_of_padded_matrices_equals_cropped_list():
    scores, lengths = draw_scores(4, 2, 5, 5, 3), [4, 2]
    cropped = [scores[0], scores[1, :3, :3]]
    for function in (fastparse.decode, fastparse.marginals):
        results = function(list(scores), lengths, labelled=True), function(cropped, labelled=True)
        np.testing.assert_equal(*results)
    np.testing.assert_equal(
        fastparse.decode_unique(iter(scores), lengths, unique=[0, 1]),
        fastparse.decode_unique(cropped, unique=[0, 1]),
    )


def test_restrict_copies_without_losing_masks_or_precision():
    scores = np.zeros((3, 3))
    assert not np.shares_memory(fastparse.restrict(scores), scores)
    with pytest.raises(TypeError, match="masked array"):
        fastparse.restrict(np.ma.masked_array(scores), fixed=[-1, 0, -1])
    torch = pytest.importorskip("torch")
    integers = torch.full((3, 3), 2**24 + 1)
    assert fastparse.restrict(integers, fixed=[-1, 0, -1]).max().item() == 2**24 + 1


def test_decode_unique_requires_label_indices():
    scores = draw_scores(5, 4, 4, 2)
    for unique in (0, "nsubj", ["nsubj"], np.array([False, True])):
        with pytest.raises(TypeError, match="indices on the label axis"):
            fastparse.decode_unique(scores, unique=unique)
    np.testing.assert_equal(
        fastparse.decode_unique(scores, unique=[np.array(0)]),
        fastparse.decode_unique(scores, unique=[0]),
    )

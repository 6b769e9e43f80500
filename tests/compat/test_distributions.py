"""The distribution adapters, compared with SuPar and torch-struct."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fastparse
from fastparse import compat
from tests.support.enumeration import enumerate_trees, is_tree
from tests.support.gpus import emulate_gpu
from tests.support.parser_libraries import convert_to_torch_struct
from tests.support.peers import pad_batch
from tests.support.workloads import load_matrices

pytestmark = pytest.mark.filterwarnings("ignore:.*arg_constraints")
LENGTHS = torch.tensor([7, 4, 5])
SUPAR_CLASS_NAMES = ["MatrixTree", "DependencyCRF", "Dependency2oCRF"]
TOLERANCES = {"atol": 2e-4, "rtol": 1e-4}


def make_random_tensor(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def make_supar_scores(class_name, seed=0):
    arcs = make_random_tensor(3, 8, 8, seed=seed)
    return (
        (arcs, make_random_tensor(3, 8, 8, 8, seed=seed))
        if class_name == "Dependency2oCRF"
        else arcs
    )


def make_gold_value(class_name):
    """One tree is non-projective: SuPar's projective classes score it too."""
    trees = [[2, 0, 2, 2, 4, 2, 6], [3, 4, 0, 3, 0, 0, 0], [3, 3, 0, 3, 3, 0, 0]]
    heads = torch.tensor([[0, *tree] for tree in trees])
    if class_name != "Dependency2oCRF":
        return heads
    inner_siblings = torch.zeros(3, 8, 8, dtype=torch.int64)
    (
        inner_siblings[0, 4, 2],
        inner_siblings[0, 6, 2],
        inner_siblings[2, 1, 3],
        inner_siblings[2, 5, 3],
    ) = 3, 4, 2, 4
    return heads, inner_siblings


def assert_same_values_and_gradients(actual, expected, scores, *, is_differentiable=True):
    assert_close(actual, expected, **TOLERANCES)
    if actual.is_floating_point() and is_differentiable:
        weights = make_random_tensor(*actual.shape, seed=5).detach()
        gradients = (torch.autograd.grad(value, scores, weights) for value in (actual, expected))
        assert_close(*gradients, **TOLERANCES)


def evaluate_member(name, first, second, value):
    member = getattr(first, name)
    arguments = {"kmax": 3, "topk": 3, "kl": second, "cross_entropy": second}
    return member(arguments.get(name, value)) if callable(member) else member


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize(
    ("class_name", "name"),
    [
        *itertools.product(
            SUPAR_CLASS_NAMES, ["log_partition", "marginals", "max", "argmax", "mode", "mask"]
        ),
        *itertools.product(
            SUPAR_CLASS_NAMES, ["entropy", "cross_entropy", "kl", "score", "log_prob"]
        ),
        *itertools.product(SUPAR_CLASS_NAMES[1:], ["kmax", "topk"]),
    ],
)
def test_supar_adapter_matches_supar(class_name, name, multiroot):
    reference_library = pytest.importorskip("supar.structs")
    scores, other_scores = make_supar_scores(class_name), make_supar_scores(class_name, seed=1)

    def compute(library):
        # SuPar's decoder modifies its input.
        copy = scores + 0 if class_name == "MatrixTree" else scores
        pair = (getattr(library, class_name)(x, LENGTHS, multiroot) for x in (copy, other_scores))
        return evaluate_member(name, *pair, make_gold_value(class_name))

    assert_same_values_and_gradients(compute(compat.supar), compute(reference_library), scores)


@pytest.mark.parametrize("workload", ["8x25", "ta"])
@pytest.mark.parametrize("name", ["max", "log_partition", "marginals"])
def test_adapters_match_libraries_on_long_sentences(workload, name):
    supar, struct = pytest.importorskip("supar.structs"), pytest.importorskip("torch_struct")
    padded, lengths = pad_batch(load_matrices(workload), range(8))
    lengths = torch.from_numpy(lengths)
    for class_name in SUPAR_CLASS_NAMES[:2]:
        actual, expected = (
            getattr(library, class_name)(torch.tensor(padded), lengths)
            for library in (compat.supar, supar)
        )
        assert_close(getattr(actual, name), getattr(expected, name), **TOLERANCES)
    actual, expected = (
        library.DependencyCRF(convert_to_torch_struct(padded).requires_grad_(), lengths)
        for library in (compat.torch_struct, struct)
    )
    name = name.removeprefix("log_")
    assert_close(getattr(actual, name), getattr(expected, name), **TOLERANCES)


@pytest.mark.parametrize("class_name", SUPAR_CLASS_NAMES)
def test_supar_partial_log_prob_equals_arc_marginal(class_name):
    """SuPar 1.1.4 raises an error for `partial=True`, so it cannot be the reference."""
    trees = getattr(compat.supar, class_name)(make_supar_scores(class_name), LENGTHS)
    heads = torch.full((3, 8), -1)
    heads[:, 2] = 4
    log_probs = trees.log_prob(
        (heads, None) if class_name == SUPAR_CLASS_NAMES[2] else heads, partial=True
    )
    assert_close(log_probs.exp(), trees.marginals[:, 2, 4])


@pytest.mark.parametrize("class_name", SUPAR_CLASS_NAMES[:2])
def test_supar_samples_are_trees_that_match_marginals(class_name):
    torch.manual_seed(0)
    scores = make_random_tensor(1, 6, 6).detach().expand(4000, 6, 6)
    trees = getattr(compat.supar, class_name)(scores, torch.full((4000,), 4))
    sample = trees.sample()
    assert (sample.dtype, sample.shape) == (scores.dtype, scores.shape)
    assert all(
        is_tree(heads[:5], class_name == "DependencyCRF") for heads in sample[:50].argmax(-1)
    )
    assert_close(sample.mean(0), trees.marginals[0], atol=0.03, rtol=0)


def test_hanlp_decoders_equal_argmax():
    arcs, siblings = make_supar_scores(SUPAR_CLASS_NAMES[2])
    first = compat.supar.DependencyCRF(arcs, LENGTHS)
    second = compat.supar.Dependency2oCRF((arcs, siblings), LENGTHS)
    assert_close(compat.supar.eisner(arcs, first.mask), first.argmax)
    assert_close(compat.supar.eisner2o((arcs, siblings), first.mask), second.argmax)


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize("label_shape", [(), (3,)])
@pytest.mark.parametrize(
    "name", ["partition", "marginals", "argmax", "max", "entropy", "log_prob", "kmax", "topk"]
)
def test_projective_adapter_matches_torch_struct(name, label_shape, multiroot):
    """torch-struct's `count`, `cross_entropy` and `kl` raise errors, so they are not compared."""
    reference_library = pytest.importorskip("torch_struct")
    scores, other_scores = (
        make_random_tensor(3, 7, 7, *label_shape),
        make_random_tensor(3, 7, 7, *label_shape, seed=1),
    )
    value = compat.torch_struct.DependencyCRF(other_scores, LENGTHS, multiroot=multiroot).argmax

    def compute(library):
        pair = (
            library.DependencyCRF(s, LENGTHS, multiroot=multiroot) for s in (scores, other_scores)
        )
        return evaluate_member(name, *pair, value)

    actual, expected = compute(compat.torch_struct), compute(reference_library)
    assert_same_values_and_gradients(
        actual, expected, scores, is_differentiable=name not in ("argmax", "topk")
    )


@pytest.mark.parametrize("multiroot", [False, True])
@pytest.mark.parametrize("name", ["partition", "marginals"])
def test_non_projective_adapter_matches_torch_struct(name, multiroot):
    reference_library = pytest.importorskip("torch_struct")
    scores = make_random_tensor(3, 7, 7)
    actual, expected = (
        getattr(library.NonProjectiveDependencyCRF(scores, LENGTHS, multiroot=multiroot), name)
        for library in (compat.torch_struct, reference_library)
    )
    assert_close(actual, expected, atol=1e-3, rtol=0)  # torch-struct adds 1e-5 to every weight.


def test_event_conversion_matches_torch_struct():
    reference_library = pytest.importorskip("torch_struct")
    actual, expected = (
        library.DependencyCRF(make_random_tensor(3, 7, 7))
        for library in (compat.torch_struct, reference_library)
    )
    heads = make_gold_value("MatrixTree")[:, 1:]
    assert_close(event := actual.to_event(heads, None), expected.to_event(heads, None))
    assert_close(actual.from_event(event)[0], expected.from_event(event)[0])


@pytest.mark.parametrize("class_name", ["DependencyCRF", "NonProjectiveDependencyCRF"])
@pytest.mark.parametrize("lengths", [None, LENGTHS, torch.tensor([3, 2, 1])])
def test_part_conversion_matches_torch_struct(class_name, lengths):
    expected = pytest.importorskip("torch_struct").DepTree
    struct = getattr(compat.torch_struct, class_name)(make_random_tensor(3, 7, 7)).struct
    heads = make_gold_value("MatrixTree")[:, 1:]
    assert_close(
        parts := struct.to_parts(heads, lengths=lengths), expected.to_parts(heads, lengths=lengths)
    )
    assert_close(struct.from_parts(parts), expected.from_parts(parts))


LARGE_SCORES = {
    "scaled": lambda scores: scores * 8e5,
    "offset": lambda scores: scores + 8e5,
    "root mask": lambda scores: scores.index_fill(2, torch.tensor(0), -1e32),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize("transform", LARGE_SCORES)
@pytest.mark.parametrize("class_name", SUPAR_CLASS_NAMES)
def test_supar_log_prob_is_accurate_for_large_scores(class_name, transform, is_patched):
    library = pytest.importorskip("supar.structs") if is_patched else compat.supar
    arcs, lengths = LARGE_SCORES[transform](make_random_tensor(16, 20, 20)), torch.arange(4, 20)
    siblings = torch.zeros(16, 20, 20, 20) if class_name == SUPAR_CLASS_NAMES[2] else None
    trees = fastparse.TreeDistribution(
        arcs.double(), lengths, projective=class_name != SUPAR_CLASS_NAMES[0]
    )
    complete = trees.argmax.clamp(min=0)
    partial = complete.where(torch.arange(20) % 3 > 0, -1)
    with fastparse.patch("supar") if is_patched else contextlib.nullcontext():
        adapter = getattr(library, class_name)(
            arcs if siblings is None else (arcs, siblings), lengths
        )
        for heads in (complete, partial):
            value = (
                heads if siblings is None else (heads, torch.zeros(16, 20, 20, dtype=torch.int64))
            )
            actual = adapter.log_prob(value, partial=heads is partial)
            assert_close(actual, trees.log_prob(heads).float(), **TOLERANCES)


def test_supar_log_prob_of_non_tree_is_invariant_to_offset():
    scores, heads = (
        make_random_tensor(3, 8, 8).mul(16).round() / 16,
        make_gold_value("DependencyCRF"),
    )
    unshifted, shifted = (compat.supar.DependencyCRF(x, LENGTHS) for x in (scores, scores + 8e5))
    assert_close(
        shifted.log_prob(heads), unshifted.score(heads) - unshifted.log_partition, **TOLERANCES
    )
    assert shifted.log_prob(heads, partial=True).lt(-1e31).tolist() == [False, True, False]


@pytest.mark.parametrize("label_shape", [(), (3,)])
@pytest.mark.parametrize("transform", LARGE_SCORES)
def test_torch_struct_log_prob_is_accurate_for_large_scores(projective, transform, label_shape):
    scores, lengths = (
        LARGE_SCORES[transform](make_random_tensor(16, 20, 20, *label_shape)),
        torch.arange(4, 20),
    )
    potentials = scores[:, 1:, 1:].transpose(1, 2).clone()
    potentials[:, range(19), range(19)] = scores[:, 1:, 0]
    class_name = "DependencyCRF" if projective else "NonProjectiveDependencyCRF"
    adapter = getattr(compat.torch_struct, class_name)(potentials, lengths, multiroot=False)
    trees = fastparse.TreeDistribution(
        scores, lengths, projective=projective, labelled=bool(label_shape)
    )
    assert_close(adapter.log_prob(adapter.topk(2)), trees.log_prob(trees.topk(2)[0]), **TOLERANCES)


def test_labelled_trees_with_forbidden_arcs_and_nan_padding_equal_enumeration(projective):
    scores = make_random_tensor(1, 4, 4, 2).detach().double()
    scores[0, 0, 1] = scores[0, 2, 2, 0] = -torch.inf
    scores[0, 3] = scores[0, :, 3] = torch.nan
    events = []
    for heads, labels in itertools.product(enumerate_trees(3, projective), np.ndindex(2, 2, 2)):
        events.append(event := torch.zeros_like(scores))
        event[0, [h - 1 if h else d for d, h in enumerate(heads[1:])], range(3), labels] = 1
    tree_scores = torch.stack([scores[event > 0].sum() for event in events])
    events, tree_scores = (
        torch.stack(events)[tree_scores.isfinite()],
        tree_scores[tree_scores.isfinite()],
    )
    probabilities = tree_scores.softmax(0)

    class_name = "DependencyCRF" if projective else "NonProjectiveDependencyCRF"
    trees = getattr(compat.torch_struct, class_name)(scores.requires_grad_(), [3], multiroot=False)
    assert trees.count == len(tree_scores)
    assert_close(trees.log_prob(events)[:, 0], probabilities.log())
    assert_close(trees.marginals, torch.tensordot(probabilities, events, 1))
    assert_close(trees.entropy[0], torch.special.entr(probabilities).sum())
    assert torch.autograd.grad(trees.entropy, scores)[0].isfinite().all()
    other = type(trees)(scores / 2, [3], multiroot=False)
    negative_log_probs = -(tree_scores / 2).log_softmax(0)
    assert_close(trees.cross_entropy(other)[0], probabilities @ negative_log_probs)
    assert_close(trees.kl(other)[0], probabilities @ (negative_log_probs + probabilities.log()))
    assert_close(trees.topk(9), events[tree_scores.topk(9).indices])
    assert_close(trees.kmax(99)[: len(tree_scores), 0], tree_scores.sort(descending=True).values)
    assert (trees.kmax(99)[len(tree_scores) :] == -torch.inf).all()
    torch.manual_seed(0)
    assert_close(trees.sample((4000,)).mean(0), trees.marginals, atol=0.03, rtol=0)


def test_adapters_on_gpu_match_cpu(gpu):
    def compute(device):
        scores, lengths = make_random_tensor(3, 8, 8).detach().to(device), LENGTHS.to(device)
        first = compat.supar.DependencyCRF(scores, lengths)
        second = compat.torch_struct.NonProjectiveDependencyCRF(scores, lengths)
        heads = compat.supar.mst(scores, first.mask)
        return heads, first.log_prob(heads), first.topk(2), second.marginals, second.argmax

    actual = compute(gpu)
    assert {tensor.device.type for tensor in actual} == {gpu}
    with pytest.MonkeyPatch.context() as monkeypatch:
        emulate_gpu(monkeypatch, block=None)
        assert_close(actual, compute("cpu"), check_device=False)


def test_second_order_adapter_rejects_single_tensor():
    with pytest.raises(TypeError, match="a pair"):
        compat.supar.Dependency2oCRF(torch.zeros(2, 3, 3))

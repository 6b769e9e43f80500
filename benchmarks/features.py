"""A call of each of the library's features, for `benchmarks.interfaces`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import fastparse
from fastparse import search, siblings
from fastparse.compat import allennlp, stanza, supar, torch_struct, ufal
from fastparse.example import generate

LABEL_COUNT = 40
CONSTRAINTS = [fastparse.precedes_head("NOUN", 0.8, 0.02), fastparse.precedes("NOUN", "ADP", 0.7)]
ALL_FORMS = "padded", "list", "matrix", "corpus"
NON_CORPUS_FORMS, ARRAY_FORMS = ALL_FORMS[:3], ("padded", "matrix")


@dataclass(frozen=True)
class Input:
    parts: Sequence[Any]  # The scores, and any sibling scores.
    lengths: Any
    tags: Any


@dataclass(frozen=True)
class Feature:
    run: Callable[[Input], Any]
    forms: Sequence[str] = ALL_FORMS  # The first is the reference form.
    expand: Callable[[np.ndarray], list[np.ndarray]] = lambda arcs: [arcs]  # Builds Input.parts.
    can_pad_to_long_sentence: bool = True  # Whether the padded batch fits in memory.


def generate_noise(arcs: np.ndarray, count: int) -> np.ndarray:
    """A last axis of scores that vary as much as the arcs' do."""
    size = arcs.shape[-1]
    cells = np.random.default_rng(1).standard_normal((size, size, count), dtype=np.float32)
    return cells * arcs[0].diagonal(1)[1:4].std()


def add_labels(arcs: np.ndarray) -> list[np.ndarray]:
    return [arcs[..., None] + generate_noise(arcs, LABEL_COUNT)]


def add_siblings(arcs: np.ndarray) -> list[np.ndarray]:
    return [arcs, np.zeros_like(arcs)[..., None] + generate_noise(arcs, arcs.shape[-1])]


def bind_options(function: Callable[..., Any], **options: Any) -> Callable[[Input], Any]:
    return lambda inputs: function(*inputs.parts, inputs.lengths, **options)


def make_labelled_feature(function: Callable[..., Any], **options: Any) -> Feature:
    return Feature(bind_options(function, **options), NON_CORPUS_FORMS, add_labels)


def make_sibling_feature(run: Callable[[Input], Any]) -> Feature:
    return Feature(run, ARRAY_FORMS, add_siblings, can_pad_to_long_sentence=False)


def bind_distribution_member(
    member_function: Callable[[Any], Any], **options: Any
) -> Callable[[Input], Any]:
    def run(inputs: Input) -> Any:
        sibling_options = {"siblings": inputs.parts[1]} if inputs.parts[1:] else {}
        return member_function(
            lambda: fastparse.TreeDistribution(
                inputs.parts[0], inputs.lengths, **sibling_options, **options
            )
        )

    return run


def bind_gradient(**options: Any) -> Callable[[Input], Any]:
    def run(inputs: Input) -> Any:
        is_list = isinstance(scores := inputs.parts[0], list)
        leaves = [
            torch.as_tensor(s).detach().requires_grad_() for s in (scores if is_list else [scores])
        ]
        log_partitions = fastparse.log_partition(
            leaves if is_list else leaves[0], inputs.lengths, **options
        )
        return torch.autograd.grad(log_partitions.sum(), leaves)

    return run


@functools.cache
def fit_offsets() -> fastparse.Offsets:
    scores, tags, _ = generate(100)
    return fastparse.constrained_decode(scores, CONSTRAINTS, tags=tags).offsets


def decode_with_offsets(inputs: Input) -> Any:
    return fastparse.decode(*inputs.parts, inputs.lengths, offsets=fit_offsets(), tags=inputs.tags)


def make_solver_feature(method: str) -> Feature:
    def run(inputs: Input) -> Any:
        options = {"lengths": inputs.lengths, "tags": inputs.tags, "method": method}
        return fastparse.constrained_decode(*inputs.parts, CONSTRAINTS, **options)

    return Feature(run, ("padded", "list", "corpus"))


@functools.cache
def make_fixed_heads(shape: tuple[int, ...]) -> np.ndarray:
    heads = np.full(shape[:-1], -1)
    heads[..., 1] = 0
    return heads


def restrict_scores(inputs: Input) -> Any:
    [scores] = inputs.parts
    is_list = isinstance(scores, list)
    fixed = (
        [make_fixed_heads(s.shape) for s in scores] if is_list else make_fixed_heads(scores.shape)
    )
    return fastparse.restrict(scores, fixed=fixed)


def run_supar_mst(inputs: Input) -> Any:
    positions = torch.arange(inputs.parts[0].shape[1]).roll(1)
    return supar.mst(
        torch.as_tensor(inputs.parts[0]), positions < torch.from_numpy(inputs.lengths)[:, None]
    )


def run_supar_marginals(inputs: Input) -> Any:
    return supar.DependencyCRF(
        torch.as_tensor(inputs.parts[0]), torch.from_numpy(inputs.lengths)
    ).marginals


def run_torch_struct_marginals(inputs: Input) -> Any:
    potentials = torch.as_tensor(inputs.parts[0])[:, 1:, 1:]
    return torch_struct.DependencyCRF(potentials, inputs.lengths, multiroot=False).marginals


def run_allennlp(inputs: Input) -> Any:
    return allennlp.decode_mst(inputs.parts[0].swapaxes(0, 2), len(inputs.parts[0]))


MEMBERS = {
    "argmax": lambda build: build().argmax,
    "log_prob": lambda build: (trees := build()).log_prob(trees.argmax),
    "entropy": lambda build: build().entropy(),
    "kl": lambda build: build().kl(build()),
    "mbr": lambda build: build().mbr,
    "count": lambda build: build().count,
}
FEATURES = {
    name + suffix: feature
    for suffix, tree_options in (("", {}), (", projective", {"projective": True}))
    for name, feature in {
        "decode": Feature(bind_options(fastparse.decode, **tree_options)),
        "log_partition": Feature(bind_options(fastparse.log_partition, **tree_options)),
        "marginals": Feature(bind_options(fastparse.marginals, **tree_options)),
        "gradient": Feature(bind_gradient(**tree_options), NON_CORPUS_FORMS),
        "sample": Feature(bind_options(search.sample, seed=0, **tree_options), ARRAY_FORMS),
        "topk": Feature(bind_options(search.topk, k=5, **tree_options), ARRAY_FORMS),
    }.items()
} | {
    "marginals, independent": Feature(bind_options(fastparse.marginals, tree=False)),
    "decode, labelled": make_labelled_feature(fastparse.decode, labelled=True),
    "log_partition, labelled": make_labelled_feature(fastparse.log_partition, labelled=True),
    "marginals, labelled": make_labelled_feature(fastparse.marginals, labelled=True),
    "gradient, labelled": Feature(bind_gradient(labelled=True), NON_CORPUS_FORMS, add_labels),
    "decode_unique": make_labelled_feature(fastparse.decode_unique, unique=[0, 1, 2], budget=20),
    "decode, offsets": Feature(decode_with_offsets),
    "constrained_decode, LR": make_solver_feature("lr"),
    "constrained_decode, PR": make_solver_feature("pr"),
    "restrict": Feature(restrict_scores, NON_CORPUS_FORMS),
    **{
        f"distribution {name}": Feature(bind_distribution_member(member_function), ARRAY_FORMS)
        for name, member_function in MEMBERS.items()
    },
    "distribution kl, projective": Feature(
        bind_distribution_member(MEMBERS["kl"], projective=True), ARRAY_FORMS
    ),
    "distribution entropy, labelled": Feature(
        bind_distribution_member(MEMBERS["entropy"], labelled=True),
        ARRAY_FORMS,
        add_labels,
        can_pad_to_long_sentence=False,
    ),
    "siblings decode": make_sibling_feature(bind_options(siblings.decode)),
    "siblings marginals": make_sibling_feature(bind_options(siblings.marginals)),
    "siblings kl": make_sibling_feature(bind_distribution_member(MEMBERS["kl"], projective=True)),
    "compat stanza": Feature(
        lambda inputs: stanza.chuliu_edmonds_one_root(*inputs.parts), ["matrix"]
    ),
    "compat ufal": Feature(lambda inputs: ufal.chu_liu_edmonds(*inputs.parts), ["matrix"]),
    "compat allennlp": Feature(run_allennlp, ["matrix"], add_labels),
    "compat supar mst": Feature(run_supar_mst, ["padded"]),
    "compat supar marginals": Feature(run_supar_marginals, ["padded"]),
    "compat torch_struct marginals": Feature(run_torch_struct_marginals, ["padded"]),
}

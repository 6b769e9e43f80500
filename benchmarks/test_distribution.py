"""Each method of TreeDistribution against the one that it replaces in SuPar and torch-struct.

Each library gets the same length-sorted, padded float32 batches of 64, in its layout, and builds
a new distribution per batch. Peers' methods that are missing or broken have no row.
"""

import functools
from importlib import import_module
from types import SimpleNamespace

import pytest

import fastparse
from benchmarks.results import FASTPARSE
from tests.support.parser_libraries import convert_to_torch_struct
from tests.support.workloads import load_matrices

torch = pytest.importorskip("torch")

K = 5
COMMON_METHODS = {
    "argmax": lambda build, batch: build().argmax,
    "max": lambda build, batch: build().max,
    "marginals": lambda build, batch: build().marginals,
    "cross_entropy": lambda build, batch: build().cross_entropy(build(other=True)),
    "kl": lambda build, batch: build().kl(build(other=True)),
    "log_partition": lambda build, batch: build().log_partition,
    "entropy": lambda build, batch: build().entropy,
    "sample": lambda build, batch: build().sample(),
    "topk": lambda build, batch: build().topk(K),
    "count": lambda build, batch: build().count,
}
METHODS = {
    FASTPARSE: COMMON_METHODS
    | {
        "entropy": lambda build, batch: build().entropy(),
        "log_prob": lambda build, batch: build().log_prob(batch.heads),
    },
    "SuPar": COMMON_METHODS
    | {"log_prob": lambda build, batch: build().log_prob(batch.supar_heads)},
    "torch-struct": COMMON_METHODS
    | {
        "log_partition": lambda build, batch: build().partition,
        "log_prob": lambda build, batch: build().log_prob(batch.indicators),
        "sample": lambda build, batch: build().sample([1]),
    },
}
ALL_METHODS = list(METHODS[FASTPARSE])
SUPPORTED_METHODS = {
    # Its sample raises AttributeError on current torch.
    ("projective", "SuPar"): [name for name in ALL_METHODS if name not in ("count", "sample")],
    # Its cross_entropy, kl and count raise errors for trees.
    ("projective", "torch-struct"): [
        name for name in ALL_METHODS if name not in ("cross_entropy", "kl", "count")
    ],
    ("any", "SuPar"): [name for name in ALL_METHODS if name not in ("count", "sample", "topk")],
    ("any", "torch-struct"): ["log_partition", "marginals"],
}
SCALAR_METHODS = "max", "log_partition", "entropy", "cross_entropy", "kl", "log_prob"


@functools.cache
def load_batches(workload):
    sentences, result = sorted(load_matrices(workload), key=len), []
    for start in range(0, len(sentences), 64):
        group = sentences[start : start + 64]
        scores = torch.zeros(len(group), len(group[-1]), len(group[-1]))
        for padded, matrix in zip(scores, group, strict=True):
            padded[: len(matrix), : len(matrix)] = torch.from_numpy(matrix)
        # The peers turn -inf into NaN.
        scores = scores.nan_to_num(0, 0, 0)
        lengths = torch.tensor([len(matrix) - 1 for matrix in group])
        heads = fastparse.decode(scores, lengths, projective=True)
        indicators = (heads[..., None] == torch.arange(scores.shape[1])).float()
        result.append(
            SimpleNamespace(
                scores=(scores, scores / 2),
                supar=(scores.clone(), scores / 2),
                potentials={
                    "any": convert_to_torch_struct(scores),
                    # With padding, its chart accepts only the result of a recorded operation.
                    "projective": convert_to_torch_struct(scores.clone().requires_grad_()),
                },
                lengths=lengths,
                heads=heads,
                supar_heads=heads.clamp(min=0),
                indicators=convert_to_torch_struct(indicators),
            )
        )
    return result


def build_distribution(implementation, trees, batch, other=False):
    projective = trees == "projective"
    if implementation == FASTPARSE:
        return fastparse.TreeDistribution(batch.scores[other], batch.lengths, projective=projective)
    if implementation == "SuPar":
        structs = import_module("supar.structs")
        kind = structs.DependencyCRF if projective else structs.MatrixTree
        return kind(batch.supar[other], batch.lengths)
    structs = import_module("torch_struct")
    kind = structs.DependencyCRF if projective else structs.NonProjectiveDependencyCRF
    return kind(batch.potentials[trees], batch.lengths, multiroot=False)


def run_method(implementation, trees, method, workload):
    """Each batch's graph is freed before the next is built, which suits the peers."""
    results = (
        METHODS[implementation][method](
            functools.partial(build_distribution, implementation, trees, batch), batch
        )
        for batch in load_batches(workload)
    )
    return list(map(torch.Tensor.detach if method in SCALAR_METHODS else type, results))


@pytest.mark.filterwarnings("ignore:.*arg_constraints")
@pytest.mark.parametrize(
    ("trees", "method", "implementation", "workload"),
    [
        (trees, method, implementation, workload)
        for trees in ("projective", "any")
        for method in ALL_METHODS
        for implementation in METHODS
        # The peers' k-best lists take too long on larger ones.
        for workload in (["64x20"] if method == "topk" else ["ur", "128x40"])
        if implementation == FASTPARSE or method in SUPPORTED_METHODS[trees, implementation]
    ],
)
def test_method(run_benchmark, trees, method, implementation, workload):
    if implementation != FASTPARSE:
        pytest.importorskip(implementation.lower().replace("-", "_"))
    target = 3 if trees == "any" and method not in ("argmax", "max") else 10
    job = functools.partial(run_method, implementation, trees, method, workload)
    topic = "TreeDistribution, " + ("any tree" if trees == "any" else trees)
    target = None if implementation == FASTPARSE else target
    results = run_benchmark(
        f"{topic}, {method}", workload, implementation, job, target, topic=topic
    )
    # A time counts only if it is for the same answer. torch-struct adds 1e-5 to the weights of
    # non-projective trees, and SuPar's lose some sentences to rounding.
    if method in SCALAR_METHODS and (trees, implementation) != ("any", "torch-struct"):
        expected = torch.cat(run_method(FASTPARSE, trees, method, workload))
        is_close = torch.isclose(torch.cat(results), expected, rtol=1e-3, atol=1e-2)
        assert is_close.float().mean() > 0.95

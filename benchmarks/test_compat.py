"""Each adapter against what it replaces, and other libraries' parsers patched against unpatched.

Both sides get the same arguments. Distributions get batches of similar length, and are built anew
in every round.
"""

import contextlib
import functools
import os
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import fastparse
from benchmarks.results import FASTPARSE
from fastparse import compat, treebank
from tests.support import parser_libraries, peers
from tests.support.workloads import load_language, load_matrices

pytestmark = [
    pytest.mark.parametrize("use_fastparse", [True, False], ids=[FASTPARSE, "library"]),
    pytest.mark.filterwarnings("ignore:.*arg_constraints"),
]
# "loss" is log_prob with its backward pass. A method is "recorded" on scores that need a gradient,
# and "backward" takes that gradient too.
SUM_METHODS = ["marginals", "entropy", "log_prob", "loss", "cross_entropy", "kl"]
SEARCH_METHODS = ["argmax", "max", "topk", "sample"]
MATRIX_TREE_METHODS = ["log_partition", "partition", *SUM_METHODS]
METHODS = [
    *(
        ("supar", "MatrixTree", name)
        for name in ["log_partition", *SUM_METHODS, *SEARCH_METHODS[:2]]
    ),
    # SuPar's sample raises an error.
    *(
        ("supar", "DependencyCRF", name)
        for name in ["log_partition", *SUM_METHODS, *SEARCH_METHODS[:3]]
    ),
    *(
        ("supar", "Dependency2oCRF", name)
        for name in ["log_partition", *SUM_METHODS, *SEARCH_METHODS[:3]]
    ),
    *(
        ("supar", "Dependency2oCRF", f"{name}, {mode}")
        for name in ("entropy", "cross_entropy", "kl")
        for mode in ("recorded", "backward")
    ),
    # Its count, cross_entropy and kl raise errors.
    *(
        ("torch_struct", "DependencyCRF", name)
        for name in ["partition", *SUM_METHODS[:4], *SEARCH_METHODS]
    ),
    *(("torch_struct", "NonProjectiveDependencyCRF", name) for name in ["partition", "marginals"]),
]


def import_library(use_fastparse, adapter, package):
    return (
        import_module(f"fastparse.compat.{adapter}")
        if use_fastparse
        else pytest.importorskip(package)
    )


def load_subset(workload):
    """Of real scores, every fourth sentence."""
    return load_matrices(workload)[:: 1 if workload[0].isdigit() else 4]


@functools.cache
def load_batches(workload, min_word_count=1):
    sentences = [matrix for matrix in load_subset(workload) if len(matrix) > min_word_count]
    return [peers.pad_batch(sentences, batch) for batch in peers.split_into_batches(sentences)]


@pytest.mark.parametrize("workload", ["en", "32x40"])
def test_stanza(run_benchmark, use_fastparse, workload):
    module = import_library(use_fastparse, "stanza", "stanza.models.common.chuliu_edmonds")
    # Stanza's decoder needs a negative score in every sentence.
    inputs = [parser_libraries.convert_to_stanza(matrix) - 1 for matrix in load_subset(workload)]

    def run():
        return [module.chuliu_edmonds_one_root(scores) for scores in inputs]

    run_benchmark(
        "compat.stanza",
        workload,
        FASTPARSE if use_fastparse else "Stanza",
        run,
        None if use_fastparse else 10,
    )


@pytest.mark.parametrize("word_count", [1, 2, 5, 10, 20, 40])
@pytest.mark.parametrize("source", ["en", "random"])
def test_ufal(run_benchmark, use_fastparse, source, word_count):
    decode = import_library(use_fastparse, "ufal", "ufal.chu_liu_edmonds").chu_liu_edmonds
    sentences = load_matrices("en" if source == "en" else f"50x{word_count}")
    inputs = [matrix.astype(np.float64) for matrix in sentences if len(matrix) == word_count + 1]
    implementation, target = (
        (FASTPARSE, None) if use_fastparse else ("ufal", 4 if word_count >= 20 else 1)
    )
    run_benchmark(
        "compat.ufal",
        f"{source}, {word_count} words",
        implementation,
        lambda: [*map(decode, inputs)],
        target,
    )


@pytest.mark.parametrize("workload", ["en", "32x40"])
def test_allennlp(run_benchmark, use_fastparse, workload):
    decode = (
        compat.allennlp.decode_mst if use_fastparse else parser_libraries.load_allennlp_decoder()
    )
    labels = np.random.default_rng(0).standard_normal((40, 200, 200), dtype=np.float32)
    inputs = [m.T + labels[:, : len(m), : len(m)] / 10 for m in load_subset(workload)]

    def run():
        return [decode(energy, energy.shape[-1]) for energy in inputs]

    run_benchmark(
        "compat.allennlp",
        workload,
        FASTPARSE if use_fastparse else "AllenNLP",
        run,
        None if use_fastparse else 10,
    )


@pytest.mark.parametrize("workload", ["en", "32x40"])
def test_supar_mst(run_benchmark, use_fastparse, workload):
    mst = import_library(use_fastparse, "supar", "supar.structs.fn").mst
    inputs = [
        (torch.tensor(padded), torch.arange(padded.shape[1]).roll(1) < torch.tensor(n)[:, None])
        for padded, n in load_batches(workload)
    ]
    implementation, target = (FASTPARSE, None) if use_fastparse else ("SuPar", 10)
    run_benchmark(
        "compat.supar.mst",
        workload,
        implementation,
        lambda: [mst(*arguments) for arguments in inputs],
        target,
    )


@pytest.mark.parametrize("workload", ["en", "32x40"])
@pytest.mark.parametrize(("package", "kind", "method"), METHODS)
def test_distribution(run_benchmark, use_fastparse, package, kind, method, workload):
    build = getattr(import_library(use_fastparse, package, package), kind)

    def prepare_inputs(padded, lengths):
        torch.manual_seed(0)
        lengths, pair = torch.from_numpy(lengths), (padded, padded / 2)
        if package == "torch_struct":
            pair = [parser_libraries.convert_to_torch_struct(scores) for scores in pair]
            value = compat.torch_struct.DependencyCRF(pair[0], lengths).argmax
            # Its projective class fails on potentials that need no gradient.
            return (
                *(scores.requires_grad_(kind == "DependencyCRF") for scores in pair),
                lengths,
                value,
            )
        heads = fastparse.decode(padded, lengths, projective=True).clip(0)
        pair, value = [torch.tensor(scores) for scores in pair], torch.from_numpy(heads)
        if kind == "Dependency2oCRF":
            pair = [(arcs, torch.randn(*arcs.shape, arcs.shape[1])) for arcs in pair]
            value = value, torch.zeros(padded.shape, dtype=torch.int64)
        return *pair, lengths, value

    name, _, mode = method.partition(", ")

    def run_method(scores, others, lengths, value):
        if not mode:
            return call_method(scores, others, lengths, value)
        leaves = [s.requires_grad_() for s in (*scores, *others[: 2 * (name != "entropy")])]
        result = call_method(scores, others, lengths, value)
        return torch.autograd.grad(result.sum(), leaves)[0] if mode == "backward" else result

    def call_method(scores, others, lengths, value):
        if method == "loss":
            leaves = [s.requires_grad_() for s in (scores if "2o" in kind else [scores])]
            return torch.autograd.grad(build(scores, lengths).log_prob(value).sum(), leaves)[0]
        member = getattr(build(scores, lengths), name)
        match name:
            case "cross_entropy" | "kl":
                return member(build(others, lengths))
            case "log_prob":
                return member(value)
            case "topk":
                return member(5)
            case "sample":
                return member((1,))
        return member

    # SuPar's topk fails on a sentence with fewer than k trees.
    inputs = [
        prepare_inputs(*batch) for batch in load_batches(workload, 3 if method == "topk" else 1)
    ]
    target = 3 if kind.startswith(("Matrix", "Non")) and method in MATRIX_TREE_METHODS else 10
    implementation, target = (FASTPARSE, None) if use_fastparse else (package, target)
    topic = f"compat.{package}.{kind}"

    def run():
        return [run_method(*arguments).shape for arguments in inputs]

    run_benchmark(f"{topic}.{method}", workload, implementation, run, target, topic=topic)


@functools.cache
def load_english():
    """Sentences of the English test set, with their trees."""
    load_language("en")  # Skips if there is no data.
    [path] = (Path(os.environ["FASTPARSE_DATA"]) / "ud" / "en").glob("*test*")
    return list(treebank.read_conllu(path))[:800:4]


@pytest.fixture(scope="module")
def get_parser(tmp_path_factory):
    """Small networks, briefly trained. A larger one takes longer to score, and so gains less."""

    @functools.cache
    def train_parser(kind, proj):
        directory = tmp_path_factory.mktemp("parser")
        if kind == "stanza":
            return parser_libraries.train_stanza_parser(load_english(), directory, 100)
        return parser_libraries.SuparParser(kind, load_english(), directory, proj).train(8)

    return train_parser


@pytest.mark.parametrize(
    ("kind", "proj", "task"),
    [
        ("stanza", False, "parse"),
        ("BiaffineDependencyParser", False, "parse"),
        ("CRFDependencyParser", True, "parse"),
        ("CRFDependencyParser", True, "train"),
        ("CRF2oDependencyParser", True, "train"),
    ],
)
def test_end_to_end(run_benchmark, use_fastparse, get_parser, kind, proj, task):
    package = "stanza" if kind == "stanza" else "supar"
    pytest.importorskip(package)
    with fastparse.patch(package):
        parser = get_parser(kind, proj)
    run = (lambda: parser(load_english())) if task == "parse" else lambda: parser.train(1, 0)
    with fastparse.patch(package) if use_fastparse else contextlib.nullcontext():
        run_benchmark(f"patch, {kind}", task, FASTPARSE if use_fastparse else "unpatched", run)

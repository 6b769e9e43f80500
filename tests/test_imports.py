"""Lazy imports, operator registration, and the imports of benchmarks/on_gpu.sh."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastparse

ROOT = Path(__file__).parents[1]
ABSENT_FROM_GPU_IMAGES = ["conllu", "langcodes", "pycldf", "safetensors", "tomlkit", "tqdm"]
PEERS = ["ltp_extension", "stanza", "supar", "torch_struct", "ufal"]
DISABLE_LAZY_IMPORTS = """
import sys
if sys.version_info >= (3, 15):
    sys.set_lazy_imports_filter(lambda importer, *_: not importer.startswith("fastparse"))
"""


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, cwd=ROOT, timeout=300)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are eager")
def test_help_imports_no_slow_library():
    run_python("""
import sys
import fastparse.compat, fastparse.nn
from fastparse.cli import build_parser
build_parser().format_help()
assert not {"torch", "scipy", "transformers", "pycldf"} & sys.modules.keys()
""")


@pytest.mark.skipif(sys.version_info < (3, 15), reason="imports are eager")
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("decode(s := np.zeros((3, 3))); marginals(s); compute_crf_loss(s, [-1, 0, 1])", set()),
        ("main(['evaluate', PATH, PATH])", {"conllu"}),
        ("main(['constraints', 'count', PATH, '-l', 'hi'])", {"conllu", "langcodes"}),
    ],
)
def test_entry_point_imports_only_the_libraries_that_it_needs(statement, expected):
    run_python(f"""
import sys
import numpy as np
preloaded = set(sys.modules)
from fastparse import compute_crf_loss, decode, marginals
lazy from fastparse.cli import main
PATH = "fastparse/cli/demo.conllu"
{statement}
packages = {{name.partition(".")[0] for name in sys.modules.keys() - preloaded}}
packages -= {{*sys.stdlib_module_names, "fastparse", "numpy"}}
assert packages == {expected or "set()"}, packages
assert {bool(expected)} or not {{"fastparse.solvers", "fastparse.typology"}} & sys.modules.keys()
""")


class LogPartition(torch.nn.Module):
    def forward(self, scores):
        return fastparse.log_partition(scores), fastparse.decode(scores)


@pytest.fixture(scope="module")
def exported_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "program.pt2"
    torch.export.save(torch.export.export(LogPartition(), (torch.zeros(1, 3, 3),)), path)
    return path


@pytest.mark.parametrize("modules", ["torch, fastparse", "fastparse, torch"])
def test_exported_program_loads_in_a_new_process(modules, exported_path):
    for path in ROOT.glob("fastparse/**/*.py"):
        if re.search(
            r'"fastparse::|OperatorPair\(', path.read_text("utf-8")
        ):  # It defines operators.
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    qualified_names = "\n".join(torch._C._dispatch_get_all_op_names())
    operator_names = re.findall(r"(?m)^fastparse::(\w+)", qualified_names)
    assert "decode" in operator_names
    code = f"""
import math, sys
import {modules}
for name in {operator_names}:
    getattr(torch.ops.fastparse, name)
scores = torch.zeros(1, 3, 3)
scores[0, 2, 0] = 1
total, heads = torch.export.load(sys.argv[1]).module()(scores)
assert math.isclose(total.item(), math.log(1 + math.e), rel_tol=1e-6), total
assert heads.tolist() == [[-1, 2, 0]], heads
"""
    run_python(code, exported_path)


@pytest.mark.parametrize("module", ["sums", "sibling_sums"])
def test_autograd_module_can_be_the_first_to_import_torch(module):
    """The import of torch then registers the operators while `module` is incomplete."""
    run_python(f"""
import fastparse.inference.autograd.{module}, torch
torch.ops.fastparse.decode, torch.ops.fastparse.sum_trees, torch.ops.fastparse.compute_crf_loss
""")


def test_first_call_can_be_compiled():
    """Dynamo cannot trace through a lazy import that is still unresolved."""
    run_python("""
import fastparse, torch
def infer(scores):
    return fastparse.decode(scores), fastparse.marginals(scores), fastparse.log_partition(scores)
scores = torch.randn(2, 4, 4, requires_grad=True)
compiled = torch.compile(infer, fullgraph=True, backend="eager")
torch.testing.assert_close(compiled(scores), infer(scores))
""")


def test_parser_loads_with_eager_imports():
    pytest.importorskip("conllu")
    run_python(f"""{DISABLE_LAZY_IMPORTS}
import fastparse.cli
assert fastparse.Parser.load().parse([["NOUN"]]).sentences[0].heads == [0]
""")


def test_on_gpu_modules_load_with_eager_imports_and_few_packages():
    """Python 3.12 ignores `__lazy_modules__`, so an import cycle or a missing package fails."""
    script = (ROOT / "benchmarks" / "on_gpu.sh").read_text("utf-8")
    patterns = re.findall(r"\b(?:tests|benchmarks)/\S+\.py", script)
    expanded = subprocess.check_output(["bash", "-c", f"echo {' '.join(patterns)}"], text=True)
    code = f"""{DISABLE_LAZY_IMPORTS}
import importlib
sys.modules |= dict.fromkeys({ABSENT_FROM_GPU_IMAGES + PEERS})
for path in sys.argv[1:]:
    importlib.import_module(path.removesuffix(".py").replace("/", "."))
import fastparse
assert "fastparse.distribution" in sys.modules
assert fastparse.TreeDistribution(sys.modules["torch"].zeros(1, 2, 2)).argmax.tolist() == [[-1, 0]]
"""
    assert "tests/kernels/test_gpu.py" in expanded.split()
    run_python(code, "tests/conftest.py", *expanded.split())

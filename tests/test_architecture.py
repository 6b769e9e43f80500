"""Imports and includes follow the layer tables of CONTRIBUTING.md, and form no cycle."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENTRY_MODULES = {"__init__", "__main__"}  # Above all layers.
MAX_TOP_LEVEL_MODULES = 8  # Besides the extension.


def read_layer_tables():
    """Return, for fastparse/ and for csrc/, the row index of each directory or module."""
    text = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    tables = []
    for table in re.findall(r"(?m)(?:^\| `.*\n)+", text)[:2]:
        first_cells = [line.split("|")[1] for line in table.splitlines()]
        tables.append(
            {
                name: row
                for row, cell in enumerate(first_cells)
                for name in re.findall(r"`(\w+)[\w./]*`", cell)
            }
        )
    return tables


def find_modules(package):
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path
        for path in (ROOT / package).rglob("*.py")
    }


def list_imported_names(path):
    """Yield dotted names, including those imported in functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def build_import_graph(package):
    """Map each module of `package` to the modules of `package` that it imports."""
    modules = find_modules(package)

    def resolve_module(name):
        while name:
            for candidate in (name, f"{name}.__init__"):
                if candidate in modules or candidate == "fastparse._core":
                    return candidate
            name = name.rpartition(".")[0]
        return None

    return {
        module: set(map(resolve_module, list_imported_names(path))) - {None}
        for module, path in modules.items()
    }


def build_include_graph():
    return {
        path.relative_to(ROOT / "csrc").as_posix(): set(
            re.findall(r'#include "(\w[^"]*)"', path.read_text("utf-8"))
        )
        for path in (ROOT / "csrc").rglob("*.*")
    }


def find_upward_edges(graph, get_row):
    return [
        (source, target)
        for source, targets in graph.items()
        for target in targets
        if get_row(target) < get_row(source)
    ]


def test_no_module_imports_a_higher_layer():
    rows = read_layer_tables()[0] | dict.fromkeys(ENTRY_MODULES, -1)
    graph = build_import_graph("fastparse")
    assert "fastparse.inference.trees" in graph["fastparse.__init__"]
    assert find_upward_edges(graph, lambda module: rows[module.split(".")[1]]) == []


def test_no_file_includes_a_higher_layer():
    rows = read_layer_tables()[1]
    graph = build_include_graph()
    assert "core/common.h" in graph["core/batch.h"]
    assert find_upward_edges(graph, lambda file: rows[file.split("/")[0]]) == []


def test_gpu_code_does_not_include_cpu_code():
    graph = build_include_graph()
    included = {target for file in graph if file.startswith("cuda/") for target in graph[file]}
    assert {target.split("/")[0] for target in included} == {"cuda", "kernels", "core"}


@pytest.mark.parametrize("package", ["fastparse", "tests", "benchmarks", "experiments"])
def test_imports_have_no_cycle(package):
    graph = build_import_graph(package)
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= graph.keys()


def test_includes_have_no_cycle():
    graph = build_include_graph()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == graph.keys()


def test_layer_tables_list_exactly_the_existing_entries():
    python_rows, native_rows = read_layer_tables()
    packages = {module.split(".")[1] for module in find_modules("fastparse")}
    assert python_rows.keys() == packages - ENTRY_MODULES | {"_core"}
    assert native_rows.keys() == {path.name for path in (ROOT / "csrc").iterdir()}


def test_top_level_module_count_is_bounded():
    assert len(list((ROOT / "fastparse").glob("*.py"))) <= MAX_TOP_LEVEL_MODULES


def test_package_does_not_import_development_code():
    paths = find_modules("fastparse").values()
    packages = {name.split(".")[0] for path in paths for name in list_imported_names(path)}
    assert packages.isdisjoint({"tests", "benchmarks", "experiments"})


def test_no_module_imports_a_test_module():
    paths = (find_modules("tests") | find_modules("benchmarks")).values()
    names = {name for path in paths for name in list_imported_names(path)}
    assert [name for name in names if re.match(r"(tests|benchmarks)\.(\w+\.)*test_", name)] == []

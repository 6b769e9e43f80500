"""Run the examples in the top-level Markdown files and docs/, and check links and docstrings.

A page's examples run in order, in one namespace and one temporary directory. That directory holds a
small treebank under every `.conllu` name that the page reads. Conventions:

- A Python or TOML block whose first line is `# name.py` or `# name.toml` is saved under that name.
  Such a script is run by a later shell command, not as a block.
- `expression  # [1, 2]` asserts that value.
- Each line of a shell block is a separate command.
- Commands that cannot run here are in `STATIC_CHECKS`, with the check that replaces running them.
"""

import argparse
import ctypes
import importlib.util
import inspect
import json
import os
import pkgutil
import re
import runpy
import shlex
import socket
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fastparse
from fastparse.cli import build_parser, main
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.treebank import read_conllu, write_conllu
from tests.support.torchrun import TORCHRUN_SCRIPT

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# If an example imports one of these and it is missing, the rest of its page is skipped.
OPTIONAL_MODULES = {"jax", "matplotlib", "transformers", "iso639", "langcodes"}
PUBLIC_SUBPACKAGES = "compat", "induction", "nn", "parsing", "streaming", "treebank", "typology"


def check_pip_targets(arguments):
    command = " ".join(arguments)
    for extras in re.findall(r"\.\[(.*?)\]", command):
        assert set(extras.split(",")) <= PROJECT["project"]["optional-dependencies"].keys()
    assert set(re.findall(r"--group (\S+)", command)) <= PROJECT["dependency-groups"].keys()


def check_paths(arguments):
    assert arguments[0] == "pytest" or os.access(ROOT / arguments[0], os.X_OK)
    for argument in arguments:
        if re.match(r"(tests|benchmarks|experiments|\.ci)/", argument):
            assert list(ROOT.glob(argument.partition("::")[0].rstrip("/"))), argument


def check_options(arguments):
    """Parse the options of a fastparse command or of a module, without running it."""
    if arguments[0] == "fastparse":
        build_parser().parse_args(arguments[1:])
        return
    module, *options = arguments[arguments.index("-m") + 1 :]
    if module == "fastparse":
        build_parser().parse_args(options)
        return
    source_path = Path(importlib.util.find_spec(module).origin)
    if "argparse" not in source_path.read_text("utf-8"):
        assert not options
        return
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_exit(parser, *_):
        parse_args(parser, options)
        sys.exit("parsed")

    patch = mock.patch.object(argparse.ArgumentParser, "parse_args", parse_and_exit)
    with patch, pytest.raises(SystemExit, match="parsed"):
        runpy.run_path(str(source_path), run_name="__main__")


# Keys match the start of a command, after any environment variables.
STATIC_CHECKS = {
    r"pip ": check_pip_targets,  # Installs or downloads.
    r"pytest|\.ci/": check_paths,  # Runs this suite, benchmarks or builds.
    r"cibuildwheel$": lambda _: PROJECT["tool"]["cibuildwheel"],  # Needs a container engine.
    r"benchmarks/on_gpu\.sh": check_paths,  # Needs a GPU.
    r"python -m (experiments|benchmarks)\.": check_options,  # Takes minutes, on real data.
    r"fastparse train .*--preset pretrained": check_options,  # Downloads an encoder.
    r".*torchrun .*--(nnodes|rdzv|master)": check_options,  # Needs several machines.
}
# Blocks that are run by another test module, which has their fixtures.
DELEGATED_BLOCKS = {
    ("docs/guides/other-parsers.md", "python"): "compat/test_*.py",
    ("docs/reference/c-interface.md", "cython"): "test_c_api.py",
    ("docs/reference/c-interface.md", "python"): "test_c_api.py",
}


def run_command(command):
    arguments = shlex.split(command, comments=True)
    while arguments and re.match(r"\w+=", arguments[0]):
        del arguments[0]
    if not arguments:
        return
    for pattern, check in STATIC_CHECKS.items():
        if re.match(pattern, " ".join(arguments)):
            check(arguments)
            return
    if re.fullmatch(r"fastparse [^|<>*$;&]*", command.partition(" #")[0]):
        assert main(arguments[1:]) == 0  # A subprocess would spend seconds importing torch.
        return
    python = shlex.quote(sys.executable)
    python_options = {
        "python": "",
        "fastparse": "-m fastparse",
        "torchrun": f"-c {shlex.quote(TORCHRUN_SCRIPT)}",
    }
    # The replacement for torchrun is always standalone, and binds only the loopback interface.
    command = command.replace("torchrun --standalone", "torchrun")
    assert "--standalone" not in command, "--standalone must be torchrun's first option"
    functions = "".join(
        f'{name}() {{ {python} {options} "$@"; }}; ' for name, options in python_options.items()
    )
    subprocess.run(["bash", "-eo", "pipefail", "-c", functions + command], check=True, timeout=300)


def run_c_block(code):
    """Compile `code`, which defines `import_api` and `decode_projective`, and call both."""
    include_options = f"-I{fastparse.get_include()}", f"-I{sysconfig.get_path('include')}"
    options = "-xc -shared -fPIC -Wall -Werror -o example.so -".split()  # noqa: SIM905
    options += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
    subprocess.run(["cc", *include_options, *options], input=code, text=True, check=True)
    library = ctypes.PyDLL("./example.so")
    scores = np.random.default_rng(0).standard_normal((9, 9), np.float32)
    heads = np.empty(9, np.int64)
    assert library.import_api() == library.decode_projective(scores.ctypes, 8, heads.ctypes) == 0
    assert np.array_equal(heads, fastparse.decode(scores, projective=True))


def run_block(page, line_number, language, code, namespace):
    if filename_match := re.match(r"# (\S+\.(?:py|toml))\b", code):
        Path(filename_match[1]).write_text(code, "utf-8")
    is_delegated = (page, language) in DELEGATED_BLOCKS
    match language:
        case "python":
            code = re.sub(r"(?m)^(\w(?:(?! = ).)*?)  # (\[[^]]*\]).*", r"assert \1 == \2", code)
            compiled = compile("\n" * line_number + code, ROOT / page, "exec")
            if not filename_match and not is_delegated:
                exec(compiled, namespace)
        case "sh":
            for command in re.split(r"\n| && ", code.replace("\\\n", "")):
                print("$", command)
                run_command(command)
        case "toml" if "[[constraint]]" in code:
            Path("block.toml").write_text(code, "utf-8")
            assert len(fastparse.load_constraints("block.toml")) == code.count("[[constraint]]")
        case "toml":
            tomllib.loads(code)
        case "json":
            json.loads(code)
        case "c":
            run_c_block(code)
        case _:
            assert language == "text" or is_delegated, f"unknown block language {language!r}"


def write_input_treebanks(code):
    """Create each CoNLL-U file whose first mention in `code` is not as an output."""
    sentences, seen_names = read_conllu(SAMPLE_PATH), set()
    pattern = r"(-o |> |--save-sample )?(?<![\w/.-])(\w[\w/*.-]*\.conllu(?:\.gz|\.xz)?)"
    for output_option, name in re.findall(pattern, code):
        if not output_option and name not in seen_names:
            for path in {Path(name.replace("*", digit)) for digit in "12"}:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_conllu(sentences, path)
        seen_names.add(name)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if CODE_BLOCK.search(text)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FASTPARSE_DATA", raising=False)  # Examples must work without real data.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    blocks = list(CODE_BLOCK.finditer(text := PAGES[page]))
    assert text.count("```") == 2 * len(blocks), "a code fence is indented or unclosed"
    write_input_treebanks("".join(block[2] for block in blocks))
    namespace = {"__name__": "__main__"}
    for block in blocks:
        line_number = text.count("\n", 0, block.start(2))
        try:
            run_block(page, line_number, block[1], block[2], namespace)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL_MODULES:
                raise
            pytest.skip(f"{error.name} is not installed")
        except BaseException as error:
            error.add_note(f"in the example at {page}:{line_number}")
            raise


def test_skipped_doc_examples_are_run_by_named_test_module():
    for (page, language), pattern in DELEGATED_BLOCKS.items():
        assert f"```{language}\n" in PAGES[page]
        assert any(page in path.read_text("utf-8") for path in (ROOT / "tests").glob(pattern))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    prose = CODE_BLOCK.sub("", PAGES[page])
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", CODE_BLOCK.sub("", target.read_text("utf-8")))
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{path}#{anchor}"


def test_navigation_lists_every_page():
    listed_pages = re.findall(r'"(\S+\.md)"', (ROOT / "zensical.toml").read_text("utf-8"))
    expected_pages = [page.removeprefix("docs/") for page in PAGES if page.startswith("docs/")]
    assert sorted(listed_pages) == sorted(expected_pages)


def get_exports(module):
    return {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}


def collect_reference_objects():
    """Return the objects that the `:::` directives of the API reference render, by dotted name."""
    objects = {}
    for name in re.findall(r"(?m)^::: (\S+)", "".join(PAGES.values())):
        objects[name] = value = pkgutil.resolve_name(name)
        if inspect.ismodule(value) and hasattr(value, "__all__"):
            objects |= get_exports(value)
    return objects


@pytest.mark.parametrize("suffix", ["", *(f".{name}" for name in PUBLIC_SUBPACKAGES)])
def test_api_reference_covers_every_export(suffix):
    rendered_ids = set(map(id, collect_reference_objects().values()))
    exports = get_exports(importlib.import_module(f"fastparse{suffix}"))
    assert [
        name
        for name, value in exports.items()
        if id(value) not in rendered_ids and not inspect.ismodule(value)
    ] == []


def list_section_entries(docstring, section_pattern):
    sections = re.findall(rf"(?m)^(?:{section_pattern}):\n((?: .*\n?|\n)*)", docstring)
    return set(re.findall(r"(?m)^    \**(\w+)(?: \(.*?\))?:", "\n".join(sections)))


def list_parameters(function):
    names = inspect.signature(function).parameters
    return {name for name in names if name not in ("self", "cls") and not name.startswith("_")}


def find_function_errors(name, function):
    docstring = inspect.getdoc(function) or ""
    if not docstring:
        yield f"{name}: no docstring"
        return
    if missing := list_parameters(function) - list_section_entries(docstring, "Args|Keyword Args"):
        yield f"{name}: Args lacks {', '.join(sorted(missing))}"
    returns_value = inspect.signature(function).return_annotation not in (None, "None")
    if returns_value and not re.search(r"(?m)^(Returns|Yields):$", docstring):
        yield f"{name}: no Returns"


def find_class_errors(name, cls):
    if not cls.__doc__ or cls.__doc__.startswith(f"{cls.__name__}("):  # Generated by dataclass.
        yield f"{name}: no docstring"
    docstring = f"{inspect.getdoc(cls)}\n{inspect.getdoc(cls.__init__)}"
    entries = list_section_entries(docstring, "Args|Attributes")
    if not issubclass(cls, BaseException) and (missing := list_parameters(cls) - entries):
        yield f"{name}: Args or Attributes lacks {', '.join(sorted(missing))}"
    package_bases = [base for base in cls.__mro__ if base.__module__.startswith("fastparse")]
    for member_name in sorted({key for base in package_bases for key in vars(base)} - entries):
        member = getattr(cls, member_name, None)
        if member_name.startswith("_"):
            continue
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield from find_function_errors(f"{name}.{member_name}", member)
        elif hasattr(member, "__get__") and not inspect.getdoc(member):
            yield f"{name}.{member_name}: no docstring"


def test_public_docstrings_describe_parameters_and_results():
    errors = []
    for name, value in collect_reference_objects().items():
        if inspect.isclass(value):
            errors += find_class_errors(name, value)
        elif inspect.isfunction(value):
            errors += find_function_errors(name, value)
    assert not errors, "\n".join(errors)

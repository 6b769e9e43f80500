"""The C interface, through ctypes and through the documentation's Cython and Numba callers."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastparse
from fastparse import c_api

REFERENCE_PAGE = (Path(__file__).parents[1] / "docs/reference/c-interface.md").read_text("utf-8")
SCORES = np.random.default_rng(0).standard_normal((31, 31))


def extract_example(language):
    return re.search(rf"```{language}\n(.*?)```", REFERENCE_PAGE, re.DOTALL)[1]


def test_constants_match_the_header():
    header = Path(fastparse.get_include(), "fastparse.h").read_text()
    constants = re.findall(r"FASTPARSE_(\w+) = (\d)", header)
    assert len(constants) == 8
    assert all(getattr(c_api, name) == int(value) for name, value in constants)


@pytest.mark.parametrize("head_first", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("word_count", [0, 1, 20])
def test_results_match_the_python_api(word_count, dtype, head_first, tree_options):
    scores = SCORES.astype(dtype)
    buffer, unpadded = (
        scores.T.copy() if head_first else scores,
        scores[: word_count + 1, : word_count + 1],
    )
    options = c_api.FLOAT64 * (dtype == np.float64) | c_api.HEAD_FIRST * head_first
    options |= c_api.PROJECTIVE * tree_options["projective"]
    options |= c_api.MANY_ROOTS * (not tree_options["single_root"])
    inputs = buffer.ctypes, word_count, 31, options
    heads, log_partition, marginals = (
        np.empty(word_count + 1, np.int64),
        np.empty((), dtype),
        np.empty_like(unpadded),
    )
    assert (
        c_api.decode(*inputs, heads.ctypes)
        == c_api.sum(*inputs, log_partition.ctypes, None)
        == c_api.OK
    )
    assert c_api.sum(*inputs, None, marginals.ctypes) == c_api.OK
    assert np.array_equal(heads, fastparse.decode(unpadded, **tree_options))
    assert log_partition == fastparse.log_partition(unpadded, **tree_options)
    assert np.array_equal(marginals, fastparse.marginals(unpadded, **tree_options))


def test_invalid_input_returns_an_error_status():
    scores, heads = np.full((3, 3), np.nan, np.float32), np.zeros(3, np.int64)
    assert c_api.decode(scores.ctypes, 2, 3, 0, heads.ctypes) == c_api.BAD_SCORES
    assert heads.tolist() == [-1] * 3
    for arguments in (
        (None, 2, 3, 0, heads.ctypes),
        (scores.ctypes, 2, 3, 0, None),
        (scores.ctypes, -1, 3, 0, heads.ctypes),
        (scores.ctypes, 4097, 3, 0, heads.ctypes),
        (scores.ctypes, 2, 3, 16, heads.ctypes),
    ):
        assert c_api.decode(*arguments) == c_api.BAD_ARGUMENT


def test_numba_caller_matches_decode():
    pytest.importorskip("numba", exc_type=ImportError)  # It rejects a NumPy that is too new.
    exec(extract_example("python"), namespace := {})
    assert np.array_equal(namespace["decode_tree"](SCORES), fastparse.decode(SCORES))
    with pytest.raises(ValueError, match="invalid scores"):
        namespace["decode_tree"](SCORES * np.nan)


def test_cython_caller_matches_decode(tmp_path, monkeypatch):
    pytest.importorskip("Cython")
    (tmp_path / "caller.pyx").write_text(extract_example("cython"))
    setup_script = (
        "from Cython.Build import cythonize; from setuptools import Extension, setup;"
        f"directories = [{fastparse.get_include()!r}];"
        "module = Extension('caller', ['caller.pyx'], include_dirs=directories);"
        "setup(ext_modules=cythonize([module], include_path=directories))"
    )
    subprocess.run(
        [sys.executable, "-c", setup_script, "build_ext", "-i"], cwd=tmp_path, check=True
    )
    monkeypatch.syspath_prepend(tmp_path)
    scores, heads = SCORES.astype(np.float32), np.empty(31, np.int64)
    assert importlib.import_module("caller").decode(scores, heads) == c_api.OK
    assert np.array_equal(heads, fastparse.decode(scores))

"""Whole commands as new processes, on all cores, with their peak memory.

    pytest benchmarks/test_cli.py -s -k "not scales"    # About two minutes.
    pytest benchmarks/test_cli.py -s -k scales          # About three, and 3 GB of disk.

The text is real if FASTPARSE_DATA is set, and synthetic otherwise.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, cycle, zip_longest
from pathlib import Path
from typing import NamedTuple

import pytest

from fastparse.example import generate
from fastparse.treebank import Sentence, format_conllu, iter_conllu, read_conllu, write_conllu

SMALL_WORD_COUNT, LARGE_WORD_COUNT = 1_000, 100_000
# A child's peak memory starts from its parent's size, so the parent must be small.
MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
COMMANDS = {
    "parse": "parse {text} -l ta -q -o {out}",
    "parse --method lr": "parse {text} -l ta --method lr -q -o {out}",
    "parse --report": "parse {text} -l ta -q -o {out} --report {out}.html",
    "parse --sample": "parse {text} -l ta -q -o {out} --sample {sample}",
    "parse, to .gz": "parse {text} -l ta -q -o {out}.gz",
    "parse, induced": "parse {text} -l ta -q -o {out} --model {induced}",
    "parse, a file a sentence": "parse {files} -l ta -q -o {out}/",
    "evaluate": "evaluate {text} {text}",
    "constraints count": "constraints count {text} -l ta",
    "constraints save": "constraints save --sample {text} -o {out}",
    "induce": "induce {text} -q -o {out} --overwrite",
    "train": "train {text} --epochs 1 -q -o {out} --overwrite",
}


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float


def run_command(command: str, **paths: Path) -> ResourceUsage:
    arguments = [word.format(**paths) for word in command.split()]
    start = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-Sc", MEMORY_SCRIPT, sys.executable, "-m", "fastparse", *arguments]
    )
    return ResourceUsage(
        time.perf_counter() - start, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def iter_sentences() -> Iterator[Sentence]:
    """From each test set in turn."""
    if "FASTPARSE_DATA" in os.environ:
        files = sorted(Path(os.environ["FASTPARSE_DATA"]).glob("ud/*/test.conllu*"))
        return filter(None, chain.from_iterable(zip_longest(*map(iter_conllu, files))))
    _, tags, heads = generate(5000)
    return (Sentence(tags=row, heads=tree) for row, tree in zip(tags, heads, strict=True))


@pytest.fixture(scope="module")
def write_text(tmp_path_factory: pytest.TempPathFactory) -> Callable[[int], Path]:
    """Write a file of a number of words. The text repeats, so that all sizes are comparable."""
    directory, texts, total = tmp_path_factory.mktemp("cli"), [], 0
    for sentence in iter_sentences():
        texts.append((format_conllu(sentence), len(sentence)))
        if (total := total + len(sentence)) >= LARGE_WORD_COUNT:
            break

    @cache
    def write(word_count: int) -> Path:
        with open(path := directory / f"{word_count}.conllu", "w", encoding="utf-8") as file:
            for text, size in cycle(texts):
                file.write(text)
                if (word_count := word_count - size) <= 0:
                    return path

    return write


@pytest.mark.parametrize("command", ["--help", "demo"])
def test_startup(command):
    print(f"\n{command}: {min(run_command(command) for _ in range(3)).seconds:.2f} s")


@pytest.mark.parametrize("name", COMMANDS)
def test_command(write_text, tmp_path, name):
    command, cells = COMMANDS[name], []
    for word_count in (SMALL_WORD_COUNT, LARGE_WORD_COUNT):
        paths = {key: tmp_path / f"{key}-{word_count}" for key in ("out", "induced", "files")}
        paths |= {"text": write_text(word_count), "sample": write_text(SMALL_WORD_COUNT)}
        if "{induced}" in command:
            run_command(
                "induce {text} -q -o {induced}", **paths | {"text": write_text(LARGE_WORD_COUNT)}
            )
        if "{files}" in command:
            paths["files"].mkdir()
            for index, sentence in enumerate(iter_conllu(paths["text"])):
                write_conllu([sentence], paths["files"] / f"{index}.conllu")
        cost = run_command(command, **paths)
        cells.append(f"{word_count:,} words {cost.seconds:5.2f} s {cost.megabytes:4.0f} MB")
    print(f"\n{name:26}{'    '.join(cells)}")


def test_parse_scales(write_text, tmp_path):
    """FASTPARSE_WORDS sets the larger size."""
    speeds, max_word_count = [], int(os.environ.get("FASTPARSE_WORDS", 5_000_000))
    for word_count in (max_word_count // 10, max_word_count):
        cost = run_command(COMMANDS["parse"], text=write_text(word_count), out=tmp_path / "out")
        speeds.append(word_count / cost.seconds)
        print(f"\n{word_count:,} words: {speeds[-1]:,.0f} a second, peak {cost.megabytes:.0f} MB")
    print(f"{speeds[1] / speeds[0]:.0%} of the speed (targets for 5 million: 90%, 1,500 MB)")


def test_read(benchmark, write_text):
    benchmark.pedantic(read_conllu, [write_text(LARGE_WORD_COUNT)], rounds=5)


def test_write(benchmark, write_text, tmp_path):
    parsed = [
        tree.with_tree(tree.heads, tree.labels)
        for tree in read_conllu(write_text(LARGE_WORD_COUNT))
    ]
    benchmark.pedantic(write_conllu, [parsed, tmp_path / "out"], rounds=5)

"""The work directory of `parse_files`: resuming, locking and cleanup."""

import errno
import gzip
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import pytest

from fastparse.cli.demo import SAMPLE_PATH
from fastparse.streaming.block_store import BlockStore
from fastparse.streaming.blocks import Block, split_into_blocks
from fastparse.streaming.work_directory import WorkDirectory
from fastparse.treebank import read_conllu
from tests.support.commands import REPOSITORY_ROOT
from tests.support.streaming_runs import (
    CONSTRAINTS,
    SENTENCES,
    WORD_COUNT,
    parse_in_memory,
    parse_streaming,
    run_interrupted,
)
from tests.support.toy_parser import ToyParser

pytestmark = pytest.mark.usefixtures("sample_directory")
WORK_DIRECTORY = Path("out.fastparse-work")
RESTART_WARNING = "scoring from the start"

# Arguments: a path suffix, how many renames to such a path succeed before SIGKILL, and a directory.
KILL_SCRIPT = """
import itertools, os, pathlib, signal, sys
import fastparse.streaming, tests.support.toy_parser
replace, countdown = pathlib.Path.replace, itertools.count(int(sys.argv[2]), -1)
def replace_or_kill(source, target):
    if str(target).endswith(sys.argv[1]) and not next(countdown):
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(source, target)
pathlib.Path.replace = replace_or_kill
os.chdir(sys.argv[3])
fastparse.streaming.parse_files(tests.support.toy_parser.ToyParser(), "in", "out", block_words=50)
"""


def test_run_resumes_after_enospc_at_any_write(monkeypatch):
    replace, expected, resumed_counts = Path.replace, parse_in_memory(), set()
    block_count = len(list(split_into_blocks(SENTENCES, 50)))
    for failing_index in count():
        Path("out").write_text("old")
        write_indices, first_parser, second_parser = count(), ToyParser(), ToyParser()

        def replace_or_fail(source, target, indices=write_indices, failing_index=failing_index):
            if next(indices) == failing_index:
                raise OSError(errno.ENOSPC, "No space left on device")
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", replace_or_fail)
        try:
            parse_streaming(first_parser)
            break
        except OSError:
            assert Path("out").read_text() == "old"
        resumed_counts.add(parse_streaming(second_parser).resumed)
        assert Path("out").read_bytes() == expected
        assert len(first_parser.scored_blocks + second_parser.scored_blocks) <= block_count + 1
        assert sorted(os.listdir()) == ["in", "out"]
    assert {0, WORD_COUNT} < resumed_counts


def test_run_resumes_after_repeated_sigkill():
    Path("out").write_text("old")
    Path("out").chmod(0o640)
    for suffix, rename_count in ((".scored", 1), (".text", 1), (".scored", 1), ("/out", 0)):
        command = [sys.executable, "-c", KILL_SCRIPT, suffix, str(rename_count), os.getcwd()]
        assert subprocess.run(command, cwd=REPOSITORY_ROOT).returncode == -signal.SIGKILL
        assert Path("out").read_text() == "old"
        assert stat.S_IMODE(WORK_DIRECTORY.stat().st_mode) == 0o700
    assert parse_streaming(parser := ToyParser(), constraints=()).resumed == WORD_COUNT
    assert (Path("out").read_bytes(), parser.scored_blocks) == (parse_in_memory(constraints=()), [])
    assert stat.S_IMODE(Path("out").stat().st_mode) == 0o640
    assert sorted(os.listdir()) == ["in", "out"]


@pytest.mark.parametrize(
    "options",
    [{"parser": ToyParser(1)}, {"constraints": CONSTRAINTS[:1]}, {}],
    ids=["parser", "constraints", "sentences"],
)
def test_saved_scores_are_ignored_if_their_inputs_change(options):
    run_interrupted()
    if not options:  # Change one tag, but neither the file size nor the modification time.
        status = os.stat("in")
        Path("in").write_bytes(SAMPLE_PATH.read_bytes().replace(b"\tNOUN\t", b"\tVERB\t", 1))
        os.utime("in", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.warns(UserWarning, match=RESTART_WARNING):
        assert parse_streaming(**options).resumed == 0
    assert Path("out").read_bytes() == parse_in_memory(sentences=read_conllu("in"), **options)


def test_decoding_options_invalidate_saved_scores_only_with_a_report():
    run_interrupted()
    options = {"method": "lr", "projective": False}
    assert parse_streaming(**options).resumed == WORD_COUNT
    assert Path("out").read_bytes() == parse_in_memory(**options) != parse_in_memory()
    run_interrupted(report=print)
    with pytest.warns(UserWarning, match=RESTART_WARNING):
        assert parse_streaming(projective=False, report=print).resumed == 0


def test_failed_runs_retain_saved_scores_and_corrupted_ones_are_recomputed():
    run_interrupted()
    with pytest.warns(UserWarning, match=RESTART_WARNING):
        run_interrupted("scoring", constraints=())
    Path("bad").write_text("words")
    with pytest.raises(ValueError, match="bad:1") as caught:
        parse_streaming(inputs=["in", "bad"])
    assert str(WORK_DIRECTORY) in caught.value.__notes__[0]
    truncated_path, corrupted_path, *_ = WORK_DIRECTORY.glob("*.scored")
    truncated_path.write_bytes(b"")
    content = bytearray(corrupted_path.read_bytes())
    content[len(content) // 2] ^= 1
    corrupted_path.write_bytes(content)
    parse_streaming(parser := ToyParser())
    assert (Path("out").read_bytes(), len(parser.scored_blocks)) == (parse_in_memory(), 2)


def test_concurrent_run_on_same_output_is_rejected():
    errors = []

    def start_second_run(*_):
        with pytest.raises(OSError, match="another run") as caught:
            parse_streaming(ToyParser(1))
        errors.append(caught)

    parse_streaming(progress=start_second_run)
    assert errors
    assert Path("out").read_bytes() == parse_in_memory()


def test_unmanaged_files_are_never_deleted():
    run_interrupted()
    (WORK_DIRECTORY / "notes.scored").write_text("user data")
    parse_streaming()
    assert os.listdir(WORK_DIRECTORY) == ["notes.scored"]
    with pytest.raises(OSError, match="not a work directory"):
        parse_streaming()
    WORK_DIRECTORY.rename("moved")
    WORK_DIRECTORY.symlink_to("moved")
    with pytest.raises(OSError, match="not a work directory"):
        parse_streaming()
    assert os.listdir("moved") == ["notes.scored"]


def test_stdout_run_resumes_only_with_work_argument(capsysbinary, monkeypatch):
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("scratch"))
    run_interrupted(output="-")
    assert os.listdir("scratch") == []
    run_interrupted(output="-", work="scratch")
    assert parse_streaming(output="-", work="scratch").resumed == WORD_COUNT
    assert (capsysbinary.readouterr().out, os.listdir("scratch")) == (parse_in_memory(), [])


def test_concurrent_stream_runs_can_use_same_work_argument(capsysbinary):
    os.mkdir("scratch")
    shutil.copy("in", "other")
    run_interrupted(output="-", work="scratch", inputs="other")

    def start_second_run(step, *_):
        if step == "fitting":
            parse_streaming(output="-", work="scratch", constraints=())

    parse_streaming(output="-", work="scratch", progress=start_second_run)
    assert capsysbinary.readouterr().out == parse_in_memory(constraints=()) + parse_in_memory()
    assert parse_streaming(output="-", work="scratch", inputs="other").resumed == WORD_COUNT
    assert os.listdir("scratch") == []


def test_work_directory_can_be_on_another_file_system(monkeypatch):
    def replace_within_directory(source, target):
        if source.parent.resolve() != Path(target).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        os.replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_within_directory)
    parse_streaming(output="out.gz")
    assert gzip.decompress(Path("out.gz").read_bytes()) == parse_in_memory()


def test_stored_work_directory_loads_and_other_versions_are_rejected(monkeypatch):
    block_store = BlockStore(WorkDirectory(REPOSITORY_ROOT / "tests/stored/work-1"))
    key = "0" * 32
    block = Block(block_index=0, digest=key, start=0, sentence_count=1, word_count=2)
    [sentence], label_states, [unconstrained] = block_store.load_label_inputs(block, key)
    assert (sentence.forms, sentence.locate_word(1)) == (["Ana", "swims"], "in:2")
    assert (unconstrained.heads, label_states.tolist()) == ([2, 0], [0, 1, 2])
    assert block_store.load_scores(block, key)[0][1].tolist() == [3, 4, 5]
    monkeypatch.setattr("fastparse.streaming.work_directory.FORMAT_VERSION", 2)
    with pytest.raises(ValueError, match="format version is 1"):
        block_store.load_scores(block, key)

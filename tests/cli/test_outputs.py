"""A command's outputs: replaced together or not at all, and no more readable than its inputs."""

import errno
import os
import shutil
import stat
from itertools import count
from pathlib import Path

import pytest

from fastparse.cli import main
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.parsing.model_format import write_model
from fastparse.storage import write_atomically
from fastparse.streaming import parse_files
from fastparse.treebank import read_conllu, write_conllu
from fastparse.treebank.streams import Output, write_outputs
from tests.support.toy_parser import ToyParser

PARSE_COMMAND = "parse a b c --no-constraints -q -o out/ --report out/page --work work"


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastparse.cli.parse._load_parser", lambda *_: ToyParser())
    previous_umask = os.umask(0o022)
    for name in "abc":
        shutil.copyfile(SAMPLE_PATH, name)
    for name in ("out", "work"):
        os.mkdir(name)
    yield
    os.umask(previous_umask)


def read_outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def raise_os_error(code):
    raise OSError(code, os.strerror(code))


@pytest.mark.parametrize("file_system", ["same", "other", "other, without hard links"])
@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O error"), KeyboardInterrupt()])
def test_failure_at_any_rename_restores_all_outputs(monkeypatch, file_system, error):
    for name in ("a", "c", "page"):
        Path("out", name).write_text(f"old {name}")
    old_outputs = read_outputs()
    if "hard links" in file_system:
        monkeypatch.setattr(Path, "hardlink_to", lambda *_: raise_os_error(errno.EPERM))

    def replace_or_fail(source, target):
        if file_system != "same" and source.parent != target.parent:
            raise_os_error(errno.EXDEV)
        if target.parent.name == "out" and next(rename_indexes) == failing_index:
            raise error
        os.replace(source, target)
        return target

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    for failing_index in count():  # noqa: B007
        rename_indexes = count()
        if main(PARSE_COMMAND.split()) == 0:
            break
        assert read_outputs() == old_outputs
    assert (failing_index, os.listdir("work")) == (4, [])
    assert {name: b"old " in data[:4] for name, data in read_outputs().items()} == dict.fromkeys(
        ["a", "b", "c", "page"], False
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "command",
    [
        "parse a --no-constraints -o /dev/full --report out/file",
        "parse a --no-constraints -o out/file --report /dev/full",
        "demo --save-sample out/file --report /dev/full",
    ],
)
def test_failed_write_leaves_other_outputs_unchanged(command, capsys):
    Path("out/file").touch()
    assert main(command.split()) == 1
    assert "error: /dev/full: No space left" in capsys.readouterr().err
    assert Path("out/file").read_bytes() == b""


def test_failed_rollback_retains_backup_and_reports_its_path(monkeypatch):
    def replace_or_fail(source, target):
        if next(rename_indexes):
            raise_os_error(errno.EIO)
        os.replace(source, target)

    rename_indexes = count()
    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(OSError, match="'b'") as caught:
        write_outputs([Output("a", ["new"]), Output("b", ["new"])])
    backup = caught.value.__notes__[0].partition("its old content is in ")[2]
    assert Path(backup).read_bytes() == SAMPLE_PATH.read_bytes()


def test_failed_model_save_leaves_directory_unchanged(monkeypatch):
    def replace_or_fail(source, target):
        if target.name == "model.json":
            raise_os_error(errno.ENOSPC)
        os.replace(source, target)

    write_model("out", {}, b"old weights")
    old_outputs = read_outputs()
    monkeypatch.setattr(Path, "replace", replace_or_fail)
    for weights in (b"new weights", b"old weights"):
        with pytest.raises(OSError, match="No space left"):
            write_model("out", {"kind": "new"}, weights)
        assert read_outputs() == old_outputs


def test_report_output_requires_report_that_returns_str():
    with pytest.raises(ValueError, match="report_output requires a report"):
        parse_files(ToyParser(), "a", "out/a", report_output="out/page")
    with pytest.raises(TypeError, match="must return a str"):
        parse_files(ToyParser(), "a", "out/a", report=lambda *_: None, report_output="out/page")
    assert not Path("out/a").exists()


@pytest.mark.parametrize(
    ("input_mode", "old_mode", "expected_mode"),
    [
        (0o600, None, 0o600),
        (0o640, None, 0o640),
        (0o444, None, 0o644),
        (0o777, None, 0o644),
        (0o600, 0o644, 0o600),
        (0o644, 0o600, 0o600),
        (0o644, 0o664, 0o664),
    ],
)
def test_output_permissions_do_not_exceed_input_permissions(input_mode, old_mode, expected_mode):
    os.chmod("a", input_mode)
    paths = [Path("out", name) for name in ("a", "page", "copy")]
    for path in paths if old_mode else ():
        path.touch()
        path.chmod(old_mode)
    assert main(PARSE_COMMAND.split()) == 0
    write_conllu(read_conllu("a"), "out/copy")
    assert list(map(get_mode, [*paths, "out/b"])) == [expected_mode] * 3 + [0o644]


def test_saved_constraint_permissions_do_not_exceed_source_permissions():
    os.chmod("a", 0o600)
    assert main(["constraints", "save", "--sample", "a", "-o", "out/first"]) == 0
    assert main(["constraints", "save", "-c", "out/first", "-o", "out/second"]) == 0
    assert main(["constraints", "save", "--sample", "b", "-o", "out/third"]) == 0
    assert list(map(get_mode, sorted(Path("out").iterdir()))) == [0o600, 0o600, 0o644]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to change a file's owner")
def test_ownership_is_preserved_and_other_groups_get_no_access():
    os.chown("a", 1234, 1234)
    os.chmod("a", 0o640)
    shutil.copy("a", "out/a")
    os.chown("out/a", 1234, 1234)
    assert main(PARSE_COMMAND.split()) == 0
    status = os.stat("out/a")
    assert (status.st_uid, status.st_gid, get_mode("out/a")) == (1234, 1234, 0o640)
    assert get_mode("out/page") == 0o600


def test_temporary_files_are_private():
    modes = {}

    def record_modes(*_):
        modes.update(
            {path.suffix or path.name[:4]: get_mode(path) for path in Path().glob("work/*/*")}
        )

    parse_files(ToyParser(), "a", "out/a", work="work", progress=record_modes)
    assert {".text", ".scored", ".parsed", ".fas"} <= modes.keys()
    with write_atomically("new") as temporary_path:
        assert {get_mode(temporary_path), *modes.values()} == {0o600}
    assert get_mode("new") == 0o644


@pytest.mark.parametrize("command", ["induce a --steps 5", "train a --epochs 1 --layers 1"])
@pytest.mark.parametrize(("mode", "directory_mode"), [(0o600, 0o700), (0o644, 0o755)])
def test_model_permissions_do_not_exceed_training_data_permissions(command, mode, directory_mode):
    os.chmod("a", mode)
    assert main([*command.split(), "-o", "model"]) == 0
    assert set(map(get_mode, Path("model").iterdir())) == {mode}
    assert (get_mode("model"), os.umask(0o022)) == (directory_mode, 0o022)

"""`fastparse induce`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastparse
from fastparse.induction import InducedParser
from fastparse.treebank import Sentence, evaluate, read_conllu, write_conllu
from fastparse.typology import load_rules
from tests.support.commands import REPOSITORY_ROOT
from tests.support.induction_cases import REVERSED_TAGS, STORED_DIRECTORY, TOY_TREES


@pytest.fixture(autouse=True)
def _write_texts(tmp_path):
    write_conllu(TOY_TREES, tmp_path / "toy.conllu")
    write_conllu([Sentence(tags=tags) for tags in REVERSED_TAGS], tmp_path / "source.conllu")


def test_induce_ignores_heads_and_labels(run_cli):
    assert "duality gap 0.00" in run_cli("induce toy.conllu -o gold").err
    rows = [line.split("\t") for line in Path("toy.conllu").read_text().splitlines()]
    invalid_rows = [[*row[:6], "invalid", "999", *row[8:]] if row[1:] else row for row in rows]
    stdin = "\n".join(map("\t".join, invalid_rows)).encode()
    assert run_cli("induce - -o invalid -q", stdin=stdin) == ("", "")
    assert Path("gold/model.json").read_text() == Path("invalid/model.json").read_text()


def test_options_are_stored_in_training_record(run_cli):
    rules = run_cli("induce --print-rules").out
    Path("rules.toml").write_text(rules.replace('ROOT = ["VERB"]', 'ROOT = ["NOUN"]'))
    options = "--source source.conllu --regularizer t --mode joint --coupling 0.2 --steps 7"
    run_cli(f"induce toy.conllu -o a/b --rules rules.toml -l ja {options}")
    record = InducedParser.load("a/b").training
    expected = {"regularizer": "t", "mode": "joint", "coupling": 0.2, "steps": 7}
    assert {key: record[key] for key in expected} == expected
    assert record["rules"] == load_rules() | {"ROOT": ["NOUN"]}
    assert record["constraints"] == len(fastparse.constraints_from_typology("ja"))


def test_existing_model_is_replaced_only_by_successful_overwrite(run_cli):
    run_cli("induce toy.conllu -o model --steps 2")
    initial_metadata = Path("model/model.json").read_text()
    assert "pass --overwrite" in run_cli("induce toy.conllu -o model", exit_code=1).err
    write_conllu(TOY_TREES[:3], "small.conllu")
    messages = run_cli("induce small.conllu -o model --overwrite", exit_code=1).err
    assert "small.conllu: 3 sentences" in messages
    assert "not a directory" in run_cli("induce toy.conllu -o toy.conllu", exit_code=1).err
    assert "steps must be" in run_cli("induce toy.conllu -o new --steps 0", exit_code=2).err
    assert Path("model/model.json").read_text() == initial_metadata
    run_cli("induce toy.conllu -o model --steps 3 --overwrite")
    assert InducedParser.load("model").training["steps"] == 3
    assert len(list(Path("model").iterdir())) == 2


def test_training_checkpoint_is_replaced_only_with_overwrite(run_cli):
    directory = shutil.copytree(STORED_DIRECTORY / "run-1", Path("run"))
    (directory / "model.json").unlink()
    (directory / "notes.txt").touch()
    assert "unfinished run" in run_cli("induce toy.conllu -o run", exit_code=1).err
    run_cli("induce toy.conllu -o run --steps 2 --overwrite")
    prefixes = sorted(path.name[:7] for path in directory.iterdir())
    assert prefixes == ["model.j", "notes.t", "weights"]


def test_induce_and_parse_do_not_import_torch(tmp_path):
    text, model, output = (str(tmp_path / name) for name in ("toy.conllu", "model", "out.conllu"))
    script = f"""
import sys
from fastparse.cli import main
assert main(["induce", {text!r}, "-o", {model!r}, "--threads", "1"]) == 0
assert main(["parse", {text!r}, "-m", {model!r}, "-l", "en", "-o", {output!r}]) == 0
assert "torch" not in sys.modules
"""
    command = [sys.executable, "-c", script]
    subprocess.run(command, check=True, cwd=REPOSITORY_ROOT, capture_output=True)
    assert evaluate(TOY_TREES, read_conllu(output)).uas > 90

"""The warnings, error messages and exit codes of all commands."""

import re
from pathlib import Path

import pytest

from fastparse.treebank import Sentence, write_conllu
from tests.support.commands import TINY_MODEL_OPTIONS
from tests.support.treebank_files import WELL_FORMED_TEXT


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("parse in.conllu -l hi --no-constraints", "--no-constraints overrides the constraints"),
        ("parse in.conllu --no-constraints --method lr", "--method has no effect"),
        ("parse in.conllu -l hi --no-adapt", "--no-adapt has no effect"),
        ("parse in.conllu -l ta -l hi", "-l takes one value: hi overrides ta"),
        ("constraints show --sample x --sample in.conllu", "in.conllu overrides x"),
        ("induce in.conllu -o model --preset paper", "--preset has no effect"),
        (
            f"train in.conllu -o model --epochs 1 --pretrained-layers 2 {TINY_MODEL_OPTIONS}",
            "has no effect",
        ),
    ],
)
def test_unused_option_warns(run_cli, command, message):
    assert message in run_cli(command).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("parse untagged -l hi -o old", "untagged:4: 10 of 10 words have no UPOS tag; run a"),
        ("parse in.conllu --no-constraints --sample missing -o old", "missing: No such file"),
        ("parse in.conllu --no-constraints -c missing -o old", "missing: No such file"),
        ("parse in.conllu --no-constraints -l Tamill -o old", "did you mean Tamil"),
        ("train in.conllu --dev-vectors old -o model", "needs a development set"),
        ("demo --save-sample old", "old: this file has other content"),
        ("demo --save-sample broken --report page.html", "broken: this file has other content"),
        ("demo --save-sample new --report link", "link: this file has other content"),
        ("parse broken -l hi -o old", "broken:10: ID is 9"),
        ("parse missing -l hi -o old", "missing: No such file"),
        ("parse in.conllu -l Tamill -o old", "did you mean Tamil"),
        ("parse in.conllu -l hi -m nowhere -o old", "nowhere: not a model directory"),
        ("parse in.conllu -l hi --threads 0 -o old", "threads must be from 1"),
        ("parse in.conllu -l hi -o old --report no/page.html", "no/page.html: cannot write"),
        ("parse in.conllu -l hi -o old --report ./old", "also another output"),
        ("parse in.conllu -l hi -o in.conllu", "also an input"),
        ("parse in.conllu -l hi --report link", "also an input"),
        ("parse in.conllu --sample old -o old", "also an input"),
        ("parse in.conllu -l hi -o .", "also an input"),
        ("parse in.conllu -l hi --report .", "this is a directory"),
        ("parse in.conllu -l hi --report -", "only one file can be standard output"),
        ("constraints save --sample in.conllu -o in.conllu", "also an input"),
        ("constraints save --order sideways -o old", "unknown word order"),
        ("evaluate - -", "only one file can be standard input"),
        ("train in.conllu -o in.conllu", "in.conllu"),
    ],
)
def test_failure_prints_error_and_modifies_no_file(run_cli, command, message):
    Path("old").write_text("existing content")
    Path("untagged").write_text(re.sub(r"\t[A-Z]{3,5}\t", "\t_\t", WELL_FORMED_TEXT), "utf-8")
    Path("broken").write_text(WELL_FORMED_TEXT.replace("6\tBo", "9\tBo"), "utf-8")
    Path("link").symlink_to("in.conllu")
    initial_contents = {path: path.read_bytes() for path in Path().iterdir()}
    output, messages = run_cli(command, exit_code=1)
    assert not output
    assert message in messages
    assert {path: path.read_bytes() for path in Path().iterdir()} == initial_contents


@pytest.mark.parametrize(
    "command", ["nonsense", "constraints show", "parse - --wals x", "train - -o m --epochs 0"]
)
def test_usage_error_exits_with_code_2(run_cli, command):
    assert "usage:" in run_cli(command, exit_code=2).err


@pytest.mark.parametrize("cyclic_heads", [[1, 0], [2, 1]])
@pytest.mark.parametrize(
    "command",
    ["parse in.conllu --no-adapt --sample", "constraints show --sample", "constraints count"],
)
def test_cycle_is_rejected_with_line_number(run_cli, command, cyclic_heads):
    trees = [Sentence(tags=["NOUN", "VERB"], heads=heads) for heads in ([2, 0], cyclic_heads)]
    write_conllu(trees, "bad")
    messages = run_cli(command, "bad", exit_code=1).err
    assert re.search(r"error: bad:[45]: the heads form a cycle", messages)

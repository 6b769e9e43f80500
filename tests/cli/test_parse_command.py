"""`fastparse parse`, with the commands that supply its model or read its output."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import fastparse
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.treebank import Sentence, evaluate, read_conllu, write_conllu
from tests.support.commands import REPOSITORY_ROOT, TINY_MODEL_OPTIONS
from tests.support.treebank_files import DATA_DIRECTORY, WELL_FORMED_TEXT, requires_data


def test_constraints_improve_accuracy_and_input_heads_are_ignored(run_cli):
    gold = read_conllu("in.conllu")
    write_conllu([tree.with_tree([-1] * len(tree)) for tree in gold], "headless.conllu.gz")
    assert "NOUN precedes ADP" in run_cli("parse in.conllu -l hi --preset paper").err
    assert "50 constraints" in run_cli("parse in.conllu -l hi -o with.conllu").err
    assert run_cli("parse in.conllu --no-constraints -q -o without.conllu") == ("", "")
    constrained, unconstrained = (
        evaluate(gold, read_conllu(f"{name}.conllu")) for name in ("with", "without")
    )
    assert constrained.uas > unconstrained.uas
    expected = Path("with.conllu").read_text("utf-8")
    assert run_cli("parse headless.conllu.gz -l Hindi").out == expected
    assert run_cli("parse -l hin", stdin=SAMPLE_PATH.read_bytes()).out == expected
    assert "nothing is constrained" in run_cli("parse in.conllu").err


def test_induce_is_default_except_with_paper_preset_or_adaptation(run_cli):
    trees = read_conllu("in.conllu")
    write_conllu([*trees, *(Sentence(tags=tree.tags[::-1]) for tree in trees)], "doubled")
    for options, is_default in (("-l hi", True), ("-l hi --preset paper", False)):
        default, enabled, disabled = (
            run_cli(f"parse doubled {options} {flag}").out
            for flag in ("", "--induce", "--no-induce")
        )
        assert enabled != disabled
        assert default == (enabled if is_default else disabled)
    assert not fastparse.Parser.load().adapted(trees[:1]).induces


def test_induced_model_parses_without_torch(run_cli):
    run_cli("induce in.conllu -l hi -o model")
    assert "nothing is constrained" not in run_cli("parse in.conllu -m model").err
    messages = run_cli("parse in.conllu -m model --device cuda --sample in.conllu").err
    assert "--device has no effect" in messages
    assert "learns none of its labels" in messages
    command = [sys.executable, "-X", "importtime", "-m", "fastparse", "parse", "--threads", "1"]
    command += [str(SAMPLE_PATH), "-m", Path("model").resolve()]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True)
    assert process.stdout.decode() == run_cli("parse in.conllu -m model --block-words 20").out != ""
    assert not re.search(rb"\| +torch$", process.stderr, re.MULTILINE)


def test_trained_model_parses(run_cli):
    command = f"train in.conllu --dev in.conllu -o model {TINY_MODEL_OPTIONS}"
    assert "epoch 2/2" in run_cli(command, "--epochs", 2).err
    assert "differs in: epochs" in run_cli(command, "--epochs", 1, exit_code=1).err
    assert "epoch 1/1" in run_cli(command, "--epochs", 1, "--overwrite").err
    messages = run_cli("parse in.conllu -m model -o model/model.json", exit_code=1).err
    assert "also an input" in messages
    output = run_cli("parse in.conllu -m model --no-constraints").out
    assert output != run_cli("parse in.conllu --no-constraints").out
    assert run_cli("evaluate in.conllu -", stdin=output.encode()).out.startswith("UAS ")


def test_enhanced_dependencies_are_removed_unless_keep_deps(run_cli):
    output, messages = run_cli(
        "parse -l en -q --block-words 1", stdin=WELL_FORMED_TEXT.encode() * 3
    )
    assert "7.1" not in output
    assert {line.split("\t")[8] for line in output.split("\n") if "\t" in line} == {"_"}
    assert re.fullmatch(r"fastparse: warning: <stdin>:4: .*enhanced dependencies.*\n", messages)
    output, messages = run_cli("parse -l en -q --keep-deps", stdin=WELL_FORMED_TEXT.encode())
    assert ("7.1:nsubj" in output, "7.1\tswim" in output, messages) == (True, True, "")


def test_empty_input_produces_empty_output(run_cli):
    assert "no sentences" in run_cli("parse -l ta -o out --report page.html").err
    assert Path("out").read_bytes() == b""
    assert "No tree changed" in Path("page.html").read_text("utf-8")


def count_validator_errors(path):
    """Count each kind of error that UD's validator reports up to level 2."""
    from udtools.validator import Validator

    state = Validator(lang="ud", level=2, output=None, max_store=0).validate_files([str(path)])
    return Counter(error.testid for error in state.error_tracker if error.is_error())


@requires_data
@pytest.mark.parametrize("language", ["ta", "nl", "cy"])
def test_output_and_scores_agree_with_ud_tools(run_cli, language):
    udeval = pytest.importorskip("udtools.udeval")
    write_conllu(read_conllu(DATA_DIRECTORY / "ud" / language / "test.conllu.xz")[:120], "gold")
    run_cli(f"parse gold -l {language} -o out")
    actual = json.loads(run_cli("evaluate gold out --json").out)
    expected = udeval.evaluate(udeval.load_conllu_file("gold"), udeval.load_conllu_file("out"))
    assert (actual["uas"], actual["las"]) == (100 * expected["UAS"].f1, 100 * expected["LAS"].f1)
    assert not count_validator_errors("out") - count_validator_errors("gold")


@requires_data
@pytest.mark.parametrize("language", ["en", "fi", "lv"])
def test_output_is_valid_for_input_with_empty_nodes(run_cli, language):
    pytest.importorskip("udtools")
    sentences = [
        sentence
        for sentence in read_conllu(DATA_DIRECTORY / "ud" / language / "dev.conllu.xz")
        if re.search(r"(?m)^\d+\.1\t", "\n".join(sentence.origin.lines))
    ]
    assert sentences
    write_conllu(sentences, "gold")
    assert run_cli(f"parse gold -l {language} -o out").err.count("enhanced dependencies") == 1
    assert not count_validator_errors("out")

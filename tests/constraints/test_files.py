"""The TOML format of constraints."""

import os
from pathlib import Path

import pytest

import fastparse
from fastparse import Constraint, arcs, load_constraints, precedes, precedes_head

# Files of each format version. Every release must read them.
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
CONSTRAINTS = [
    precedes_head("NOUN", 0.92),
    precedes("NOUN", "ADP", 0.875, 0.125),
    precedes_head(7, at_least=0, at_most=0.5, strength=2, name='"größer"'),
    Constraint(
        arcs("VERB", "ROOT") | arcs(["AUX", "ADJ"], "VERB", "precedes"), arcs(), at_most=0.25
    ),
]


def test_constraints_round_trip(tmp_path):
    for constraints in (CONSTRAINTS, []):
        fastparse.save_constraints(constraints, tmp_path / "c.toml")
        assert load_constraints(tmp_path / "c.toml") == constraints
    assert [path.name for path in tmp_path.iterdir()] == ["c.toml"]


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("version = 1", "# Tamil").rstrip(),
    ],
)
def test_version_1_constraints_load(tmp_path, transform_text):
    text = transform_text((STORED_DIRECTORY / "constraints-1.toml").read_text(encoding="utf-8"))
    (tmp_path / "c.toml").write_bytes(text.encode())
    assert load_constraints(tmp_path / "c.toml") == CONSTRAINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# Tamil", r"must begin with the line \[\[constraint\]\]"),
        ("version = 2", "format version is 2"),
        ('version = "1"', "a number without quotes"),
        ("[[constraint]]\nratio =\xa01\n", r"not valid TOML: .*line 2.* in 'ratio =\\xa01'"),
        ("```toml\nversion = 1\n```", "not valid TOML: .* in '```toml'"),
        ("[[constraints]]", "did you mean 'constraint'"),
        ("[constraint]\nratio = 1", r"must begin with the line \[\[constraint\]\]"),
        ('[[constraint]]\nprecedes_head = "N"\nratio = 0,9', "line 3"),
        (
            '[[constraint]]\nprecedes_head = "N"\nratio = 90',
            r"constraint 1: ratio must be in \[0, 1\]",
        ),
        ('[[constraint]]\nprecedes_head = "N"\nratio = true', "must be a number"),
        ('[[constraint]]\nprecedes_head = "N"\nRatio = 1', "did you mean 'ratio'"),
        ('[[constraint]]\nprecedes_head = "N"', "needs a ratio"),
        ('[[constraint]]\nprecedes_head = ["N"]\nratio = 1', "string or an integer"),
        ('[[constraint]]\nprecedes = "NP"\nratio = 1', "must be two tags"),
        ("[[constraint]]\nnumerator = {}\nratio = 1", "expected exactly one of"),
        ("[[constraint]]\nnumerator = []\ndenominator = {}\nratio = 1", "expected a table"),
        ('[[constraint]]\nnumerator = {dep = "N"}\ndenominator = {}', "unknown key 'dep'"),
    ],
)
def test_load_constraints_rejects_invalid_content(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=r"c\.toml: .*" + message):
        load_constraints(tmp_path / "c.toml")


def test_load_constraints_rejects_utf16(tmp_path):
    (tmp_path / "c.toml").write_text("version = 1", encoding="utf-16")
    with pytest.raises(ValueError, match="save it as UTF-8"):
        load_constraints(tmp_path / "c.toml")


def test_failed_save_preserves_existing_file(tmp_path):
    (tmp_path / "c.toml").write_text("old")
    with pytest.raises(UnicodeEncodeError):
        fastparse.save_constraints([precedes_head("\ud800", 0.5)], tmp_path / "c.toml")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_failed_save_reports_target_path(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        fastparse.save_constraints(CONSTRAINTS, tmp_path / "missing" / "c.toml")
    assert caught.value.filename == str(tmp_path / "missing" / "c.toml")


def test_save_rejects_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ValueError, match="device or a pipe"):
        fastparse.save_constraints([], pipe)
    assert pipe.is_fifo()

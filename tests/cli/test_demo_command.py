"""`fastparse demo`."""

import json
import re
from pathlib import Path

from fastparse.cli.demo import SAMPLE_PATH
from fastparse.treebank import read_conllu


def test_demo_overwrites_only_files_that_it_wrote(run_cli):
    Path("page.html").touch()
    for _ in range(2):
        run_cli("demo --save-sample sample.gz --report page.html")
    assert read_conllu("sample.gz") == read_conllu(SAMPLE_PATH)
    run_cli("parse in.conllu -l hi --report page.html")
    assert "has other content" in run_cli("demo --report page.html", exit_code=1).err


def test_demo_scores_match_parse_and_evaluate(run_cli):
    output = run_cli("demo --save-sample sample --report page.html").out
    attached_counts = list(map(int, re.findall(r"\((\d+)/\d+\)", output)))
    assert attached_counts[1] > attached_counts[0]
    for option, expected in zip(("--no-constraints", "-l hi"), attached_counts, strict=True):
        run_cli(f"parse sample {option} -o out")
        scores = json.loads(run_cli("evaluate sample out --metric paper --json").out)
        assert scores["attached"] == expected

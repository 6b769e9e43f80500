"""The script that reproduces the published induction results."""

from pathlib import Path

import numpy as np

from experiments import induction as experiment
from experiments import published
from experiments.induction_data import AttachmentCounts, Language, format_bootstrap_gain
from experiments.treebanks import Treebanks
from fastparse.induction import induce
from fastparse.treebank import write_conllu
from tests.support.induction_cases import TOY_TREES
from tests.support.treebank_files import DATA_DIRECTORY, requires_data


def test_bootstrap_is_paired():
    word_counts = np.full(400, 10)
    correct_counts = np.random.default_rng(0).integers(0, 10, 400)
    old, new, shuffled = (
        AttachmentCounts(counts, word_counts)
        for counts in (correct_counts, correct_counts + 1, correct_counts[::-1])
    )
    assert format_bootstrap_gain([old, old], [new, old]) == "+5.00 [+5.00, +5.00], p = 0.001"
    assert float(format_bootstrap_gain([old], [shuffled]).split("p = ")[1]) > 0.9


def test_experiment_prints_every_section(tmp_path, capsys, monkeypatch):
    for code in ("en", "de", "ja"):
        (tmp_path / code).mkdir()
        for split in ("dev", "test"):
            write_conllu(TOY_TREES[:50], tmp_path / code / f"{split}.conllu")
    monkeypatch.setattr(published, "INDUCTION_LANGUAGES", ["ja"])
    for name in ("INDUCTION_TRANSFER", "INDUCTION_JOINT"):
        rows = {
            key: row
            for key, row in getattr(published, name).items()
            if "mean" in key or key == "ja"
        }
        monkeypatch.setattr(published, name, rows)
    monkeypatch.setattr(experiment, "MONOLINGUAL_LANGUAGES", ["de"])
    monkeypatch.setattr(experiment, "COUPLINGS", dict.fromkeys("wet", (0.1,)))
    experiment.main(["--treebanks", str(tmp_path)])
    output = capsys.readouterr().out
    assert output.count("\n## ") == 8
    assert "+0.0 (+2.7)" in output
    assert "not comparable" in output


@requires_data
def test_english_accuracy_meets_threshold():
    english = Language(Treebanks(Path(DATA_DIRECTORY, "ud")), "en")
    counts = english.load_gold("test").evaluate_parser(induce(english.short_sentences))
    assert counts.short.accuracy >= 66
    assert counts.accuracy >= 59

"""The commands in experiments/, on tiny treebanks."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import fastparse
from experiments import accuracy, fit_typology, paper, paper_tables, published
from experiments.transfer import TransferExperiment
from experiments.treebanks import Treebanks
from fastparse import nn
from fastparse.treebank import Sentence, write_conllu

HEAD_FINAL_CONSTRAINTS = "ur", "hi", "ta", "tr", "ko"
HEAD_FINAL_TREE = Sentence(
    tags=["NOUN", "ADP", "ADJ", "NOUN", "VERB", "PUNCT"],
    heads=[5, 1, 4, 5, 0, 5],
    labels=["obl", "case", "amod", "obj", "root", "punct"],
)
HEAD_INITIAL_TREE = Sentence(
    tags=["VERB", "ADJ", "NOUN", "ADP", "NOUN", "PUNCT"],
    heads=[0, 3, 1, 5, 1, 1],
    labels=["root", "amod", "obj", "case", "obl", "punct"],
)


@pytest.fixture
def directory(tmp_path):
    for language in published.TABLE_1:
        (tmp_path / "ud" / language).mkdir(parents=True)
        for split in {"en": ["train", "dev", "test"], "hi": ["test"]}.get(
            language, ["dev", "test"]
        ):
            trees = [
                HEAD_FINAL_TREE if language in HEAD_FINAL_CONSTRAINTS else HEAD_INITIAL_TREE
            ] * 4
            write_conllu(trees, tmp_path / "ud" / language / f"{split}.conllu")
    return tmp_path / "ud"


def score_as_prepositional(sentences):
    """Correct on every word, except that it prefers to attach an adposition to a later noun."""
    matrices = np.full((len(sentences), 7, 7), -20.0)
    for matrix, sentence in zip(matrices, sentences, strict=True):
        matrix[range(1, 7), sentence.heads] = -1
        matrix[2, 4] = 0 if sentence.tags[1] == "ADP" else -20
    return fastparse.ScoredCorpus(matrices, tags=[sentence.tags for sentence in sentences])


def test_tables_report_expected_uas_of_synthetic_scorer(directory):
    english, hindi = (
        TransferExperiment(Treebanks(directory), code, score_as_prepositional)
        for code in ("en", "hi")
    )
    assert (english.baseline, hindi.baseline) == (100, 80)  # Punctuation is not scored.
    assert (english.has_held_out_sample, hindi.has_held_out_sample) == (True, False)
    assert hindi.coverage == pytest.approx([2 / 6, 1 / 6, 1 / 6])
    assert hindi.compute_ratio_gap(english) == pytest.approx(3 / 4)
    assert [(c.ratio, c.margin) for c in hindi.build_hard_wals_constraints()[1:]] == [
        (1, 0),
        (0, 0),
    ]
    assert (
        len(hindi.build_sampled_constraints(1, seed=0))
        < 3
        == len(hindi.build_sampled_constraints(300, seed=0))
    )
    gains = re.findall(r"\| ([-+][\d.]+) \(", paper_tables.format_table_3(english, hindi))
    assert gains == ["+0.0", "+0.0", "+20.0", "+0.0", "+20.0"]


def test_paper_command_trains_once_and_prints_every_section(
    directory, tmp_path, capsys, monkeypatch
):
    tiny = replace(nn.PRESETS["small"], layers=1, epochs=1)
    monkeypatch.setitem(nn.PRESETS, "small", tiny)
    monkeypatch.setattr(paper, "SECOND_SOURCE_SETTINGS", tiny)
    monkeypatch.setattr(paper_tables, "SEEDS", [0])
    options = ["--treebanks", str(directory), "--cache", str(tmp_path / "cache")]
    paper.main(options)
    first = capsys.readouterr()
    assert first.err.count("epoch 1 of 1") == 2
    assert first.out.count("\n## ") == 7
    assert first.out.count("mean of 19") == 2
    assert "TEST sets for: hi\n" in first.out
    paper.main([*options, "--model", str(tmp_path / "cache" / "en")])
    assert capsys.readouterr() == (first.out, "")


def test_missing_treebank_fails_before_training(directory, tmp_path, capsys):
    (directory / "cy" / "test.conllu").unlink()
    with pytest.raises(SystemExit):
        paper.main(["--treebanks", str(directory), "--cache", str(tmp_path / "cache")])
    assert "no test set of 'cy'" in capsys.readouterr().err
    assert not (tmp_path / "cache").exists()


def test_fit_typology_counts_the_sample_split(directory, tmp_path):
    write_conllu([HEAD_FINAL_TREE, HEAD_INITIAL_TREE], directory / "ta" / "ta_ttb-ud-train.conllu")
    (directory / "ta").rename(directory / "UD_Tamil-TTB")
    fit_typology.main(["--treebanks", str(directory), "-o", str(tmp_path / "counts.json")])
    counts = json.loads((tmp_path / "counts.json").read_text())["counts"]
    ratios = {code: row[0][0] / row[0][1] for code, row in counts.items()}
    assert (ratios["tam"], ratios["hin"], ratios["eng"]) == (0.5, 1, 0)
    assert "lat" not in ratios


def test_mixed_language_treebank_is_skipped(directory, capsys):
    (directory / "ta").rename(directory / "UD_Hindi_English-HIENCS")
    assert "tam" not in Treebanks(directory).files
    assert capsys.readouterr().err.count("UD_Hindi_English-HIENCS is skipped") == 1


@pytest.mark.parametrize("name", ["hi", "hin", "Urdu"])
def test_hindi_and_urdu_are_excluded_together_by_any_name(directory, name):
    target = accuracy.TargetLanguage(Treebanks(directory), name, "test", None)
    assert target.build_constraints() == fastparse.constraints_from_typology(
        name, exclude=["hi", "ur"]
    )

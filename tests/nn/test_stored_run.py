"""Training runs in format version 1, interrupted after the first of their two epochs."""

import shutil
from pathlib import Path

from fastparse import Parser
from fastparse.nn import Settings, train
from fastparse.treebank import Sentence, read_conllu

RUN_DIRECTORY = Path(__file__).parents[1] / "stored" / "run-1"
TREE = Sentence(tags=["DET", "NOUN", "VERB"], heads=[2, 3, 0], labels=["det", "nsubj", "root"])
CONJ_SENTENCE = (
    "1\tand\t_\tCONJ\t_\t_\t2\tcc\t_\t_\n"
    "2\tdogs\t_\tNOUN\t_\t_\t3\tnsubj\t_\t_\n"
    "3\tbark\t_\tVERB\t_\t_\t0\troot\t_\t_\n\n"
)
SIZE_FIELDS = ["tag_size", "width", "head_size", "feedforward", "arc_size", "label_size"]
SETTINGS = Settings(
    **dict.fromkeys(SIZE_FIELDS, 8),
    layers=1,
    heads=1,
    epochs=2,
    batch_sentences=1,
    learning_rate=0.03,
)


def test_stored_model_parses():
    [tree] = Parser.load(RUN_DIRECTORY, "cpu").parse([TREE.tags]).sentences
    assert (tree.heads, tree.labels) == (TREE.heads, TREE.labels)


def test_stored_checkpoint_resumes(tmp_path):
    reports, directory = [], shutil.copytree(RUN_DIRECTORY, tmp_path / "run")
    train([TREE] * 20, None, directory, SETTINGS, reports.append, device="cpu")
    assert [report.step for report in reports] == list(range(21, 41))
    assert reports[0].loss < 0.5  # An untrained network's is above 1.


def test_stored_checkpoint_resumes_on_treebank_with_conj_tag(tmp_path):
    treebank_path = tmp_path / "train.conllu"
    treebank_path.write_text(CONJ_SENTENCE * 20)
    reports, directory = (
        [],
        shutil.copytree(RUN_DIRECTORY.with_name("run-1-conj"), tmp_path / "run"),
    )
    parser = train(
        read_conllu(treebank_path), None, directory, SETTINGS, reports.append, device="cpu"
    )
    assert [report.step for report in reports] == list(range(21, 41))
    assert reports[0].loss < 0.5
    assert parser.parse([["CONJ", "NOUN", "VERB"]]).sentences[0].heads == [2, 3, 0]

"""Training: convergence, epoch selection, and resuming after an interruption."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fastparse.nn import PRESETS, Parser, train, trainer
from fastparse.treebank import Sentence, evaluate
from tests.support.toy_treebank import DEV_TREES, SHORT_RUN_SETTINGS, TINY_SETTINGS, TRAIN_TREES


class Interrupted(Exception):
    pass


def interrupt_at_step(step):
    def check_step(report):
        if report.step == step:
            raise Interrupted

    return check_step


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def compute_dev_las(parser):
    return evaluate(DEV_TREES, parser.parse(DEV_TREES).sentences).las


@pytest.mark.parametrize(
    ("loss", "precision"),
    [("head", "auto"), ("crf", "auto"), ("head", "bfloat16"), ("crf", "float16")],
)
def test_train_learns_toy_language(tmp_path, loss, precision):
    linear_dtypes = set()
    settings = replace(TINY_SETTINGS, loss=loss, precision=precision)

    def record_dtype(module, _, output):
        if module.training and isinstance(module, torch.nn.Linear):
            linear_dtypes.add(str(output.dtype).removeprefix("torch."))

    with torch.nn.modules.module.register_module_forward_hook(record_dtype):
        parser = train(TRAIN_TREES, DEV_TREES, tmp_path, settings, device="cpu")
    assert compute_dev_las(parser) > 99
    assert linear_dtypes == {"float32" if precision == "auto" else precision}
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]


@pytest.mark.parametrize("loss", ["head", "crf"])
def test_train_learns_from_partial_trees(tmp_path, loss):
    partial = [
        tree.with_tree(
            [
                head if (sentence_index + word_index) % 2 else -1
                for word_index, head in enumerate(tree.heads)
            ],
            tree.labels,
        )
        for sentence_index, tree in enumerate(TRAIN_TREES)
    ]
    unannotated = Sentence(tags=["NOUN"])
    parser = train([*partial, unannotated], None, tmp_path, replace(TINY_SETTINGS, loss=loss))
    assert compute_dev_las(parser) > 99


def test_paper_preset_reduces_loss(tmp_path):
    reports = []
    parser = train(
        TRAIN_TREES[:4], None, tmp_path, replace(PRESETS["paper"], epochs=4), reports.append
    )
    assert reports[-1].loss < reports[0].loss
    layers = parser.network.encoder.layers
    assert (len(layers), *layers[0].attention.qkv_projection.weight.shape) == (6, 3 * 8 * 64, 350)


def test_label_vocabulary_matches_treebank(tmp_path):
    def train_and_get_labels(name, sentences, **overrides):
        settings = replace(SHORT_RUN_SETTINGS, **overrides)
        return train(sentences, None, tmp_path / name, settings).network.labels

    expected = ["advmod", "amod", "det", "nsubj", "obj", "punct"]
    assert train_and_get_labels("default", TRAIN_TREES) == expected
    assert "det:poss" in train_and_get_labels("subtypes", TRAIN_TREES, subtypes=True)
    unlabelled = [tree.with_tree(tree.heads) for tree in TRAIN_TREES]
    assert train_and_get_labels("unlabelled", unlabelled) == ["dep"]


def test_train_saves_best_epoch(tmp_path):
    # Accuracy on chains falls as the network learns the training set, so an early epoch is best.
    chains = [tree.with_tree(range(len(tree))) for tree in DEV_TREES]
    reports = []
    parser = train(
        TRAIN_TREES, chains, tmp_path, replace(TINY_SETTINGS, learning_rate=1e-3), reports.append
    )
    epoch_reports = [report for report in reports if report.epoch_ended]
    best = max(epoch_reports, key=lambda report: report.uas)
    assert best.uas > epoch_reports[-1].uas
    assert evaluate(chains, parser.parse(chains, projective=False).sentences).uas == best.uas
    assert parser.training["epoch"] == best.epoch
    assert [report.step for report in reports] == list(range(1, reports[0].steps + 1))


def test_seed_determines_weights_and_global_rng_is_unchanged(tmp_path):
    weights = []
    for index, seed in enumerate([1, 1, 2]):
        rng_state = torch.manual_seed(index).get_state()
        settings = replace(SHORT_RUN_SETTINGS, seed=seed)
        train(TRAIN_TREES, DEV_TREES, tmp_path / str(index), settings, device="cpu")
        assert torch.equal(torch.get_rng_state(), rng_state)
        weights.append(json.loads((tmp_path / str(index) / "model.json").read_text())["weights"])
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(("step", "interval", "first_step"), [(1, 99, 1), (5, 99, 4), (5, 0, 6)])
def test_resumed_run_produces_identical_files(
    tmp_path, monkeypatch, precision, step, interval, first_step
):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", interval)
    settings = replace(SHORT_RUN_SETTINGS, precision=precision)
    expected_directory, directory = tmp_path / "uninterrupted", tmp_path / "interrupted"
    all_reports, resumed_reports = [], []
    train(TRAIN_TREES, None, expected_directory, settings, all_reports.append, device="cpu")
    with pytest.raises(Interrupted):
        train(TRAIN_TREES, None, directory, settings, interrupt_at_step(step), device="cpu")
    train(TRAIN_TREES, None, directory, settings, resumed_reports.append, device="cpu")
    assert resumed_reports == all_reports[first_step - 1 :]
    assert read_files(directory) == read_files(expected_directory)


KILL_DURING_WRITE_SCRIPT = """
import os, pathlib, sys, torch
from fastparse.nn import train
from tests.support.toy_treebank import SHORT_RUN_SETTINGS, DEV_TREES, TRAIN_TREES

torch.set_num_threads(int(sys.argv[2]))
remaining_write_counts, write_bytes = iter(range(4, -1, -1)), pathlib.Path.write_bytes

def write_or_exit(path, data):
    if next(remaining_write_counts):
        return write_bytes(path, data)
    write_bytes(path, data[: len(data) // 2])
    os._exit(9)

pathlib.Path.write_bytes = write_or_exit
train(TRAIN_TREES, DEV_TREES, sys.argv[1], SHORT_RUN_SETTINGS, device="cpu")
"""


def test_train_resumes_after_kill_during_write(tmp_path):
    arguments = tmp_path / "interrupted", str(torch.get_num_threads())
    command = [sys.executable, "-c", KILL_DURING_WRITE_SCRIPT, *arguments]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 9
    assert Parser.load(tmp_path / "interrupted").parse(DEV_TREES).sentences
    for name in ("interrupted", "uninterrupted"):
        train(TRAIN_TREES, DEV_TREES, tmp_path / name, SHORT_RUN_SETTINGS, device="cpu")
    assert read_files(tmp_path / "interrupted") == read_files(tmp_path / "uninterrupted")


def test_replacing_another_run_or_model_requires_overwrite(tmp_path):
    with pytest.raises(Interrupted):
        train(TRAIN_TREES, DEV_TREES, tmp_path, SHORT_RUN_SETTINGS, interrupt_at_step(4))
    original_files = read_files(tmp_path)
    with pytest.raises(ValueError, match="unfinished run that differs in: seed, training set;"):
        train(TRAIN_TREES[1:], DEV_TREES, tmp_path, replace(SHORT_RUN_SETTINGS, seed=2))
    assert read_files(tmp_path) == original_files
    train(TRAIN_TREES, DEV_TREES, tmp_path, SHORT_RUN_SETTINGS)
    original_files = read_files(tmp_path)
    # The run is complete, so this takes no step.
    train(TRAIN_TREES, DEV_TREES, tmp_path, SHORT_RUN_SETTINGS, interrupt_at_step(1))
    with pytest.raises(ValueError, match="a model that differs in: epochs;"):
        train(TRAIN_TREES, DEV_TREES, tmp_path, replace(SHORT_RUN_SETTINGS, epochs=1))
    assert read_files(tmp_path) == original_files
    short_settings, reports = replace(SHORT_RUN_SETTINGS, epochs=2), []
    with pytest.raises(Interrupted):
        train(
            TRAIN_TREES, DEV_TREES, tmp_path, short_settings, interrupt_at_step(4), overwrite=True
        )
    parser = train(TRAIN_TREES, DEV_TREES, tmp_path, short_settings, reports.append, overwrite=True)
    assert [report.step for report in reports] == [4, 5, 6]
    assert (parser.training["recipe"]["epochs"], len(read_files(tmp_path))) == (2, 2)


def test_train_rejects_corrupted_checkpoint(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(b"\0" * 20)
    with pytest.raises(ValueError, match=r"checkpoint\.safetensors: cannot resume"):
        train(TRAIN_TREES, DEV_TREES, tmp_path, SHORT_RUN_SETTINGS)


@pytest.mark.parametrize(
    "override",
    [
        {"recipe": []},
        {"position": {"step": 1}},
        {"position": {"step": -1, "loss": 0.0, "words": 0, "best": 0.0}},
        {"scaler": {"scale": "1"}},
        {"pretrained_revision": 1},
    ],
)
def test_train_rejects_invalid_checkpoint_header(tmp_path, override):
    position = {"step": 1, "loss": 0.0, "words": 0, "best": 0.0}
    header = {"version": 1, "recipe": {}, "position": position, "scaler": {}} | override
    path = tmp_path / "checkpoint.safetensors"
    safetensors.torch.save_file({"x": torch.zeros(1)}, path, {"fastparse": json.dumps(header)})
    with pytest.raises(ValueError, match=f"header is corrupted: {next(iter(override))} must be"):
        train(TRAIN_TREES, DEV_TREES, tmp_path, SHORT_RUN_SETTINGS)


@pytest.mark.parametrize(
    ("sentences", "dev", "message"),
    [
        ([], None, "training set has no word with a HEAD"),
        (TRAIN_TREES, [["NOUN"]], "development set has no word with a HEAD"),
        ([Sentence(heads=[0, 1])], None, "no UPOS tags"),
        ([Sentence(tags=["X"] * 4, heads=[0, 3, 4, 2])], None, "cycle"),
        ([Sentence(tags=["X"] * 2, heads=[0, 2])], None, "word 2 .* cycle"),
        ([Sentence(tags=["X"] * 2, heads=[0, 0])], None, "several roots"),
        (TRAIN_TREES, [Sentence(tags=["NN"], heads=[0])], "no tag that the model knows"),
    ],
)
def test_train_rejects_invalid_data_before_writing(tmp_path, sentences, dev, message):
    with pytest.raises(ValueError, match=message):
        train(sentences, dev, tmp_path / "model", replace(SHORT_RUN_SETTINGS, loss="crf"))
    assert not read_files(tmp_path)


def test_train_raises_on_divergence(tmp_path):
    settings = replace(SHORT_RUN_SETTINGS, learning_rate=1e30)
    with pytest.raises(ValueError, match="diverged"):
        train(TRAIN_TREES, DEV_TREES, tmp_path, settings, device="cpu")
    # The failed run does not block a new one.
    train(TRAIN_TREES, DEV_TREES, tmp_path, SHORT_RUN_SETTINGS)

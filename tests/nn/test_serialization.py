"""Saving and loading model directories."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

from fastparse.nn import Parser, train
from fastparse.nn.serialization import EMBEDDED_MODEL_DIRECTORY
from tests.support.toy_treebank import ENGLISH_TREE, TINY_SETTINGS

ENGLISH_TAGS = ENGLISH_TREE.tags


@pytest.fixture(scope="module")
def parser():
    return Parser.load(device="cpu")


def test_save_reproduces_embedded_model_files(parser, tmp_path):
    parser.save(tmp_path / "new" / "model")
    for path in (tmp_path / "new" / "model").iterdir():
        assert path.read_bytes() == (EMBEDDED_MODEL_DIRECTORY / path.name).read_bytes()
    assert sum(path.stat().st_size for path in EMBEDDED_MODEL_DIRECTORY.iterdir()) <= 5_000_000


def test_failed_save_preserves_old_model(parser, tmp_path, monkeypatch):
    parser.save(tmp_path)
    modified = Parser.load()
    modified.network.arc_biaffine.bias.data += 1

    def write_only_weights(path, content, write_bytes=Path.write_bytes):
        if content.startswith(b'{\n  "format"'):
            raise OSError(28, "No space left on device")
        write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_only_weights)
        with pytest.raises(OSError, match="No space"):
            modified.save(tmp_path)
    reloaded = Parser.load(tmp_path, "cpu")
    np.testing.assert_array_equal(
        reloaded.score([ENGLISH_TAGS])[0], parser.score([ENGLISH_TAGS])[0]
    )
    modified.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_saved_weights_have_version_1_keys(tmp_path):
    settings = replace(TINY_SETTINGS, epochs=1, directed=True, reorder=0.5)
    train([ENGLISH_TREE], None, tmp_path, settings, device="cpu")
    [path] = tmp_path.glob("*.safetensors")
    weights = safetensors.torch.load_file(path)
    module_names = {key.removesuffix(".weight").removesuffix(".bias") for key in weights}
    layer_names = "attention_norm feedforward.0 feedforward.1 feedforward.3"
    attention_names = "project merge distance_keys distance_values"
    assert module_names == {
        *("arc_mlp", "arc_form", "label_dependent", "label_head", "label_form", "by_distance"),
        *("encoder.embedding", "encoder.by_hint", "encoder.resize", "encoder.norm"),
        *(f"encoder.layers.0.{name}" for name in layer_names.split()),
        *(f"encoder.layers.0.attention.{name}" for name in attention_names.split()),
    }


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"version": 2}, "format version is 2"),
        ({"format": None}, "does not describe a fastparse model"),
        ({"weights": "../other.safetensors"}, "not the name of a weights file"),
        ({"encoder": {}}, "'kind' is missing"),
        ({"encoder": {"kind": "lstm"}}, "encoder kind must be 'order-free', got 'lstm'"),
        ({"encoder": {"kind": "order-free", "size": 1}}, "keys must be .*, got 'size'"),
        ({"labels": ["dep"]}, "does not fit the weights"),
        ({"architecture": {"width": 10**6}}, "does not fit the weights"),
        ({"architecture": {"layers": 10**9}}, "layers must be"),
    ],
)
def test_load_rejects_invalid_metadata(parser, tmp_path, override, message):
    parser.save(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | override))
    with pytest.raises(ValueError, match=rf"model\.json: .*{message}"):
        Parser.load(tmp_path)


def test_load_rejects_missing_and_corrupted_files(parser, tmp_path):
    with pytest.raises(FileNotFoundError, match="no such directory"):
        Parser.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"no model\.json"):
        Parser.load(tmp_path)
    parser.save(tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(ValueError, match="corrupted"):
        Parser.load(tmp_path)

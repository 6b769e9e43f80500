"""Models with a pretrained encoder, tested on a tiny local one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from fastparse.cli import main
from fastparse.nn import PRESETS, Parser, train
from fastparse.nn.pretrained import PretrainedEncoder
from fastparse.treebank import Sentence, read_conllu, write_conllu
from tests.support.toy_treebank import ENGLISH_TREE, TINY_SIZES


@pytest.fixture
def encoder_directory(tmp_path):
    """Save a tiny encoder with random weights, whose subwords are letters."""
    transformers = pytest.importorskip("transformers")
    letters = "abcdefghijklmnopqrstuvwxyz."
    special_tokens = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
    subwords = [*special_tokens, *letters, *(f"##{letter}" for letter in letters)]
    config = transformers.BertConfig(
        vocab_size=len(subwords),
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=64,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory := tmp_path / "encoder")
    (directory / "vocab.txt").write_text("\n".join(subwords))
    return directory


def test_word_vectors_average_subwords_for_any_sentence_length(encoder_directory):
    pretrained, cpu = PretrainedEncoder(str(encoder_directory), 2), torch.device("cpu")
    unusual_sentence = Sentence(["a" * 500, "\u200b", "[SEP]", "two words"])
    long_sentence = Sentence(ENGLISH_TREE.forms * 40)
    vectors = pretrained.embed_sentences(
        [ENGLISH_TREE, unusual_sentence, Sentence(), long_sentence], cpu
    )
    assert vectors.shape == (4, 441, 32)
    assert [int(row.any(dim=1).sum()) for row in vectors] == [11, 4, 0, 440]
    tokenizer, model = pretrained._components
    states = model(**tokenizer(" ".join(ENGLISH_TREE.forms), return_tensors="pt")).last_hidden_state
    expected = torch.nn.functional.layer_norm(states[0, 4:7].mean(0), [32])  # o, l, d
    torch.testing.assert_close(vectors[0, 2], expected.detach(), atol=5e-3, rtol=0)


def test_pretrained_model_tags_and_parses_untagged_text(encoder_directory, tmp_path):
    settings = replace(
        PRESETS["pretrained"],
        pretrained=str(encoder_directory),
        epochs=60,
        batch_sentences=4,
        learning_rate=5e-3,
        **TINY_SIZES,
    )
    model_directory = tmp_path / "model"
    train([ENGLISH_TREE] * 16, [ENGLISH_TREE], model_directory, settings, device="cpu")
    assert sum(file.stat().st_size for file in model_directory.iterdir()) < 300_000
    write_conllu([Sentence(ENGLISH_TREE.forms)], untagged_path := tmp_path / "untagged")
    arguments = ["parse", str(untagged_path), "-m", str(model_directory), "-l", "en"]
    assert main([*arguments, "-o", str(tmp_path / "out")]) == 0
    [predicted] = read_conllu(tmp_path / "out")
    assert (predicted.tags, predicted.heads) == (ENGLISH_TREE.tags, ENGLISH_TREE.heads)

    parser = Parser.load(model_directory, "cpu").adapted([ENGLISH_TREE])
    partly_tagged = Sentence(ENGLISH_TREE.forms, ["X", *["_"] * 10])
    assert parser.parse([partly_tagged]).sentences[0].tags == ["X", *ENGLISH_TREE.tags[1:]]
    with pytest.raises(ValueError, match="need forms"):
        parser.parse([ENGLISH_TREE.tags])

    changed = PretrainedEncoder(str(encoder_directory), 3)._components.model
    torch.nn.init.normal_(changed.get_input_embeddings().weight)
    changed.save_pretrained(encoder_directory)
    with pytest.raises(ValueError, match="not the one that this model was trained on"):
        Parser.load(model_directory, "cpu").parse([ENGLISH_TREE])


FIRST_COMMIT, SECOND_COMMIT = "1" * 40, "2" * 40


@pytest.fixture
def publish_encoder(encoder_directory, tmp_path, monkeypatch):
    """Return a function that commits the encoder to test/encoder, in an offline Hub cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "cache" / "models--test--encoder"

    def publish_commit(commit):
        shutil.copytree(encoder_directory, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    return publish_commit


def test_model_loads_recorded_encoder_revision(encoder_directory, publish_encoder, tmp_path):
    publish_encoder(FIRST_COMMIT)
    settings = replace(PRESETS["pretrained"], pretrained="test/encoder", epochs=1, **TINY_SIZES)
    model_directory = tmp_path / "model"
    parser = train([ENGLISH_TREE], None, model_directory, settings, device="cpu")
    expected = parser.score([ENGLISH_TREE])[0]
    metadata = json.loads((model_directory / "model.json").read_text())
    assert metadata.pop("pretrained_revision") == FIRST_COMMIT

    # A model without a revision uses the main branch, and records it when it is saved again.
    unpinned_directory = shutil.copytree(model_directory, tmp_path / "unpinned")
    (unpinned_directory / "model.json").write_text(json.dumps(metadata))
    parser = Parser.load(unpinned_directory, "cpu")
    np.testing.assert_array_equal(parser.score([ENGLISH_TREE])[0], expected)
    parser.save(saved_directory := tmp_path / "saved")

    changed = PretrainedEncoder(str(encoder_directory), 3)._components.model
    torch.nn.init.normal_(changed.get_input_embeddings().weight)
    changed.save_pretrained(encoder_directory)
    publish_encoder(SECOND_COMMIT)
    for directory in (model_directory, saved_directory):
        np.testing.assert_array_equal(
            Parser.load(directory, "cpu").score([ENGLISH_TREE])[0], expected
        )
    with pytest.raises(ValueError, match="not the one that this model was trained on"):
        Parser.load(unpinned_directory, "cpu").score([ENGLISH_TREE])

    (model_directory / "model.json").write_text(json.dumps(metadata | {"pretrained_revision": 1}))
    with pytest.raises(ValueError, match="pretrained_revision must be a string, got 1"):
        Parser.load(model_directory, "cpu")


@pytest.mark.parametrize("is_pinned", [True, False])
def test_resumed_training_loads_checkpoint_revision(
    publish_encoder, tmp_path, monkeypatch, is_pinned
):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    publish_encoder(FIRST_COMMIT)
    settings = replace(PRESETS["pretrained"], pretrained="test/encoder", epochs=2, **TINY_SIZES)
    model_directory = tmp_path / "model"
    with monkeypatch.context() as patch:
        if not is_pinned:
            patch.setattr("fastparse.nn.checkpoint.ENCODER_KEYS", ("unused_1", "unused_2"))
        with pytest.raises(KeyboardInterrupt):
            train([ENGLISH_TREE], None, model_directory, settings, raise_interrupt, device="cpu")
    publish_encoder(SECOND_COMMIT)
    reports = []
    train([ENGLISH_TREE], None, model_directory, settings, reports.append, device="cpu")
    revision = json.loads((model_directory / "model.json").read_text())["pretrained_revision"]
    assert revision == (FIRST_COMMIT if is_pinned else SECOND_COMMIT)
    assert [report.epoch for report in reports] == [2]


def test_encoder_without_safetensors_is_not_converted(
    encoder_directory, publish_encoder, monkeypatch
):
    (encoder_directory / "model.safetensors").unlink()
    publish_encoder(FIRST_COMMIT)
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    # Only the check before conversion is told that it is online. Downloads stay offline.
    monkeypatch.setattr("transformers.modeling_utils.is_offline_mode", lambda: False)
    monkeypatch.setattr(
        "transformers.modeling_utils.auto_conversion",
        lambda *_, **__: pytest.fail("a conversion was requested"),
    )
    with pytest.raises(OSError, match=r"test/encoder .*model\.safetensors"):
        _ = PretrainedEncoder("test/encoder", 2).size


def test_settings_reject_reorder_with_pretrained_encoder():
    with pytest.raises(ValueError, match="reorder must be 0"):
        replace(PRESETS["pretrained"], reorder=0.5)


def test_train_with_pretrained_encoder_requires_forms(tmp_path):
    with pytest.raises(ValueError, match="need forms"):
        train([replace(ENGLISH_TREE, forms=[])], None, tmp_path, PRESETS["pretrained"])


def test_loading_encoder_prints_nothing_to_redirected_stderr(encoder_directory, capsys):
    capsys.readouterr()
    assert PretrainedEncoder(str(encoder_directory), 2).size == 32
    assert not capsys.readouterr().err

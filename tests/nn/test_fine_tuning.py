"""`Parser.adapted`: fine-tuning on a sample, and learning its new labels."""

from dataclasses import replace

import pytest
import torch

from fastparse.cli import main
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.nn import Parser
from fastparse.treebank import Sentence, evaluate, read_conllu, write_conllu
from tests.support.toy_treebank import ENGLISH_TREE, generate_toy_sentences

HINDI_TREES = read_conllu(SAMPLE_PATH)


def test_adapted_improves_uas_deterministically_without_side_effects(tmp_path):
    parser, sample, held_out = Parser.load(device="cpu"), HINDI_TREES[::2], HINDI_TREES[1::2]
    original_trees, rng_state = parser.parse(held_out).sentences, torch.get_rng_state()
    adapted = parser.adapted(sample)
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert parser.parse(held_out).sentences == original_trees
    adapted_trees = adapted.parse(held_out).sentences
    assert evaluate(held_out, adapted_trees).uas > evaluate(held_out, original_trees).uas
    parser.adapted(sample).save(tmp_path)
    assert Parser.load(tmp_path, "cpu").parse(held_out).sentences == adapted_trees
    with pytest.raises(ValueError, match="no word with a HEAD"):
        parser.adapted([["NOUN"]])


def test_parse_command_adapts_to_sample_by_default(tmp_path):
    write_conllu(HINDI_TREES[::2], sample := tmp_path / "sample")
    outputs = set()
    for option in ("-q", "--no-adapt", "--preset=paper"):
        arguments = ["parse", str(SAMPLE_PATH), "--sample", str(sample), option]
        assert main([*arguments, "-o", str(tmp_path / "out")]) == 0
        outputs.add((tmp_path / "out").read_text("utf-8"))
    assert len(outputs) == 3


def test_adapted_on_cpu_does_not_reseed_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", pytest.fail)
    Parser.load(device="cpu").adapted([ENGLISH_TREE])


def test_adapted_learns_new_labels_and_subtypes(tmp_path):
    def rename_labels(sentences):  # The trees also have the subtype det:poss.
        replacements = {"amod": "clf", "advmod": "MOD"}
        return [
            replace(sentence, labels=[replacements.get(label, label) for label in sentence.labels])
            for sentence in sentences
        ]

    parser = Parser.load(device="cpu")
    sample, held_out = (
        rename_labels(generate_toy_sentences(10)),
        rename_labels(generate_toy_sentences(30, seed=1)),
    )
    original_labels = parser.network.labels.copy()
    adapted = parser.adapted(sample)
    for predicted, gold in zip(adapted.parse(held_out).sentences, held_out, strict=True):
        assert (predicted.heads, predicted.labels) == (gold.heads, gold.labels)
    assert parser.network.labels == original_labels
    adapted.save(tmp_path)
    assert Parser.load(tmp_path, "cpu").fingerprint == parser.adapted(sample).fingerprint
    assert adapted.adapted(sample).network.labels == [*original_labels, "MOD", "clf", "det:poss"]


def test_adapted_warns_about_unlearnable_labels():
    sample = Sentence(tags=["NOUN", "VERB", "PART"], heads=[2, 0, -1])
    sample.labels = ["nsubj", "PRED", "clf"]
    with pytest.warns(UserWarning, match="not learned: PRED, clf;"):
        Parser.load(device="cpu").adapted([sample])

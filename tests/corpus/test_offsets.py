"""Decoding with offsets, and their JSON format."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fastparse
from fastparse import Offsets, arcs, precedes, precedes_head
from fastparse.example import generate
from tests.support.solver_cases import find_differing_sentences

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
CONSTRAINTS = [precedes_head("NOUN", 0.92), precedes("NOUN", "ADP", 0.875, 0.125)]


@pytest.mark.parametrize("options", [{}, {"method": "pr", "mbr": True, "projective": True}])
def test_saved_offsets_generalize_to_new_sentences(tmp_path, options):
    scores, tags, _ = generate(400)
    prior = fastparse.Prior(0.7, 0.3, {arcs("VERB", "ROOT"): 1})
    result = fastparse.constrained_decode(scores, CONSTRAINTS, tags=tags, prior=prior, **options)
    result.offsets.save(tmp_path / "o.json")
    offsets = Offsets.load(tmp_path / "o.json")
    replayed = fastparse.decode(scores, tags=tags, offsets=offsets)
    assert find_differing_sentences(replayed, result.heads) == list(result.mixed)
    fitted_ratios = fastparse.count_ratios(CONSTRAINTS, replayed, tags=tags)
    scores, tags, _ = generate(400, seed=1)
    heads = fastparse.decode(fastparse.ScoredCorpus(scores, tags=tags), offsets=offsets)
    assert fastparse.count_ratios(CONSTRAINTS, heads, tags=tags) == pytest.approx(
        fitted_ratios, abs=0.04
    )


def test_version_1_offsets_load():
    offsets = Offsets.load(STORED_DIRECTORY / "offsets-1.json")
    assert (offsets.tags, offsets.scale, offsets.distance, offsets.projective) == (
        ("N",),
        0.5,
        0.25,
        True,
    )
    # For an N that precedes its head, the table has 2 and the bonuses have -1.
    for root_score, heads in ((1.9, [-1, 2, 0]), (2.1, [-1, 0, 1])):
        scores = np.array([[0, 0, 0], [root_score, 0, 0], [0, 0, 0]])
        assert fastparse.decode(scores, tags=["N", "V"], offsets=offsets).tolist() == heads


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format": "other"}, "not an offsets file"),
        ({"version": 2}, "format version is 2"),
        ({"tags": ["N", "V"]}, r"table must have shape \(4, 4, 2\)"),
        ({"scale": "1"}, "wrong type"),
        ({"scale": 0}, "scale must be in .* got 0"),
        ({"mbr": "no"}, "true or false"),
        ({"extra": 1}, "unknown keys: extra"),
    ],
)
def test_load_rejects_invalid_offsets(tmp_path, overrides, message):
    content = json.loads((STORED_DIRECTORY / "offsets-1.json").read_text())
    (tmp_path / "o.json").write_text(json.dumps(content | overrides))
    with pytest.raises(ValueError, match=r"o\.json: .*" + message):
        Offsets.load(tmp_path / "o.json")


def test_load_rejects_invalid_json():
    with pytest.raises(ValueError, match=r"constraints-1\.toml: not valid JSON"):
        Offsets.load(STORED_DIRECTORY / "constraints-1.toml")


@pytest.mark.parametrize("table_factor", [1, 1e5], ids=["fitted", "beyond-the-mask"])
@pytest.mark.parametrize("as_tensor", [False, True], ids=["numpy", "torch"])
def test_one_sentence_equals_its_tree_in_a_batch(tree_options, as_tensor, table_factor):
    scores, tags, _ = generate(40)
    prior = fastparse.Prior(0.7, 0.3, {arcs("VERB", "ROOT"): 1})
    fitted = fastparse.constrained_decode(scores, CONSTRAINTS, tags=tags, prior=prior).offsets
    offsets = replace(fitted, table=fitted.table * table_factor, **tree_options)
    for matrix in scores:
        matrix[1, 2:] = -1e4
    if as_tensor:
        scores = list(map(pytest.importorskip("torch").from_numpy, scores))
    expected = fastparse.decode(scores, tags=tags, offsets=offsets)
    for matrix, row, expected_heads in zip(scores, tags, expected, strict=True):
        for form in (row, [row]):
            heads = fastparse.decode(matrix, tags=form, offsets=offsets)
            assert type(heads) is type(matrix)
            assert heads.tolist() == expected_heads.tolist()


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (["N"], "2 words but 1 tags"),
        (["N", 1.5], "a tag must be a string or an integer, got 1.5"),
        ([1, 2], "tags must have the type of offsets.tags"),
    ],
)
def test_one_sentence_rejects_invalid_tags(tags, message):
    offsets = Offsets.load(STORED_DIRECTORY / "offsets-1.json")
    with pytest.raises(ValueError, match=message):
        fastparse.decode(np.zeros((3, 3)), tags=tags, offsets=offsets)

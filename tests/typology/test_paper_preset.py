"""The paper's three constraints, from built-in data, stated orders, samples and WALS releases."""

import csv
import functools
import sys
import tarfile
from pathlib import Path

import numpy as np
import pycldf
import pytest

import fastparse
from fastparse import typology
from fastparse.treebank import Sentence, write_conllu
from fastparse.typology import (
    TypologyWarning,
    find_typology,
    read_orders,
)
from fastparse.typology.orders import SIDE_SIGNS
from fastparse.typology.ridge_regression import C1_PREDICTORS, MIN_MARGIN, fit_ridge
from fastparse.typology.tables import load_count_table, load_language_table
from tests.support.treebank_files import DATA_DIRECTORY, requires_data

constraints_from_orders = functools.partial(typology.constraints_from_orders, preset="paper")
constraints_from_treebank = functools.partial(typology.constraints_from_treebank, preset="paper")
constraints_from_typology = functools.partial(typology.constraints_from_typology, preset="paper")

BEFORE, AFTER, BOTH = (0.125, 0.125), (0.875, 0.125), (0.5, 0.25)


def get_targets(constraints):
    return [(constraint.ratio, constraint.margin) for constraint in constraints]


# C2 and C3 of macrolanguages and their members, which the sources often list under each other.
MACROLANGUAGE_TARGETS = {
    **dict.fromkeys(["ar", "arb", "fa", "pes", "ms", "zsm", "sw", "sq"], (BEFORE, AFTER)),
    **dict.fromkeys(["lv", "lvs", "no", "nb", "nn", "hr", "sr"], (BEFORE, BEFORE)),
    **dict.fromkeys(["et", "ekk", "mn", "ne", "npi"], (AFTER, BEFORE)),
    **dict.fromkeys(["zh", "cmn"], (BOTH, BEFORE)),
}


@pytest.mark.parametrize("code", MACROLANGUAGE_TARGETS)
def test_macrolanguages_and_members_have_expected_c2_and_c3(code):
    assert tuple(get_targets(constraints_from_typology(code))[1:]) == MACROLANGUAGE_TARGETS[code]


def test_macrolanguage_resolves_to_standard_variety():
    arabic = find_typology("ar")
    assert arabic.orders["subject"] == "after"
    assert "Standard Arabic" in arabic.source
    assert find_typology("arz").orders["subject"] == "before"


def test_paper_preset_builds_c1_c2_and_c3():
    tamil, welsh = constraints_from_typology("ta"), constraints_from_typology("Welsh")
    assert list(map(str, tamil)) == [
        f"NOUN precedes {target}" for target in ("its head", "ADP", "ADJ")
    ]
    assert get_targets(tamil)[1:] == [AFTER, BEFORE]
    assert get_targets(welsh)[1:] == [BEFORE, AFTER]
    assert welsh[0].high < 0.3 < 0.7 < tamil[0].low


def test_builtin_data_covers_over_1000_languages():
    codes = load_language_table().feature_values
    assert sum("adposition" in find_typology(code).orders for code in codes) > 1000
    assert find_typology("ja").features["POLARQ_MARK_FINAL"] == 1


def test_language_without_features_warns():
    with pytest.warns(TypologyWarning, match=r"Latin \(lat\) has no known word-order features"):
        assert constraints_from_typology("la") == []
    assert get_targets(constraints_from_typology("la", guess_missing=True))[1:] == [BOTH, BOTH]


def test_unknown_order_is_unconstrained():
    with pytest.warns(TypologyWarning, match="no known order of adposition and noun"):
        constraints = constraints_from_typology("az")
    assert list(map(str, constraints)) == ["NOUN precedes its head", "NOUN precedes ADJ"]


@pytest.mark.parametrize(
    "stated",
    [
        "SOV, postpositions, adjective-noun",
        " sov;Postposition  Adjective\u2013Noun,",
        "SV OV noun-adposition adjective = before",
        ["SOV,postpositions", "adjective: before"],
        {"subject": "before", "object": "before", "adposition": "after", "adjective": "before"},
    ],
)
def test_read_orders_accepts_strings_lists_and_mappings(stated):
    before = dict.fromkeys(["subject", "object", "adjective"], "before")
    assert read_orders(stated) == before | {"adposition": "after"}
    assert get_targets(constraints_from_orders(stated))[1:] == [AFTER, BEFORE]


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("postpostions", "did you mean 'postpositions'"),
        ("SOV VO", "use object=both"),
        ({"adjective": "left"}, "unknown word order 'adjective=left'"),
        ("", "at least one"),
        ("relative-noun", "at least one"),
    ],
)
def test_constraints_from_orders_rejects_invalid_orders(stated, message):
    with pytest.raises(ValueError, match=message):
        constraints_from_orders(stated)


def test_stated_orders_match_and_override_builtin_orders():
    assert constraints_from_orders(find_typology("ta").orders) == constraints_from_typology("ta")
    assert get_targets(constraints_from_typology("ta", orders="noun-adjective"))[2] == AFTER


def test_c1_margin_grows_with_fewer_orders():
    order_sets = "adjective-noun", "SOV", find_typology("ta").orders
    margin_for_one, margin_for_two, margin_for_all = (
        constraints_from_orders(orders)[0].margin for orders in order_sets
    )
    assert margin_for_one > margin_for_two > margin_for_all == MIN_MARGIN


@pytest.mark.parametrize(("code", "excluded"), [("tam", "Tamil"), ("est", "ekk"), ("hrv", "hr")])
@pytest.mark.parametrize("preset", ["paper", "rich"])
def test_excluded_treebank_does_not_affect_constraints(code, excluded, preset, monkeypatch):
    def build_with_and_without_exclusion():
        return [
            constraints_from_typology(code, preset=preset, exclude=exclude)
            for exclude in ((), excluded)
        ]

    with_treebank, without_treebank = build_with_and_without_exclusion()
    counts = load_count_table().counts
    monkeypatch.setitem(counts, code, [[0, 1000]] * len(counts[code]))
    assert build_with_and_without_exclusion()[0] != with_treebank
    assert build_with_and_without_exclusion()[1] == without_treebank


def test_ridge_error_matches_leave_one_out_refits():
    rng, names = np.random.default_rng(0), C1_PREDICTORS
    rows = [
        ({name: rng.choice(list(SIDE_SIGNS)) for name in names}, rng.random()) for _ in range(12)
    ]
    errors = []
    for index, (orders, ratio) in enumerate(rows):
        weights, _ = fit_ridge(rows[:index] + rows[index + 1 :], names)
        errors.append(weights @ [1, *(SIDE_SIGNS[orders[name]] for name in names)] - ratio)
    assert fit_ridge(rows, names)[1] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


TREES = [
    Sentence(tags=["ADJ", "NOUN", "ADP", "VERB"], heads=[2, 4, 2, 0]),
    Sentence(tags=["NOUN", "ADJ", "NOUN", "ADP", "NOUN"], heads=[0, 1, 1, -1, -1]),
]


def test_ratios_are_counted_on_complete_and_partial_trees(tmp_path):
    assert get_targets(constraints_from_treebank(iter(TREES), margin=0.02)) == [
        (pytest.approx(1 / 3), 0.02),
        (1, 0.02),
        (0.5, 0.02),
    ]
    write_conllu(TREES, tmp_path / "sample.conllu")
    assert constraints_from_treebank(tmp_path / "sample.conllu") == constraints_from_treebank(TREES)


def test_margin_decreases_with_arc_count():
    margins = [
        constraints_from_treebank(TREES * copy_count)[2].margin for copy_count in (1, 50, 5000)
    ]
    assert margins == pytest.approx([0.289, 0.05, 0.01], abs=1e-3)
    assert constraints_from_treebank(TREES)[1].low == 0.5  # One arc yields a wide margin.


def test_constraints_without_annotated_arcs_are_omitted():
    [constraint] = constraints_from_treebank(
        [Sentence(tags=["NOUN", "ADP", "VERB"], heads=[3, -1, -1])]
    )
    assert str(constraint) == "NOUN precedes its head"
    for sample in [], [Sentence(tags=["NOUN", "VERB"])]:
        with pytest.raises(ValueError, match="no annotated arc"):
            constraints_from_treebank(sample)


def test_c2_reattaches_preposition_as_postposition():
    scores = np.full((5, 5), -9.0)
    scores[[1, 2, 2, 3, 4], [4, 3, 1, 4, 0]] = 0, 0, -1, 0, 0
    corpus = fastparse.ScoredCorpus([scores], tags=[["NOUN", "ADP", "NOUN", "VERB"]])
    result = fastparse.constrained_decode(corpus, constraints_from_typology("ta")[1:2])
    assert (fastparse.decode(scores)[2], result.heads[0][2]) == (3, 1)


@pytest.fixture
def wals_directory(tmp_path):
    """A CLDF dataset with synthetic values."""
    varieties = {
        "tam": ("Tamil dialect", "tam", {"85A": 1}),
        "tml": ("Tamil", "tam", {"85A": 2, "87A": 3, "1A": 1}),
        "lat": ("Latvian", "lav", {"85A": 1, "87A": 2}),
        "qim": ("Imbabura", "qvi", {"85A": 5, "87A": 1}),
    }
    (tmp_path / "wals").mkdir()
    dataset = pycldf.StructureDataset.in_dir(tmp_path / "wals" / "cldf")
    dataset.add_component("LanguageTable")
    dataset.write(
        LanguageTable=[
            {"ID": key, "Name": name, "ISO639P3code": code}
            for key, (name, code, _) in varieties.items()
        ],
        ValueTable=[
            {"ID": key + feature, "Language_ID": key, "Parameter_ID": feature, "Value": value}
            for key, (_, _, values) in varieties.items()
            for feature, value in values.items()
        ],
    )
    return tmp_path / "wals"


def test_wals_release_replaces_builtin_data(wals_directory):
    for path in (
        wals_directory,
        str(wals_directory / "cldf"),
        wals_directory / "cldf/StructureDataset-metadata.json",
    ):
        assert get_targets(constraints_from_typology("ta", path))[1:] == [BEFORE, BOTH]
    assert find_typology("lvs", wals_directory).orders == {
        "adposition": "after",
        "adjective": "after",
    }
    assert find_typology("qu", wals_directory).orders == {"adjective": "before"}
    with pytest.warns(TypologyWarning, match="Latin"):
        assert constraints_from_typology("lat", wals_directory) == []


def test_wals_release_without_pycldf_names_the_extra(wals_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycldf", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[wals\]"'):
        find_typology("ta", wals_directory)


def test_find_typology_rejects_invalid_wals_release(wals_directory):
    with pytest.raises(FileNotFoundError, match="absent"):
        find_typology("ta", wals_directory / "absent")
    with pytest.raises(ValueError, match=r"values\.csv: not a CLDF release"):
        find_typology("ta", wals_directory / "cldf/values.csv")
    values = wals_directory / "cldf/values.csv"
    values.write_text(values.read_text().replace(",85A,2,", ",85A,n/a,"))
    with pytest.raises(ValueError, match="85A = 'n/a'"):
        find_typology("ta", wals_directory)
    for index, text in enumerate(["", "{}", "[1]", '{"tables": 3}']):
        (path := wals_directory / f"{index}.json").write_text(text)
        with pytest.raises(ValueError, match=path.name):
            find_typology("ta", path)


@requires_data
def test_builtin_data_matches_wals_2020(tmp_path):
    with tarfile.open(DATA_DIRECTORY / "wals-2020-cldf.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    for code in MACROLANGUAGE_TARGETS:
        assert constraints_from_typology(code, tmp_path) == constraints_from_typology(code)
    with (DATA_DIRECTORY / "scores/expected.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            expected = [(float(row[f"wals_c{n}"]), float(row[f"wals_margin_c{n}"])) for n in (2, 3)]
            for wals in None, tmp_path:
                constraints = constraints_from_typology(row["language"], wals, guess_missing=True)
                assert get_targets(constraints)[1:] == expected

"""Resolution of language codes and names, and fallback to a related language's word orders."""

import csv
import warnings

import pytest

from fastparse.typology import (
    TypologyWarning,
    constraints_from_typology,
    find_language,
    find_typology,
)
from fastparse.typology.tables import load_language_table
from tests.support.treebank_files import DATA_DIRECTORY, requires_data

pytestmark = pytest.mark.filterwarnings("error::fastparse.typology.TypologyWarning")


def read_data_table(name):
    with (DATA_DIRECTORY / name).open(encoding="utf-8") as table:
        return list(csv.DictReader(table, delimiter="\t"))


@pytest.mark.parametrize(
    ("code", "texts"),
    [
        ("tam", ["ta", "tam", "TA", " Tamil\n", "tamil", "ta_ttb", "ta_ttb-ud-test.conllu"]),
        ("grc", ["Ancient Greek", "Ancient_Greek", "grc_proiel", "UD_Ancient_Greek-PROIEL"]),
        ("ell", ["el", "Greek", "gre", "Modern Greek"]),
        ("por", ["pt-BR", "pt_BR"]),
        ("nob", ["nb", "Norwegian Bokmål", "norwegian bokmal", "Norwegian Bokma\u030al"]),
        ("swa", ["Swahili"]),  # Also the name of one of its members.
        ("sme", ["North_Sami", "Northern Sami"]),
        ("gle", ["ga"]),
        ("lat", ["la", "lat"]),  # In WALS, that is Latvian.
        ("ang", ["old_english"]),  # "old" is a code.
    ],
)
def test_find_language_resolves_codes_and_names(code, texts):
    assert {find_language(text).code for text in texts} == {code}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Tamill", r"unknown language 'Tamill'; did you mean Tamil \(tam\)"),
        ("Hindy", r"did you mean Hindi \(hin\)"),
        ("old_englsh", "did you mean Old English"),
        ("Tonga", r"could be .*\(toi\).*\(ton\)"),
        ("Ho", r"could be Hiri Motu \(hmo\) or Ho \(hoc\)"),
        ("xx", "unknown language"),
        ("", "unknown language"),
        pytest.param("x" * 100_000, "unknown language", id="long"),
    ],
)
def test_unknown_or_ambiguous_language_raises_with_suggestions(text, message):
    with pytest.raises(ValueError, match=message):
        constraints_from_typology(text, preset="paper")


@pytest.mark.parametrize(
    ("code", "texts"),
    [
        ("yue", ["zh-yue", "ZH_YUE", "zh-yue-HK", "yue-Hant", "yue_hk", "zh_cantonese"]),
        ("nan", ["zh-min-nan", "zh-nan"]),
        ("lzh", ["zh-classical", "lzh_kyoto", "UD_Classical_Chinese-Kyoto"]),
        ("cmn", ["Chinese", "zh-cmn-Hans", "UD_Chinese-GSD"]),
        ("zho", ["zh", "zh-Hant-TW", "zh_gsd", "zh_hk", "chi"]),
        ("arz", ["ar-arz"]),
        ("ron", ["mo", "mol", "rum", "ro-MD"]),
        ("heb", ["iw", "iw_IL"]),
        ("ind", ["in"]),
        ("hbs", ["sh", "hbs", "sh-Latn"]),
        ("tgl", ["tl", "tgl", "tl_trg", "tl-PH"]),
        ("prs", ["prs", "prs-AF"]),
        ("por", ["PT-BR", "Pt-Br", "pt_BR.UTF-8"]),
        ("srp", ["sr_RS@latin", "sr@latin", "sr-Latn"]),
        ("kmr", ["kmr_kurmanji", "kmr_mg-ud-test.conllu", "ku_kurmanji"]),
        ("nno", ["no-nyn", "no_nynorsk"]),
        ("khk", ["drh"]),
        ("ase", ["sgn-US", "ase"]),
        ("tlh", ["i-klingon"]),
        ("abk", ["UD_Abkhaz-AbNC", "ud_abkhaz-abnc", "Abkhaz", "UD_Abkhaz-AbNC/ab_abnc.conllu"]),
        ("arh", ["UD_Ika-ChibErgIS"]),
        ("mjg", ["Tu", "UD_Tu"]),
    ],
)
def test_find_language_resolves_tags_locales_and_retired_codes(code, texts):
    assert {text: find_language(text).code for text in texts} == dict.fromkeys(texts, code)


@pytest.mark.parametrize(
    "text",
    [
        "ge",
        "tu",
        "TU",
        "ge-GE",
        "tu_imst",
        "old_norwegian",
        "Low_Frankish",
        "min_nan",
        "UD_Hindi_English",
        "qpm",
    ],
)
def test_find_language_rejects_invalid_codes_and_partial_names(text):
    with pytest.raises(ValueError, match="unknown language"):
        find_language(text)


@pytest.mark.parametrize(
    ("name", "code", "other_code"), [("Ika", "arh", "ikk"), ("Ga", "gqa", "gaa")]
)
def test_name_with_different_iso_language_warns(name, code, other_code):
    with pytest.warns(TypologyWarning, match=rf"is read as .*\({code}\); for .*\({other_code}\)"):
        assert find_language(name).code == code


@pytest.mark.parametrize(("text", "code"), [("Yi", "yid"), ("Li", "lim")])
def test_code_that_is_suffix_of_other_names_warns(text, code):
    with pytest.warns(TypologyWarning, match=rf"is read as the code of .*\({code}\); for "):
        assert find_language(text).code == code


@requires_data
def test_find_language_resolves_all_ud_language_names():
    for row in read_data_table("typology/ud-languages.tsv"):
        name, code = row["language"], row["iso639_3"]
        repository = f"UD_{name.replace(' ', '_')}-Treebank"
        if "qaa" <= code <= "qtz":  # Reserved for local use.
            with pytest.raises(ValueError, match="unknown language"):
                find_language(repository)
            continue
        for text in (repository, code, f"{code}_treebank"):
            assert find_language(text).code == code
        with warnings.catch_warnings(action="ignore", category=TypologyWarning):
            assert find_language(name).code == code


@requires_data
def test_find_language_resolves_all_treebank_codes():
    for row in read_data_table("ud-multilingual/treebanks.tsv"):
        language = find_language(row["code"])
        assert row["iso639_3"] in (language.code, *language.member_codes), row["code"]


@pytest.mark.parametrize(
    ("code", "macrolanguage"), [("lzh", "zho"), ("wuu", "zho"), ("ltg", "lav")]
)
def test_unlisted_variety_does_not_inherit_macrolanguage_orders(code, macrolanguage):
    assert find_typology(code).orders == {}
    with pytest.warns(
        TypologyWarning, match=f"no known word-order features.*pass '{macrolanguage}'"
    ):
        assert constraints_from_typology(code) == []


@pytest.mark.parametrize(("code", "source"), [("ms", "Indonesian"), ("quz", "Quechua")])
def test_fallback_to_related_language_warns(code, source):
    with pytest.warns(TypologyWarning, match=f"has no entry.*{source}"):
        assert find_typology(code).orders


def test_only_listed_varieties_inherit_orders_without_warning():
    table, entry_codes = load_language_table(), {}
    for code in {*table.macrolanguages, *table.standard_varieties}:
        with warnings.catch_warnings(record=True, action="always") as caught:
            typology = find_typology(code)
        if typology.orders and not caught:
            entry_codes[code] = typology.source[-4:-1]
    members = {
        code
        for code, entry_code in entry_codes.items()
        if entry_code != code and table.macrolanguages.get(entry_code) != code
    }
    assert {"hrv", "ekk"} <= members <= {*table.described_members, "ajp"}

"""Loaders of the built-in data files. NOTICE.md lists their sources and licences."""

import functools
import json
import lzma
from pathlib import Path
from typing import NamedTuple

from fastparse.storage import check_version

FORMAT_VERSION = 1
LANGUAGE_TABLE_PATH = Path(__file__).with_name("languages.json.xz")
COUNT_TABLE_PATH = Path(__file__).with_name("counts.json")


class LanguageTable(NamedTuple):
    """The content of `languages.json.xz`. All codes are ISO 639-3.

    Attributes:
        names: The English names of each code, with the reference name first.
        common_names: The code of each normalized name that Universal Dependencies uses.
        aliases: The successor of each retired code.
        macrolanguages: The macrolanguage of each member language.
        standard_varieties: The variety whose features represent each macrolanguage.
        described_members: Member languages that their macrolanguage's entry describes.
        fallback_codes: Languages for which the entry of another code is only an approximation.
        article_first_codes: Languages whose articles precede the noun.
        feature_names: The names of the URIEL features.
        feature_values: For each code, one character per feature: `0`, `1`, or `?` for unknown.
    """

    names: dict[str, list[str]]
    common_names: dict[str, str]
    aliases: dict[str, str]
    macrolanguages: dict[str, str]
    standard_varieties: dict[str, str]
    described_members: list[str]
    fallback_codes: list[str]
    article_first_codes: list[str]
    feature_names: list[str]
    feature_values: dict[str, str]


# The JSON key of each field of `LanguageTable`.
_LANGUAGE_TABLE_KEYS = {
    "names": "names",
    "common_names": "common",
    "aliases": "aliases",
    "macrolanguages": "macro",
    "standard_varieties": "standard",
    "described_members": "described_members",
    "fallback_codes": "borrowers",
    "article_first_codes": "article_first",
    "feature_names": "features",
    "feature_values": "values",
}


class CountTable(NamedTuple):
    """The content of `counts.json`.

    Attributes:
        templates: The names of the constraint templates.
        counts: For each language code, `[template, 2]` numerator and denominator arc counts.
    """

    templates: list[str]
    counts: dict[str, list[list[int]]]


@functools.cache
def load_language_table() -> LanguageTable:
    document = json.loads(lzma.decompress(LANGUAGE_TABLE_PATH.read_bytes()))
    check_version(document["version"], FORMAT_VERSION)
    return LanguageTable(**{field: document[key] for field, key in _LANGUAGE_TABLE_KEYS.items()})


@functools.cache
def load_count_table() -> CountTable:
    document = json.loads(COUNT_TABLE_PATH.read_bytes())
    check_version(document["version"], FORMAT_VERSION)
    return CountTable(document["templates"], document["counts"])

"""Resolves a language code, tag or name to one ISO 639-3 language."""

import difflib
import functools
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from fastparse.runtime import PACKAGE_PREFIX
from fastparse.typology.tables import load_language_table

MAX_SUGGESTION_COUNT = 5
# Wikipedia's code for Literary Chinese, which is not a BCP 47 tag.
IRREGULAR_TAGS = {"zh-classical": "lzh"}
# These ISO 639-3 codes are also the first word of many English names.
AMBIGUOUS_PREFIX_CODES = "low", "mid", "new", "old"


class TypologyWarning(UserWarning):
    """A language lacks word orders, has an ambiguous name, or uses a related language's orders."""


def warn_typology(message: str) -> None:
    """Issue a `TypologyWarning` at the first caller outside fastparse."""
    warnings.warn(message, TypologyWarning, skip_file_prefixes=(PACKAGE_PREFIX,))


@dataclass(frozen=True)
class Language:
    """A language of ISO 639-3, as returned by `find_language`.

    Attributes:
        code: The ISO 639-3 code, such as `"tam"`.
        name: The English reference name, such as `"Tamil"`.
    """

    code: str
    name: str

    def __str__(self) -> str:
        return f"{self.name} ({self.code})"

    @property
    def lookup_codes(self) -> list[str]:
        """The codes whose features may describe this language, in order of preference.

        A macrolanguage such as Arabic means its standard variety. A macrolanguage's entry applies
        only to that variety and to the members that it describes, such as Croatian.
        """
        table = load_language_table()
        macrolanguage = table.macrolanguages.get(self.code)
        is_standard_variety = self.code == table.standard_varieties.get(macrolanguage or "")
        if not is_standard_variety and not self.is_described_by_macrolanguage:
            macrolanguage = None
        codes = table.standard_varieties.get(self.code), self.code, macrolanguage
        return [code for code in codes if code]

    @property
    def is_described_by_macrolanguage(self) -> bool:
        """Whether the features of this language's macrolanguage apply to it."""
        return self.code in load_language_table().described_members

    @property
    def member_codes(self) -> list[str]:
        """The codes of the member languages, or an empty list if this is not a macrolanguage."""
        macrolanguages = load_language_table().macrolanguages
        return [member for member, code in macrolanguages.items() if code == self.code]


def find_language(text: str | Language) -> Language:
    """Resolve a language code, tag or name.

    Args:
        text: One of the following. WALS codes are not accepted, and two lowercase letters are
            always read as a code.

            - An ISO 639-1, 639-3 or 639-2/B code, possibly retired: `ta`, `tam`, `ger`, `mo`.
            - An English name from ISO 639-3 or Universal Dependencies, ignoring case and accents:
              `Tamil`, `ancient greek`, `North_Sami`. Universal Dependencies takes precedence.
            - A BCP 47 tag or a locale: `pt-BR`, `zh-yue`, `en_US.UTF-8`.
            - A treebank name: `ta_ttb`, `ta_ttb-ud-test.conllu`, `UD_Tamil-TTB`.
            - A `Language`, which is returned unchanged.

    Returns:
        The ISO 639-3 language.

    Raises:
        ValueError: `text` is unknown or ambiguous. The message lists the candidates.
        TypeError: `text` is neither a string nor a `Language`.

    Warns:
        TypologyWarning: ISO 639-3 assigns the name to an unrelated language (`Ika`), or a
            capitalized code is also the last word of other names (`Yi`).
    """
    if isinstance(text, Language):
        return text
    if not isinstance(text, str):
        raise TypeError(f"language must be a code or a name, such as 'ta' or 'Tamil', got {text!r}")
    text = re.sub(r"(?<=[a-z])@[a-z]+$", "", text.strip())  # A POSIX locale's modifier.
    if repository_match := re.fullmatch(r"UD_([^-/]+)([-/].*)?", text, re.IGNORECASE):
        codes = _match_name(repository_match[1])
    else:
        codes = _match_code_or_name(text) or _match_tag(text)
    if len(codes) == 1:
        return get_language(codes[0])
    if codes:
        raise ValueError(
            f"language {text!r} could be {_format_languages(codes)}; use the code, in lower case"
        )
    if suggestions := _suggest_codes(text):
        hint = f"did you mean {_format_languages(suggestions)}?"
    else:
        hint = "expected an ISO 639 code or an English name"
    detail = ": it is not an ISO 639-1 code" if re.fullmatch("[A-Za-z]{2}", text) else ""
    raise ValueError(f"unknown language {text!r}{detail}; {hint}")


def get_language(code: str) -> Language:
    """Return the language of a current ISO 639-3 code."""
    return Language(code, load_language_table().names[code][0])


def normalize_name(name: str) -> str:
    """Return `name` without case, accents and punctuation."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    return " ".join(
        re.sub(r"[^\w\s-]|\u02bc", "", letters).replace("_", " ").replace("-", " ").split()
    )


def _match_code_or_name(text: str) -> list[str]:
    code = _resolve_code(text)
    if not text.istitle() and (code or len(text) <= 2):  # "Tu" is a name, "tu" an invalid code.
        return [code] if code else []
    name = normalize_name(text)
    if code is None or name in load_language_table().common_names:
        return _match_name(text, warn_if_ambiguous=True)
    name_index = _build_name_index()
    if name_codes := name_index.get(name):
        return _remove_members([code, *name_codes])
    # "Yi" is the code of Yiddish, and also short for "Sichuan Yi".
    other_codes = [
        other_code
        for other_name, codes in name_index.items()
        if other_name.endswith(f" {name}")
        for other_code in codes
        if other_code != code
    ]
    if other_codes:
        warn_typology(
            f"{text!r} is read as the code of {get_language(code)};"
            f" for {_format_languages(other_codes[:MAX_SUGGESTION_COUNT])}, use the code"
        )
    return [code]


def _match_name(name: str, *, warn_if_ambiguous: bool = False) -> list[str]:
    table, codes = load_language_table(), _build_name_index().get(normalize_name(name), [])
    if (common_code := table.common_names.get(normalize_name(name))) is None:
        return _remove_members(codes)
    macrolanguage = table.macrolanguages.get(common_code, common_code)
    unrelated_codes = [
        code for code in codes if table.macrolanguages.get(code, code) != macrolanguage
    ]
    if unrelated_codes and warn_if_ambiguous:
        warn_typology(
            f"{name!r} is read as {get_language(common_code)};"
            f" for {_format_languages(unrelated_codes)}, use the code"
        )
    return [common_code]


def _remove_members(codes: list[str]) -> list[str]:
    """Deduplicate `codes`, and remove the members of any macrolanguage among them."""
    macrolanguages = load_language_table().macrolanguages
    return [code for code in dict.fromkeys(codes) if macrolanguages.get(code) not in codes]


def _resolve_code(text: str) -> str | None:
    """Return the current ISO 639-3 code for a code of any part of ISO 639, even a retired one."""
    table, code = load_language_table(), text.lower()
    code = table.aliases.get(code, code)
    if code not in table.names and re.fullmatch("[a-z]{2,3}", code):
        import langcodes  # Slow to import, and absent from GPU images.

        # CLDR's normalization comes last, since it also replaces Tagalog by Filipino.
        for normalize in (False, True):
            language = langcodes.Language.get(text, normalize=normalize)
            if language.is_valid() and (alpha3_code := language.to_alpha3()) in table.names:
                return alpha3_code
    return code if code in table.names else None


def _match_tag(text: str) -> list[str]:
    """Match a BCP 47 tag, a POSIX locale, or a code followed by a treebank name."""
    import langcodes

    if not (match := re.match(r"[a-z]{1,3}(?:[-_][a-z0-9]+){1,4}", text, re.IGNORECASE)):
        return []
    prefix, *subtags = re.split("[-_]", match[0].lower())
    tags = ["-".join([prefix, *subtags[:count]]) for count in range(len(subtags), 0, -1)]
    if tags[-1] in IRREGULAR_TAGS:
        return [IRREGULAR_TAGS[tags[-1]]]
    code, macrolanguages = _resolve_code(prefix), load_language_table().macrolanguages
    parsed_tag = next(map(langcodes.Language.get, filter(langcodes.tag_is_valid, tags)), None)
    if parsed_tag and (
        code is None or parsed_tag.language != langcodes.Language.get(prefix).language
    ):
        # The whole tag is registered for another language, as "zh-min-nan" is.
        code = _resolve_code(parsed_tag.language or "")
    elif member_codes := [
        member
        for member in (subtags[0], *_build_name_index().get(subtags[0], ()))
        if code and macrolanguages.get(member) == code and len(subtags[0]) > 2
    ]:
        code = member_codes[0]  # As in "ar-arz" or "ku_sorani".
    elif (parsed_tag is None or parsed_tag.extlangs) and _is_name_prefix(prefix, subtags[0]):
        code = None  # "old_englsh" is a misspelled name, not a treebank of Mochi (old).
    return [code] if code else []


def _is_name_prefix(word: str, next_word: str) -> bool:
    """Return whether the three-letter code `word` starts a name, as in "min_nan"."""
    prefix = f"{word} {next_word}"
    return word in AMBIGUOUS_PREFIX_CODES or (
        len(word) == 3 and any(name.startswith(prefix) for name in _build_name_index())
    )


@functools.cache
def _build_name_index() -> dict[str, list[str]]:
    """Map each normalized name, with and without a qualifier such as "(Zambia)", to its codes."""
    table = load_language_table()
    name_index = defaultdict(list, {name: [code] for name, code in table.common_names.items()})
    for code, names in table.names.items():
        for variant in {*names, *(name.partition(" (")[0] for name in names)}:
            name_index[normalize_name(variant)].append(code)
    return dict(name_index)


def _suggest_codes(text: str) -> list[str]:
    """Return the codes of similar names. Major languages, with an ISO 639-1 code, rank first."""
    from langcodes.data_dicts import LANGUAGE_ALPHA3

    name_index, query = _build_name_index(), normalize_name(text[:100])
    major_codes = set(LANGUAGE_ALPHA3.values())
    major_names = [name for name, codes in name_index.items() if major_codes.intersection(codes)]
    matches = [name for name in major_names if len(query) > 1 and name.startswith(query)]
    matches += difflib.get_close_matches(query, major_names, MAX_SUGGESTION_COUNT, cutoff=0.75)
    matches += [name for name in name_index if query and f" {query} " in f" {name} "]
    matches += difflib.get_close_matches(query, name_index, MAX_SUGGESTION_COUNT, cutoff=0.6)
    codes = dict.fromkeys(code for name in matches for code in name_index[name])
    return list(codes)[:MAX_SUGGESTION_COUNT]


def _format_languages(codes: Iterable[str]) -> str:
    return " or ".join(str(get_language(code)) for code in dict.fromkeys(codes))

"""Looks up a language's features and word orders, in the built-in data or in a WALS release."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fastparse.storage import PathLike
from fastparse.typology.languages import Language, find_language, get_language, warn_typology
from fastparse.typology.orders import ORDERS, SIDES, Orders
from fastparse.typology.tables import load_language_table
from fastparse.typology.wals_release import decode_wals_orders, load_wals_release


@dataclass(frozen=True)
class Typology:
    """The known features of a language, as returned by `find_typology`.

    Attributes:
        language: The requested language.
        orders: The known word orders, in the form that `read_orders` returns.
        features: All known feature values. The built-in data has 0 or 1 for each URIEL feature
            name, and a WALS release has values by identifier, such as `{"85A": 1}`.
        source: The data set and the entry used, which may be a broader or narrower variety.
    """

    language: Language
    orders: Orders
    features: Mapping[str, int]
    source: str

    def __str__(self) -> str:
        orders = ", ".join(f"{name}={side}" for name, side in self.orders.items())
        return f"{self.language}: {orders or 'no known word orders'} [{self.source}]"


def find_typology(language: str | Language, wals: PathLike | None = None) -> Typology:
    """Look up the features and word orders of a language.

    A macrolanguage means its standard variety: `ar` is Standard Arabic, `zh` Mandarin, `fa` Iranian
    Persian and `no` Bokmål. A member language uses its macrolanguage's entry only if that entry
    describes it: `hr` has the orders of Serbo-Croatian, but Literary Chinese not those of `zh`.

    Args:
        language: A code or a name, in any form that `find_language` accepts.
        wals: The extracted directory of a CLDF release of WALS, or its
            `StructureDataset-metadata.json`. It requires the `wals` extra. Of several varieties
            with one ISO code, the one with the most values is used. The default is the built-in
            data, from URIEL's WALS layer.

    Returns:
        The features. `orders` is empty if none is known.

    Raises:
        ValueError: `language` is unknown or ambiguous, or `wals` is not a release of WALS.
        TypeError: `language` is neither a string nor a `Language`.
        OSError: `wals` cannot be read.

    Warns:
        TypologyWarning: The orders are those of a related language, such as Indonesian for Malay,
            or those of the macrolanguage for a standard variety such as Cusco Quechua.
    """
    language, table = find_language(language), load_language_table()
    entry_code, typology = (
        _find_builtin_entry(language) if wals is None else _find_wals_entry(language, Path(wals))
    )
    if not typology.orders:
        return typology
    is_fallback = language.code in table.fallback_codes or entry_code not in language.lookup_codes
    if entry_code != language.code and is_fallback and not language.is_described_by_macrolanguage:
        warn_typology(f"{language} has no entry, so its orders are from {typology.source}")
    if entry_code in table.article_first_codes:
        typology.orders["article"] = "before"
    return typology


def find_described_macrolanguage(language: Language) -> Language | None:
    """Return the macrolanguage of `language`, if it has one with orders in the built-in data."""
    if (code := load_language_table().macrolanguages.get(language.code)) is None:
        return None
    macrolanguage = get_language(code)
    return macrolanguage if _find_builtin_entry(macrolanguage)[1].orders else None


@functools.cache
def list_builtin_orders() -> list[Orders]:
    """Return the word orders of every built-in entry that has any."""
    codes = load_language_table().feature_values
    return [orders for code in codes if (orders := _decode_uriel_orders(_get_uriel_features(code)))]


def _find_builtin_entry(language: Language) -> tuple[str, Typology]:
    """Return the code and content of the preferred entry in the built-in data."""
    entries = []
    for code in language.lookup_codes:
        features, source = _get_uriel_features(code), f"WALS in URIEL: {get_language(code)}"
        entries.append((code, Typology(language, _decode_uriel_orders(features), features, source)))
    return next((entry for entry in entries if entry[1].orders), entries[0])


def _get_uriel_features(code: str) -> dict[str, int]:
    table = load_language_table()
    items = zip(table.feature_names, table.feature_values.get(code, ""), strict=False)
    return {name: int(value) for name, value in items if value != "?"}


def _decode_uriel_orders(features: Mapping[str, int]) -> Orders:
    orders: Orders = {}
    for name, order in ORDERS.items():
        pattern = order.uriel_pattern
        if sides := [side for side in SIDES[:2] if features.get(pattern.format(side.upper()))]:
            orders[name] = "both" if len(sides) > 1 else sides[0]
    return orders


def _find_wals_entry(language: Language, path: Path) -> tuple[str, Typology]:
    """Return the code and content of the preferred entry in the WALS release at `path`."""
    varieties_by_code = load_wals_release(path)
    # WALS lists few languages under a macrolanguage's code, so its members are the fallback.
    code_groups = [[code] for code in language.lookup_codes]
    code_groups += [get_language(code).member_codes for code in language.lookup_codes]
    for codes in code_groups:
        entries = [
            (code, Typology(language, orders, features, f"WALS: {name}"))
            for code in codes
            for name, features in varieties_by_code.get(code, ())
            if (orders := decode_wals_orders(features))
        ]
        if entries:
            # Dialects have the code of their standard variety, which has the most features.
            return max(entries, key=lambda entry: len(entry[1].features))
    return language.code, Typology(language, {}, {}, "WALS")

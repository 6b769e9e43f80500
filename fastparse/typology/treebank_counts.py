"""The arc counts that the regressions are fitted to, from `python -m experiments.fit_typology`.

A regression on so few rows takes milliseconds, so each prediction refits it without the excluded
languages.
"""

from collections.abc import Iterable

from fastparse.typology.features import find_typology
from fastparse.typology.languages import Language, find_language, get_language
from fastparse.typology.orders import Orders
from fastparse.typology.tables import load_count_table

MIN_LANGUAGE_COUNT = 5


def load_treebank_counts(
    exclude: Iterable[str | Language] = (),
) -> list[tuple[Orders, dict[str, list[int]]]]:
    """Return each treebank's word orders, and its numerator and denominator by template name."""
    excluded_codes = {code for language in exclude for code in find_language(language).lookup_codes}
    table = load_count_table()
    treebanks = [
        (find_typology(language).orders, dict(zip(table.templates, counts, strict=True)))
        for code, counts in table.counts.items()
        if excluded_codes.isdisjoint((language := get_language(code)).lookup_codes)
    ]
    if len(treebanks) < MIN_LANGUAGE_COUNT:
        raise ValueError(
            f"exclude must leave at least {MIN_LANGUAGE_COUNT} of the {len(table.counts)} stored"
            f" languages to fit on, got {len(treebanks)}"
        )
    return treebanks

"""Public functions that build constraints from a language, word orders or annotated trees."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from fastparse.constraints.ratios import Constraint
from fastparse.storage import PathLike
from fastparse.typology.features import find_described_macrolanguage, find_typology
from fastparse.typology.languages import Language, warn_typology
from fastparse.typology.orders import Orders, StatedOrders, read_orders
from fastparse.typology.paper_preset import build_paper_constraints
from fastparse.typology.rich_preset import build_rich_constraints
from fastparse.typology.ridge_regression import C1_PREDICTORS

if TYPE_CHECKING:
    from fastparse.treebank import Sentence

type Preset = Literal["rich", "paper"]
type Sample = Iterable[Sentence] | PathLike
type ExcludedLanguages = str | Language | Iterable[str | Language]


def constraints_from_typology(
    language: str | Language,
    wals: PathLike | None = None,
    *,
    preset: Preset = "rich",
    orders: StatedOrders = (),
    sample: "Sample | None" = None,
    exclude: ExcludedLanguages = (),
    guess_missing: bool = False,
) -> list[Constraint]:
    """Build constraints on UPOS tags from a language's word orders in WALS.

    Args:
        language: A code or a name, in any form that `find_language` accepts.
        wals: The directory or metadata file of a CLDF release of WALS, which replaces the built-in
            data.
        preset: `"rich"` for 50 soft constraints on arc direction, with a `strength` of 2.
            `"paper"` for the three hard constraints of Meng, Peng and Chang (2019).
        orders: Word orders that add to or override the language's, in any form that `read_orders`
            accepts.
        sample: Annotated trees that refine the ratios, as in `constraints_from_treebank`.
        exclude: Languages whose stored treebank counts are omitted from the regressions. Name the
            target language here when evaluating.
        guess_missing: Treat an unknown order as having no dominant side, as the paper does.

    Returns:
        The constraints. The list is empty for a language without known orders, such as Latin,
        unless `orders`, `sample` or `guess_missing` supplies them.

    Raises:
        ValueError: `language` is unknown or ambiguous; `wals`, `preset`, `orders` or `sample` is
            invalid; or `exclude` leaves fewer than 5 stored languages.
        TypeError: `language` or `sample` has the wrong type.
        OSError: `wals` or the file `sample` cannot be read.

    Warns:
        TypologyWarning: The list is empty, one of the paper's constraints is omitted because its
            order is unknown, or the orders are those of a related language.
    """
    typology = find_typology(language, wals)
    known_orders = typology.orders | read_orders(orders)
    if guess_missing:
        default_orders: Orders = dict.fromkeys(C1_PREDICTORS, "both")
        known_orders = default_orders | known_orders
    constraints = _build_constraints(preset, known_orders, sample, exclude)
    hint = "state its word orders, or count ratios on an annotated sample"
    missing_orders = [name for name in ("adposition", "adjective") if name not in known_orders]
    if not constraints:
        if (macrolanguage := find_described_macrolanguage(typology.language)) is not None:
            hint += f", or pass {macrolanguage.code!r} for the orders of {macrolanguage.name}"
        warn_typology(
            f"{typology.language} has no known word-order features that yield constraints; {hint}"
        )
    elif missing_orders and preset == "paper" and sample is None:
        warn_typology(
            f"{typology.language} has no known order of {' or '.join(missing_orders)} and noun,"
            f" which stays unconstrained; {hint}"
        )
    return constraints


def constraints_from_orders(
    orders: StatedOrders,
    *,
    preset: Preset = "rich",
    sample: "Sample | None" = None,
    exclude: ExcludedLanguages = (),
) -> list[Constraint]:
    """Build constraints on UPOS tags from stated word orders.

    Args:
        orders: Word orders such as `"SOV, postpositions"`, in any form that `read_orders` accepts.
            The rich preset estimates unstated orders from their correlations in WALS.
        preset: `"rich"` or `"paper"`, as in `constraints_from_typology`.
        sample: Annotated trees that refine the ratios, as in `constraints_from_treebank`.
        exclude: Languages whose stored treebank counts are omitted from the regressions.

    Returns:
        A non-empty list of constraints.

    Raises:
        ValueError: An order is misspelled or contradictory, the orders yield no constraint, or
            `preset`, `sample` or `exclude` is invalid.
        TypeError: `sample` has the wrong type.
    """
    known_orders = read_orders(orders)
    if not (constraints := _build_constraints(preset, known_orders, sample, exclude)):
        raise ValueError(
            f"orders must include at least one of {', '.join(C1_PREDICTORS)},"
            f" got {', '.join(known_orders) or 'none'}"
        )
    return constraints


def constraints_from_treebank(
    sentences: Sample,
    *,
    preset: Preset = "rich",
    margin: float | None = None,
    exclude: ExcludedLanguages = (),
) -> list[Constraint]:
    """Build constraints on UPOS tags from the ratios in annotated trees.

    Args:
        sentences: `Sentence` objects, or the path of a CoNLL-U file. Trees may be partial: a word
            without a head is skipped. Choose the words to annotate at random, regardless of the
            side of their head.
        preset: `"rich"` for up to 50 soft constraints on arc direction and 37 on the head's tag,
            with each ratio shrunk toward the cross-lingual average, which is weighted like a
            sample of equal uncertainty. `constraints_from_typology(language, sample=sentences)`
            shrinks toward the language's predicted ratios instead. `"paper"` for the three hard
            constraints of Meng, Peng and Chang (2019), with the counted ratios.
        margin: The margin of every constraint. By default it decreases with the arc count. For
            `"paper"` it then reaches the far end of the Wilson interval for one standard error,
            and is at least 0.01.
        exclude: Languages whose stored treebank counts are omitted from the average.

    Returns:
        The constraints that have at least one annotated arc.

    Raises:
        ValueError: No constraint has an annotated arc, a tree has a cycle, or `preset` or
            `exclude` is invalid.
        TypeError: An item of `sentences` is not a `Sentence`.
        OSError: The file cannot be read.
    """
    return _build_constraints(preset, {}, sentences, exclude, margin)


def _build_constraints(
    preset: Preset,
    orders: Orders,
    sample: "Sample | None",
    exclude: ExcludedLanguages,
    margin: float | None = None,
) -> list[Constraint]:
    if preset not in ("rich", "paper"):
        raise ValueError(f"preset must be 'rich' or 'paper', got {preset!r}")
    exclude = [exclude] if isinstance(exclude, str | Language) else list(exclude)
    trees = [] if sample is None else _read_sample(sample)
    build_preset = build_rich_constraints if preset == "rich" else build_paper_constraints
    if sample is not None and not build_preset({}, trees, exclude, margin):
        location = f"{trees[0].origin.file}: " if trees and trees[0].origin else ""
        raise ValueError(
            f"{location}the sample has no annotated arc to count: it needs UPOS tags, and heads on"
            " some NOUN words"
        )
    return build_preset(orders, trees, exclude, margin)


def _read_sample(sample: Sample) -> "list[Sentence]":
    """Return the trees with normalized tags, after checking them for cycles."""
    from fastparse.treebank import Sentence, read_conllu
    from fastparse.treebank.sentence import normalize_tag

    trees = read_conllu(sample) if isinstance(sample, str | os.PathLike) else list(sample)
    if invalid_items := [tree for tree in trees if not isinstance(tree, Sentence)]:
        raise TypeError(
            "the sample must be a list of Sentence objects with heads, or a CoNLL-U file,"
            f" got an item of type {type(invalid_items[0]).__name__}"
        )
    for tree in trees:
        tree.check_acyclic()
    return [
        Sentence(tree.forms, list(map(normalize_tag, tree.tags)), tree.heads, [], tree.origin)
        for tree in trees
    ]

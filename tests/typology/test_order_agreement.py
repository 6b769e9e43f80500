"""Predicted ratios agree with the stated or known word orders."""

import itertools

import numpy as np
import pytest

from fastparse.typology import ORDERS, constraints_from_orders, constraints_from_typology
from fastparse.typology.order_agreement import AGREEMENT_RULES
from fastparse.typology.orders import SIDES
from fastparse.typology.templates import DIRECTION_TEMPLATES

DECIDING_ORDERS = {
    "ADP precedes its NOUN": ["adposition"],
    "ADP precedes its head": ["adposition"],
    "ADJ precedes its NOUN": ["adjective"],
    "DET precedes its NOUN": ["demonstrative"],
    "DET precedes its head": ["demonstrative"],
    "NUM precedes its NOUN": ["numeral"],
    "SCONJ precedes its VERB": ["subordinator"],
    "ADV precedes its ADJ": ["degree"],
    "VERB precedes its NOUN": ["relative"],
    "NOUN precedes its NOUN": ["genitive"],
    "PART precedes its VERB": ["negation"],
    "NOUN precedes its VERB": ["subject", "object"],
    "NOUN precedes its head": ["subject", "object", "genitive"],
}


def get_ratios(constraints):
    return {str(constraint): constraint.ratio for constraint in constraints}


def test_agreement_rules_refer_to_direction_templates():
    assert AGREEMENT_RULES.keys() <= DIRECTION_TEMPLATES.keys()


def test_determiner_ratio_uses_article_order_before_demonstrative_order():
    name = "DET precedes its NOUN"
    stated = "SVO, noun-demonstrative, noun-numeral, noun-adjective, prepositions"
    assert get_ratios(constraints_from_orders(stated))[name] == 0.25
    assert get_ratios(constraints_from_orders(f"{stated}, article-noun"))[name] > 0.85
    for language in ("th", "yo", "vi", "id", "eu"):
        assert get_ratios(constraints_from_typology(language))[name] == 0.25
    for language in ("cy", "he", "gd"):
        assert get_ratios(constraints_from_typology(language))[name] > 0.85


def test_chinese_genitives_and_relative_clauses_precede_noun():
    ratios = get_ratios(constraints_from_typology("zh"))
    assert (ratios["NOUN precedes its NOUN"], ratios["VERB precedes its NOUN"]) == (0.6, 0.75)


def test_ratios_agree_with_random_combinations_of_orders():
    rng = np.random.default_rng(0)
    for _ in range(60):
        stated = rng.choice(list(ORDERS), rng.integers(1, 13), replace=False).tolist()
        orders = {name: SIDES[rng.choice(3, p=[0.45, 0.45, 0.1])] for name in stated}
        ratios = get_ratios(constraints_from_orders(orders))
        for name, order_names in DECIDING_ORDERS.items():
            sides = {orders.get(order) for order in order_names}
            assert sides != {"before"} or ratios[name] >= 0.6, (name, orders)
            assert sides != {"after"} or ratios[name] <= 0.4, (name, orders)


@pytest.mark.parametrize("side", ["before", "after"])
def test_c1_agrees_with_subject_object_and_genitive_orders(side):
    other_names = "adposition", "adjective", "demonstrative", "numeral"
    for sides in itertools.product(SIDES[:2], repeat=len(other_names)):
        orders = dict.fromkeys(("subject", "object", "genitive"), side)
        orders |= zip(other_names, sides, strict=True)
        ratio = constraints_from_orders(orders, preset="paper")[0].ratio
        assert ratio >= 0.6 if side == "before" else ratio <= 0.4

"""Constraints for a language, from WALS features, stated word orders or annotated trees."""

from fastparse.typology.builders import (
    constraints_from_orders,
    constraints_from_treebank,
    constraints_from_typology,
)
from fastparse.typology.features import Typology, find_typology
from fastparse.typology.languages import Language, TypologyWarning, find_language
from fastparse.typology.orders import ORDERS, read_orders
from fastparse.typology.paper_preset import TEMPLATES
from fastparse.typology.prior import universal_prior
from fastparse.typology.rules import load_rules

__all__ = [
    "ORDERS",
    "TEMPLATES",
    "Language",
    "Typology",
    "TypologyWarning",
    "constraints_from_orders",
    "constraints_from_treebank",
    "constraints_from_typology",
    "find_language",
    "find_typology",
    "load_rules",
    "read_orders",
    "universal_prior",
]

"""Samples the word orders of a synthetic language, starting from a random language of WALS."""

import functools
from random import Random

from fastparse.typology.features import list_builtin_orders
from fastparse.typology.orders import Orders

MIN_KNOWN_ORDER_COUNT = 7


def sample_precedence_probabilities(rng: Random) -> dict[str, float]:
    """Return, by order name, the probability that the dependent precedes its head.

    A dependent whose order is absent stays on the side that it has in the source sentence.
    """

    def sample_probability(side: str) -> float:
        if side == "both":
            return rng.uniform(0.25, 0.75)
        exception_rate = rng.choice((0, 0.02, 0.05, 0.15, 0.3))
        return 1 - exception_rate if side == "before" else exception_rate

    orders = rng.choice(_list_candidate_orders())
    # Many small languages of WALS have all modifiers after the noun, but few widely written ones.
    if rng.random() < 0.6:
        orders = orders | dict.fromkeys(("demonstrative", "numeral", "degree"), "before")
        if orders["object"] == "before" or rng.random() < 0.5:
            orders |= {"adjective": "before"}
    is_verb_final = orders["object"] == "before"
    object_side, opposite_side = ("before", "after") if is_verb_final else ("after", "before")
    default_sides = {
        "subject": "before",
        "oblique": orders["object"],
        "genitive": object_side,
        "relative": object_side,
        "adposition": opposite_side,
        "subordinator": opposite_side,
    }
    sides = {**default_sides, **orders}
    probabilities = {name: sample_probability(side) for name, side in sides.items()}
    for name in ("adposition", "subordinator", "demonstrative"):
        if sides.get(name, "both") != "both" and rng.random() < 0.8:
            probabilities[name] = round(probabilities[name])
    object_probability, genitive_probability = probabilities["object"], probabilities["genitive"]
    if is_verb_final:
        for name in ("auxiliary", "copula"):
            probabilities[name] = rng.choice((0, 0, 0, 0.05, 0.5))
        probabilities |= {
            "pronoun": object_probability,
            "oblique": object_probability,
            "adverb": sample_probability("before"),
            "clause": sample_probability("before"),
            "complement": rng.choice((0.02, 0.5, 0.95)),
            "modifier": genitive_probability,
        }
        if sides["genitive"] == "before":
            probabilities["name"] = rng.choice((0, 0.9))
            if rng.random() < 0.15:
                probabilities |= {"conjunct": 1, "conjunction": 0}
    else:
        probabilities |= {
            "pronoun": rng.choice((object_probability, object_probability, 0.5, 0.8)),
            "oblique": min(probabilities["oblique"] + rng.uniform(0.05, 0.35), 1),
            "modifier": genitive_probability * rng.choice((0, 0.3, 0.8)),
        }
        if sides["object"] == "both":
            probabilities |= {name: rng.uniform(0.3, 1) for name in ("auxiliary", "copula")}
    probabilities["compound"] = rng.choice((0, 0, 0, 0.1, 1)) if sides["genitive"] == "after" else 1
    return probabilities


@functools.cache
def _list_candidate_orders() -> list[Orders]:
    return [
        orders
        for orders in list_builtin_orders()
        if len(orders) >= MIN_KNOWN_ORDER_COUNT and "object" in orders
    ]

"""Solver inputs that are shared by the tests of solvers, corpora and process groups."""

import warnings
from typing import NamedTuple

import numpy as np

import fastparse
from fastparse import precedes, precedes_head
from fastparse.example import generate

PR_OPTIONS = {
    "pr": {"method": "pr"},
    "pr-trees": {"method": "pr", "tree_marginals": True},
    "pr-mbr": {"method": "pr", "mbr": True},
}
AUTO_SCHEDULE_OPTIONS = {"lr": {}, "lr-mbr": {"mbr": True}, **PR_OPTIONS}
SOLVER_OPTIONS = {
    **AUTO_SCHEDULE_OPTIONS,
    "lr-paper": {"schedule": "paper"},
    "pr-paper": {"method": "pr", "schedule": "paper"},
}

HEAD_FINAL_CONSTRAINTS = [precedes_head("NOUN", 0.9), precedes("NOUN", "ADP", 0.875, 0.125)]
NOUN_ORDER_CONSTRAINTS = [
    precedes_head("NOUN", 0.95, margin=0.02),
    precedes("NOUN", "ADP", 0.9, margin=0.02),
]
NARROW_MARGIN_CONSTRAINTS = [precedes_head("NOUN", 0.6, margin=0.002)]
CONTRADICTORY_CONSTRAINTS = [*NOUN_ORDER_CONSTRAINTS, precedes_head("NOUN", 0.2, margin=0.02)]
MISSPELT_TAG_CONSTRAINTS = [*NOUN_ORDER_CONSTRAINTS, precedes_head("ADJJ", 0.5, margin=0.1)]


class Case(NamedTuple):
    sentence_count: int
    repeat_count: int
    constraints: list | str  # A string is a language code.
    options: dict


# Together these cover every code path of the solvers.
CASES = {
    "lr": Case(1500, 1, NOUN_ORDER_CONSTRAINTS, {}),
    "lr-rich": Case(600, 1, "ta", {"projective": True, "prior": fastparse.universal_prior()}),
    "lr-column-generation": Case(3, 100, NARROW_MARGIN_CONSTRAINTS, {}),
    "lr-perturbation": Case(4, 1, NOUN_ORDER_CONSTRAINTS, {}),
    "lr-contradictory": Case(60, 1, CONTRADICTORY_CONSTRAINTS, {"max_passes": 20}),
    "lr-mbr": Case(200, 1, NOUN_ORDER_CONSTRAINTS, SOLVER_OPTIONS["lr-mbr"]),
    "lr-paper": Case(200, 1, NOUN_ORDER_CONSTRAINTS, SOLVER_OPTIONS["lr-paper"]),
    "pr": Case(1500, 1, "ur", SOLVER_OPTIONS["pr"]),
    "pr-trees": Case(
        200, 1, NOUN_ORDER_CONSTRAINTS, {**SOLVER_OPTIONS["pr-trees"], "projective": True}
    ),
    "pr-mbr": Case(200, 1, MISSPELT_TAG_CONSTRAINTS, SOLVER_OPTIONS["pr-mbr"]),
    "pr-paper": Case(200, 1, NOUN_ORDER_CONSTRAINTS, SOLVER_OPTIONS["pr-paper"]),
}


def generate_case(name):
    """Return the scores and tags of a case."""
    case = CASES[name]
    scores, tags, _ = generate(case.sentence_count)
    return scores * case.repeat_count, tags * case.repeat_count


def solve_case(name, corpus, **extra_options):
    """Return the result and the warnings, as built-in values that can be compared with ==."""
    *_, constraints, options = CASES[name]
    if isinstance(constraints, str):
        constraints = fastparse.constraints_from_typology(constraints)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fastparse.ConstraintWarning)
        result = fastparse.constrained_decode(corpus, constraints, **options, **extra_options)
    fields = "ratios", "ratios_before", "expected_ratios", "converged", "passes", "gap", "notes"
    return {
        "heads": [np.asarray(heads).tolist() for heads in result.heads],
        "mixed": list(result.mixed),
        "table": result.offsets.table.tolist(),
        "warnings": [str(warning.message) for warning in caught],
        **{field: getattr(result, field) for field in fields},
    }


def find_differing_sentences(all_heads, other_heads):
    """Return the indices of the sentences whose trees differ."""
    pairs = zip(all_heads, other_heads, strict=True)
    return [index for index, pair in enumerate(pairs) if not np.array_equal(*pair)]

"""Validation of the arguments of `constrained_decode`."""

import inspect

import pytest

import fastparse
from fastparse import constrained_decode, precedes_head
from fastparse.example import generate
from fastparse.solvers.config import SolverOptions, resolve_solver_config
from tests.support.solver_cases import HEAD_FINAL_CONSTRAINTS

SCORES, TAGS, _ = generate(300)
CORPUS = fastparse.ScoredCorpus(SCORES, tags=TAGS)


def test_none_selects_default_tree_options():
    offsets = constrained_decode(CORPUS, [], projective=None, single_root=None).offsets
    assert (offsets.projective, offsets.single_root) == (False, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "LR"}, "method must be 'lr' or 'pr'"),
        ({"schedule": "fast"}, "schedule must be"),
        ({"tree_marginals": True}, "requires method='pr'"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"max_passes": 0}, "max_passes must be"),
        ({"lengths": [1]}, "None for a ScoredCorpus"),
        ({"scores": SCORES}, "tags are required"),
        ({"constraints": [precedes_head("NOUN")]}, "needs a ratio"),
        ({"constraints": HEAD_FINAL_CONSTRAINTS * 501}, "at most 1000 items, got 1002"),
        ({"constraints": [precedes_head(tag, 0.5) for tag in range(255)]}, "254 tags"),
        (
            {"constraints": [precedes_head("NOUN", at_least=0.5)], "schedule": "paper"},
            "with a ratio",
        ),
    ],
)
def test_constrained_decode_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        constrained_decode(**{"scores": CORPUS, "constraints": HEAD_FINAL_CONSTRAINTS, **options})


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"method": "LR"}, ValueError, "method must be 'lr' or 'pr', got 'LR'"),
        ({"max_passes": 3}, ValueError, "max_passes must be at least 4, got 3"),
        ({"prior": fastparse.Prior(1e-40)}, ValueError, "scale must be in .* got 1e-40"),
        ({"prior": 3}, TypeError, "prior must be"),
        ({"group": "world"}, TypeError, "group must be"),
        ({"methods": "pr"}, TypeError, "methods"),
    ],
)
def test_options_are_validated_without_scores(options, error_type, message):
    with pytest.raises(error_type, match=message):
        resolve_solver_config(HEAD_FINAL_CONSTRAINTS, **options)


def test_option_names_and_defaults_match_constrained_decode():
    public, internal = (
        {
            name: parameter.default
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and name != "tags"
        }
        for function in (constrained_decode, resolve_solver_config)
    )
    assert public == internal
    assert public.keys() == SolverOptions.__optional_keys__

"""Validation of the constraints and options of `constrained_decode`, independently of scores."""

import hashlib
import json
import math
import operator
from collections.abc import Iterable
from dataclasses import astuple
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

import numpy as np

from fastparse.arrays.options import resolve_tree_options
from fastparse.constraints.groups import ArcGroups
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint, read_constraints, require_targets
from fastparse.corpus.offsets import Offsets
from fastparse.distributed.communicator import Communicator

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

MIN_PASSES = 4
MAX_CONSTRAINTS = 1000

type Method = Literal["lr", "pr"]
type Schedule = Literal["auto", "paper"]


class SolverOptions(TypedDict, total=False):
    """The keywords of `constrained_decode` that do not describe the scores."""

    method: Method
    projective: bool
    single_root: bool
    mbr: bool
    prior: Prior | None
    tree_marginals: bool
    schedule: Schedule
    tolerance: float
    max_passes: int
    group: "ProcessGroup | None"


class SolverConfig(NamedTuple):
    """Validated constraints and options."""

    constraints: tuple[Constraint, ...]
    groups: ArcGroups
    initial_offsets: Offsets  # The prior, the method, the tree options and a table of zeros.
    tree_marginals: bool
    schedule: Schedule
    tolerance: float
    max_passes: int


def resolve_solver_config(
    constraints: Constraint | Iterable[Constraint],
    *,
    method: Method = "lr",
    projective: bool = False,
    single_root: bool = True,
    mbr: bool = False,
    prior: Prior | None = None,
    tree_marginals: bool = False,
    schedule: Schedule = "auto",
    tolerance: float = 0.01,
    max_passes: int = 100,
    group: "ProcessGroup | None" = None,
) -> SolverConfig:
    """Raise the TypeError or ValueError that `constrained_decode` would for these arguments.

    No collective is called: only the type of `group` is checked.
    """
    Communicator(group)
    constraints = read_constraints(constraints)
    require_targets(constraints)
    if len(constraints) > MAX_CONSTRAINTS:
        raise ValueError(
            f"constraints must have at most {MAX_CONSTRAINTS} items, got {len(constraints)}"
        )
    if schedule not in ("auto", "paper"):
        raise ValueError(f"schedule must be 'auto' or 'paper', got {schedule!r}")
    if tree_marginals and (method, schedule) != ("pr", "auto"):
        raise ValueError(
            "tree_marginals requires method='pr' and schedule='auto', got"
            f" method={method!r} and schedule={schedule!r}"
        )
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance must be finite and at least 0, got {tolerance}")
    if operator.index(max_passes) < MIN_PASSES:
        raise ValueError(f"max_passes must be at least {MIN_PASSES}, got {max_passes}")
    for constraint in constraints if schedule == "paper" else ():
        if constraint.ratio is None or constraint.strength < math.inf:
            raise ValueError(
                "schedule='paper' requires hard constraints with a ratio, got"
                f" ratio={constraint.ratio} and strength={constraint.strength} for '{constraint}'"
            )
    if not isinstance(prior, Prior | None):
        raise TypeError(f"prior must be a fastparse.Prior or None, got {prior!r}")

    prior = prior or Prior()
    groups = ArcGroups(constraints, prior.bonuses)
    tree_options = resolve_tree_options(projective, single_root)
    initial_offsets = Offsets(
        groups.tags,
        np.zeros(groups.shape),
        prior.build_bonus_table(groups.tags),
        float(prior.scale),
        float(prior.distance),
        method,
        projective=tree_options.projective,
        single_root=tree_options.single_root,
        mbr=bool(mbr),
    )
    return SolverConfig(
        constraints, groups, initial_offsets, bool(tree_marginals), schedule, tolerance, max_passes
    )


def check_ranks_agree(config: SolverConfig, communicator: Communicator) -> None:
    """Raise ValueError on all ranks unless they have the same `config`."""
    if communicator.world_size == 1:
        return
    groups = config.groups
    bounds = [
        (
            constraint.low,
            constraint.high,
            constraint.ratio,
            constraint.strength,
            constraint.sampling,
        )
        for constraint in config.constraints
    ]
    matrices = groups.class_to_group, groups.numerators, groups.denominators
    limits = float(config.tolerance), int(config.max_passes)
    options = astuple(config.initial_offsets), config.tree_marginals, config.schedule, limits
    text = json.dumps([bounds, matrices, options], default=lambda array: array.tolist())
    digests = communicator.all_gather(hashlib.sha256(text.encode()).digest())
    for rank, digest in enumerate(digests):
        if digest != digests[0]:
            raise ValueError(
                f"the constraints or options of rank {rank} differ from those of rank 0"
            )

"""Lagrangian relaxation in NumPy, after Algorithm 1 and Table 5 of the paper.

The paper is "Target Language-Aware Constrained Inference for Cross-lingual Dependency Parsing".

Constraint i requires a fraction r_i of its arcs to be positive. Each pass decodes the scores plus
sum_i multiplier_i * (positive_i - r_i * counted_i), measures the ratios, and stops if all are
within the margin. Otherwise multiplier_i += rate * (r_i - ratio_i), as in the paper's text (line 8
of its pseudocode differs), and the rate decays. The last pass's trees are returned in any case.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tests.support.peers import Job, convert_heads, convert_to_ufal

INITIAL_RATE = 50.0
DECAY = 0.9
MAX_PASSES = 60


class PaperResult(NamedTuple):
    """What the job's `run` returns."""

    heads: np.ndarray  # n+1 per sentence, packed
    ratios: np.ndarray  # of those trees; NaN where a constraint counts no arc
    passes: int
    satisfied: bool


def build_paper_job(
    matrices: list[np.ndarray],
    tags: list[list[str]],
    ratios: Sequence[float],
    margin: float,
    projective: bool,
) -> Job:
    """Decode under C1 (NOUN precedes its head), C2 (NOUN precedes ADP), C3 (NOUN precedes ADJ).

    `tags` has no entry for ROOT. Other conventions are those of `tests.support.peers`.
    """
    sizes = np.array([len(matrix) for matrix in matrices])
    starts = np.cumsum(sizes**2) - sizes**2
    row_starts = np.concatenate(
        [start + size * np.arange(size) for start, size in zip(starts, sizes, strict=True)]
    )
    targets = np.array(ratios, dtype=np.float64)
    signs = np.concatenate([_compute_arc_signs(sentence) for sentence in tags], axis=1)
    features = (signs > 0) - targets[:, None] * (signs != 0)

    prepared = matrices if projective else [convert_to_ufal(matrix) for matrix in matrices]
    scores = np.concatenate([matrix.ravel() for matrix in prepared], dtype=np.float64)
    adjusted = np.empty_like(scores)
    views = [
        part.reshape(size, size)
        for part, size in zip(np.split(adjusted, starts[1:]), sizes, strict=True)
    ]
    decode = _make_decoder(projective)

    def run() -> PaperResult:
        multipliers = np.zeros(len(targets))
        for step in range(MAX_PASSES):
            np.dot(multipliers, features, out=adjusted)
            np.add(adjusted, scores, out=adjusted)
            heads = np.fromiter(chain.from_iterable(map(decode, views)), np.int64, len(row_starts))
            # ROOT's head is 0 or -1, and indexes row 0, which no constraint counts.
            tree_signs = signs[:, row_starts + np.maximum(heads, 0)]
            with np.errstate(invalid="ignore"):
                measured_ratios = (tree_signs > 0).sum(axis=1) / (tree_signs != 0).sum(axis=1)
            errors = np.nan_to_num(targets - measured_ratios)
            satisfied = bool((np.abs(errors) <= margin).all())
            if satisfied:
                break
            multipliers += INITIAL_RATE * DECAY**step * errors
        return PaperResult(heads, measured_ratios, step + 1, satisfied)

    def read(result: PaperResult) -> list[np.ndarray]:
        return [convert_heads(heads) for heads in np.split(result.heads, np.cumsum(sizes)[:-1])]

    return Job(run, read)


def _compute_arc_signs(tags: list[str]) -> np.ndarray:
    """Return (3, cells): 1 on a constraint's positive arcs, -1 on its negative arcs, else 0."""
    position_tags = np.array(["", *tags])
    positions = np.arange(len(position_tags))
    dependent_first = np.sign(positions[None, :] - positions[:, None])
    noun = (position_tags == "NOUN")[:, None]
    signs = [noun * dependent_first]
    for other in ("ADP", "ADJ"):
        noun_depends = (noun & (position_tags == other)) * dependent_first
        signs.append(noun_depends + noun_depends.T)  # either word may be the head
    return np.array(signs, dtype=np.int8).reshape(3, -1)


def _make_decoder(projective: bool) -> Callable[[np.ndarray], list[int]]:
    """Return a function from one sentence's scores to its n+1 heads."""
    if projective:
        from ltp_extension.algorithms import eisner

        return lambda scores: eisner(scores.ravel().tolist(), [len(scores)], False)[0]

    from ufal.chu_liu_edmonds import chu_liu_edmonds

    return lambda scores: chu_liu_edmonds(scores)[0]

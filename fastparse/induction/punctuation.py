"""Rule-based scores for punctuation, which training excludes.

A mark heads no word. It attaches to the dependent of the shortest arc that spans it in the best
tree of the other words, or else to the root word. As UD requires, that attaches a comma to the
clause or conjunct that it delimits, and crosses no arc. Paired brackets and quotes attach to the
phrase between them.
"""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.types import FloatArray, IntArray
from fastparse.inference.trees import decode

# Finite, so that a sentence with only punctuation has a tree.
MASK_SCORE = -1e3
# Small, so that punctuation does not bias the words towards the tree that selected its heads.
PREFERRED_HEAD_BONUS = 0.1
# If constraints exclude the preferred head, the farthest remaining one is usually the highest.
DISTANCE_BONUS = 0.02
# Projective decoding is cubic, so longer sentences use the best non-projective tree.
MAX_PROJECTIVE_LENGTH = 512

# Languages differ in the orientation of their quotes, so any quote closes an open one.
QUOTE, OPENING_BRACKET, CLOSING_BRACKET = "quote", "Ps", "Pe"
QUOTE_FORMS = frozenset(['"', "``", "''", "\N{DOUBLE LOW-9 QUOTATION MARK}"])


def score_punctuation(
    scores: FloatArray,
    is_punctuation: NDArray[np.bool_],
    forms: Sequence[Sequence[str]],
    row_blocks: Sequence[slice],
) -> None:
    """Overwrite the rows and columns of punctuation in `[sentence, dependent, head]` scores.

    `is_punctuation` is `[sentence, position]`. `row_blocks` bound the size of temporary arrays.
    """
    size = is_punctuation.shape[1]
    positions = np.arange(size)
    is_invalid_head = is_punctuation | (positions == 0)
    scores[is_punctuation] = MASK_SCORE * (positions == 0)
    scores.swapaxes(1, 2)[is_punctuation] = MASK_SCORE
    heads = decode(scores, projective=size - 1 <= MAX_PROJECTIVE_LENGTH)
    # The root arc is treated as spanning the entire sentence, so that it is the fallback.
    starts = np.where(heads > 0, np.minimum(heads, positions), 0)
    ends = np.where(heads > 0, np.maximum(heads, positions), size)
    arc_lengths = np.where(is_invalid_head, np.inf, ends - starts)
    blocks = [
        np.nonzero(is_punctuation & np.isin(positions, positions[rows])) for rows in row_blocks
    ]
    preferred_heads = np.zeros_like(heads)
    for sentences, marks in blocks:
        is_spanning = (starts[sentences] < marks[:, None]) & (marks[:, None] < ends[sentences])
        spanning_lengths = np.where(is_spanning, arc_lengths[sentences], np.inf)
        preferred_heads[sentences, marks] = spanning_lengths.argmin(axis=1)
    for index, sentence_forms in enumerate(forms):
        for opening, closing in _match_paired_marks(sentence_forms, is_punctuation[index]):
            is_word = ~is_invalid_head[index]
            _attach_paired_marks(preferred_heads[index], heads[index], is_word, opening, closing)
    for sentences, marks in blocks:
        bonuses = DISTANCE_BONUS * abs(positions - marks[:, None]) / size
        bonuses += PREFERRED_HEAD_BONUS * (positions == preferred_heads[sentences, marks, None])
        scores[sentences, marks] = np.where(is_invalid_head[sentences], MASK_SCORE, bonuses)


def _match_paired_marks(
    forms: Sequence[str], is_punctuation: NDArray[np.bool_]
) -> Iterator[tuple[int, int]]:
    """Yield the positions of matching brackets and quotes, innermost first."""
    stack: list[tuple[str, int]] = []
    for position in is_punctuation.nonzero()[0].tolist():
        category, open_category = (
            _get_category(forms[position - 1]),
            stack[-1][0] if stack else None,
        )
        if (open_category, category) in ((OPENING_BRACKET, CLOSING_BRACKET), (QUOTE, QUOTE)):
            yield stack.pop()[1], position
        elif category in (OPENING_BRACKET, QUOTE):
            stack.append((category, position))


@functools.lru_cache(maxsize=1024)
def _get_category(form: str) -> str:
    category = unicodedata.category(form) if len(form) == 1 else ""
    return QUOTE if form in QUOTE_FORMS or category in ("Pi", "Pf") else category


def _attach_paired_marks(
    preferred_heads: IntArray,
    heads: IntArray,
    is_word: NDArray[np.bool_],
    opening: int,
    closing: int,
) -> None:
    """Attach each of the two marks to the nearest enclosed word with an arc that leaves the pair.

    That crosses no arc between words. Intervening marks are reattached if their arcs would cross.
    """
    dependents = is_word.nonzero()[0]
    endpoints = np.stack([dependents, heads[dependents]])
    is_enclosed = (opening < endpoints) & (endpoints < closing)
    if len(candidates := endpoints[is_enclosed & ~is_enclosed[::-1]]):
        left, right = candidates.min(), candidates.max()
        left_heads = preferred_heads[opening:left]
        right_heads = preferred_heads[right + 1 : closing + 1]
        left_heads[(left_heads < opening) | (left_heads > left)] = left
        right_heads[(right_heads < right) | (right_heads > closing)] = right

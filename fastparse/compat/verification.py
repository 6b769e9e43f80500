"""Comparison of fastparse's trees with those of a patched library, up to ties."""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fastparse.arrays.types import DoubleArray, IntArray

MASK_THRESHOLD = -1e6  # A lower score is treated as a mask.

type _TermGatherer = Callable[[IntArray], Sequence[float]]


class DifferenceWarning(UserWarning):
    """The library's decoder raised an error, or returned a tree with a different score."""


@dataclass(frozen=True, eq=False)
class Difference:
    """A sentence on which the two decoders disagree.

    Attributes:
        sentence_index: The number of sentences that were compared before this one.
        reason: A description of the difference.
        scores: The `[dependent, head]` arc scores.
        fastparse_heads: fastparse's `[dependent]` heads, including ROOT's position.
        library_heads: The library's heads, or `None` if its decoder raised an error.
    """

    sentence_index: int
    reason: str
    scores: np.ndarray = field(repr=False)
    fastparse_heads: IntArray
    library_heads: IntArray | None


@dataclass(eq=False)
class Verification:
    """The comparisons of a patch with `verify=True`. `str()` formats the counts.

    Attributes:
        identical_count: The number of sentences with the same tree from both decoders.
        tie_count: The number with different trees whose scores are equal up to rounding error.
        differences: All other sentences.
    """

    identical_count: int = 0
    tie_count: int = 0
    differences: list[Difference] = field(default_factory=list)
    _lock: "threading.Lock" = field(default_factory=threading.Lock, repr=False)

    @property
    def sentence_count(self) -> int:
        """The number of sentences compared."""
        return self.identical_count + self.tie_count + len(self.differences)

    def __str__(self) -> str:
        return (
            f"{self.sentence_count} sentences: {self.identical_count} identical,"
            f" {self.tie_count} tied, {len(self.differences)} different"
        )

    def compare_trees(
        self,
        scores: np.ndarray,
        fastparse_heads: IntArray,
        library_heads: IntArray | Exception,
        *,
        single_root: bool = True,
        gather_extra_terms: _TermGatherer | None = None,
    ) -> None:
        """Record one sentence, and issue a `DifferenceWarning` unless the trees are equal or tie.

        Args:
            scores: `[dependent, head]` arc scores.
            fastparse_heads: `[dependent]` heads, including ROOT's position.
            library_heads: The library's heads, or the exception that its decoder raised.
            single_root: Whether the library's tree must have exactly one root.
            gather_extra_terms: Maps heads to each word's score in addition to its arc's.
        """
        is_identical, reason = False, None
        if isinstance(library_heads, Exception):
            reason = f"the library's decoder raised {library_heads!r}"
        elif np.array_equal(fastparse_heads[1:], library_heads[1:]):
            is_identical = True
        elif not _is_tree(library_heads, len(fastparse_heads), single_root=single_root):
            reason = "the library's heads are not a tree" + " with one root" * single_root
        else:
            reason = _describe_score_difference(
                _gather_terms(scores, fastparse_heads, gather_extra_terms),
                _gather_terms(scores, library_heads, gather_extra_terms),
                scores.dtype,
            )
        with self._lock:
            index = self.sentence_count
            if reason is None:
                self.identical_count += is_identical
                self.tie_count += not is_identical
                return
            library_copy = None if isinstance(library_heads, Exception) else library_heads.copy()
            self.differences.append(
                Difference(index, reason, scores.copy(), fastparse_heads.copy(), library_copy)
            )
        warnings.warn(f"sentence {index}: {reason}", DifferenceWarning, stacklevel=3)


def call_capturing_error[Result](function: Callable[[], Result]) -> Result | Exception:
    """Return the result or the exception, so that a library's failure is recorded, not raised."""
    try:
        return function()
    except Exception as error:
        return error


def _gather_terms(
    scores: np.ndarray, heads: IntArray, gather_extra_terms: _TermGatherer | None
) -> DoubleArray:
    arc_terms: DoubleArray = scores[np.arange(1, len(heads)), heads[1:]].astype(np.float64)
    return np.append(arc_terms, gather_extra_terms(heads)) if gather_extra_terms else arc_terms


def _describe_score_difference(
    fastparse_terms: DoubleArray, library_terms: DoubleArray, dtype: np.dtype
) -> str | None:
    """Return None if the two sums are equal up to rounding error in `dtype`."""
    # The libraries round the sum of a whole tree, so equal terms count towards the tolerance. A
    # mask in both trees is excluded, because it would make every difference a tie.
    is_counted = (fastparse_terms != library_terms) | (fastparse_terms > MASK_THRESHOLD)
    signed_terms = np.append(fastparse_terms[is_counted], -library_terms[is_counted])
    difference = math.fsum(signed_terms)
    epsilon = np.finfo(dtype if dtype.kind == "f" else np.float64).eps
    if math.isfinite(difference) and abs(difference) <= epsilon * np.abs(signed_terms).sum():
        return None
    return f"the library's tree scores {abs(difference):.3g} {'less' if difference > 0 else 'more'}"


def _is_tree(heads: IntArray, position_count: int, *, single_root: bool) -> bool:
    ancestors = np.append(0, heads[1:])
    if len(heads) != position_count or ancestors.min() < 0 or ancestors.max() >= position_count:
        return False
    for _ in range(position_count.bit_length()):
        ancestors = ancestors[ancestors]
    return not ancestors.any() and not (single_root and (heads[1:] == 0).sum() != 1)

"""Type aliases for arrays. Importing this module does not import torch."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, SupportsIndex

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor


class SupportsDLPack(Protocol):
    """An array of any library that implements DLPack, such as CuPy or JAX."""

    def __dlpack_device__(self) -> tuple[int, int]: ...


class SupportsScoreBatch[A](Protocol):
    """A container of validated scores, such as `ScoredCorpus`, whose matrices have the type A."""

    def get_score_batch(self) -> object: ...
    def __getitem__(self, index: SupportsIndex, /) -> A: ...


type IntArray = NDArray[np.int64]
type DoubleArray = NDArray[np.float64]
type FloatArray = NDArray[np.floating]
type Array = np.ndarray | Tensor
type ArrayInput = Array | SupportsDLPack

# Word counts without ROOT: one for a matrix, or one per sentence.
type Lengths = ArrayInput | Sequence[int] | int | np.integer | None

type NestedList[T] = Sequence[T] | Sequence[NestedList[T]]

# A matrix per sentence. It is not Iterable[A], which would make overloads ambiguous for arrays.
type Matrices[A] = Sequence[A] | Iterator[A]

# One matrix, a padded batch or a matrix per sentence.
type ScoreArrays = ArrayInput | Matrices[ArrayInput] | NestedList[float]
type Scores = ScoreArrays | SupportsScoreBatch[object]

# Heads or labels: one array, or a row per sentence.
type Integers = ArrayInput | Sequence[ArrayInput] | NestedList[int]

# A sequence of tags per sentence, a padded array, or the tags of a single sentence.
type TagSequences = ArrayInput | Iterable[ArrayInput | Iterable[str | int] | str | int]

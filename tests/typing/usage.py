"""A user's program. mypy checks the types that it infers from the public overloads."""

from collections.abc import Sequence
from typing import assert_type

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import fastparse
from fastparse import LabelledTrees, ScoredCorpus, UniqueTrees, search, siblings

type Ints = NDArray[np.int64]
type Floats = NDArray[np.floating]
type Booleans = NDArray[np.bool_]


class ForeignArray:
    """Stands for an array of a library such as JAX or CuPy."""

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def use_numpy(scores: NDArray[np.float32], labelled: NDArray[np.float32]) -> None:
    heads = assert_type(fastparse.decode(scores, [5, 3], projective=True), Ints)
    trees = assert_type(fastparse.decode(labelled, labelled=True), LabelledTrees[Ints])
    assert_type(trees.labels, Ints)
    assert_type(fastparse.log_partition(scores, tree=False), Floats)
    assert_type(fastparse.marginals(labelled, labelled=True), Floats)
    assert_type(fastparse.compute_crf_loss(scores, heads, check=False), Floats)
    assert_type(fastparse.compute_crf_loss(labelled, [[-1, 0]], labels=trees.labels), Floats)
    assert_type(fastparse.restrict(scores, fixed=heads, forbidden=scores > 0), Floats)
    assert_type(fastparse.decode_unique(labelled, unique=[0, [1, 2]]), UniqueTrees[Ints, Booleans])
    assert_type(search.sample(scores, count=3, seed=0), Ints)
    assert_type(search.topk(scores, k=2), tuple[Ints, Floats])
    assert_type(siblings.decode(scores, labelled), Ints)
    assert_type(siblings.sample(scores, labelled, count=3), Ints)
    assert_type(siblings.topk(scores, labelled, k=2), tuple[Ints, Floats])
    assert_type(siblings.log_partition(scores, labelled), Floats)
    assert_type(siblings.marginals(scores, labelled, single_root=False), tuple[Floats, Floats])


def use_inferred_numpy() -> None:
    assert_type(fastparse.decode(np.random.default_rng(0).standard_normal((4, 4))), Ints)
    assert_type(fastparse.marginals(np.zeros((4, 4))), Floats)
    assert_type(fastparse.decode([[0.0, 0.0], [1.0, 0.0]]), Ints)


def use_numpy_without_dtype(scores: np.ndarray, matrices: list[np.ndarray]) -> None:
    """mypy erases the dtype, since several overloads match, but the results are still typed."""
    fastparse.decode(scores).detach()  # type: ignore[attr-defined]
    fastparse.log_partition(scores).detach()  # type: ignore[attr-defined]
    fastparse.marginals(matrices).sum()  # type: ignore[attr-defined]


def use_torch(scores: Tensor, labelled: Tensor) -> None:
    heads = assert_type(fastparse.decode(scores, torch.tensor([5, 3])), Tensor)
    assert_type(fastparse.decode(labelled, labelled=True), LabelledTrees[Tensor])
    assert_type(fastparse.log_partition(scores), Tensor)
    assert_type(fastparse.marginals(scores, [5, 3]), Tensor)
    assert_type(fastparse.compute_crf_loss(scores, heads), Tensor)
    assert_type(fastparse.restrict(scores, fixed=heads), Tensor)
    assert_type(fastparse.decode_unique(labelled, unique=[0]), UniqueTrees[Tensor, Tensor])
    assert_type(search.sample(scores), Tensor)
    assert_type(search.topk(scores, k=2), tuple[Tensor, Tensor])
    assert_type(siblings.decode(scores, labelled), Tensor)
    assert_type(siblings.sample(scores, labelled), Tensor)
    assert_type(siblings.topk(scores, labelled, k=2), tuple[Tensor, Tensor])
    assert_type(siblings.log_partition(scores, labelled), Tensor)
    assert_type(siblings.marginals(scores, labelled), tuple[Tensor, Tensor])


def use_lists(arrays: list[NDArray[np.float64]], tensors: list[Tensor]) -> None:
    heads = assert_type(fastparse.decode(arrays), list[Ints])
    assert_type(fastparse.decode(tensors), list[Tensor])
    assert_type(fastparse.decode(arrays, labelled=True), LabelledTrees[list[Ints]])
    assert_type(fastparse.decode(tensors, labelled=True), LabelledTrees[list[Tensor]])
    assert_type(fastparse.log_partition(arrays), Floats)
    assert_type(fastparse.log_partition(tensors), Tensor)
    assert_type(fastparse.marginals(arrays), list[Floats])
    assert_type(fastparse.marginals(tensors), list[Tensor])
    assert_type(fastparse.compute_crf_loss(arrays, heads), Floats)
    assert_type(fastparse.compute_crf_loss(tensors, heads), Tensor)
    assert_type(fastparse.restrict(arrays, fixed=heads), list[Floats])
    assert_type(fastparse.restrict(tensors, fixed=heads), list[Tensor])
    assert_type(fastparse.decode_unique(arrays, unique=[0]), UniqueTrees[list[Ints], Booleans])
    assert_type(fastparse.decode_unique(tensors, unique=[0]), UniqueTrees[list[Tensor], Tensor])


def use_corpus(scores: NDArray[np.float32], tensor: Tensor, offsets: fastparse.Offsets) -> None:
    corpus = ScoredCorpus(tensor)
    heads = assert_type(fastparse.decode(corpus), Sequence[Tensor])
    assert_type(fastparse.decode(corpus, offsets=offsets, tags=[["NOUN"]]), Sequence[Tensor])
    assert_type(fastparse.log_partition(corpus), Tensor)
    assert_type(fastparse.marginals(corpus), Sequence[Tensor])
    assert_type(fastparse.compute_crf_loss(corpus, heads), Tensor)
    _numpy_heads: Sequence[Ints] = fastparse.decode(ScoredCorpus(scores))


def use_other_library(scores: ForeignArray) -> None:
    assert_type(fastparse.log_partition(scores), ForeignArray)
    assert_type(fastparse.marginals(scores), ForeignArray)
    assert_type(fastparse.decode([scores]), list[ForeignArray])
    assert_type(search.sample(scores), ForeignArray)


def misuse(scores: Tensor) -> None:
    """Strict mypy reports an ignore comment that suppresses no error."""
    fastparse.decode(scores, projectve=True)  # type: ignore[call-overload]
    fastparse.marginals(scores, None, True)  # type: ignore[call-overload]
    fastparse.decode_unique(scores)  # type: ignore[call-overload]
    search.topk([scores], k=2)  # type: ignore[call-overload]

"""Replacements for the tree algorithms of SuPar 1.1.4 and of HanLP, which has its conventions.

Scores are `[batch, dependent, head]`, and `lens` excludes ROOT. Heads are 0 at ROOT and in padding.

Unlike in SuPar, constructors do not set `requires_grad` on the scores, and `sample`,
`partial=True` and the `topk` and `kmax` of `MatrixTree` work. There is no `forward(semiring)`.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar, cast

import torch
from torch import Tensor
from torch.distributions.utils import lazy_property

from fastparse import _core, siblings
from fastparse.distribution import TreeDistribution
from fastparse.inference.crf_loss import compute_crf_loss
from fastparse.inference.trees import decode

# Finite as in SuPar, so that a partial tree that cannot be completed has a finite score.
_MASK_SCORE = -1e32

# A tensor for arcs, or a pair of tensors for arcs and siblings.
type _TensorOrPair = Tensor | Sequence[Tensor]


def mst(scores: Tensor, mask: Tensor, multiroot: bool = False) -> Tensor:
    """Decode the best non-projective trees.

    Args:
        scores: `[batch, dependent, head]` arc scores.
        mask: `[batch, dependent]`, true at words and false at ROOT and in padding.
        multiroot: Whether a tree may have several roots.

    Returns:
        `[batch, dependent]` int64 heads, on the device of `mask`.

    Raises:
        ValueError: The scores are invalid, as in `fastparse.decode`.
    """
    heads: Tensor = decode(scores, _count_words(mask), single_root=not multiroot)
    return heads.clamp_(min=0).to(mask.device)


def eisner(scores: Tensor, mask: Tensor) -> Tensor:
    """Decode the best projective single-root trees, as HanLP's function does.

    Args:
        scores: `[batch, dependent, head]` arc scores.
        mask: As in `mst`.

    Returns:
        `[batch, dependent]` int64 heads.

    Raises:
        ValueError: The scores are invalid, as in `fastparse.decode`.
    """
    heads: Tensor = decode(scores, _count_words(mask), projective=True)
    return heads.clamp_(min=0)


def eisner2o(scores: tuple[Tensor, Tensor], mask: Tensor) -> Tensor:
    """Decode the best second-order projective single-root trees, as HanLP's function does.

    Args:
        scores: `[batch, dependent, head]` arc and `[batch, dependent, head, sibling]` scores.
        mask: As in `mst`.

    Returns:
        `[batch, dependent]` int64 heads.

    Raises:
        ValueError: The scores are invalid, as in `fastparse.decode`.
    """
    heads: Tensor = siblings.decode(*scores, _count_words(mask))
    return heads.clamp_(min=0)


# `patch` copies the members of these classes onto SuPar's classes. They must therefore use only
# attributes that both constructors set, and must not call `super()`.
class _StructuredDistribution:
    _projective: ClassVar[bool]

    def __init__(
        self, scores: _TensorOrPair, lens: Tensor | None = None, multiroot: bool = False
    ) -> None:
        self.scores, self.multiroot = scores, multiroot
        arc_scores = _get_arc_scores(scores)
        shape = arc_scores.shape
        if len(shape) != 3:
            raise ValueError(f"scores must be [batch, dependent, head], got shape {tuple(shape)}")
        if lens is None:
            lens = torch.full(shape[:1], shape[1] - 1, device=arc_scores.device)
        self.lens = lens

    def __repr__(self) -> str:
        return f"{type(self).__name__}(multiroot={self.multiroot})"

    @lazy_property
    def mask(self) -> Tensor:
        """`[batch, dependent]`, true at words."""
        arc_scores = _get_arc_scores(self.scores)
        positions = torch.arange(arc_scores.shape[1], device=arc_scores.device)
        return (positions > 0) & (positions <= self.lens.to(arc_scores.device)[:, None])

    @lazy_property
    def log_partition(self) -> Tensor:
        """The `[batch]` log-partitions."""
        return self._distribution.log_partition

    @lazy_property
    def marginals(self) -> Tensor:
        """The `[batch, dependent, head]` arc marginals."""
        return self._distribution.marginals

    @lazy_property
    def argmax(self) -> Tensor:
        """The `[batch, dependent]` heads of the best trees."""
        return self._distribution.argmax.clamp(min=0)

    @lazy_property
    def mode(self) -> Tensor:
        """The same as `argmax`."""
        return self.argmax

    @lazy_property
    def max(self) -> Tensor:
        """The `[batch]` scores of the best trees."""
        return self._distribution.max

    @lazy_property
    def entropy(self) -> Tensor:
        """The `[batch]` entropies, in nats."""
        return self._distribution.entropy()

    def cross_entropy(self, other: "_StructuredDistribution") -> Tensor:
        """Compute the cross-entropy H(self, other).

        Args:
            other: A distribution with the same class, shape, `lens` and `multiroot`.

        Returns:
            `[batch]` values in nats.

        Raises:
            ValueError: `other` does not match this distribution.
        """
        return self._distribution.cross_entropy(other._distribution)

    def kl(self, other: "_StructuredDistribution") -> Tensor:
        """Compute the divergence KL(self || other).

        Args:
            other: As in `cross_entropy`.

        Returns:
            `[batch]` values in nats.

        Raises:
            ValueError: `other` does not match this distribution.
        """
        return self._distribution.kl(other._distribution)

    def kmax(self, k: int) -> Tensor:
        """Compute the scores of the best trees.

        Args:
            k: The number of trees per sentence.

        Returns:
            `[batch, k]` scores, padded with `-inf` if a sentence has fewer than `k` trees.
        """
        return self._distribution.topk(k)[1].T

    def topk(self, k: int) -> Tensor:
        """Decode the best trees.

        Args:
            k: The number of trees per sentence.

        Returns:
            `[batch, dependent, k]` heads, padded with 0 if a sentence has fewer than `k` trees.
        """
        return self._distribution.topk(k)[0].clamp(min=0).permute(1, 2, 0)

    def sample(self) -> Tensor:
        """Sample one tree per sentence.

        Returns:
            `[batch, dependent, head]` indicators: 1 at the tree's arcs, and 0 elsewhere.
        """
        heads = self._distribution.sample()[..., None]
        arc_scores = _get_arc_scores(self.scores)
        indicators = torch.zeros_like(arc_scores, memory_format=torch.contiguous_format)
        return indicators.scatter_(-1, heads.clamp(min=0), (heads >= 0).to(indicators.dtype))

    def log_prob(self, value: _TensorOrPair, partial: bool = False) -> Tensor:
        """Compute `score(value, partial) - log_partition`, in which offsets and masks cancel.

        Args:
            value: As in `score`.
            partial: As in `score`.

        Returns:
            `[batch]` log-probabilities.
        """
        distribution = self._distribution
        if distribution.siblings is None:
            with suppress(_core.ImpossibleGoldError):
                losses: Tensor = compute_crf_loss(
                    distribution.scores,
                    value,
                    self.lens,
                    projective=distribution.projective,
                    single_root=distribution.single_root,
                )
                return -losses
        if not partial:
            return distribution.normalize_score(self._gather_scores(value))
        log_probs = distribution.log_prob(value if distribution.siblings is None else value[0])
        is_impossible = log_probs.isinf()
        if not is_impossible.any():
            return log_probs
        return log_probs.where(~is_impossible, self.score(value, partial) - self.log_partition)

    def score(self, value: _TensorOrPair, partial: bool = False) -> Tensor:
        """Compute the total score of some heads.

        Args:
            value: `[batch, dependent]` heads, which need not form a tree. For `Dependency2oCRF`, a
                pair of heads and `[batch, dependent, head]` inner siblings, with 0 for none.
            partial: Whether a negative head is unknown. The result is then the log-sum-exp of the
                scores of the trees that have the known heads.

        Returns:
            `[batch]` scores.
        """
        if not partial:
            return self._gather_scores(value).sum(-1)
        scores: _TensorOrPair
        if isinstance(self.scores, Tensor):
            scores = _mask_other_heads(self.scores, cast(Tensor, value))
        else:
            scores = _mask_other_heads(self.scores[0], value[0]), self.scores[1]
        return type(self)(scores, self.lens, self.multiroot).log_partition

    @lazy_property
    def _distribution(self) -> "TreeDistribution[Tensor]":
        scores = self.scores
        arc_scores, sibling_scores = (scores, None) if isinstance(scores, Tensor) else scores
        return TreeDistribution(
            arc_scores,
            self.lens,
            siblings=sibling_scores,
            projective=self._projective,
            single_root=not self.multiroot,
        )

    def _gather_scores(self, value: _TensorOrPair) -> Tensor:
        """Return the `[batch, term]` summands of `score`."""
        if isinstance(self.scores, Tensor):
            return _gather_masked(self.scores, cast(Tensor, value), self.mask)
        (arc_scores, sibling_scores), (heads, inner_siblings) = self.scores, value
        sibling_terms = _gather_masked(sibling_scores, inner_siblings, inner_siblings > 0).sum(-1)
        return torch.cat([_gather_masked(arc_scores, heads, self.mask), sibling_terms], -1)


class MatrixTree(_StructuredDistribution):
    """A distribution over non-projective trees.

    Args:
        scores: `[batch, dependent, head]` arc scores.
        lens: `[batch]` word counts. By default no sentence is padded.
        multiroot: Whether a tree may have several roots.

    Raises:
        ValueError: `scores` does not have three axes.
    """

    _projective = False


class DependencyCRF(_StructuredDistribution):
    """A distribution over projective trees.

    Args:
        scores: `[batch, dependent, head]` arc scores.
        lens: `[batch]` word counts. By default no sentence is padded.
        multiroot: Whether a tree may have several roots.

    Raises:
        ValueError: `scores` does not have three axes.
    """

    _projective = True


class Dependency2oCRF(_StructuredDistribution):
    """A distribution over projective trees with second-order sibling scores.

    Args:
        scores: `[batch, dependent, head]` arc and `[batch, dependent, head, sibling]` scores.
        lens: `[batch]` word counts. By default no sentence is padded.
        multiroot: Whether a tree may have several roots.

    Raises:
        TypeError: `scores` is not a pair.
        ValueError: The arc scores do not have three axes.
    """

    _projective = True

    def __init__(
        self, scores: _TensorOrPair, lens: Tensor | None = None, multiroot: bool = False
    ) -> None:
        if isinstance(scores, Tensor) or len(scores) != 2:
            received = "a tensor" if isinstance(scores, Tensor) else f"{len(scores)} items"
            raise TypeError(f"scores must be a pair (arc scores, sibling scores), got {received}")
        _StructuredDistribution.__init__(self, scores, lens, multiroot)


def _get_arc_scores(scores: _TensorOrPair) -> Tensor:
    return scores if isinstance(scores, Tensor) else scores[0]


def _count_words(mask: Tensor) -> Tensor:
    return mask.sum(1, dtype=torch.int64)


def _gather_masked(scores: Tensor, indices: Tensor, mask: Tensor) -> Tensor:
    """Index the last axis of `scores`, and return 0 where `mask` is false."""
    return scores.gather(-1, (indices * mask)[..., None])[..., 0].where(mask, 0)


def _mask_other_heads(scores: Tensor, heads: Tensor) -> Tensor:
    heads = heads[..., None]
    is_other_head = (heads >= 0) & (heads != torch.arange(scores.shape[-1], device=heads.device))
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores.masked_fill(is_other_head, _MASK_SCORE)

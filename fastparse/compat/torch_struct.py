"""Replacements for the dependency distributions of torch-struct 0.5.

Potentials are `[batch, head, dependent]` without a position for ROOT, with root arcs on the
diagonal and an optional last axis of labels. An event is a tensor of the same shape, with 1 at a
tree's arcs and 0 elsewhere.

Unlike in torch-struct, every member works for both classes, and the non-projective class does not
add 1e-5 to the arc weights. There are no semirings and no `gumbel_crf`.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.utils import lazy_property

from fastparse.arrays.types import Lengths
from fastparse.distribution import TreeDistribution
from fastparse.inference.labelled import LabelledTrees

type _Trees = Tensor | LabelledTrees[Tensor]


class DepTree:
    """Conversion between heads and events. This class is each distribution's `struct`."""

    @staticmethod
    def to_parts(sequence: Tensor, extra: object = None, lengths: Lengths = None) -> Tensor:
        """Convert heads to events.

        Args:
            sequence: `[batch, dependent]` 1-based heads, with 0 for ROOT.
            extra: Ignored.
            lengths: `[batch]` word counts. By default no sentence is padded.

        Returns:
            `[batch, head, dependent]` int64 events.
        """
        heads = torch.nn.functional.pad(sequence.long(), (1, 0), value=-1)
        positions = torch.arange(heads.shape[1], device=heads.device)
        is_arc = heads != positions
        if lengths is not None:
            word_counts = torch.as_tensor(lengths, device=heads.device)[:, None]
            is_arc &= (positions <= word_counts) & (heads <= word_counts)
        return _encode_heads(heads.where(is_arc, -1), torch.int64)

    @staticmethod
    def from_parts(arcs: Tensor) -> tuple[Tensor, None]:
        """Convert events to heads.

        Args:
            arcs: `[batch, head, dependent]` events, with an optional last axis of labels.

        Returns:
            `[batch, dependent]` 1-based heads, with 0 for ROOT and in padding, and `None`.
        """
        maxima, rows = (arcs.sum(-1) if arcs.ndim == 4 else arcs).max(1)
        has_word_head = (maxima > 0) & (rows != torch.arange(arcs.shape[1], device=arcs.device))
        return (rows + 1) * has_word_head, None


class _StructDistribution(Distribution):
    struct: ClassVar[type[DepTree]] = DepTree
    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}
    _projective: ClassVar[bool]

    def __init__(
        self,
        log_potentials: Tensor,
        lengths: Lengths,
        args: Mapping[str, object] | None,
        *,
        multiroot: bool,
    ) -> None:
        shape = log_potentials.shape
        if len(shape) not in (3, 4) or shape[1] != shape[2]:
            raise ValueError(
                "log_potentials must be [batch, n, n] or [batch, n, n, label],"
                f" got shape {tuple(shape)}"
            )
        self.log_potentials, self.lengths = log_potentials, lengths
        self.args, self.multiroot = args or {}, multiroot
        super().__init__(shape[:1], shape[1:], validate_args=False)

    @lazy_property
    def partition(self) -> Tensor:
        """The `[batch]` log-partitions."""
        return self._distribution.log_partition

    @lazy_property
    def marginals(self) -> Tensor:
        """The marginals, in the shape of the potentials."""
        return _convert_to_struct_layout(self._distribution.marginals)

    @lazy_property
    def argmax(self) -> Tensor:
        """The events of the best trees."""
        return self._encode_trees(self._distribution.argmax)

    @property
    def mode(self) -> Tensor:
        """The same as `argmax`."""
        return self.argmax

    @lazy_property
    def max(self) -> Tensor:
        """The `[batch]` scores of the best trees."""
        return self._distribution.max

    @lazy_property
    def entropy(self) -> Tensor:  # type: ignore[override]  # A property in torch-struct.
        """The `[batch]` entropies, in nats."""
        return self._distribution.entropy()

    @lazy_property
    def count(self) -> Tensor:
        """The `[batch]` numbers of trees with a finite score."""
        return self._distribution.count.to(self._distribution.scores.dtype)

    def cross_entropy(self, other: "_StructDistribution") -> Tensor:
        """Compute the cross-entropy H(self, other).

        Args:
            other: A distribution with the same class, shape, `lengths` and `multiroot`.

        Returns:
            `[batch]` values in nats.

        Raises:
            ValueError: `other` does not match this distribution.
        """
        return self._distribution.cross_entropy(other._distribution)

    def kl(self, other: "_StructDistribution") -> Tensor:
        """Compute the divergence KL(self || other).

        Args:
            other: As in `cross_entropy`.

        Returns:
            `[batch]` values in nats.

        Raises:
            ValueError: `other` does not match this distribution.
        """
        return self._distribution.kl(other._distribution)

    def log_prob(self, value: Tensor) -> Tensor:
        """Compute the score of events minus the log-partition.

        Args:
            value: Events, which may have additional leading axes and need not be trees.

        Returns:
            `[..., batch]` log-probabilities.
        """
        potentials = self.log_potentials
        terms = value * potentials.where((value != 0) | (potentials.detach() * 0 == 0), 0)
        # For a tree, each of these sums has one nonzero term, so it is exact.
        word_terms = terms.sum((-3, -1) if potentials.ndim == 4 else -2)
        return self._distribution.normalize_score(word_terms)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw exact, independent samples.

        Args:
            sample_shape: The leading axes of the result.

        Returns:
            `[*sample_shape, batch, head, dependent]` events, with any label axis last.
        """
        return self._encode_trees(self._distribution.sample(sample_shape))

    def topk(self, k: int) -> Tensor:
        """Decode the best trees.

        Args:
            k: The number of trees per sentence.

        Returns:
            `[k, batch, head, dependent]` events, with any label axis last. They are padded with 0
                if a sentence has fewer than `k` trees.
        """
        return self._encode_trees(self._distribution.topk(k)[0])

    def kmax(self, k: int) -> Tensor:
        """Compute the scores of the best trees.

        Args:
            k: The number of trees per sentence.

        Returns:
            `[k, batch]` scores, padded with `-inf` if a sentence has fewer than `k` trees.
        """
        return self._distribution.topk(k)[1]

    def to_event(self, sequence: Tensor, extra: object = None, lengths: Lengths = None) -> Tensor:
        """Convert heads to events.

        Args:
            sequence: As in `DepTree.to_parts`.
            extra: Ignored.
            lengths: As in `DepTree.to_parts`.

        Returns:
            `[batch, head, dependent]` int64 events.
        """
        return self.struct.to_parts(sequence, extra, lengths)

    def from_event(self, event: Tensor) -> tuple[Tensor, None]:
        """Convert events to heads.

        Args:
            event: Events in the shape of the potentials.

        Returns:
            The result of `DepTree.from_parts`.
        """
        return self.struct.from_parts(event)

    @lazy_property
    def _distribution(self) -> "TreeDistribution[_Trees]":
        return TreeDistribution(
            _convert_to_fastparse_layout(self.log_potentials),
            self.lengths,
            projective=self._projective,
            single_root=not self.multiroot,
            labelled=self.log_potentials.ndim == 4,
        )

    def _encode_trees(self, trees: _Trees) -> Tensor:
        if isinstance(trees, Tensor):
            return _encode_heads(trees, self.log_potentials.dtype)
        arcs = _encode_heads(trees.heads, self.log_potentials.dtype)[..., None]
        labels = trees.labels[..., None, 1:, None].clamp(min=0).expand_as(arcs)
        return arcs.new_zeros(*arcs.shape[:-1], self.event_shape[-1]).scatter_(-1, labels, arcs)


class DependencyCRF(_StructDistribution):
    """A distribution over projective trees.

    Args:
        log_potentials: `[batch, head, dependent]` scores, with an optional last axis of labels.
        lengths: `[batch]` word counts. By default no sentence is padded.
        args: Stored as the attribute `args`, and otherwise ignored.
        multiroot: Whether a tree may have several roots.
        validate_args: Ignored.

    Raises:
        ValueError: `log_potentials` has the wrong shape.
    """

    _projective = True

    def __init__(
        self,
        log_potentials: Tensor,
        lengths: Lengths = None,
        args: Mapping[str, object] | None = None,
        multiroot: bool = True,
        validate_args: bool = False,
    ) -> None:
        super().__init__(log_potentials, lengths, args, multiroot=multiroot)


class NonProjectiveDependencyCRF(_StructDistribution):
    """A distribution over non-projective trees.

    Args:
        log_potentials: `[batch, head, dependent]` scores, with an optional last axis of labels.
        lengths: `[batch]` word counts. By default no sentence is padded.
        args: Stored as the attribute `args`, and otherwise ignored.
        multiroot: Whether a tree may have several roots.
        validate_args: Ignored.

    Raises:
        ValueError: `log_potentials` has the wrong shape.
    """

    _projective = False

    def __init__(
        self,
        log_potentials: Tensor,
        lengths: Lengths = None,
        args: Mapping[str, object] | None = None,
        multiroot: bool = False,
        validate_args: bool = False,
    ) -> None:
        super().__init__(log_potentials, lengths, args, multiroot=multiroot)


def _convert_to_fastparse_layout(potentials: Tensor) -> Tensor:
    batch_size, word_count, _, *label_shape = potentials.shape
    scores = potentials.new_zeros(batch_size, word_count + 1, word_count + 1, *label_shape)
    scores[:, 1:, 1:] = potentials.transpose(1, 2)
    scores[:, 1:, 0] = potentials.diagonal(0, 1, 2).movedim(-1, 1)
    return scores


def _convert_to_struct_layout(marginals: Tensor) -> Tensor:
    result = marginals[:, 1:, 1:].transpose(1, 2).clone(memory_format=torch.contiguous_format)
    result.diagonal(0, 1, 2).copy_(marginals[:, 1:, 0].movedim(1, -1))
    return result


def _encode_heads(heads: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert fastparse's `[..., position]` heads to unlabelled events."""
    heads = heads[..., None, 1:]
    word_count = heads.shape[-1]
    rows = (heads - 1).where(heads > 0, torch.arange(word_count, device=heads.device))
    events = heads.new_zeros(*heads.shape[:-2], word_count, word_count, dtype=dtype)
    return events.scatter_(-2, rows, (heads >= 0).to(dtype))

"""The public class, which validates arguments and converts results to the shape of the input."""

import math
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, cast, overload

import numpy as np
import torch
from torch import Tensor

from fastparse.arrays.backends import is_array
from fastparse.arrays.conversion import read_integers
from fastparse.arrays.options import resolve_tree_options
from fastparse.arrays.score_batch import read_scores
from fastparse.arrays.tracing import is_recording, is_tracing, is_transformed
from fastparse.arrays.types import ArrayInput, IntArray, Integers, Lengths, NestedList, Scores
from fastparse.distribution.caching import cached_with_grad
from fastparse.distribution.dot_products import compute_cancelling_dot_products
from fastparse.distribution.inputs import flatten_batch, read_padded_scores, read_sibling_scores
from fastparse.distribution.labelled_tree_model import LabelledTreeModel
from fastparse.distribution.losses import compute_kernel_losses
from fastparse.distribution.recorded_model import RecordedLabelledModel
from fastparse.distribution.search_checks import check_search_supported
from fastparse.distribution.single_matrix import SingleMatrix, view_eager_tensor
from fastparse.distribution.traced_divergence import compute_cross_entropy
from fastparse.distribution.tree_model import TreeModel
from fastparse.inference import dispatch
from fastparse.inference.labelled import LabelledTrees
from fastparse.inference.padding import pad_positions
from fastparse.inference.unique import UniqueTrees

type _Mask = ArrayInput | Sequence[ArrayInput] | NestedList[bool]


class TreeDistribution[Trees]:
    """A distribution in which a tree's probability is proportional to `exp(score)`.

    Results are tensors on the scores' device, also for NumPy scores. Their dtype is float32 for
    scores of at most 32 floating-point bits, and otherwise float64. In the shapes below, `batch`
    stands for any number of axes, which is none for a single matrix. An error numbers the sentences
    in row-major order. A list of matrices or a `ScoredCorpus` is padded to its largest matrix, and
    the results are padded too. Attributes are cached on first access, so create a new distribution
    when the scores change.

    A tree is `[batch, position]` int64 heads, with -1 at ROOT and in padding. With `labelled=True`
    it is a `LabelledTrees` of two such tensors, and every member refers to labelled trees. The type
    parameter is that of a tree.

    `log_prob`, `entropy`, `cross_entropy` and `kl` are accurate to about 1e-4 for float32 scores,
    and have finite gradients, even with `-inf`, masks and offsets. With sibling scores,
    `marginals`, `entropy`, `cross_entropy` and `kl` are differentiable only once.

    `log_prob`, `entropy`, `cross_entropy`, `kl`, `log_partition`, `marginals`, `argmax` and
    `max_marginals` work under `torch.func`, `torch.compile` and `torch.export`. A vmapped member
    passes all examples to each kernel call.

    Args:
        scores: `[batch, dependent, head]` arc scores, in any form that `decode` accepts, with a
            last axis of labels if `labelled`.
        lengths: `[batch]` word counts, excluding ROOT. With several batch axes, they may broadcast
            to that shape. By default no sentence is padded.
        projective: Whether to allow only projective trees.
        single_root: Whether exactly one word is attached to ROOT.
        labelled: Whether `scores` has a last axis of labels.
        siblings: `[batch, dependent, head, sibling]` second-order scores, for projective trees of
            at most 512 words. An entry counts if `sibling` is the next dependent of `head` from
            `dependent` towards `head`, as in SuPar.
        fixed: `[batch, position]` required heads, with -1 for a free word, as in `restrict`.
        forbidden: A boolean mask of forbidden arcs that broadcasts to `[batch, dependent, head]`.
        check: Whether a member raises `ValueError` for a sentence with NaN or `+inf` scores, or
            with no tree. If false, that sentence's results are NaN or -1, and `log_prob`,
            `entropy`, `cross_entropy` and `kl` do not synchronize with a GPU.

    Attributes:
        scores: The padded scores as a tensor, with `fixed` and `forbidden` applied.
        siblings: The sibling scores as a tensor, or `None`.
        batch_shape: The axes of `scores` before the dependent: `()` for a single matrix.
        projective: The argument, as a `bool`.
        single_root: The argument, as a `bool`.
        labelled: The argument, as a `bool`.

    Raises:
        TypeError: `scores` or `siblings` is not an array of real numbers.
        ValueError: A shape or length is invalid, or `siblings` is set without `projective`.
    """

    @overload
    def __init__(
        self: "TreeDistribution[Tensor]",
        scores: Scores,
        lengths: Lengths = None,
        *,
        projective: bool = False,
        single_root: bool = True,
        labelled: Literal[False] = False,
        siblings: ArrayInput | None = None,
        fixed: Integers | None = None,
        forbidden: _Mask | None = None,
        check: bool = True,
    ) -> None: ...

    @overload
    def __init__(
        self: "TreeDistribution[LabelledTrees[Tensor]]",
        scores: Scores,
        lengths: Lengths = None,
        *,
        projective: bool = False,
        single_root: bool = True,
        labelled: Literal[True],
        siblings: ArrayInput | None = None,
        fixed: Integers | None = None,
        forbidden: _Mask | None = None,
        check: bool = True,
    ) -> None: ...

    @overload
    def __init__(
        self: "TreeDistribution[Tensor | LabelledTrees[Tensor]]",
        scores: Scores,
        lengths: Lengths = None,
        *,
        projective: bool = False,
        single_root: bool = True,
        labelled: bool,
        siblings: ArrayInput | None = None,
        fixed: Integers | None = None,
        forbidden: _Mask | None = None,
        check: bool = True,
    ) -> None: ...

    def __init__(
        self,
        scores: Scores,
        lengths: Lengths = None,
        *,
        projective: bool = False,
        single_root: bool = True,
        labelled: bool = False,
        siblings: ArrayInput | None = None,
        fixed: Integers | None = None,
        forbidden: _Mask | None = None,
        check: bool = True,
    ) -> None:
        self.labelled, self._check = bool(labelled), bool(check)
        self.scores, self.batch_shape, self._lengths = read_padded_scores(
            scores, lengths, labelled=self.labelled, fixed=fixed, forbidden=forbidden
        )
        self._options = resolve_tree_options(projective, single_root)
        self.projective, self.single_root = bool(projective), self._options.single_root
        self.siblings: Tensor | None = None
        if siblings is not None:
            if not projective:
                raise ValueError(f"siblings requires projective=True, got {projective=}")
            self.siblings = read_sibling_scores(siblings, self.scores, labelled=self.labelled)
            dtype = torch.promote_types(self.scores.dtype, self.siblings.dtype)
            self.scores = self.scores.to(dtype)
        # For one matrix of arc scores, building `_model` takes longer than the kernels do.
        self._is_arc_matrix = not (self.batch_shape or labelled) and siblings is None

    def __repr__(self) -> str:
        return (
            f"TreeDistribution(shape={tuple(self.scores.shape)}, projective={self.projective},"
            f" single_root={self.single_root})"
        )

    @cached_property
    def lengths(self) -> IntArray:
        """The `[batch]` word counts, as a NumPy array. A single matrix has shape `(1,)`."""
        scores = self._flatten_batch(self.scores)
        batch = read_scores(scores[..., 0] if self.labelled else scores, self._lengths)
        return batch.get_lengths().reshape(self.batch_shape or 1)

    @cached_with_grad
    def log_partition(self) -> Tensor:
        """The `[batch]` log-sum-exp of all trees' scores. It is differentiable."""
        if matrix := self._view_matrix(differentiable=True):
            return matrix.compute_log_partition()
        if self._is_arc_matrix:
            return self._sum_matrix(marginals=False)
        return self._format_values(self._model.compute_log_partitions())

    @cached_with_grad
    def marginals(self) -> Tensor:
        """The probability of each arc, in the shape of the scores. It is differentiable."""
        if self._is_arc_matrix:
            return self._sum_matrix(marginals=True)
        return self._format_values(self._model.compute_marginals())

    @cached_with_grad
    def sibling_marginals(self) -> Tensor:
        """The probability of each pair of adjacent siblings, in the shape of `siblings`.

        Raises:
            ValueError: The distribution has no sibling scores.
        """
        if self.siblings is None:
            raise ValueError("sibling_marginals requires sibling scores, got siblings=None")
        return self._format_values(self._model.unlabelled_marginals[1])

    @cached_property
    def argmax(self) -> Trees:
        """The best tree of each sentence."""
        if matrix := self._view_matrix(differentiable=False):
            return cast("Trees", matrix.decode_heads())
        if self._is_arc_matrix:
            heads: Trees = dispatch.decode_arcs(
                self.scores, self._lengths, self._options, check=self._check
            )
            return heads
        return self._format_trees(*self._model.decode_best_trees())

    @property
    def mode(self) -> Trees:
        """The same as `argmax`."""
        return self.argmax

    @cached_with_grad
    def max(self) -> Tensor:
        """The `[batch]` scores of the best trees. The gradient is 1 at their arcs."""
        if matrix := self._view_matrix(differentiable=True):
            return matrix.compute_max_score()
        return self._format_values(self._model.compute_max_scores())

    @cached_property
    def max_marginals(self) -> Tensor:
        """For each arc, the score of the best tree that contains it, in the shape of the scores.

        With labels, the tree must contain the arc with that label. The value is `-inf` where no
        tree does, which includes row 0, the diagonal and padding. The cost is O(n³), and the result
        has no gradient.

        Raises:
            ValueError: The distribution has sibling scores.
        """
        if self.siblings is not None:
            raise ValueError(
                f"max_marginals requires siblings=None, got shape {tuple(self.siblings.shape)}"
            )
        if matrix := self._view_matrix(differentiable=False):
            return matrix.compute_max_marginals()
        return self._format_values(self._model.compute_max_marginals())

    @cached_property
    def mbr(self) -> Trees:
        """The minimum Bayes risk trees, which maximize the expected number of correct arcs.

        They use no forbidden arc. With labels, an arc is correct only with the correct label.
        """
        if matrix := self._view_matrix(differentiable=False):
            return cast("Trees", matrix.decode_minimum_risk())
        marginals = self._flatten_batch(self.marginals.detach())
        heads = self._model.decode_minimum_risk(marginals.amax(-1) if self.labelled else marginals)
        return self._format_trees(heads, self._model.select_best_labels(heads))

    @cached_property
    def count(self) -> Tensor:
        """The `[batch]` numbers of trees with a finite score, in float64.

        It is exact up to about 10¹², and overflows for long sentences.
        """
        return self.log_count.exp().round()

    @cached_property
    def log_count(self) -> Tensor:
        """The logarithm of `count`, which does not overflow."""
        if matrix := self._view_matrix(differentiable=False):
            return matrix.compute_log_count()
        return self._restore_batch(self._model.log_count)

    def entropy(self) -> Tensor:
        """Compute the entropy.

        Returns:
            `[batch]` differentiable values in nats.
        """
        return self._compute_cross_entropy(self, subtract_entropy=False)

    def cross_entropy(self, other: "TreeDistribution[Trees]") -> Tensor:
        """Compute the expectation of `-other.log_prob(tree)` under this distribution.

        Args:
            other: A distribution with the same shape, lengths, `projective`, `single_root` and
                `labelled`, and with sibling scores exactly if this one has them.

        Returns:
            `[batch]` values in nats, differentiable in the scores of both distributions. A value is
                `inf` if `other` forbids a tree that this distribution allows. With `check=False`,
                it is NaN if the sentence's lengths differ and are on a GPU, as in any transform.

        Raises:
            TypeError: `other` is not a `TreeDistribution`.
            ValueError: `other` does not match this distribution.
        """
        return self._compute_cross_entropy(other, subtract_entropy=False)

    def kl(self, other: "TreeDistribution[Trees]") -> Tensor:
        """Compute the Kullback-Leibler divergence KL(self || other).

        Args:
            other: As in `cross_entropy`.

        Returns:
            `[batch]` values, which equal `cross_entropy(other) - entropy()`.

        Raises:
            TypeError: `other` is not a `TreeDistribution`.
            ValueError: `other` does not match this distribution.
        """
        return self._compute_cross_entropy(other, subtract_entropy=True)

    def log_prob(self, heads: Trees | Integers, labels: Integers | None = None) -> Tensor:
        """Compute the log-probability of complete or partial trees: the negated CRF loss.

        Args:
            heads: `[..., batch, position]` heads, or an unpadded array per sentence. A negative
                head is unknown, and is summed over. ROOT's position and padding are ignored. With
                `labelled`, this may be a tuple `(heads, labels)`.
            labels: Labels in the shape of `heads`. A negative label is summed over, and by default
                so are all labels.

        Returns:
            `[..., batch]` differentiable log-probabilities, `-inf` where no tree has the heads.

        Raises:
            TypeError: `heads` or `labels` is not an array of integers.
            ValueError: A shape is wrong, or `labels` is set without `labelled`.
        """
        matrix = self._view_matrix(differentiable=True) if labels is None else None
        if matrix and (log_prob := matrix.compute_log_prob(heads)) is not None:
            return log_prob
        head_rows: object = heads
        label_rows: object = labels
        if isinstance(heads, LabelledTrees | UniqueTrees) or (
            self.labelled and labels is None and _is_array_pair(heads)
        ):
            head_rows, label_rows = cast("tuple[object, ...]", heads)[:2]
        head_tensor = self._read_positions(head_rows, "heads")
        shape = head_tensor.shape
        expected_shape = self.scores.shape[: len(self.batch_shape) + 1]
        if shape[-len(expected_shape) :] != expected_shape:
            raise ValueError(
                f"the shape of heads must end in {tuple(expected_shape)}, which includes a position"
                f" for ROOT, got {tuple(shape)}"
            )
        if self._is_arc_matrix and len(shape) == 1 and label_rows is None:
            return -compute_kernel_losses(
                self.scores, head_tensor, self._lengths, self._options, check=self._check
            )
        if len(shape) != 2:
            head_tensor = head_tensor[None].flatten(0, -2)
        label_tensor = None
        if label_rows is not None:
            label_tensor = self._read_labels(label_rows, shape).reshape(head_tensor.shape)
        losses = self._model.compute_losses(head_tensor, label_tensor)
        return -self._convert_dtype(losses if len(shape) == 2 else losses.view(shape[:-1]))

    def normalize_score(self, terms: Tensor) -> Tensor:
        """Compute `terms.sum(-1) - log_partition`, in which offsets and masks cancel exactly.

        Args:
            terms: `[..., batch, term]` scores of arcs, which need not form a tree.

        Returns:
            `[..., batch]` differentiable values.
        """
        model = self._model
        best_terms = self._restore_batch(model.max_potentials.gather_scores(model.best_heads))
        best_terms = best_terms.expand(*terms.shape[:-1], best_terms.shape[-1])
        signed_terms = torch.cat([terms.double(), -best_terms.double()], -1)
        signed_terms = signed_terms.view(-1, signed_terms.shape[-1])
        differences, _ = compute_cancelling_dot_products(
            [torch.ones_like(signed_terms)], [signed_terms]
        )
        return self._convert_dtype(differences.view(terms.shape[:-1]) + self.log_prob(self.argmax))

    def sample(self, sample_shape: int | Sequence[int] = (), *, seed: int | None = None) -> Trees:
        """Draw exact, independent samples.

        Args:
            sample_shape: The leading axes of the result.
            seed: The random seed. By default it is drawn from torch's generator, so that
                `torch.manual_seed` applies. The CPU and a GPU may differ for the same seed.

        Returns:
            `[*sample_shape, batch, position]` trees.

        Raises:
            ValueError: `sample_shape` has a negative size.
            RuntimeError: The call is under `vmap` or `torch.export`.
        """
        shape = tuple(sample_shape) if isinstance(sample_shape, Sequence) else (sample_shape,)
        if any(operator.index(size) < 0 for size in shape):
            raise ValueError(f"sample_shape must have no negative size, got {sample_shape}")
        matrix = self._view_matrix(differentiable=False)
        if matrix is None:
            check_search_supported("sample", self.scores, self.siblings, self._lengths)
        seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else operator.index(seed)
        count, labels = math.prod(shape), None
        if matrix:
            heads = matrix.sample_heads(count, seed)
        else:
            heads = self._model.precise_potentials.sample_heads(count, seed)
            labels = self._model.sample_labels(heads, seed)
        shape = *shape, *self.batch_shape, heads.shape[-1]
        heads = heads.view(shape)
        return cast("Trees", heads if labels is None else LabelledTrees(heads, labels.view(shape)))

    def topk(self, k: int) -> tuple[Trees, Tensor]:
        """Decode the `k` best distinct trees. The search runs on the CPU for any device.

        Args:
            k: The number of trees per sentence. Labelled trees may differ only in their labels.

        Returns:
            `[k, batch, position]` trees and their `[k, batch]` differentiable scores, best first.
                Beyond a sentence's last tree, heads are -1 and scores `-inf`. With `check=False`,
                the scores of an invalid sentence are NaN.

        Raises:
            ValueError: `k` is out of range.
            RuntimeError: The call is under `vmap` or `torch.export`.
        """
        if matrix := self._view_matrix(differentiable=True):
            heads, scores = matrix.decode_k_best(k)
            return cast("Trees", heads), self._convert_dtype(scores)
        check_search_supported("topk", self.scores, self.siblings, self._lengths)
        heads, labels, scores = self._model.decode_k_best(k)
        return self._format_trees(heads, labels, axis=1), self._format_values(scores, axis=1)

    @property
    def _model(self) -> TreeModel:
        """A transform's tensors must not remain in the caches that later eager calls read."""
        return self._traced_model if is_tracing() else self._eager_model

    def _build_model(self) -> TreeModel:
        scores = self._flatten_batch(self.scores)
        siblings = None if self.siblings is None else self._flatten_batch(self.siblings)
        model_class = LabelledTreeModel if self.labelled else TreeModel
        if self.labelled and is_recording(scores):
            model_class = RecordedLabelledModel
        return model_class(scores, siblings, self._lengths, self._options, check=self._check)

    _eager_model, _traced_model = cached_with_grad(_build_model), cached_with_grad(_build_model)

    def _view_matrix(self, *, differentiable: bool) -> SingleMatrix | None:
        lengths = self._lengths
        if not self._is_arc_matrix or (lengths is not None and isinstance(lengths, Tensor)):
            return None
        scores = view_eager_tensor(self.scores, differentiable=differentiable)
        if scores is None:
            return None
        return SingleMatrix(scores, lengths, self._options, self._check)

    def _sum_matrix(self, *, marginals: bool) -> Tensor:
        result: Tensor = dispatch.sum_arcs(
            self.scores, self._lengths, self._options, check=self._check, marginals=marginals
        )
        return result

    def _flatten_batch(self, tensor: Tensor) -> Tensor:
        return flatten_batch(tensor, len(self.batch_shape))

    def _restore_batch(self, tensor: Tensor, axis: int = 0) -> Tensor:
        """Replace the axis of sentences by the axes of `batch_shape`."""
        if len(shape := self.batch_shape) == 1:
            return tensor
        return torch.unflatten(tensor, axis, shape) if shape else tensor.squeeze(axis)

    def _convert_dtype(self, values: Tensor) -> Tensor:
        dtype = self.scores.dtype
        return values if values.dtype == dtype else values.to(dtype)

    def _format_values(self, values: Tensor, axis: int = 0) -> Tensor:
        return self._restore_batch(self._convert_dtype(values), axis)

    def _format_trees(self, heads: Tensor, labels: Tensor | None, axis: int = 0) -> Trees:
        heads = self._restore_batch(heads, axis)
        if labels is None:
            return cast("Trees", heads)
        return cast("Trees", LabelledTrees(heads, self._restore_batch(labels, axis)))

    def _read_positions(self, values: object, name: str) -> Tensor:
        """Read heads or labels, and pad rows that are shorter than the score matrices."""
        if len(self.batch_shape) == 1 and isinstance(values, Sequence):
            values = rows = list(values)
            position_count = self.scores.shape[1]
            if any(np.ndim(row) == 1 and len(row) < position_count for row in rows):
                lengths = self.lengths.tolist()
                values = pad_positions(rows, lengths, position_count, self.scores, name)
        tensor: Tensor = read_integers(values, self.scores, name)
        return tensor

    def _read_labels(self, values: object, shape: torch.Size) -> Tensor:
        labels = self._read_positions(values, "labels")
        if not self.labelled:
            raise ValueError("labels requires labelled=True, got labelled=False")
        if labels.shape != shape:
            raise ValueError(
                f"labels must have the shape of heads, {tuple(shape)}, got {tuple(labels.shape)}"
            )
        return labels

    def _compute_cross_entropy(
        self, other: "TreeDistribution[Trees]", *, subtract_entropy: bool
    ) -> Tensor:
        if other is not self:
            self._check_compatible(other)
        p_matrix = self._view_matrix(differentiable=True)
        q_matrix = p_matrix if other is self else other._view_matrix(differentiable=True)
        if p_matrix and q_matrix:
            value = p_matrix.compute_cross_entropy(q_matrix, subtract_entropy=subtract_entropy)
            if value is not None:
                return value
        p = self._model
        q = p if other is self else other._model
        result = compute_cross_entropy(p, q, subtract_entropy=subtract_entropy)
        if self._defers_length_comparison(other):
            result = result.masked_fill((p.word_mask != q.word_mask).any(-1), math.nan)
        return self._format_values(result)

    def _defers_length_comparison(self, other: "TreeDistribution[Trees]") -> bool:
        """Whether different lengths result in NaN, because the host may not read them."""
        if self._lengths is other._lengths:
            return False
        is_on_device = isinstance(self._lengths, Tensor) or isinstance(other._lengths, Tensor)
        return (is_on_device and not self._check) or is_transformed(
            self.scores, other.scores, self._lengths, other._lengths
        )

    def _check_compatible(self, other: "TreeDistribution[Trees]") -> None:
        if not isinstance(other, TreeDistribution):
            raise TypeError(f"other must be a TreeDistribution, got {type(other).__name__}")
        for name in ("projective", "single_root", "labelled"):
            if (expected := getattr(self, name)) != (actual := getattr(other, name)):
                raise ValueError(f"other must have {name}={expected}, got {name}={actual}")
        if self.scores.shape != other.scores.shape:
            raise ValueError(
                f"other must have scores of shape {tuple(self.scores.shape)},"
                f" got {tuple(other.scores.shape)}"
            )
        if self._lengths is not other._lengths and not self._defers_length_comparison(other):
            lengths, other_lengths = self.lengths.ravel(), other.lengths.ravel()
            if (is_different := lengths != other_lengths).any():
                index = is_different.argmax()
                raise ValueError(
                    f"sentence {index}: other must have length {lengths[index]},"
                    f" got {other_lengths[index]}"
                )
        if (self.siblings is None) != (other.siblings is None):
            raise ValueError(
                "both distributions or neither must have sibling scores, but only"
                f" {'other' if self.siblings is None else 'this one'} has them"
            )


def _is_array_pair(trees: object) -> bool:
    """Return whether `trees` is `(heads, labels)`, as opposed to a sequence of heads."""
    return (
        isinstance(trees, tuple)
        and len(trees) == 2
        and all(is_array(item) and item.ndim for item in trees)
    )

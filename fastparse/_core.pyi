"""The compiled kernels. Invalid input raises ValueError.

For a batch on a device, arrays with an entry per sentence or word are tensors on that device.
Array arguments other than scores are contiguous. With `check=False`, a sentence with invalid scores
or no tree gets heads of -1 and values of NaN instead of raising.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, overload

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fastparse.arrays.devices import Device
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.types import Array, DoubleArray, IntArray

MAX_WORD_COUNT: int
MAX_WORD_COUNT_WITH_SIBLINGS: int
FIXED_POINT_SCALE: float  # The integer that represents 1.0 in fixed-point sums.
COMPILER: str
CUDA_VERSION: str | None
HAS_EMULATOR: bool
C_FUNCTION_ADDRESSES: tuple[int, int]  # Of `decode` and `sum` in include/fastparse.h.
# Capsules of XLA FFI handlers: "cpu", "CUDA" in a CUDA build, and with the emulator "emulator" (for
# XLA's CPU runtime) and "emulator_on_stream" (for a runtime with streams and a device allocator).
XLA_HANDLERS: dict[str, object]

# A tag per word (0 is ROOT's), offsets [dependent tag, head tag, dependent precedes], a factor on
# the scores, and a penalty per unit of log distance.
type Adjustment = tuple[NDArray[np.uint8], DoubleArray, float, float]

# Heads or marginals: a list if the batch was made from a list, and otherwise one array.
type BatchResult = Array | list[Array]

class ConversionRequiredError(TypeError):
    """The scores are not floating-point arrays with one dtype on the expected device."""

class ImpossibleGoldError(ValueError):
    """No tree that the options allow has a sentence's gold heads."""

class LossCheck(IntEnum):
    """Which inputs make `compute_crf_loss` raise. Exported torch programs store the values."""

    NONE = 0  # Invalid scores return NaN, and impossible gold heads +inf.
    SCORES = 1  # Invalid scores raise ValueError.
    SCORES_AND_HEADS = 2  # Impossible gold heads also raise ImpossibleGoldError.

class Batch:
    """A view of the sentences in the caller's arrays. Results are laid out like those arrays."""

    @property
    def device(self) -> Device | None: ...
    @property
    def is_packed(self) -> bool: ...
    @property
    def heads_shape(self) -> tuple[int, ...] | None:
        """The shape of the result of `decode_trees`, or None for a list or a packed batch."""
    def __len__(self) -> int: ...
    def slice_sentences(self, start: int, stop: int) -> Batch:
        """Return a range of the sentences, as a batch with packed results."""
    def set_first_index(self, index: int) -> None:
        """Set the index that error messages report for the first sentence."""
    def get_lengths(self) -> IntArray: ...
    def pack_scores(self) -> Array:
        """Copy the matrices into one vector. NumPy holds bfloat16 as two opaque bytes."""
    def unpack_heads(self, packed_heads: Array) -> BatchResult: ...

class LabelledBatch:
    """A batch with a last axis of labels. For a list, array arguments are packed."""

    @overload
    def __init__(self, first_label_batch: Batch, scores: object, /) -> None:
        """On a device: the batch of `scores[..., 0]`, and a DLPack capsule of that one array."""
    @overload
    def __init__(self, scores: object, lengths: IntArray | None, /) -> None: ...
    @property
    def dtype(self) -> np.dtype[np.floating]:
        """The dtype of marginals."""
    def max_over_labels(self) -> BatchResult: ...
    def logsumexp_over_labels(self) -> BatchResult:
        """The result is float64."""
    def decode_labels(self, heads: Array) -> BatchResult: ...
    def compute_label_marginals(self, arc_marginals: Array) -> BatchResult:
        """`arc_marginals` is float64."""
    def compute_cross_entropies(self, other: LabelledBatch) -> BatchResult:
        """Per arc, in float64. It is +inf where only `other` forbids a label."""

def make_batch(
    scores: object, lengths: IntArray | None = None, *, device: Device | None = None
) -> Batch:
    """Wrap a NumPy array or DLPack capsule with two or three axes, or a list of those with two."""

def make_packed_batch(
    vectors: tuple[object, ...], lengths: IntArray, *, device: Device | None = None
) -> Batch:
    """Wrap contiguous vectors with one dtype that hold flattened [n+1, n+1] matrices."""

def make_device_batch(scores: Tensor, lengths: object, device: Device) -> Batch | None:
    """Wrap one tensor on `device` without copying `lengths` to the host.

    The batch supports decoding, sums and losses, but no adjustment. `scores` may require grad, and
    must not have its negative bit set. `lengths` is converted to contiguous int64.

    Returns:
        None if only the host can validate the input: `scores` does not have two or three axes or is
        wider than MAX_WORD_COUNT + 1, or `lengths` is neither None nor an integer tensor of
        shape `scores.shape[:-2]` on the same device.

    Raises:
        ConversionRequiredError: The batch is otherwise valid, but `scores` is not floating-point.
    """

def decode_trees(batch: Batch, options: TreeOptions, *, check: bool = True) -> BatchResult: ...
def decode_array(scores: np.ndarray, options: TreeOptions, *, check: bool = True) -> IntArray:
    """Equivalent to `decode_trees(make_batch(scores), options, check=check)`."""

def decode_with_score(matrix: object, /) -> tuple[list[int], float]:
    """Decode one float64 matrix, in which NaN forbids an arc, with any number of roots."""

def decode_and_count_arcs(
    batch: Batch,
    options: TreeOptions,
    adjustment: Adjustment,
    *,
    reference_heads: Array | None = None,
) -> tuple[Array, IntArray, Array]:
    """Return heads, arc counts per class, and each tree's score minus the reference tree's.

    The heads of a list are packed. The scores exclude the offsets.
    """

@overload
def sum_trees(
    batch: Batch,
    options: TreeOptions,
    *,
    with_log_partitions: Literal[True] = True,
    with_marginals: Literal[True] = True,
    check: bool = True,
) -> tuple[Array, BatchResult]:
    """Return log-partitions and marginals, or None for an output that is not requested.

    With one or two float64 `directions`, the second output is the marginals' derivative along them.
    An `adjustment` requires `with_log_partitions=False`.
    """

@overload
def sum_trees(
    batch: Batch,
    options: TreeOptions,
    *,
    with_log_partitions: Literal[False],
    with_marginals: Literal[True] = True,
    adjustment: Adjustment | None = None,
    directions: tuple[Array, ...] = (),
    check: bool = True,
) -> tuple[None, BatchResult]: ...
@overload
def sum_trees(
    batch: Batch,
    options: TreeOptions,
    *,
    with_log_partitions: Literal[True] = True,
    with_marginals: bool,
    check: bool = True,
) -> tuple[Array, BatchResult | None]: ...
@overload
def sum_trees(
    batch: Batch,
    options: TreeOptions,
    *,
    with_log_partitions: bool = True,
    with_marginals: bool = True,
    adjustment: Adjustment | None = None,
    directions: tuple[Array, ...] = (),
    check: bool = True,
) -> tuple[Array | None, BatchResult | None]: ...
def compute_crf_loss(
    batch: Batch,
    options: TreeOptions,
    gold_heads: Array,
    *,
    with_gradient: bool = False,
    check: LossCheck = LossCheck.SCORES_AND_HEADS,
) -> tuple[Array, BatchResult | None]:
    """Return losses, and their gradient or None. `gold_heads` is int64, and packed for a list."""

def compute_expected_counts(batch: Batch, options: TreeOptions, adjustment: Adjustment) -> IntArray:
    """Return the expected arc count per class, in fixed point."""

def compute_group_scores(
    batch: Batch,
    adjustment: Adjustment,
    *,
    group_of_class: NDArray[np.int32],
    word_steps: IntArray,
    first_words: IntArray,
    use_max: bool = False,
) -> list[Array]:
    """Return per tag a [group, word] matrix: the logsumexp, or the maximum, of each group's arcs.

    Groups are numbered from 0 within each dependent tag. A tag with one group gets no rows. The
    columns are the slice `[first_words[tag] :: word_steps[tag]]` of the words that have the tag.
    """

def compute_group_moments(
    group_scores: list[DoubleArray], offsets: DoubleArray, inverse_temperature: float
) -> IntArray:
    """Return per tag a [group, group] matrix, packed and in fixed point.

    Each word selects a group by softmax. The diagonal sums each group's probability over the words,
    and the entries below it the product of two groups' probabilities. The other entries are 0.
    """

# The next four functions take one matrix or a padded batch. Sibling scores require projective
# options, and have the dtype of the arc scores: a NumPy array, or on a device a DLPack capsule.
def sample_trees(
    batch: Batch,
    options: TreeOptions,
    *,
    sample_count: int,
    seed: int,
    sibling_scores: object = None,
    check: bool = True,
) -> Array: ...
def decode_k_best_trees(
    batch: Batch,
    options: TreeOptions,
    *,
    k: int = 1,
    sibling_scores: object = None,
    check: bool = True,
) -> tuple[Array, NDArray[np.floating] | None]:
    """Return the heads and scores of the `k` best trees.

    A device requires `sibling_scores` and `k=1`, and returns no scores.
    """

def compute_max_marginals(
    batch: Batch, options: TreeOptions, *, check: bool = True
) -> NDArray[np.floating]:
    """Return the score of the best tree with each arc, or -inf. The batch must be on the host."""

def sum_sibling_trees(
    batch: Batch,
    options: TreeOptions,
    sibling_scores: object,
    *,
    with_marginals: bool = True,
    direction: tuple[Array, Array] | None = None,
    check: bool = True,
) -> tuple[Array, Array | None, Array | None]:
    """Return log-partitions, arc marginals and sibling marginals.

    With a `direction`, a pair of float64 arrays, the last two are the marginals' derivatives.
    """

def compute_expected_scores(
    batch: Batch,
    options: TreeOptions,
    sibling_scores: np.ndarray,
    other_scores: Sequence[tuple[np.ndarray, np.ndarray]],
) -> DoubleArray:
    """Return log-partitions, then the expected tree score under up to two (arcs, siblings) pairs.

    The batch must be on the host. NaN marks a sentence with invalid scores, or with masked arcs
    that could affect the result.
    """

def get_num_threads() -> int: ...
def set_num_threads(thread_count: int) -> None: ...
def override_gpu_block_size(block_size: int) -> None:
    """For tuning: replace the block sizes of csrc/cuda/tuning.h, or with 0 restore them."""

def list_instruction_sets() -> list[str]: ...
def get_instruction_set() -> str: ...
def set_instruction_set(index: int) -> None: ...

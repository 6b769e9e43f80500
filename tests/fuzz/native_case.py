"""Random batches for the targets of `_core`, and the checks of their results."""

import functools
import math
import re
from contextlib import suppress

import numpy as np
import torch

import fastparse
from fastparse import _core
from fastparse.arrays.options import Structure, resolve_tree_options
from tests.fuzz import EXPECTED_ERRORS, RejectedInputError
from tests.fuzz.arrays import (
    BFLOAT16,
    DTYPES,
    WORD_COUNTS,
    convert_to_float64,
    corrupt_value,
    draw_scores,
    randomize_layout,
)
from tests.support.enumeration import is_tree
from tests.support.gpus import SINGLE_THREAD_BLOCK, EmulatedDevice

ALL_FORMS = "matrix", "padded", "list", "packed"
DENSE_FORMS = ALL_FORMS[:2]
EMULATORS = [EmulatedDevice(block) for block in [SINGLE_THREAD_BLOCK] * 7 + [(2, 2, 16384)]]
# Empty or beyond the limits. They are broadcast, so they take no memory.
EXTREME_SHAPES = [(4098, 4098), (2, 5000, 5000), (2**31, 2, 2), (0, 2**20, 2**20)]


class Case:
    """A batch in a random form, and the unpadded matrix of each sentence.

    `is_valid` becomes False once an argument has been corrupted. Results are then not checked.
    """

    def __init__(self, random, forms=ALL_FORMS, dtypes=DTYPES, max_word_count=70):
        self.random, self.is_valid = random, True
        self.first_index = 0  # The index that errors report for the first sentence.
        self.options = resolve_tree_options(random.draw_bool(), random.draw_bool())
        _core.set_instruction_set(random.draw_index(len(_core.list_instruction_sets())))
        _core.set_num_threads(random.draw_item([1, 1, 3]))
        self.form, self.dtype = random.draw_item(forms), random.draw_item(dtypes)
        sentence_count = 1 if self.form == "matrix" else random.draw_item([0, 1, 2, 3, 5, 9, 20])
        is_emulated = _core.HAS_EMULATOR and forms == ALL_FORMS and random.draw_bool(0.2)
        self.device = random.draw_item(EMULATORS) if is_emulated else None
        self._draw_matrices(sentence_count, max_word_count)
        self.width = int(self.lengths.max(initial=0)) + random.draw_item([1, 1, 2, 6])
        self.batch = self._make_batch()
        if self.form in ("list", "packed") or not self.is_valid:
            self.width = 0
        if forms == ALL_FORMS and random.draw_bool(0.15):
            start, stop = sorted(random.draw_index(sentence_count + 2) for _ in range(2))
            self.batch = self.call_function(self.batch.slice_sentences, start, stop)
            self.width, self.first_index = 0, start
            self.matrices, self.lengths = self.matrices[start:stop], self.lengths[start:stop]
        if random.draw_bool(0.1):
            self.first_index = random.draw_item([7, 2**40])
            self.call_function(self.batch.set_first_index, self.first_index)
        if not self.is_valid:  # Later arguments should match the batch that was created.
            self.lengths = self.batch.get_lengths()
            reject_unless(len(self.lengths) < 100 and self.lengths.max(initial=0) < 100)
        self.sizes = np.full_like(self.lengths, self.width) if self.width else self.lengths + 1

    def _draw_matrices(self, sentence_count, max_word_count):
        random = self.random
        limits = [4, 9, 9, 17, 70] if sentence_count < 5 and not self.device else [4, 9]
        max_word_count = min(max_word_count, random.draw_item(limits))
        word_counts = [count for count in WORD_COUNTS if count <= max_word_count]
        lengths = [random.draw_item(word_counts) for _ in range(sentence_count)]
        if random.draw_bool(0.3):
            lengths = lengths[:1] * sentence_count
        self.lengths = np.array(lengths, np.int64)
        self.matrices = [draw_scores(random, (n + 1, n + 1), self.dtype) for n in lengths]
        if random.draw_bool():  # Otherwise most batches would raise for some sentence.
            strictest_options = resolve_tree_options(projective=True, single_root=True)
            self.matrices = [
                matrix if is_decodable(matrix, strictest_options) else np.zeros_like(matrix)
                for matrix in self.matrices
            ]

    def _export_array(self, array):
        array = randomize_layout(self.random, array)
        with suppress(BufferError):
            return array.__dlpack__() if self.random.draw_bool(0.2) else array
        return array

    def _make_batch(self):
        random, lengths = self.random, self.lengths
        make_batch = functools.partial(_core.make_batch, device=self.device)
        if self.form == "packed":
            split = random.draw_index(len(lengths) + 1)
            chunks = self.matrices[:split], self.matrices[split:]
            vectors = tuple(np.concatenate(chunk, axis=None) for chunk in chunks if chunk)
            make_packed_batch = functools.partial(_core.make_packed_batch, device=self.device)
            return self.call_function(make_packed_batch, vectors, lengths)
        if self.form == "list":
            arrays = list(map(self._export_array, self.matrices))
            return self.call_function(make_batch, arrays, None)
        if random.draw_bool(0.02):
            shape = random.draw_item(EXTREME_SHAPES)
            if self.device:
                return self._make_device_batch(torch.zeros(()).expand(shape), None, 0)
            self.is_valid = False
            scores = np.broadcast_to(np.zeros((), self.dtype), shape)
            return self.call_function(make_batch, scores, corruption_rate=0)
        padded = draw_scores(random, (len(lengths), self.width, self.width), self.dtype)
        for padded_matrix, matrix in zip(padded, self.matrices, strict=True):
            padded_matrix[: len(matrix), : len(matrix)] = matrix
        scores = padded[0] if self.form == "matrix" else padded
        if self.device and random.draw_bool(0.3):
            tensor = convert_to_tensor(scores)
            tensor = random.draw_item([tensor, tensor.mT.contiguous().mT])
            counts = torch.from_numpy(lengths + random.draw_item([0, 0, 0, 3, -2, 2**40]))
            matching = counts.reshape(scores.shape[:-2])
            variants = [matching] * 3 + [matching.int(), counts[1:], counts[None]]
            return self._make_device_batch(tensor, random.draw_item(variants), 0.08)
        return self.call_function(make_batch, self._export_array(scores), lengths)

    def _make_device_batch(self, scores, lengths, corruption_rate):
        self.is_valid = False  # Only some functions accept such a batch.
        make_batch = functools.partial(_core.make_device_batch, device=self.device)
        batch = self.call_function(make_batch, scores, lengths, corruption_rate=corruption_rate)
        reject_unless(batch is not None)
        return batch

    def call_function(self, function, *arguments, corruption_rate=0.08, **keywords):
        """Call `function`, with one corrupted argument with probability `corruption_rate`."""
        values = *arguments, *keywords.values()
        if self.random.draw_bool(corruption_rate):
            self.is_valid = False
            values = corrupt_value(self.random, values)
        try:
            values = tuple(values)
            keyword_values = zip(keywords, values[len(arguments) :], strict=False)
            return function(*values[: len(arguments)], **dict(keyword_values))
        except EXPECTED_ERRORS as error:
            match = re.match(r"sentence (\d+): ", str(error))
            # torch tensors cannot have negative strides, but these NumPy arrays can.
            self.is_valid &= "negative strides on a device" not in str(error)
            if match and "beyond 1e42" in str(error) and self.dtype == np.float64:
                raise RejectedInputError from None
            if self.is_valid and not (match and self.may_raise(int(match[1]) - self.first_index)):
                raise AssertionError(f"valid input was rejected: {error}") from None
            raise RejectedInputError from None

    def run_kernel(self, function, *arguments, **keywords):
        return self.call_function(
            function, self.batch, *arguments, corruption_rate=0.35, **keywords
        )

    def may_raise(self, sentence_index):
        return not is_decodable(self.matrices[sentence_index], self.options)

    def draw_sum_options(self):
        if self.random.draw_bool(0.2):
            return self.options._replace(structure=Structure.INDEPENDENT)
        return self.options

    def draw_adjustment(self):
        """Return tags, offsets, a scale and a distance penalty."""
        random, tag_count = self.random, self.random.draw_item([1, 2, 3, 3, 9, 17, 33, 70])
        tags = random.integers(tag_count, size=self.lengths.sum(), dtype=np.uint8)
        offsets = random.standard_normal((tag_count, tag_count, 2))
        offsets *= random.draw_item([0, 1, 1, 1e3, 1e30])
        scale = random.draw_item([1.0, 1.0, 0.35, 1e-30])
        return tags, offsets, scale, random.draw_item([0.0, 0.7, -1e20])

    def draw_dense_scores(self, axis_count):
        """Return scores for a matrix or a padded batch, with `axis_count` axes per sentence."""
        shape = [len(self.lengths)] * (self.form == "padded") + [self.width] * axis_count
        return randomize_layout(self.random, draw_scores(self.random, shape, self.dtype))

    def iter_results(self, result, axis_count):
        """Yield each sentence's matrix and its part of `result`, if the case is valid."""
        if not self.is_valid:
            return
        arrays = result if isinstance(result, list) else [result]
        packed = np.concatenate([np.zeros(0, "f4"), *map(np.asarray, arrays)], axis=None)
        ends = np.cumsum(self.sizes**axis_count)
        assert len(packed) == (ends[-1] if len(ends) else 0)
        for matrix, size, end in zip(self.matrices, self.sizes, ends, strict=True):
            padded = packed[end - size**axis_count : end].reshape([size] * axis_count)
            yield matrix, padded[(slice(len(matrix)),) * axis_count]


def convert_to_tensor(array):
    if array.dtype == BFLOAT16:
        return torch.tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.tensor(array)


def reject_unless(condition):
    if not condition:
        raise RejectedInputError


def is_decodable(matrix, options):
    """Whether no arc scores NaN or +inf, and some tree has no arc that scores -inf."""
    scores = convert_to_float64(matrix)
    scores[0] = scores[np.diag_indices(len(scores))] = 0
    if not (scores < math.inf).all():
        return False
    penalties = np.where(scores > -math.inf, 0.0, -1.0)
    heads = fastparse.decode(
        penalties, projective=options.projective, single_root=options.single_root
    )
    return not penalties[np.arange(len(heads)), heads].any()


def is_summable(matrix):
    """Whether the scores are within the precision limit in docs/guides/internals.md."""
    magnitudes = np.abs(convert_to_float64(matrix))
    return len(np.unique(magnitudes[(magnitudes > 1e42) & (magnitudes < math.inf)])) < 2


def check_tree(matrix, heads, options):
    heads = heads.astype(int)
    assert is_tree(heads, projective=options.projective, single_root=options.single_root), heads
    assert (convert_to_float64(matrix)[np.arange(len(heads)), heads][1:] > -math.inf).all()


def check_marginals(matrix, marginals):
    if np.isnan(marginals).all() and not is_summable(matrix):
        return
    assert np.abs(marginals[1:].sum(axis=1) - 1).max(initial=0) < 1e-3, marginals.sum(axis=1)
    assert marginals.min() > -1e-4
    assert not marginals[convert_to_float64(matrix) == -math.inf].any()

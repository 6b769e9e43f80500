"""A target for the handlers in `_core.XLA_HANDLERS`, which it calls through a mock runtime.

A valid call must give each sentence the result of `_core`'s other functions, or NaN or -1 if its
length is invalid. A corrupted call must succeed or return an error.
"""

import numpy as np

from fastparse import _core
from fastparse.arrays.options import resolve_tree_options
from tests.fuzz import RejectedInputError
from tests.fuzz.arrays import DTYPES, draw_scores
from tests.support.xla_frames import INVALID_ARGUMENT, MockCall

DECODE, SUM, LOSS, MAX_LABELS, SUM_LABELS, DECODE_LABELS, LABEL_MARGINALS = OPERATIONS = range(7)


def draw_buffers(random, operation, shape, real_dtype, integer_dtype):
    """Return the operands after the lengths, and the results."""
    heads = random.integers(-2, shape[1] + 1, shape[:2]).astype(integer_dtype)
    arcs = random.random(shape[:3])
    sums = [np.empty(shape[:1], real_dtype), np.empty(shape, real_dtype)]
    if operation == SUM and random.draw_bool(0.3):
        return [arcs] * random.draw_item([1, 2]), sums[1:]
    return {
        DECODE: ([], [heads]),
        SUM: ([], sums[: random.draw_item([1, 2])]),
        LOSS: ([heads], sums[: random.draw_item([1, 2])]),
        MAX_LABELS: ([], [arcs.astype(real_dtype)]),
        SUM_LABELS: ([], [arcs]),
        DECODE_LABELS: ([heads], [heads.copy()]),
        LABEL_MARGINALS: ([arcs], sums[1:]),
    }[operation]


def compute_expected(operation, options, scores, lengths, *others):
    """Return the first result."""
    if operation >= MAX_LABELS:
        batch = _core.LabelledBatch(scores, lengths)
        methods = [batch.max_over_labels, batch.logsumexp_over_labels, batch.decode_labels]
        return [*methods, batch.compute_label_marginals][operation - MAX_LABELS](*others)
    batch = _core.make_batch(scores, lengths)
    if operation == DECODE:
        return _core.decode_trees(batch, options, check=False)
    if operation == LOSS:
        return _core.compute_crf_loss(batch, options, *others, check=_core.LossCheck.NONE)[0]
    return _core.sum_trees(batch, options, directions=others, check=False)[bool(others)]


def corrupt_call(random, operands, results, attributes):
    arrays = random.draw_item([operands, results])
    array = arrays[index := random.draw_index(len(arrays))]
    match random.draw_index(5):
        case 0:
            del arrays[index]
        case 1:
            arrays.insert(index, array.copy())
        case 2:
            variants = [array[None], array[..., 1:], array[1:], array.reshape(-1)]
            arrays[index] = random.draw_item(variants).copy()
        case 3:
            arrays[index] = np.zeros(array.shape, random.draw_item([*DTYPES, "i1", "i4", "i8"]))
        case 4:
            attributes[random.draw_item(list(attributes))] = random.draw_item([-1, 2, 6, 7, 2**40])


def fuzz_xla_handlers(random):
    handler = random.draw_item(["cpu", "cpu", *["emulator_on_stream"] * _core.HAS_EMULATOR])
    _core.set_instruction_set(random.draw_index(len(_core.list_instruction_sets())))
    _core.set_num_threads(random.draw_item([1, 3]))
    operation, dtype = random.draw_item(OPERATIONS), np.dtype(random.draw_item(DTYPES))
    options = resolve_tree_options(random.draw_bool(), random.draw_bool())
    count, width = random.draw_item([0, 1, 3, 9]), random.draw_item([1, 2, 5, 10])
    shape = (count, width, width, random.draw_item([1, 3, 17]))[: 3 + (operation >= MAX_LABELS)]
    scores = np.ascontiguousarray(draw_scores(random, shape, dtype))
    integer_dtype = random.draw_item([np.int32, np.int64]) if handler == "cpu" else np.int64
    lengths = random.integers(-1, width + 1, count).astype(integer_dtype)
    real_dtype = np.float64 if dtype.itemsize == 8 else np.float32
    others, results = draw_buffers(random, operation, shape, real_dtype, integer_dtype)
    operands = [scores, lengths, *others]
    attributes = {"operation": operation, **options._asdict()}
    if is_corrupted := random.draw_bool(0.2):
        corrupt_call(random, operands, results, attributes)

    call = MockCall(operands, results, **attributes)
    error = call.run_handler(handler)
    assert not call.allocations
    if error:
        assert is_corrupted and error[0] == INVALID_ARGUMENT, error  # noqa: PT018
        raise RejectedInputError
    if is_corrupted or not count:
        return
    is_valid = (lengths >= 0) & (lengths < width)
    if operation < MAX_LABELS:
        invalid = results[0][~is_valid]
        assert (invalid == -1 if operation == DECODE else np.isnan(invalid)).all()
    # Other tests compare the devices' sums, which differ in rounding.
    if handler == "cpu" or operation in (DECODE, MAX_LABELS):
        others = [x.astype(np.int64) if x.dtype.kind == "i" else x for x in others]
        valid_lengths = np.where(is_valid, lengths, 0).astype(np.int64)
        expected = compute_expected(operation, options, scores, valid_lengths, *others)
        np.testing.assert_array_equal(results[0][is_valid], expected[is_valid])

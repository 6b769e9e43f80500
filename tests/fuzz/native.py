"""Targets for `_core`, on each instruction set and in the GPU emulator, and for the C interface.

Valid arguments must produce a valid result, or an error that names an invalid sentence. Corrupted
arguments must not cause a crash or an unexpected exception.
"""

import math

import numpy as np

import fastparse
from fastparse import _core, c_api
from fastparse.arrays.options import Structure, resolve_tree_options
from tests.fuzz.arrays import (
    DTYPES,
    INTEGERS,
    WORD_COUNTS,
    convert_to_float64,
    draw_scores,
    randomize_layout,
)
from tests.fuzz.native_case import (
    DENSE_FORMS,
    Case,
    check_marginals,
    check_tree,
    is_decodable,
    is_summable,
    reject_unless,
)
from tests.fuzz.native_xla import fuzz_xla_handlers

FULL_PRECISION_DTYPES = DTYPES[2:]


def fuzz_decode(random):
    case = Case(random)
    result = case.run_kernel(_core.decode_trees, case.options, check=random.draw_bool())
    for matrix, heads in case.iter_results(result, 1):
        if is_decodable(matrix, case.options) and (is_summable(matrix) or heads.max() >= 0):
            check_tree(matrix, heads, case.options)
            assert np.array_equal(heads, _core.decode_array(matrix, case.options))
        else:
            assert (heads == -1).all()


def fuzz_decode_and_count(random):
    case = Case(random)
    reference = np.zeros(case.sizes.sum(), np.int64) if random.draw_bool(0.7) else None
    result, histogram, _ = case.run_kernel(
        _core.decode_and_count_arcs, case.options, case.draw_adjustment(), reference_heads=reference
    )
    for matrix, heads in case.iter_results(result, 1):
        check_tree(matrix, heads, case.options)
    assert not case.is_valid or histogram.sum() == case.lengths.sum()


def fuzz_sums(random):
    order = random.draw_item([0, 0, 0, 1, 2])
    case = Case(random, max_word_count=9 if order else 70)
    adjustment = case.draw_adjustment() if random.draw_bool(0.3) else None
    log_partitions, marginals = case.run_kernel(
        _core.sum_trees,
        case.draw_sum_options(),
        with_log_partitions=adjustment is None and random.draw_bool(0.8),
        with_marginals=random.draw_bool(0.8),
        adjustment=adjustment,
        directions=tuple(random.standard_normal((case.sizes**2).sum()) for _ in range(order)),
        check=random.draw_bool(),
    )
    if log_partitions is not None:
        for matrix, log_partition in case.iter_results(log_partitions, 0):
            if math.isnan(log_partition):
                assert not (is_decodable(matrix, case.options) and is_summable(matrix))
    if marginals is not None and not order:
        for matrix, sentence_marginals in case.iter_results(marginals, 2):
            if is_decodable(matrix, case.options):
                check_marginals(matrix, sentence_marginals)


def draw_gold_heads(case):
    """Return one row per sentence: a tree or arbitrary integers, with some heads unknown."""
    random, rows = case.random, []
    for length, size in zip(case.lengths.tolist(), case.sizes.tolist(), strict=True):
        row = random.integers(-2, length + 2, size) * random.draw_item([1, 1, 1, 2**40])
        if random.draw_bool(0.8) and 0 <= length < size:
            noise = random.standard_normal((length + 1, length + 1))
            row[: length + 1] = _core.decode_array(noise, case.options)
        rows.append(np.where(random.random(size) < random.draw_item([0, 0, 0.3, 1]), -1, row))
    return rows


def fuzz_crf_loss(random):
    case = Case(random)
    gold_rows = draw_gold_heads(case)

    def is_impossible(index):
        matrix = convert_to_float64(case.matrices[index])
        restricted = fastparse.restrict(matrix, fixed=gold_rows[index][: len(matrix)])
        return not is_decodable(restricted, case.options)

    def compute_loss(*arguments, check, **keywords):
        try:
            return _core.compute_crf_loss(*arguments, check=check, **keywords)
        except _core.ImpossibleGoldError:
            assert check == _core.LossCheck.SCORES_AND_HEADS
            raise

    check = random.draw_item([_core.LossCheck.NONE, *_core.LossCheck])
    if check == _core.LossCheck.SCORES_AND_HEADS:
        case.may_raise = lambda index: Case.may_raise(case, index) or is_impossible(index)
    gold_heads = np.concatenate([np.zeros(0, np.int64), *gold_rows])
    losses, gradients = case.run_kernel(
        compute_loss, case.options, gold_heads, with_gradient=random.draw_bool(0.8), check=check
    )
    for index, (matrix, loss) in enumerate(case.iter_results(losses, 0)):
        if not is_decodable(matrix, case.options):
            assert math.isnan(loss)
        elif is_summable(matrix):
            assert loss >= 0
            assert math.isinf(loss) == is_impossible(index)
    if gradients is not None:
        for matrix, gradient in case.iter_results(gradients, 2):
            if is_decodable(matrix, case.options) and is_summable(matrix):
                assert np.abs(gradient.sum(axis=1)).max() < 1e-3
                assert not gradient[convert_to_float64(matrix) == -math.inf].any()


def fuzz_expected_counts(random):
    case = Case(random)
    counts = case.run_kernel(
        _core.compute_expected_counts, case.draw_sum_options(), case.draw_adjustment()
    )
    word_count = case.lengths.sum()
    if case.is_valid:
        assert abs(counts.sum() / _core.FIXED_POINT_SCALE - word_count) <= 1e-3 * word_count


def fuzz_group_scores(random):
    case = Case(random)
    adjustment = case.draw_adjustment()
    tag_count = len(adjustment[1])
    group_count = random.draw_item([1, 2, 2 * tag_count])
    tables = case.run_kernel(
        _core.compute_group_scores,
        adjustment,
        group_of_class=random.integers(group_count, size=(tag_count, tag_count, 2), dtype=np.int32),
        word_steps=random.integers(1, 4, tag_count),
        first_words=random.integers(3, size=tag_count),
        use_max=random.draw_bool(),
    )
    assert not case.is_valid or not any(np.isnan(np.asarray(table)).any() for table in tables)


def fuzz_group_moments(random):
    case = Case(random, max_word_count=1)
    shapes = random.choice(WORD_COUNTS, (random.draw_index(4), 2)).tolist()
    tables = [draw_scores(random, shape, np.dtype("f8")) for shape in shapes]
    offsets = random.standard_normal(sum(max(group_count, 1) for group_count, _ in shapes))
    inverse_temperature = random.draw_item([1.0, 30.0])
    case.call_function(
        _core.compute_group_moments, tables, offsets, inverse_temperature, corruption_rate=0.5
    )


def fuzz_batch_methods(random):
    case = Case(random)
    assert len(case.batch) == len(case.lengths) or not case.is_valid
    packed = case.batch.pack_scores()
    if case.is_valid and not case.device:
        assert packed.tobytes() == b"".join(matrix.tobytes() for matrix in case.matrices)
    if not case.device:  # On a device, torch unpacks the heads.
        heads = np.zeros((case.lengths + 1).sum(), np.int64)
        case.call_function(case.batch.unpack_heads, heads, corruption_rate=0.5)


def draw_sibling_case(random):
    """Return a case with projective options, and sibling scores for it."""
    case = Case(random, DENSE_FORMS, FULL_PRECISION_DTYPES, max_word_count=17)
    case.options = case.options._replace(structure=Structure.PROJECTIVE)
    sibling_scores = case.draw_dense_scores(3)
    return case, sibling_scores


def fuzz_sibling_sums(random):
    case, sibling_scores = draw_sibling_case(random)
    case.is_valid &= bool(np.isfinite(sibling_scores).all())
    shapes = sibling_scores.shape[:-1], sibling_scores.shape
    direction = tuple(map(random.standard_normal, shapes)) if random.draw_bool(0.3) else None
    with_marginals = random.draw_bool(0.8)
    _, arc_marginals, _ = case.run_kernel(
        _core.sum_sibling_trees,
        case.options,
        sibling_scores,
        with_marginals=with_marginals,
        direction=direction,
    )
    if with_marginals and not direction:
        for matrix, marginals in case.iter_results(arc_marginals, 2):
            check_marginals(matrix, marginals)


def fuzz_search(random):
    is_sampling = random.draw_bool()
    if random.draw_bool(0.3):
        case, sibling_scores = draw_sibling_case(random)
        case.is_valid &= bool(np.isfinite(sibling_scores).all())
    else:
        case, sibling_scores = Case(random, DENSE_FORMS, max_word_count=33), None

    def find_trees(batch, options, sibling_scores, tree_count):
        # Counts in this range are valid, but exceed the time or memory limit.
        reject_unless(not isinstance(tree_count, int) or not 300 < tree_count < 2**62)
        keywords = {"sibling_scores": sibling_scores}
        if is_sampling:
            return _core.sample_trees(batch, options, sample_count=tree_count, seed=1, **keywords)
        return _core.decode_k_best_trees(batch, options, k=tree_count, **keywords)[0]

    result = case.run_kernel(find_trees, case.options, sibling_scores, random.draw_item([1, 2, 7]))
    for rank, trees in enumerate(result[:7]):
        for matrix, heads in case.iter_results(trees, 1):
            if is_sampling or rank == 0 or (heads != -1).any():
                check_tree(matrix, heads, case.options)


def fuzz_max_marginals(random):
    case = Case(random, DENSE_FORMS)
    result = case.run_kernel(_core.compute_max_marginals, case.options, check=random.draw_bool())
    for matrix, max_marginals in case.iter_results(result, 2):
        if not is_decodable(matrix, case.options):
            assert np.isnan(max_marginals).all()
        elif is_summable(matrix):
            scores = convert_to_float64(matrix)
            scores[0] = scores[np.diag_indices(len(scores))] = -math.inf
            assert not np.isnan(max_marginals).any()
            assert np.isneginf(max_marginals[scores == -math.inf]).all()
            if np.abs(scores[np.isfinite(scores)]).max(initial=0) < 1e36:  # No sum overflows.
                heads = _core.decode_array(matrix, case.options)[1:]
                best_score = math.fsum(scores[np.arange(1, len(scores)), heads])
                assert np.allclose(max_marginals[1:].max(axis=1), best_score, 1e-5, 1e-2)


def fuzz_expected_scores(random):
    case, sibling_scores = draw_sibling_case(random)
    other_scores = [
        (case.draw_dense_scores(2), case.draw_dense_scores(3)) for _ in range(random.draw_index(3))
    ]
    result = case.run_kernel(
        _core.compute_expected_scores, case.options, sibling_scores, other_scores
    )
    assert not case.is_valid or not np.isinf(result[1:]).any()


def fuzz_labelled(random):
    case = Case(random, DENSE_FORMS, max_word_count=9)
    shape = len(case.lengths), case.width, case.width, random.draw_item([1, 2, 7, 8, 9, 33])
    reject_unless(case.is_valid and len(case.lengths))
    scores = draw_scores(random, shape, case.dtype)
    if random.draw_bool(0.3):
        input_scores = [randomize_layout(random, sentence_scores) for sentence_scores in scores]
    else:
        input_scores = randomize_layout(random, scores)
    batch = case.call_function(_core.LabelledBatch, input_scores, case.lengths, corruption_rate=0.3)
    reject_unless(case.is_valid)
    maxima, log_sums = batch.max_over_labels(), batch.logsumexp_over_labels()
    expected_maxima = convert_to_float64(scores).max(-1)
    for actual, expected, length in zip(maxima, expected_maxima, case.lengths, strict=True):
        arcs = np.s_[1 : length + 1, : length + 1]
        is_arc = ~np.eye(length + 1, dtype=bool)[1:]
        assert np.array_equal(actual[arcs][is_arc], expected[arcs][is_arc], equal_nan=True)
    heads = np.concatenate([random.integers(-2, 12, len(matrix)) for matrix in maxima])
    case.call_function(batch.decode_labels, heads, corruption_rate=0.3)
    arc_marginals = np.concatenate(list(log_sums), axis=None)
    case.call_function(batch.compute_label_marginals, arc_marginals, corruption_rate=0.3)
    other_scores = randomize_layout(random, draw_scores(random, shape, case.dtype))
    for other in batch, _core.LabelledBatch(other_scores, case.lengths):
        assert all((matrix >= 0).all() for matrix in batch.compute_cross_entropies(other))


def fuzz_decode_with_score(random):
    case = Case(random, ["matrix"], DTYPES[-1:])
    input_matrix = randomize_layout(random, case.matrices[0])
    matrix = np.where(np.isnan(input_matrix), -math.inf, input_matrix)
    case.matrices, case.options = [matrix], resolve_tree_options(single_root=False)
    case.first_index = 0  # This function does not use the batch.
    heads, _ = case.call_function(_core.decode_with_score, input_matrix, corruption_rate=0.3)
    if case.is_valid:
        check_tree(matrix, np.array(heads), case.options)


def fuzz_settings(random):
    case = Case(random)
    case.is_valid = False
    setter = random.draw_item(
        [_core.set_num_threads, _core.set_instruction_set, _core.override_gpu_block_size]
    )
    case.call_function(setter, random.draw_item([n for n in INTEGERS if not 3 < n < 2**31]))
    assert _core.get_instruction_set() in _core.list_instruction_sets()
    assert isinstance(_core.get_num_threads(), int)
    case.run_kernel(_core.decode_trees, case.options, check=False)


def fuzz_c_interface(random):
    case = Case(random, ["matrix"], FULL_PRECISION_DTYPES)
    [matrix], is_head_first = case.matrices, random.draw_bool()
    size, stride = len(matrix), len(matrix) + random.draw_item([0, 0, 1, 9])
    memory = np.full((size - 1) * stride + size, math.nan, matrix.dtype)
    byte_strides = stride * memory.itemsize, memory.itemsize
    sign = random.draw_item([1, 1, -1])
    rows = np.lib.stride_tricks.as_strided(memory, (size, size), byte_strides)[::sign]
    rows[...] = matrix.T if is_head_first else matrix
    flags = c_api.FLOAT64 * (matrix.dtype == "f8") | c_api.HEAD_FIRST * is_head_first
    flags |= c_api.PROJECTIVE * case.options.projective
    flags |= c_api.MANY_ROOTS * (not case.options.single_root)
    inputs = [rows.ctypes.data, size - 1, sign * stride, flags]
    expected = c_api.OK if is_decodable(matrix, case.options) else c_api.BAD_SCORES
    reject_unless(is_summable(matrix))  # Otherwise both status codes are correct.
    if random.draw_bool(0.2):  # An invalid pointer or stride cannot be detected.
        invalid_inputs = [(0, None), (1, -1), (1, 4097), (1, 2**31 - 1), (3, 16), (3, -1)]
        index, value = random.draw_item(invalid_inputs)
        inputs[index], expected = value, c_api.BAD_ARGUMENT
    heads = np.empty(size, "i8")
    log_partition, marginals = np.empty(1, matrix.dtype), np.empty_like(matrix, order="C")
    outputs = log_partition.ctypes, marginals.ctypes
    assert c_api.decode(*inputs, heads.ctypes) == expected
    assert c_api.sum(*inputs, *(random.draw_item([None, output]) for output in outputs)) == expected
    assert c_api.sum(*inputs, *outputs) == expected
    reject_unless(expected == c_api.OK)
    check_tree(matrix, heads, case.options)
    check_marginals(matrix, marginals)


# The number of cases per target in the test suite.
TARGETS = {
    fuzz_xla_handlers: 400,
    fuzz_decode: 800,
    fuzz_decode_and_count: 800,
    fuzz_sums: 800,
    fuzz_crf_loss: 800,
    fuzz_search: 550,
    fuzz_max_marginals: 400,
    fuzz_sibling_sums: 300,
    fuzz_expected_scores: 400,
    fuzz_labelled: 400,
    fuzz_expected_counts: 400,
    fuzz_group_scores: 400,
    fuzz_batch_methods: 400,
    fuzz_c_interface: 400,
    fuzz_group_moments: 100,
    fuzz_decode_with_score: 100,
    fuzz_settings: 100,
}

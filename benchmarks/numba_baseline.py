"""The four single-root tree algorithms in Numba, with no code from the package.

Conventions are those of `tests.support.peers`; scores must be finite. Each job is one compiled call
over a packed corpus, and its first run compiles or loads it. All arithmetic that could lose
precision is float64. The matrix-tree job inverts with SciPy's LAPACK, so it stays on one thread
only if OPENBLAS_NUM_THREADS=1 is set before SciPy is imported.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from tests.support.peers import Job

MIN_SCORE = -1e300
COMPLETE, INCOMPLETE = 0, 1


@njit(cache=True)
def _is_single_root_tree(heads: np.ndarray) -> bool:
    reached_from = np.zeros(len(heads), np.int64)
    root_count = 0
    for word in range(1, len(heads)):
        root_count += heads[word] == 0
        node = word
        while node != 0 and reached_from[node] == 0:
            reached_from[node] = word
            node = heads[node]
        if reached_from[node] == word:
            return False
    return root_count == 1


@njit(cache=True)
def _decode_chu_liu_edmonds(scores: np.ndarray, heads: np.ndarray) -> None:
    """Follow best incoming arcs and contract each cycle as it closes, in O(n^2).

    ROOT is ignored until all words are one node, so exactly one root arc is chosen. A node is a
    word or a contracted cycle; a cycle reuses the row of one of its members.
    """
    size = len(scores)
    for word in range(1, size):
        best = 0
        for head in range(1, size):
            if head != word and scores[word, head] > scores[word, best]:
                best = head
        heads[word] = best
    if _is_single_root_tree(heads):
        return

    incoming = scores.astype(np.float64)
    target = np.empty((size, size), np.int32)  # the word at which each arc enters its row's node
    for word in range(size):
        target[word] = word
    row_by_word = np.arange(size)  # per word
    node_by_row = np.arange(size)  # per row
    path_index = np.full(size, -1)  # per row, its position on the path
    parent = np.full(2 * size, -1)
    arc_head = np.empty(2 * size, np.int64)
    arc_word = np.empty(2 * size, np.int64)
    path = np.empty(size, np.int64)

    path[0], path_index[1] = 1, 0
    end, node_count = 0, size
    while True:
        row = path[end]
        best, best_score = 0, MIN_SCORE
        for head in range(1, size):
            if incoming[row, head] > best_score and row_by_word[head] != row:
                best, best_score = head, incoming[row, head]
        arc_head[node_by_row[row]], arc_word[node_by_row[row]] = best, target[row, best]
        if best == 0:
            break
        for head in range(size):
            incoming[row, head] -= best_score

        source = row_by_word[best]
        if path_index[source] < 0:
            end += 1
            path[end], path_index[source] = source, end
            continue
        while end > path_index[source]:
            member = path[end]
            end -= 1
            parent[node_by_row[member]] = node_count
            for head in range(size):
                if incoming[member, head] > incoming[source, head]:
                    incoming[source, head] = incoming[member, head]
                    target[source, head] = target[member, head]
                if row_by_word[head] == member:
                    row_by_word[head] = source
        parent[node_by_row[source]] = node_count
        node_by_row[source] = node_count
        node_count += 1

    # Outermost first: a node's arc displaces those of all the nodes inside it that it enters.
    is_overridden = np.zeros(node_count, np.bool_)
    for node in range(node_count - 1, 0, -1):
        if not is_overridden[node]:
            inner = arc_word[node]
            heads[inner] = arc_head[node]
            while inner != node:
                is_overridden[inner] = True
                inner = parent[inner]


@njit(cache=True, fastmath=True, inline="always")
def _find_best_sum(
    a: np.ndarray, i: int, p: int, b: np.ndarray, j: int, q: int, count: int
) -> float:
    best = MIN_SCORE
    for k in range(count):
        # Unsigned indices spare the wrap-around test, which keeps the loop from vectorising.
        best = max(best, a[i, np.uint64(p + k)] + b[j, np.uint64(q + k)])
    return best


@njit(cache=True, fastmath=True)
def _decode_eisner(scores: np.ndarray, heads: np.ndarray) -> None:
    """Eisner's O(n^3) chart over the words, with ROOT attached last.

    Charts are [head, far end]. `by_end` is `complete` transposed, so every split reads two rows.
    """
    size = len(scores)
    complete = np.zeros((size, size))
    by_end = np.zeros((size, size))
    incomplete = np.zeros((size, size))
    for width in range(1, size - 1):
        for i in range(1, size - width):
            j = i + width
            inner_sum = _find_best_sum(complete, i, i, complete, j, i + 1, width)
            incomplete[i, j] = inner_sum + scores[j, i]
            incomplete[j, i] = inner_sum + scores[i, j]
            complete[i, j] = by_end[j, i] = _find_best_sum(
                incomplete, i, i + 1, by_end, j, i + 1, width
            )
            complete[j, i] = by_end[i, j] = _find_best_sum(incomplete, j, i, by_end, i, i, width)

    root, best = 1, MIN_SCORE
    for word in range(1, size):
        score = scores[word, 0] + complete[word, 1] + complete[word, size - 1]
        if score > best:
            root, best = word, score
    heads[root] = 0

    stack = [(COMPLETE, root, 1), (COMPLETE, root, size - 1)]
    while stack:
        kind, head, end = stack.pop()
        if head == end:
            continue
        i, j = min(head, end), max(head, end)
        split, best = i, MIN_SCORE
        if kind == COMPLETE:
            first = i + 1 if head == i else i
            for k in range(first, first + j - i):
                score = incomplete[head, k] + by_end[end, k]
                if score > best:
                    split, best = k, score
            stack.append((INCOMPLETE, head, split))
            stack.append((COMPLETE, split, end))
        else:
            heads[end] = head
            for k in range(i, j):
                score = complete[i, k] + complete[j, k + 1]
                if score > best:
                    split, best = k, score
            stack.append((COMPLETE, i, split))
            stack.append((COMPLETE, j, split + 1))


@njit(cache=True)
def _compute_arc_weights(scores: np.ndarray) -> np.ndarray:
    """Exponentiate each word's scores minus their maximum, which leaves marginals unchanged."""
    size = len(scores)
    weights = np.zeros((size, size))
    for word in range(1, size):
        max_value = np.float64(scores[word, 0])
        for head in range(1, size):
            if head != word:
                max_value = max(max_value, scores[word, head])
        for head in range(size):
            if head != word:
                weights[word, head] = np.exp(scores[word, head] - max_value)
    return weights


@njit(cache=True, fastmath=True, inline="always")
def _compute_dot(a: np.ndarray, i: int, p: int, b: np.ndarray, j: int, q: int, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[i, np.uint64(p + k)] * b[j, np.uint64(q + k)]
    return total


@njit(cache=True, fastmath=True, inline="always")
def _add_scaled(
    a: np.ndarray, i: int, p: int, b: np.ndarray, j: int, q: int, count: int, factor: float
) -> None:
    for k in range(count):
        a[i, np.uint64(p + k)] += factor * b[j, np.uint64(q + k)]


@njit(cache=True, fastmath=True)
def _compute_projective_marginals(scores: np.ndarray, marginals: np.ndarray) -> None:
    """Sum over the charts of `_decode_eisner` with probabilities, then differentiate in reverse."""
    size = len(scores)
    last = size - 1
    weights = _compute_arc_weights(scores)
    complete, by_end = np.eye(size), np.eye(size)
    incomplete = np.zeros((size, size))
    for width in range(1, last):
        max_value = 0.0
        for i in range(1, size - width):
            j = i + width
            inner_sum = _compute_dot(complete, i, i, complete, j, i + 1, width)
            incomplete[i, j] = inner_sum * weights[j, i]
            incomplete[j, i] = inner_sum * weights[i, j]
            complete[i, j] = by_end[j, i] = _compute_dot(
                incomplete, i, i + 1, by_end, j, i + 1, width
            )
            complete[j, i] = by_end[i, j] = _compute_dot(incomplete, j, i, by_end, i, i, width)
            max_value = max(max_value, complete[i, j], complete[j, i])
        if not 1e-60 < max_value < 1e60:
            # A span of width w holds w arcs, so scaling all weights scales it by the w-th power.
            factor = max_value ** (-1.0 / width)
            weights *= factor
            powers = factor ** np.arange(width + 1.0)
            for i in range(1, size):
                for j in range(max(1, i - width), min(size, i + width + 1)):
                    complete[i, j] *= powers[abs(i - j)]
                    by_end[i, j] *= powers[abs(i - j)]
                    incomplete[i, j] *= powers[abs(i - j)]

    partition = 0.0
    for word in range(1, size):
        partition += weights[word, 0] * complete[word, 1] * complete[word, last]

    d_complete = np.zeros((size, size))
    d_by_end = np.zeros((size, size))
    d_incomplete = np.zeros((size, size))
    for word in range(1, size):
        root_factor = weights[word, 0] / partition
        marginals[word, 0] = root_factor * complete[word, 1] * complete[word, last]
        d_complete[word, 1] += root_factor * complete[word, last]
        d_complete[word, last] += root_factor * complete[word, 1]
    for width in range(last - 1, 0, -1):
        for i in range(1, size - width):
            j = i + width
            d_right = d_complete[i, j] + d_by_end[j, i]
            _add_scaled(d_incomplete, i, i + 1, by_end, j, i + 1, width, d_right)
            _add_scaled(d_by_end, j, i + 1, incomplete, i, i + 1, width, d_right)
            d_left = d_complete[j, i] + d_by_end[i, j]
            _add_scaled(d_incomplete, j, i, by_end, i, i, width, d_left)
            _add_scaled(d_by_end, i, i, incomplete, j, i, width, d_left)
            marginals[j, i] = d_incomplete[i, j] * incomplete[i, j]
            marginals[i, j] = d_incomplete[j, i] * incomplete[j, i]
            d_inner_sum = d_incomplete[i, j] * weights[j, i] + d_incomplete[j, i] * weights[i, j]
            _add_scaled(d_complete, i, i, complete, j, i + 1, width, d_inner_sum)
            _add_scaled(d_complete, j, i + 1, complete, i, i, width, d_inner_sum)


@njit(cache=True)
def _compute_matrix_tree_marginals(scores: np.ndarray, marginals: np.ndarray) -> None:
    """Invert the Laplacian, with the root weights replacing the first word's column.

    Like any LU of the Laplacian, this loses digits when a cycle is nearly certain.
    """
    n = len(scores) - 1
    weights = _compute_arc_weights(scores)
    laplacian = -weights[1:, 1:]
    for word in range(n):
        laplacian[word, word] = weights[word + 1, 1:].sum()
        laplacian[word, 0] = weights[word + 1, 0]
    gradient = np.linalg.inv(laplacian).T
    for word in range(n):
        diagonal = gradient[word, word] if word > 0 else 0.0
        marginals[word + 1, 0] = weights[word + 1, 0] * gradient[word, 0]
        marginals[word + 1, 1] = weights[word + 1, 1] * diagonal
        for head in range(1, n):
            marginals[word + 1, head + 1] = weights[word + 1, head + 1] * (
                diagonal - gradient[word, head]
            )


@njit(cache=True)
def decode_corpus(packed: np.ndarray, sizes: np.ndarray, projective: bool) -> np.ndarray:
    heads = np.full(sizes.sum(), -1, np.int64)
    cell = position = 0
    for size in sizes:
        scores = packed[cell : cell + size * size].reshape(size, size)
        if projective:
            _decode_eisner(scores, heads[position : position + size])
        else:
            _decode_chu_liu_edmonds(scores, heads[position : position + size])
        cell += size * size
        position += size
    return heads


@njit(cache=True)
def _compute_corpus_marginals(
    packed: np.ndarray, sizes: np.ndarray, projective: bool
) -> np.ndarray:
    marginals = np.zeros_like(packed)
    cell = 0
    for size in sizes:
        scores = packed[cell : cell + size * size].reshape(size, size)
        result = marginals[cell : cell + size * size].reshape(size, size)
        if projective:
            _compute_projective_marginals(scores, result)
        else:
            _compute_matrix_tree_marginals(scores, result)
        cell += size * size
    return marginals


def _build_job(
    kernel: Callable[..., np.ndarray], matrices: list[np.ndarray], projective: bool, ndim: int
) -> Job:
    """Pack the workload for a kernel whose result has `ndim` axes of n+1 positions per sentence."""
    packed = np.concatenate([matrix.ravel() for matrix in matrices], dtype=np.float32)
    sizes = np.array([len(matrix) for matrix in matrices], dtype=np.int64)

    def read(output: np.ndarray) -> list[np.ndarray]:
        parts = np.split(output, np.cumsum(sizes**ndim)[:-1])
        return [part.reshape((size,) * ndim) for part, size in zip(parts, sizes, strict=True)]

    return Job(lambda: kernel(packed, sizes, projective), read)


def numba_mst(matrices: list[np.ndarray]) -> Job:
    """Non-projective decoding."""
    return _build_job(decode_corpus, matrices, projective=False, ndim=1)


def numba_eisner(matrices: list[np.ndarray]) -> Job:
    """Projective decoding."""
    return _build_job(decode_corpus, matrices, projective=True, ndim=1)


def numba_eisner_marginals(matrices: list[np.ndarray]) -> Job:
    """Projective marginals."""
    return _build_job(_compute_corpus_marginals, matrices, projective=True, ndim=2)


def numba_matrix_tree_marginals(matrices: list[np.ndarray]) -> Job:
    """Non-projective marginals."""
    return _build_job(_compute_corpus_marginals, matrices, projective=False, ndim=2)

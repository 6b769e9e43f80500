"""Other libraries' tree algorithms, each wrapped as a job that can be timed and checked.

A workload is a list of float32 matrices of shape (n+1, n+1), indexed [dependent, head], with ROOT
at position 0 and n >= 1. Row 0 and the diagonal are finite and ignored. Every job is single-root.
Heads are int64 with -1 at position 0; marginals are (n+1, n+1) with 0 in row 0 and on the diagonal.

Each factory imports its peer, so a missing library raises ImportError there. Thread counts are
left to the caller.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Limits on a padded batch. On a CPU they beat a fixed 64 sentences, by most on long ones.
MAX_BATCH_POSITIONS = 2048
MAX_BATCH_CELLS = 2**18
# Far above any difference between arc scores, and small enough to keep 1e-10 of them in float64.
ROOT_PENALTY = 1e6


@dataclass(frozen=True)
class Job:
    """One algorithm bound to one workload.

    `run` is the part to time and may be called repeatedly. `read` converts what it returned to one
    array per sentence, in the workload's order.
    """

    run: Callable[[], Any]
    read: Callable[[Any], list[np.ndarray]]


def convert_heads(values: Sequence[int] | np.ndarray) -> np.ndarray:
    """Copy n+1 heads to an int64 array, with -1 for ROOT."""
    heads = np.array(values, dtype=np.int64)
    heads[0] = -1
    return heads


def convert_to_ufal(matrix: np.ndarray) -> np.ndarray:
    """Convert scores for ufal's decoder, which allows several roots unless they are penalised."""
    scores = matrix.astype(np.float64, order="C")
    scores[:, 0] -= ROOT_PENALTY
    scores[0] = np.nan
    np.fill_diagonal(scores, np.nan)
    return scores


def build_ufal_job(matrices: list[np.ndarray]) -> Job:
    """Non-projective decoding with ufal.chu_liu_edmonds."""
    from ufal.chu_liu_edmonds import chu_liu_edmonds

    inputs = [convert_to_ufal(matrix) for matrix in matrices]
    return Job(
        run=lambda: [chu_liu_edmonds(scores) for scores in inputs],
        read=lambda trees: [convert_heads(heads) for heads, _ in trees],
    )


def build_ltp_job(matrices: list[np.ndarray]) -> Job:
    """Projective decoding with ltp-extension.

    It takes a padded [batch, dependent, head] block as one flat list, and lengths that count ROOT.
    Sentences of equal length are in one call, so it never has to read padding.
    """
    from ltp_extension.algorithms import eisner

    by_size: dict[int, list[int]] = {}
    for index, matrix in enumerate(matrices):
        by_size.setdefault(len(matrix), []).append(index)
    inputs = [
        (np.stack([matrices[i] for i in group]).ravel().tolist(), [size] * len(group))
        for size, group in by_size.items()
    ]
    return Job(
        run=lambda: [eisner(scores, sizes, False) for scores, sizes in inputs],
        read=lambda outputs: [
            convert_heads(heads) for heads in _unbatch(by_size.values(), outputs)
        ],
    )


def build_supar_eisner_job(matrices: list[np.ndarray]) -> Job:
    """Projective marginals with SuPar's DependencyCRF."""
    from supar.structs import DependencyCRF

    return _build_supar_job(DependencyCRF, matrices)


def build_supar_matrix_tree_job(matrices: list[np.ndarray]) -> Job:
    """Non-projective marginals with SuPar's MatrixTree."""
    from supar.structs import MatrixTree

    return _build_supar_job(MatrixTree, matrices)


def build_torch_struct_job(matrices: list[np.ndarray]) -> Job:
    """Non-projective marginals with torch-struct.

    Its layout is [head, dependent] over words only, with root scores on the diagonal. It adds 1e-5
    to every arc weight, padding included, so its results are approximate.
    """
    import torch
    from torch_struct.deptree import deptree_nonproj

    groups = split_into_batches(matrices)
    inputs = []
    for batch in groups:
        padded, lengths = pad_batch(matrices, batch)
        scores = padded[:, 1:, 1:].transpose(0, 2, 1).copy()
        words = np.arange(lengths.max())
        scores[:, words, words] = padded[:, 1:, 0]
        # Without lengths it skips building a mask.
        ragged = lengths.min() < lengths.max()
        inputs.append((torch.from_numpy(scores), torch.from_numpy(lengths) if ragged else None))

    def run() -> list[Any]:
        with torch.inference_mode():
            return [deptree_nonproj(scores, False, lengths) for scores, lengths in inputs]

    def read(outputs: list[Any]) -> list[np.ndarray]:
        results = []
        for matrix, output in zip(matrices, _unbatch(groups, outputs), strict=True):
            n = len(matrix) - 1
            arcs = output.numpy()[:n, :n]
            marginals = np.zeros(matrix.shape, dtype=np.float32)
            marginals[1:, 1:] = arcs.T
            marginals[1:, 0] = arcs.diagonal()
            np.fill_diagonal(marginals, 0)
            results.append(marginals)
        return results

    return Job(run, read)


def _build_supar_job(distribution: Any, matrices: list[np.ndarray]) -> Job:
    import torch

    groups = split_into_batches(matrices)
    inputs = []
    for batch in groups:
        padded, lengths = pad_batch(matrices, batch)
        inputs.append((torch.from_numpy(padded).requires_grad_(), torch.from_numpy(lengths)))

    def run() -> list[Any]:
        # SuPar's `marginals` property is this gradient with create_graph=True, which is slower and
        # keeps every batch's graph alive.
        return [
            torch.autograd.grad(distribution(scores, lengths).log_partition.sum(), scores)[0]
            for scores, lengths in inputs
        ]

    def read(outputs: list[Any]) -> list[np.ndarray]:
        results = []
        for matrix, output in zip(matrices, _unbatch(groups, outputs), strict=True):
            marginals = output.numpy()[: len(matrix), : len(matrix)].copy()
            marginals[0] = 0
            np.fill_diagonal(marginals, 0)
            results.append(marginals)
        return results

    return Job(run, read)


def split_into_batches(
    matrices: list[np.ndarray],
    max_positions: int = MAX_BATCH_POSITIONS,
    max_cells: int = MAX_BATCH_CELLS,
) -> list[list[int]]:
    """Split sentence indices into batches of similar length."""
    batches: list[list[int]] = []
    for index in sorted(range(len(matrices)), key=lambda index: len(matrices[index])):
        size = len(matrices[index])
        if batches and len(batches[-1]) < min(max_positions // size, max_cells // size**2):
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


def pad_batch(matrices: list[np.ndarray], batch: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's zero-padded scores and its lengths in words."""
    lengths = np.array([len(matrices[index]) - 1 for index in batch], dtype=np.int64)
    size = lengths.max() + 1
    padded = np.zeros((len(batch), size, size), dtype=np.float32)
    for block, index, n in zip(padded, batch, lengths, strict=True):
        block[: n + 1, : n + 1] = matrices[index]
    return padded, lengths


def _unbatch(batches: Iterable[list[int]], outputs: Iterable[Any]) -> list[Any]:
    """Flatten per-batch outputs into the workload's order."""
    by_index: dict[int, Any] = {}
    for batch, output in zip(batches, outputs, strict=True):
        by_index.update(zip(batch, output, strict=True))
    return [by_index[index] for index in range(len(by_index))]

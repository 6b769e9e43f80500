"""The operator `fastparse::max_marginals`, which has no derivatives."""

from torch import Tensor

from fastparse.arrays.options import TreeOptions, resolve_tree_options
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.inference.autograd.definition import Definition, OperatorPair
from fastparse.inference.autograd.operands import allocate_result
from fastparse.inference.kernels import compute_batch_max_marginals
from fastparse.inference.padding import convert_lengths


def compute_tensor_max_marginals(
    scores: Tensor, lengths: object, options: TreeOptions, *, check: bool
) -> Tensor:
    settings = options.projective, options.single_root, check
    # The kernel runs on the host, so the call synchronizes whatever `check` is.
    result: Tensor = MAX_MARGINAL_OPERATORS.call(
        scores.detach(), convert_lengths(lengths), *settings, check=True
    )
    return result


def _run_max_marginals(
    scores: Tensor, lengths: Tensor | None, projective: bool, single_root: bool, check: bool
) -> object:
    batch = read_padded_scores(scores, None, lengths, on_host=True)
    options = resolve_tree_options(projective, single_root)
    return compute_batch_max_marginals(batch, options, check=check)


def _fake_max_marginals(scores: Tensor, *_: object) -> Tensor:
    return allocate_result(scores, scores.shape)


MAX_MARGINAL_OPERATORS = OperatorPair(
    "max_marginals",
    Definition(
        "(Tensor scores, Tensor? lengths, bool projective, bool single_root, bool check) -> Tensor",
        _run_max_marginals,
        _fake_max_marginals,
    ),
)

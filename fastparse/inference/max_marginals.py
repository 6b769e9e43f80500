"""Max-marginals: for each arc, the score of the best tree that contains it."""

from typing import cast

from fastparse.arrays.backends import is_tensor
from fastparse.arrays.options import TreeOptions
from fastparse.arrays.score_batch import read_padded_scores
from fastparse.arrays.tracing import needs_torch
from fastparse.inference.kernels import compute_batch_max_marginals


def compute_max_marginals[A](
    scores: A, lengths: object, options: TreeOptions, *, check: bool = True
) -> A:
    """Compute the max-marginals on the CPU, in O(n³). They are not differentiable.

    Args:
        scores: `[dependent, head]`, or a padded batch `[sentence, dependent, head]`.
        lengths: `[sentence]` word counts, without ROOT. None means that no matrix is padded.
        options: The set of trees.
        check: If false, a sentence with an invalid score or no tree gets NaN instead of raising.

    Returns:
        Tree scores in the shape, library and device of `scores`, and in the dtype of
        `fastparse.marginals`. They are -inf for an arc that is in no tree, in row 0, on the
        diagonal and in padding.

    Raises:
        ValueError: The input is invalid as for `fastparse.decode`.
        TypeError: `scores` is not one array of real numbers.
    """
    if is_tensor(scores) and needs_torch(scores, lengths, differentiable=False):
        from fastparse.inference.autograd.max_marginals import compute_tensor_max_marginals

        return cast("A", compute_tensor_max_marginals(scores, lengths, options, check=check))
    batch = read_padded_scores(scores, None, lengths, on_host=True)
    return cast("A", compute_batch_max_marginals(batch, options, check=check))

"""Small batches, and the four entry points with one signature, for tests of torch's transforms."""

import pytest

import fastparse

torch = pytest.importorskip("torch")

LABEL_COUNT = 2
HEADS = torch.tensor([[-1, 2, 0, 2], [-1, -1, 0, -1], [-1, 0, -1, -1]])
LABELS = torch.tensor([[-1, 1, 0, -1], [-1, 1, 0, -1], [-1, 0, -1, -1]])
LENGTHS = torch.tensor([3, 3, 1])
SUMS = ["log_partition", "marginals", "compute_crf_loss"]
with_labels = pytest.mark.parametrize("labelled", [False, True], ids=["arcs", "labels"])


def draw_scores(*shape, labelled, seed=0):
    shape = *shape, *[LABEL_COUNT] * labelled
    return torch.randn(shape, dtype=torch.float64, generator=torch.manual_seed(seed))


def bind_function(name, *, labelled, **options):
    """Return a function of scores, lengths, heads and labels."""

    def call(scores, lengths=LENGTHS, heads=HEADS, labels=LABELS):
        if name != "compute_crf_loss":
            return getattr(fastparse, name)(scores, lengths, labelled=labelled, **options)
        labels = labels if labelled else None
        return fastparse.compute_crf_loss(scores, heads, lengths, labels=labels, **options)

    return call

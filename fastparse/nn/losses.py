"""Negative log-likelihoods of complete or partial gold trees."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fastparse.inference.crf_loss import compute_crf_loss
from fastparse.nn.batching import pad_rows
from fastparse.nn.encoder import FIRST_TAG_INDEX
from fastparse.nn.hints import Hints
from fastparse.nn.network import Network
from fastparse.nn.vectors import WordVectors
from fastparse.treebank import Sentence

IGNORE_INDEX = -1  # An unannotated head, label or tag, or padding.


def compute_batch_loss(
    network: Network,
    sentences: Sequence[Sentence],
    vectors: WordVectors | None,
    hints: Hints | None,
    *,
    use_crf: bool,
) -> Tensor:
    """Return the loss of the arcs, the labels and any predicted tags, summed over the words."""
    states, scores = network(sentences, vectors, hints)
    label_indices = {label: index for index, label in enumerate(network.labels)}
    label_rows = [
        [label_indices.get(label or "", IGNORE_INDEX) for label in sentence.labels]
        for sentence in sentences
    ]
    heads, labels = (
        torch.from_numpy(pad_rows(rows, IGNORE_INDEX)).to(states.device)
        for rows in ([sentence.heads for sentence in sentences], label_rows)
    )
    label_states = network.compute_label_states(states)
    head_states = label_states.gather(
        1, heads.clamp(min=0)[..., None, None].expand_as(label_states)
    )
    loss = functional.cross_entropy(
        network.score_labels(label_states.flatten(0, 1), head_states.flatten(0, 1)),
        labels.masked_fill(heads <= 0, IGNORE_INDEX).flatten(),
        ignore_index=IGNORE_INDEX,
        reduction="sum",
    )
    if network.encoder.pretrained:
        tags = network.encoder.compute_tag_indices(sentences, states.device) - FIRST_TAG_INDEX
        tag_log_probabilities = network.score_tags(sentences).log_softmax(-1)
        loss = loss + compute_word_loss(tag_log_probabilities, tags.clamp(min=IGNORE_INDEX))
    if use_crf:
        return loss + compute_tree_loss(
            scores, heads, [len(sentence.tags) for sentence in sentences]
        )
    return loss + compute_word_loss(scores, heads)


def compute_word_loss(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    """Sum the loss of an independent choice per word, from `[sentence, position, class]` input."""
    return functional.nll_loss(
        log_probabilities.flatten(0, 1),
        targets.flatten(),
        ignore_index=IGNORE_INDEX,
        reduction="sum",
    )


def compute_tree_loss(scores: Tensor, heads: Tensor, lengths: Sequence[int]) -> Tensor:
    """Sum the negative log-probability of the single-root trees that contain the gold arcs."""
    # Unchecked, so that an overflow in float16 reaches the gradient scaler as NaN.
    losses: Tensor = compute_crf_loss(scores, heads, lengths, check=False)
    # A gold arc that overflows to -inf yields +inf with a gradient of 0, which the scaler accepts.
    return (losses * torch.where(losses.isinf(), math.nan, 1.0)).sum()

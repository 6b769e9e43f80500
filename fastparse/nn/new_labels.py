"""Adds a sample's labels to a trained network.

Only the new labels' weights are fitted, by L2-regularized logistic regression on frozen label
states, so arc scores do not change. A subtype starts from the weights of its universal label. The
constants were tuned on development sets.
"""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fastparse.nn.adam import Adam
from fastparse.nn.batching import build_batches
from fastparse.nn.fine_tuning import MAX_BATCH_CELL_COUNT
from fastparse.nn.hints import Hints
from fastparse.nn.network import Network
from fastparse.nn.training_data import collect_labels
from fastparse.nn.vectors import WordVectors
from fastparse.treebank import Sentence
from fastparse.treebank.tag_statistics import format_tags

STEP_COUNT, LEARNING_RATE, L2_WEIGHT = 40, 0.05, 1.5
# A larger sample is subsampled to this word count, plus the first sentences with each new label.
MAX_WORD_COUNT, MIN_SENTENCES_PER_LABEL = 5000, 3


def map_to_known_labels(sample: Sequence[Sentence], labels: Collection[str]) -> list[Sentence]:
    """Return the sample with the subtype removed from each label that is not in `labels`."""
    known_labels = set(labels)
    return [
        sentence.with_tree(
            sentence.heads,
            [
                label.partition(":")[0] if label and label not in known_labels else label
                for label in sentence.labels
            ],
        )
        for sentence in sample
    ]


def learn_new_labels(
    network: Network,
    sample: Sequence[Sentence],
    vectors: WordVectors | None,
    hints: Hints,
) -> None:
    """Extend `network` in place with the sample's labels that it lacks.

    Warns about the labels that cannot be learned: those that occur only on root words or on words
    without a head.
    """
    sample_labels = {label for sentence in sample for label in sentence.labels if label} - {"_"}
    learnable_labels = sample_labels.intersection(collect_labels(sample, keep_subtypes=True))
    new_labels = sorted(learnable_labels - {*network.labels})
    if unusable_labels := sorted(sample_labels - {*network.labels, *new_labels, "root"}):
        warnings.warn(
            f"these labels of the sample are not learned: {format_tags(unusable_labels)}; a label"
            " needs a word whose HEAD is another word, and the root word's label is always root",
            stacklevel=3,
        )
    if not new_labels:
        return
    labels, biaffine = [*network.labels, *new_labels], network.label_biaffine
    label_size = network.architecture.label_size
    with torch.no_grad():
        sentences = _select_sentences(sample, new_labels)
        dependents, heads, targets = _encode_arcs(network, sentences, labels, vectors, hints)
        old_scores = network.score_labels(dependents, heads)
        # [label, head feature, dependent feature], each with a constant as its last feature.
        old_weights = torch.cat([biaffine.weight, biaffine.bias[:, None]], 1).view(
            -1, label_size + 1, label_size + 1
        )
        weights_by_label = dict(zip(network.labels, old_weights, strict=True))
        initial_weights = torch.stack(
            [
                weights_by_label.get(label.partition(":")[0], old_weights.mean(0))
                for label in new_labels
            ]
        )
        dependents, heads = (
            functional.pad(states, (0, 1), value=1.0) for states in (dependents[:, 0], heads[:, 1])
        )
        features = (heads[:, :, None] * dependents[:, None]).flatten(1) * label_size**-0.5
    new_weights = _fit_weights(features, old_scores, targets, initial_weights.flatten(1))
    weights = torch.cat([old_weights.flatten(0, 1), new_weights.view(-1, label_size + 1)])
    biaffine.weight = nn.Parameter(weights[:, :-1].contiguous())
    biaffine.bias = nn.Parameter(weights[:, -1].contiguous())
    biaffine.out_features, network.labels = len(weights), labels


def _select_sentences(sample: Sequence[Sentence], new_labels: Collection[str]) -> list[Sentence]:
    selected, word_count, sentence_counts = [], 0, Counter[str]()
    for index in np.random.default_rng(0).permutation(len(sample)).tolist():
        sentence = sample[index]
        arcs = zip(sentence.heads, sentence.labels, strict=True)
        labels = {label for head, label in arcs if head > 0 and label}
        has_rare_label = any(
            sentence_counts[label] < MIN_SENTENCES_PER_LABEL
            for label in labels.intersection(new_labels)
        )
        if labels and (word_count < MAX_WORD_COUNT or has_rare_label):
            selected.append(sentence)
            word_count += len(sentence)
            sentence_counts.update(labels)
    return selected


def _encode_arcs(
    network: Network,
    sentences: Sequence[Sentence],
    labels: Sequence[str],
    vectors: WordVectors | None,
    hints: Hints,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the dependent's and head's states [arc, 2, label_size], and label indices [arc]."""
    label_indices = {label: index for index, label in enumerate(labels)}
    batch_results = []
    for indices in build_batches(list(map(len, sentences)), MAX_BATCH_CELL_COUNT):
        batch = [sentences[index] for index in indices]
        states = network.compute_label_states(network(batch, vectors, hints)[0])
        arcs = [
            (row, dependent, head, label_indices[label])
            for row, sentence in enumerate(batch)
            for dependent, (head, label) in enumerate(
                zip(sentence.heads, sentence.labels, strict=True), start=1
            )
            if head > 0 and label in label_indices
        ]
        arc_table = torch.tensor(arcs, dtype=torch.int64, device=network.device).view(-1, 4)
        rows, dependents, heads, targets = arc_table.T
        batch_results.append((states[rows, dependents], states[rows, heads], targets))
    dependents, heads, targets = map(torch.cat, zip(*batch_results, strict=True))
    return dependents, heads, targets


def _fit_weights(
    features: Tensor, old_scores: Tensor, targets: Tensor, initial_weights: Tensor
) -> Tensor:
    """Return the weights [new label, feature] that minimize the loss for fixed `old_scores`."""
    weights = initial_weights.clone().requires_grad_()
    optimizer = Adam([weights])
    with torch.enable_grad():
        for step in range(STEP_COUNT):
            scores = torch.cat([old_scores, features @ weights.T], 1)
            loss = functional.cross_entropy(scores, targets, reduction="sum")
            loss = loss + L2_WEIGHT * (weights - initial_weights).square().sum()
            [weights.grad] = torch.autograd.grad(loss, weights)
            optimizer.update_parameters(LEARNING_RATE * (1 - step / STEP_COUNT))
    return weights.detach()

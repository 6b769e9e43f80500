"""Fine-tunes a network on a small annotated sample.

The constants were tuned on development sets.
"""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch

from fastparse.nn.adam import Adam
from fastparse.nn.batching import build_batches
from fastparse.nn.hints import Hints
from fastparse.nn.losses import compute_batch_loss
from fastparse.nn.network import Network
from fastparse.nn.seeding import fork_generators, seed_generators
from fastparse.nn.vectors import WordVectors
from fastparse.treebank import Sentence

EPOCH_COUNT, MIN_STEP_COUNT, MAX_STEP_COUNT, WARMUP_STEP_COUNT = 6, 24, 300, 3
SENTENCES_PER_STEP, MAX_BATCH_CELL_COUNT = 12, 2**17
# A sample with at least this many arcs gets the highest learning rate: half of that in training.
FULL_RATE_ARC_COUNT = 1000
MIN_DROPOUT = 0.1


def fine_tune_network(
    network: Network,
    sample: Sequence[Sentence],
    vectors: WordVectors | None,
    hints: Hints,
    training_learning_rate: float,
) -> Network:
    """Return a fine-tuned copy of `network`. The result is deterministic."""
    pretrained = network.encoder.pretrained  # Frozen, so the copy shares it.
    network = copy.deepcopy(network, {id(pretrained): pretrained}).train()
    network.set_dropout(max(MIN_DROPOUT, network.architecture.dropout))
    arc_count = sum(head >= 0 for sentence in sample for head in sentence.heads)
    peak_rate = training_learning_rate / 2 * min(1, math.sqrt(arc_count / FULL_RATE_ARC_COUNT))
    step_count = EPOCH_COUNT * len(sample) // SENTENCES_PER_STEP
    step_count = min(max(step_count, MIN_STEP_COUNT), MAX_STEP_COUNT)
    optimizer = Adam(network.parameters())
    rng = np.random.default_rng(0)
    with fork_generators(network.device), torch.enable_grad():
        seed_generators(0, network.device)
        for step in range(step_count):
            network.zero_grad()
            sample_indices = rng.permutation(len(sample))[:SENTENCES_PER_STEP].tolist()
            sentences = [sample[index] for index in sample_indices]
            lengths = list(map(len, sentences))
            for indices in build_batches(lengths, MAX_BATCH_CELL_COUNT):
                batch = [sentences[index] for index in indices]
                loss = compute_batch_loss(network, batch, vectors, hints, use_crf=False)
                torch.autograd.backward(loss / sum(lengths))
            rate_factor = min((step + 1) / WARMUP_STEP_COUNT, 1 - step / step_count)
            optimizer.update_parameters(peak_rate * rate_factor)
    return network.eval()

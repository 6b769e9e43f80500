"""Deep biaffine scorers of arcs and labels (Dozat and Manning, 2017), on top of the encoder.

Attribute names of modules and parameters determine the stored weight keys: see `weight_keys`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastparse.nn.encoder import OrderFreeEncoder, apply_dropout, compute_distance_indices
from fastparse.nn.hints import Hints
from fastparse.nn.settings import Architecture
from fastparse.nn.vectors import WordVectors
from fastparse.treebank import Sentence


class Network(nn.Module):
    """`labels` are those of arcs between words. An arc from ROOT is always labelled `root`."""

    def __init__(
        self, encoder: OrderFreeEncoder, architecture: Architecture, labels: Sequence[str]
    ) -> None:
        super().__init__()
        self.encoder, self.architecture, self.labels = encoder, architecture, list(labels)
        width, arc_size, label_size = (
            architecture.width,
            architecture.arc_size,
            architecture.label_size,
        )
        self.arc_mlp = nn.Linear(width, 2 * arc_size)
        self.arc_biaffine = nn.Linear(arc_size, arc_size)
        self.label_dependent_mlp = nn.Linear(width, label_size)
        self.label_head_mlp = nn.Linear(width, label_size)
        self.label_biaffine = nn.Linear(label_size, len(labels) * (label_size + 1))
        if architecture.directed:
            self.distance_weights = nn.Parameter(torch.zeros(arc_size, architecture.distance_count))
        if encoder.pretrained:
            self.tagger = nn.Sequential(
                nn.Linear(encoder.vector_size, 2 * width),
                nn.ReLU(),
                nn.Linear(2 * width, len(encoder.tag_indices)),
            )
        for biaffine in (self.arc_biaffine, self.label_biaffine):
            nn.init.zeros_(biaffine.weight)
            nn.init.zeros_(biaffine.bias)

    @property
    def device(self) -> torch.device:
        return self.arc_biaffine.weight.device

    def forward(
        self,
        sentences: Sequence[Sentence],
        vectors: WordVectors | None = None,
        hints: Hints | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return states `[sentence, position, width]` and scores `[sentence, dependent, head]`.

        The scores are log-probabilities of heads, in float32 even with mixed precision. They are
        -inf for a self-loop or a head in padding.
        """
        lengths = [len(sentence.tags) for sentence in sentences]
        position_count = max(lengths) + 1
        is_padding = torch.arange(position_count) > torch.tensor(lengths)[:, None]
        padding_mask = torch.where(is_padding, -math.inf, 0.0).to(self.device)
        states = self.encoder(sentences, padding_mask, vectors, hints)
        dependents, heads = self._apply_dropout(functional.elu(self.arc_mlp(states))).chunk(2, -1)
        queries = self.arc_biaffine(dependents) * self.architecture.arc_size**-0.5
        with torch.autocast(self.device.type, enabled=False):
            scores = torch.baddbmm(padding_mask[:, None], queries.float(), heads.float().mT)
        if self.architecture.directed:
            positions = torch.arange(position_count, device=self.device)
            indices = compute_distance_indices(positions, position_count, self.architecture)[:, 1:]
            distance_scores = dependents @ self.distance_weights
            scores[..., 1:] += distance_scores.gather(-1, indices.expand(len(scores), -1, -1))
        scores.diagonal(dim1=1, dim2=2)[:, 1:] = -math.inf
        return states, scores.log_softmax(-1)

    def score_tags(self, sentences: Sequence[Sentence]) -> Tensor:
        """Return `[sentence, position, tag]` logits, which depend only on the word forms."""
        assert self.encoder.pretrained
        word_vectors = self.encoder.pretrained.embed_sentences(sentences, self.device)
        scores: Tensor = self.tagger(self._apply_dropout(word_vectors))
        return scores.float()

    def compute_label_states(self, states: Tensor) -> Tensor:
        """Project states to `[..., 2, label_size]`: index 0 as a dependent, and 1 as a head."""
        return functional.elu(
            torch.stack([self.label_dependent_mlp(states), self.label_head_mlp(states)], -2)
        )

    def score_labels(self, dependent_states: Tensor, head_states: Tensor) -> Tensor:
        """Return `[arc, label]` logits, from `[arc, 2, label_size]` label states."""
        queries = self.label_biaffine(dependent_states[:, 0]).unflatten(1, (len(self.labels), -1))
        heads = functional.pad(head_states[:, 1], (0, 1), value=1.0)
        scores: Tensor = (heads[:, None] @ queries.mT)[:, 0]
        return scores.float() / math.sqrt(self.architecture.label_size)

    def set_dropout(self, rate: float) -> None:
        self.architecture = self.encoder.architecture = replace(self.architecture, dropout=rate)
        for layer in self.encoder.layers:
            layer.dropout = rate  # type: ignore[assignment]

    def _apply_dropout(self, states: Tensor) -> Tensor:
        return apply_dropout(states, self.architecture.dropout, is_training=self.training)

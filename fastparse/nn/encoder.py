"""The order-free Transformer of Ahmad et al. (2019), as used by Meng, Peng and Chang (2019).

There are no position embeddings. Attention adds to each key and value an embedding of the clipped
distance to the query (Shaw et al., 2018), without its sign unless the model is `directed`. Time is
O(n²) in the sentence length.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fastparse.nn.batching import pad_rows
from fastparse.nn.hints import Hints
from fastparse.nn.pretrained import PretrainedEncoder
from fastparse.nn.settings import Architecture
from fastparse.nn.vectors import WordVectors
from fastparse.treebank import Sentence

# Rows of the tag embedding table.
UNKNOWN_TAG_INDEX, ROOT_TAG_INDEX, FIRST_TAG_INDEX = range(3)
# The value of the input feature that marks a hint as present.
HINT_INDICATOR_VALUE = 0.3
# Queries are processed in blocks of this many logits per attention head, to bound the memory use.
MAX_BLOCK_CELL_COUNT = 2**20


def apply_dropout(states: Tensor, rate: float, *, is_training: bool) -> Tensor:
    """Apply dropout with one mask per sentence. Sampling one per word is slow on a CPU."""
    if not is_training or rate == 0:
        return states
    mask = states.new_empty(len(states), 1, states.shape[-1]).bernoulli_(1 - rate)
    return states * mask.div_(1 - rate)


def create_embedding_table(row_count: int, size: int) -> nn.Parameter:
    """Return a `[row_count, size]` parameter, initialized uniformly with unit variance."""
    return nn.Parameter(nn.init.uniform_(torch.empty(row_count, size), -math.sqrt(3), math.sqrt(3)))


def compute_distance_indices(
    query_positions: Tensor, position_count: int, architecture: Architecture
) -> Tensor:
    """Return the `[query, position]` indices into a table of distance embeddings."""
    max_distance = architecture.max_distance
    positions = torch.arange(position_count, device=query_positions.device)
    distances = (positions - query_positions[:, None]).clamp_(-max_distance, max_distance)
    return distances + max_distance if architecture.directed else distances.abs_()


class RelativeAttention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        head_size, distance_count = architecture.head_size, architecture.distance_count
        inner_size = architecture.heads * head_size
        self.qkv_projection = nn.Linear(architecture.width, 3 * inner_size, bias=False)
        self.output_projection = nn.Linear(inner_size, architecture.width)
        self.distance_keys = create_embedding_table(distance_count, head_size)
        self.distance_values = create_embedding_table(distance_count, head_size)

    def forward(self, states: Tensor, padding_mask: Tensor) -> Tensor:
        """`padding_mask` is `[sentence, position]`, with -inf in padding and 0 elsewhere."""
        sentence_count, position_count, _ = states.shape
        head_count = self.architecture.heads
        qkv = self.qkv_projection(states).view(sentence_count, position_count, 3, head_count, -1)
        # [sentence, head, position, head_size]
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4).contiguous()
        queries = queries * self.architecture.head_size**-0.5
        positions = torch.arange(position_count, device=states.device)
        block_size = max(1, MAX_BLOCK_CELL_COUNT // (sentence_count * position_count))
        block_outputs = []
        for start in range(0, position_count, block_size):
            block_queries = queries[:, :, start : start + block_size]
            distance_indices = compute_distance_indices(
                positions[start : start + block_size], position_count, self.architecture
            ).expand(sentence_count, head_count, -1, -1)
            distance_logits = block_queries @ self.distance_keys.T
            logits = block_queries @ keys.mT + distance_logits.gather(-1, distance_indices)
            weights = logits.add_(padding_mask[:, None, None]).softmax(-1, dtype=torch.float32)
            distance_totals = weights.new_zeros(distance_logits.shape)
            distance_totals.scatter_add_(-1, distance_indices, weights)
            context = weights @ values + distance_totals @ self.distance_values
            block_outputs.append(context.transpose(1, 2))
        output: Tensor = self.output_projection(torch.cat(block_outputs, 1).flatten(2))
        return output


class TransformerLayer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.dropout = architecture.dropout
        self.attention_norm = nn.LayerNorm(architecture.width)
        self.attention = RelativeAttention(architecture)
        self.feedforward = nn.Sequential(
            nn.LayerNorm(architecture.width),
            nn.Linear(architecture.width, architecture.feedforward),
            nn.ReLU(),
            nn.Linear(architecture.feedforward, architecture.width),
        )

    def forward(self, states: Tensor, padding_mask: Tensor) -> Tensor:
        attention_output = self.attention(self.attention_norm(states), padding_mask)
        states = states + apply_dropout(attention_output, self.dropout, is_training=self.training)
        feedforward_output = self.feedforward(states)
        return states + apply_dropout(feedforward_output, self.dropout, is_training=self.training)


class OrderFreeEncoder(nn.Module):
    """Encodes sentences as `[sentence, position, width]` states, with ROOT at position 0.

    Args:
        architecture: The layer sizes.
        tags: The tag vocabulary.
        vector_size: The size of the word vectors or of the pretrained encoder's states, or 0.
        hint_pairs: The dependent and head tag of each hint that the encoder takes.
        pretrained: The source of contextual word vectors, if any.
    """

    kind = "order-free"  # Stored in model.json.

    def __init__(
        self,
        architecture: Architecture,
        tags: Sequence[str],
        vector_size: int,
        hint_pairs: Sequence[Sequence[str]] = (),
        pretrained: PretrainedEncoder | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.vector_size = architecture, vector_size
        self.hint_pairs, self.pretrained = hint_pairs, pretrained
        self.tag_indices = {tag: index for index, tag in enumerate(tags, FIRST_TAG_INDEX)}
        row_count, width = FIRST_TAG_INDEX + len(tags), architecture.width
        self.tag_embeddings = create_embedding_table(row_count, architecture.tag_size)
        nn.init.zeros_(self.tag_embeddings[UNKNOWN_TAG_INDEX])  # Trained only through tag dropout.
        if hint_pairs:  # Maps each hint's value and presence to an offset for each tag embedding.
            shape = 2 * len(hint_pairs), self.tag_embeddings.numel()
            self.hint_weights = nn.Parameter(torch.zeros(shape))
        input_size = architecture.tag_size + vector_size
        self.input_projection = (
            nn.Identity() if input_size == width else nn.Linear(input_size, width)
        )
        self.layers = nn.ModuleList(
            TransformerLayer(architecture) for _ in range(architecture.layers)
        )
        self.norm = nn.LayerNorm(width)

    def compute_tag_indices(self, sentences: Sequence[Sentence], device: torch.device) -> Tensor:
        """Return the `[sentence, position]` indices into `tag_embeddings`."""
        rows = [
            [self.tag_indices.get(tag, UNKNOWN_TAG_INDEX) for tag in sentence.tags]
            for sentence in sentences
        ]
        return torch.from_numpy(pad_rows(rows, ROOT_TAG_INDEX)).to(device)

    def forward(
        self,
        sentences: Sequence[Sentence],
        padding_mask: Tensor,
        vectors: WordVectors | None,
        hints: Hints | None = None,
    ) -> Tensor:
        states = self._embed_tags(self.compute_tag_indices(sentences, padding_mask.device), hints)
        if self.pretrained:
            word_vectors = self.pretrained.embed_sentences(sentences, states.device)
            states = self._apply_dropout(torch.cat([word_vectors, states], -1))
        elif vectors is not None:
            # The factor scales unit vectors to the variance of the tag embeddings.
            unit_vectors = torch.from_numpy(vectors.embed_sentences(sentences))
            word_vectors = unit_vectors * math.sqrt(self.vector_size)
            states = torch.cat([word_vectors.to(states.device), states], -1)
        states = self._apply_dropout(self.input_projection(states).float())
        for layer in self.layers:
            states = layer(states, padding_mask)
        return self._apply_dropout(self.norm(states))

    def _embed_tags(self, tags: Tensor, hints: Hints | None) -> Tensor:
        if self.training:
            is_dropped = torch.rand(tags.shape, device=tags.device) < self.architecture.tag_dropout
            tags = tags.masked_fill(is_dropped & (tags != ROOT_TAG_INDEX), UNKNOWN_TAG_INDEX)
        embeddings = nn.functional.embedding(tags, self.tag_embeddings)
        if not self.hint_pairs or hints is None:
            return embeddings
        ratios = torch.as_tensor(hints, device=tags.device)
        features = torch.cat(
            [(2 * ratios - 1).nan_to_num(), HINT_INDICATOR_VALUE * ratios.isfinite()], -1
        )
        offsets = (features @ self.hint_weights).view(-1, *self.tag_embeddings.shape)
        offsets = offsets.expand(len(tags), -1, -1)  # [sentence, tag, tag_size]
        return embeddings + offsets.gather(1, tags[..., None].expand_as(embeddings))

    def _apply_dropout(self, states: Tensor) -> Tensor:
        return apply_dropout(states, self.architecture.dropout, is_training=self.training)

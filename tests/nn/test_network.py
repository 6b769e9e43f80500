"""The network, its batches and its losses, compared with reference implementations."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from fastparse.nn import PRESETS, Settings, encoder
from fastparse.nn.batching import MIN_ROW_CELL_COUNT, build_batches
from fastparse.nn.losses import compute_tree_loss, compute_word_loss
from tests.support.enumeration import is_tree
from tests.support.toy_treebank import TINY_SETTINGS


@pytest.mark.parametrize("block_cell_count", [encoder.MAX_BLOCK_CELL_COUNT, 150])
def test_attention_matches_reference(block_cell_count, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_BLOCK_CELL_COUNT", block_cell_count)
    torch.manual_seed(0)
    attention = encoder.RelativeAttention(TINY_SETTINGS)
    states, padding_mask = torch.randn(2, 16, TINY_SETTINGS.width), torch.zeros(2, 16)
    padding_mask[1, 14:] = -math.inf
    queries, keys, values = attention.qkv_projection(states[1, :14]).view(14, 3, 2, -1).unbind(1)
    expected = torch.empty(14, 2, TINY_SETTINGS.head_size)
    for query, head in itertools.product(range(14), range(2)):
        distances = [min(abs(query - key), 10) for key in range(14)]
        logits = (keys[:, head] + attention.distance_keys[distances]) @ queries[query, head]
        weights = (logits / math.sqrt(TINY_SETTINGS.head_size)).softmax(0)
        expected[query, head] = weights @ (values[:, head] + attention.distance_values[distances])
    torch.testing.assert_close(
        attention(states, padding_mask)[1, :14], attention.output_projection(expected.flatten(1))
    )


def test_undirected_layer_is_equivariant_to_reversal():
    torch.manual_seed(0)
    layer = encoder.TransformerLayer(TINY_SETTINGS).eval()
    states, padding_mask = torch.randn(1, 15, TINY_SETTINGS.width), torch.zeros(1, 15)
    output = layer(states, padding_mask)
    torch.testing.assert_close(layer(states.flip(1), padding_mask).flip(1), output)
    assert not torch.allclose(layer(states.roll(1, 1), padding_mask).roll(-1, 1), output, atol=1e-3)


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)])
def test_batches_cover_all_sentences_within_limits(rng):
    lengths = np.array([*np.random.default_rng(1).integers(0, 70, 500), 400])
    batches = build_batches(lengths, 20_000, 30, rng)
    assert sorted(np.concatenate(batches)) == list(range(501))
    assert [500] in [batch.tolist() for batch in batches]
    for batch in batches:
        position_count = lengths[batch].max() + 1
        assert (
            len(batch) == 1
            or len(batch) * position_count * max(position_count, MIN_ROW_CELL_COUNT) <= 20_000
        )
    assert max(map(len, batches)) == 30
    padded_cell_count = sum(len(batch) * (lengths[batch].max() + 1) ** 2 for batch in batches)
    assert padded_cell_count < 1.1 * ((lengths + 1) ** 2).sum()


@pytest.mark.parametrize("gold_heads", [(2, 0, 4, 2), (2, -1, -1, 2)])
def test_losses_match_enumeration(gold_heads):
    torch.manual_seed(0)
    logits = torch.randn(1, 6, 6, requires_grad=True)  # One position of padding.
    scores, heads = logits.log_softmax(-1), torch.tensor([[-1, *gold_heads, -1]])
    trees = [tree for tree in itertools.product(range(5), repeat=4) if is_tree([-1, *tree])]
    tree_scores = torch.stack([scores[0, range(1, 5), tree].sum() for tree in trees])
    matches_gold = [
        all(gold_head in (head, -1) for gold_head, head in zip(gold_heads, tree, strict=True))
        for tree in trees
    ]
    expected, actual = (
        tree_scores.logsumexp(0) - tree_scores[matches_gold].logsumexp(0),
        compute_tree_loss(scores, heads, [4]),
    )
    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(loss, logits, retain_graph=True) for loss in (actual, expected)
    ]
    torch.testing.assert_close(*gradients)
    gold_score = sum(scores[0, word, head] for word, head in enumerate(gold_heads, 1) if head >= 0)
    torch.testing.assert_close(compute_word_loss(scores, heads), -gold_score)


@pytest.mark.parametrize(
    "override",
    [
        {"epochs": 0},
        {"epochs": 1.5},
        {"dropout": 1},
        {"learning_rate": math.nan},
        {"loss": "hinge"},
        {"seed": -1},
        {"subtypes": "no"},
    ],
)
def test_settings_reject_invalid_values(override):
    with pytest.raises(ValueError, match=f"^{next(iter(override))} must be"):
        replace(PRESETS["small"], **override)
    assert Settings(dropout=0).dropout == 0

"""Labels for samples and for k-best lists, whose heads are `[tree, sentence, position]`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastparse.inference.label_reduction import gather_label_scores, sum_labels


class LabelledKBest(NamedTuple):
    heads: Tensor
    labels: Tensor
    is_present: Tensor  # [tree, sentence], false beyond a sentence's last tree.
    label_offsets: Tensor  # [tree, sentence]: the score minus that with each arc's best label.


def sample_labels(scores: Tensor, heads: Tensor, seed: int) -> Tensor:
    """Sample a label for each arc in `heads`, on the device of `heads`."""
    generator = torch.Generator(heads.device).manual_seed((seed + 2**31 + 1) % 2**64)
    _, relative_scores, _ = sum_labels(gather_label_scores(scores, heads))
    cumulative = relative_scores.exp().double().cumsum(-1)
    uniform = torch.rand(heads.shape, generator=generator, dtype=torch.float64, device=heads.device)
    labels: Tensor = (cumulative <= (uniform * cumulative[..., -1])[..., None]).sum(-1)
    return labels.where(heads >= 0, -1)


def search_k_best_labels(scores: Tensor, heads: Tensor, tree_scores: Tensor) -> LabelledKBest:
    """Find the k best labelled trees, from the k best trees under each arc's best label.

    The beam search over the words is exact, because each beam entry is a complete tree that has the
    best labels on the remaining words.
    """
    k, candidate_count = len(heads), min(len(heads), scores.shape[-1])
    sentences = torch.arange(heads.shape[1], device=heads.device)
    is_word = (heads >= 0)[..., None]
    label_scores = gather_label_scores(scores, heads)
    relative_scores = label_scores - label_scores.max(-1, keepdim=True).values
    offsets, candidate_labels = relative_scores.where(is_word, -math.inf).topk(candidate_count)
    offsets = offsets.where(is_word | (torch.arange(candidate_count).to(heads) > 0), 0)
    tree_indices = torch.arange(k, device=heads.device)[:, None].expand(heads.shape[:2])
    labels = torch.zeros_like(heads)
    total_offsets = torch.zeros_like(tree_scores, dtype=scores.dtype)
    beam_scores = tree_scores - tree_scores[:1].nan_to_num(0, 0, 0)
    for word in range(1, heads.shape[-1]):
        word_offsets = offsets[tree_indices, sentences, word]
        candidates = (beam_scores[..., None] + word_offsets.detach()).transpose(1, 2).flatten(0, 1)
        beam_scores, indices = candidates.topk(k, dim=0)
        parents, ranks = indices // candidate_count, indices % candidate_count
        tree_indices, labels = tree_indices[parents, sentences], labels[parents, sentences]
        total_offsets = total_offsets[parents, sentences] + word_offsets[parents, sentences, ranks]
        labels[..., word] = candidate_labels[tree_indices, sentences, word, ranks]
    is_present = beam_scores > -math.inf
    heads = heads[tree_indices, sentences].where(is_present[..., None], -1)
    return LabelledKBest(heads, labels.where(heads >= 0, -1), is_present, total_offsets)

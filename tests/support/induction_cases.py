"""Training texts for induction, and a reference implementation of its features."""

from pathlib import Path

import numpy as np

from fastparse.induction import Settings
from fastparse.induction.features import MAX_DISTANCE
from tests.support.toy_treebank import generate_toy_sentences

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
TOY_TREES = generate_toy_sentences(100)
REVERSED_TAGS = [tree.tags[::-1] for tree in generate_toy_sentences(100, 1)]
FAST_SETTINGS = Settings(steps=10)
TEMPLATES = "h", "m", "hm", "h-1", "h+1", "m-1", "m+1"  # h is the head, and m the dependent.


def generate_random_tags(sentence_count, max_length, tags=("NOUN", "VERB", "ADJ", "ADP", "PUNCT")):
    generator = np.random.default_rng(0)
    lengths = generator.integers(0, max_length + 1, sentence_count)
    return [generator.choice(tags, length).tolist() for length in lengths]


def list_arc_features(tags, head, dependent):
    """Return the arc's seven features, as (template, distance, *tags)."""
    padded = ["ROOT", *tags, "EOS", "BOS"]
    distance = min(max(head - dependent, -MAX_DISTANCE), MAX_DISTANCE)
    pair = padded[head], padded[dependent]
    contexts = [(*pair, padded[i]) for i in (head - 1, head + 1, dependent - 1, dependent + 1)]
    values = [pair[:1], pair[1:], pair, *contexts]
    return [(name, distance, *value) for name, value in zip(TEMPLATES, values, strict=True)]


def get_feature_weight(weights, feature, tag_names):
    template, distance, *tags = feature
    tag_count, distance_index = len(tag_names) + 2, distance + MAX_DISTANCE
    indices = [tag_names.index(tag) + 1 if tag in tag_names else 0 for tag in tags]
    if template in ("h", "m"):
        return weights.unigram[distance_index, int(template == "m"), indices[0]]
    column = 0 if template == "hm" else 1 + (TEMPLATES.index(template) - 3) * tag_count + indices[2]
    row = (distance_index * tag_count + indices[0]) * tag_count + indices[1]
    return weights.paired[row, column]

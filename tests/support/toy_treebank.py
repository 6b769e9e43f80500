"""A synthetic language that a tiny network learns in a second, and the settings for it."""

from dataclasses import replace

import numpy as np

from fastparse.nn import Settings
from fastparse.treebank import Sentence

TINY_SETTINGS = Settings(
    tag_size=16,
    width=32,
    layers=1,
    heads=2,
    head_size=16,
    feedforward=32,
    arc_size=32,
    label_size=16,
    epochs=8,
    batch_sentences=16,
    learning_rate=0.01,
)
SHORT_RUN_SETTINGS = replace(TINY_SETTINGS, epochs=3, batch_sentences=50)
# Overrides that shrink any preset.
TINY_SIZES = {"layers": 1, "width": 32, "tag_size": 16, "heads": 2, "head_size": 8, "arc_size": 32}
ENGLISH_TREE = Sentence(
    ["the", "old", "cat", "has", "seen", "a", "mouse", "in", "the", "barn", "."],
    ["DET", "ADJ", "NOUN", "AUX", "VERB", "DET", "NOUN", "ADP", "DET", "NOUN", "PUNCT"],
    [3, 3, 5, 5, 0, 7, 5, 10, 10, 5, 5],
    ["det", "amod", "nsubj", "aux", "root", "det", "obj", "case", "det", "obl", "punct"],
)


def generate_toy_sentences(sentence_count, seed=0):
    """Generate trees for PRON VERB (DET) (ADJ) NOUN (ADV) PUNCT, with the verb sometimes last."""
    rng = np.random.default_rng(seed)
    arcs = {  # The head's tag and the label, by dependent tag.
        "PRON": ("VERB", "nsubj"),
        "VERB": (None, "root"),
        "DET": ("NOUN", "det:poss"),
        "ADJ": ("NOUN", "amod"),
        "NOUN": ("VERB", "obj"),
        "ADV": ("VERB", "advmod"),
        "PUNCT": ("VERB", "punct"),
    }
    sentences = []
    for _ in range(sentence_count):
        tags = [tag for tag in arcs if tag not in ("DET", "ADJ", "ADV") or rng.random() < 0.5]
        if rng.random() < 0.3:
            tags.insert(-1, tags.pop(1))
        heads = [tags.index(arcs[tag][0]) + 1 if arcs[tag][0] else 0 for tag in tags]
        sentences.append(Sentence(tags=tags, heads=heads, labels=[arcs[tag][1] for tag in tags]))
    return sentences


TRAIN_TREES, DEV_TREES = generate_toy_sentences(150), generate_toy_sentences(30, seed=1)

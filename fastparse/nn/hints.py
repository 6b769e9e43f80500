"""Hints: word-order ratios that the encoder takes as input features.

For a pair of tags, a hint is the fraction of arcs whose dependent precedes its head. In parsing,
hints are extracted from the constraints, so every source of constraints also provides hints.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastparse.constraints.ratios import Constraint
from fastparse.treebank import Sentence
from fastparse.typology.templates import build_direction_template

type Hints = NDArray[np.float32]
"""`[pair]` for all sentences of a batch, or `[sentence, pair]`. NaN is a missing hint."""

_DEPENDENT_TAGS = {
    "NOUN": "NOUN PROPN PRON VERB ADJ ADP DET NUM",
    "VERB": "NOUN PROPN PRON VERB ADV AUX SCONJ",
    "PROPN": "PROPN",
    "ADJ": "ADV",
}
HINT_PAIRS = [
    (dependent_tag, head_tag)
    for head_tag, dependent_tags in _DEPENDENT_TAGS.items()
    for dependent_tag in dependent_tags.split()
]

# Training simulates the errors of predicted ratios, by noise on the logits and by dropping hints.
LOGIT_NOISE_STD = 1.0
DROP_ONE_PROBABILITY, DROP_ALL_PROBABILITY = 0.1, 0.2
MIN_ARC_COUNT = 3


def extract_hints(constraints: Iterable[Constraint], pairs: Sequence[Sequence[str]]) -> Hints:
    """Return `[pair]` hints. A constraint with bounds but no ratio contributes their midpoint."""
    ratios = {
        (constraint.numerator, constraint.denominator): (
            (constraint.low + min(constraint.high, 1)) / 2
            if constraint.ratio is None
            else constraint.ratio
        )
        for constraint in constraints
    }
    templates = (build_direction_template(dependent, head) for dependent, head in pairs)
    return np.array(
        [ratios.get((template.numerator, template.denominator), np.nan) for template in templates],
        np.float32,
    )


def sample_hints(sentences: Sequence[Sentence], rng: np.random.Generator) -> Hints:
    """Return `[sentence, pair]` noisy estimates of the ratios in `sentences`, of one language."""
    arc_counts = Counter(
        (sentence.tags[index], sentence.tags[head - 1], index < head - 1)
        for sentence in sentences
        for index, head in enumerate(sentence.heads)
        if head > 0
    )
    before_counts, after_counts = np.array(
        [[arc_counts[*pair, precedes] for pair in HINT_PAIRS] for precedes in (True, False)]
    )
    mean_logits = np.log((before_counts + 0.5) / (after_counts + 0.5))
    logits = rng.normal(mean_logits, LOGIT_NOISE_STD, (len(sentences), len(HINT_PAIRS)))
    is_missing = rng.random(logits.shape) < DROP_ONE_PROBABILITY
    is_missing |= rng.random((len(sentences), 1)) < DROP_ALL_PROBABILITY
    is_missing |= before_counts + after_counts < MIN_ARC_COUNT
    return np.where(is_missing, np.nan, 1 / (1 + np.exp(-logits))).astype(np.float32)

"""Constrained decoding on synthetic scores: `python -m fastparse.example`.

In the synthetic language, nouns precede their verb and their adposition. The synthetic scores
favour the gold heads, but are noisy and biased toward English word order.
"""

import numpy as np
from numpy.typing import NDArray

from fastparse.constraints.ratios import precedes, precedes_head
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.inference.trees import decode
from fastparse.solvers.constrained import constrained_decode

__all__ = ["generate"]

# (dependent tag, head tag): the score with the head on the left, and with the head on the right.
ENGLISH_ORDER_SCORES = {
    ("NOUN", "VERB"): (5.0, 3.0),
    ("NOUN", "NOUN"): (4.0, 1.0),
    ("ADP", "NOUN"): (2.5, 6.0),
    ("ADJ", "NOUN"): (3.0, 5.5),
    ("VERB", "VERB"): (3.0, 2.0),
    ("VERB", "ROOT"): (5.0, 5.0),
}


def generate(
    sentence_count: int, seed: int = 0
) -> tuple[list[NDArray[np.float32]], list[list[str]], list[list[int]]]:
    """Generate a synthetic corpus of a head-final language, scored with an English bias.

    Args:
        sentence_count: The number of sentences.
        seed: The seed of the random number generator.

    Returns:
        Three lists with an item per sentence of n words: a float32 `[n+1, n+1]` matrix of
        `[dependent, head]` scores, n UPOS tags, and n gold heads, in which 0 is ROOT.

    Raises:
        ValueError: If `seed` is negative.
    """
    rng = np.random.default_rng(seed)
    all_scores, all_tags, all_heads = [], [], []
    for _ in range(sentence_count):
        tags, heads = _generate_sentence(rng)
        positions = np.arange(len(tags) + 1)
        scores = rng.gumbel(size=(len(positions), len(positions))) * 0.6
        scores[:, 1:] -= np.log(np.maximum(abs(positions[:, None] - positions[1:]), 1))
        for dependent, tag in enumerate(tags, start=1):
            scores[dependent, heads[dependent - 1]] += 2
            for head, head_tag in enumerate(["ROOT", *tags]):
                order_scores = ENGLISH_ORDER_SCORES.get((tag, head_tag), (0, 0))
                scores[dependent, head] += order_scores[dependent < head]
        all_scores.append(scores.astype(np.float32))
        all_tags.append(tags)
        all_heads.append(heads)
    return all_scores, all_tags, all_heads


def _generate_sentence(rng: np.random.Generator) -> tuple[list[str], list[int]]:
    """Return tags and heads. A clause is noun phrases and a verb, whose head is the next verb."""
    tags: list[str] = []
    heads: list[int] = []
    for _ in range(rng.integers(1, 4)):
        for _ in range(rng.integers(1, 5)):
            adjective_count, adposition_count = map(int, rng.integers(2, size=2))
            noun_position = len(tags) + adjective_count + 1
            tags += ["ADJ"] * adjective_count + ["NOUN"] + ["ADP"] * adposition_count
            heads += [noun_position] * adjective_count + [0] + [noun_position] * adposition_count
        tags.append("VERB")
        heads = [head or len(tags) for head in heads] + [0]
    return tags, heads


def main() -> None:
    """Print the attachment accuracy on a synthetic corpus without and with two constraints."""
    scores, tags, gold_heads = generate(500)
    corpus = ScoredCorpus(scores, tags=tags)
    constraints = [
        precedes_head("NOUN", 0.95, margin=0.02),
        precedes("NOUN", "ADP", 0.98, margin=0.02),
    ]
    result = constrained_decode(corpus, constraints)
    print(corpus, result, sep="\n\n", end="\n\n")
    for label, trees in (("without", decode(corpus)), ("with", result.heads)):
        is_correct = np.concatenate([heads[1:] for heads in trees]) == np.concatenate(gold_heads)
        print(f"correct heads {label} constraints: {is_correct.mean():.1%}")


if __name__ == "__main__":
    main()

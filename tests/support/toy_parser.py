"""A parser without torch, whose scores for a sentence do not depend on its batch."""

import zlib

import numpy as np

from fastparse import ScoredCorpus
from fastparse.induction import add_induced_guide
from fastparse.parsing import BaseParser, ScoredSentences


class ToyParser(BaseParser):
    def __init__(self, seed=0):
        self.seed = seed
        self.scored_blocks = []  # The sentences of each call to `compute_scores`.

    @property
    def fingerprint(self):
        return str(self.seed)

    def build_guided_parser(self, sentences, constraints):
        return add_induced_guide(self, sentences, constraints)

    def compute_scores(self, sentences, constraints, progress):
        self.scored_blocks.append(sentences)
        matrices = [
            np.random.default_rng([self.seed, zlib.crc32(str(sentence.forms).encode())])
            .normal(size=(len(sentence) + 1,) * 2)
            .astype(np.float32)
            for sentence in sentences
        ]
        label_states = np.concatenate([np.empty(0), *(matrix[0] for matrix in matrices)])
        if progress:
            progress(sum(map(len, sentences)))
        scores = ScoredCorpus(matrices, tags=[sentence.tags for sentence in sentences])
        return ScoredSentences(scores, label_states)

    def predict_labels(self, sentences, label_states, heads):
        return [f"{state:.2f}" for state in label_states]

"""Test and benchmark inputs: real arc scores from `$FASTPARSE_DATA/scores`, and random ones."""

import csv
import functools
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import fastparse

# The targets of Meng, Peng and Chang (2019).
LANGUAGES = "ur hi ta tr ar he id ko cy ca fr et fi hr bg lv la da nl".split()  # noqa: SIM905
# For the plot. See `load_matrices`.
LENGTH_WORKLOADS = ["1024x5", "512x10", "256x20", "128x40", "64x80", "32x150", "4x500"]


@dataclass(frozen=True)
class Language:
    """A scored test set, with the paper's three ratios and the accuracy to expect."""

    matrices: list[np.ndarray]  # float32
    tags: list[list[str]]
    gold: np.ndarray  # One head per word, packed.
    ratios: list[float]
    expected: dict[str, str]

    @functools.cached_property
    def corpus(self) -> fastparse.ScoredCorpus:
        return fastparse.ScoredCorpus(self.matrices, tags=self.tags)

    def build_constraints(self, margin: float = 0.01) -> list[fastparse.Constraint]:
        return [
            fastparse.precedes_head("NOUN", self.ratios[0], margin),
            fastparse.precedes("NOUN", "ADP", self.ratios[1], margin),
            fastparse.precedes("NOUN", "ADJ", self.ratios[2], margin),
        ]

    def compute_uas(self, trees: list[np.ndarray]) -> float:
        """The percentage of correct heads, without punctuation and symbols."""
        scored = ~np.isin(np.concatenate(self.tags), ["PUNCT", "SYM"])
        correct = np.concatenate([heads[1:] for heads in trees]) == self.gold
        return float(100 * correct[scored].mean())


@functools.cache
def load_language(code: str) -> Language:
    """Skips the calling test if there is no data."""
    if not (data := os.environ.get("FASTPARSE_DATA")):
        pytest.skip("FASTPARSE_DATA is not set")
    directory = Path(data) / "scores"
    with (directory / "expected.tsv").open(encoding="utf-8") as table:
        [row] = [row for row in csv.DictReader(table, delimiter="\t") if row["language"] == code]
    with np.load(directory / f"{code}.npz") as arrays:
        lengths = arrays["lengths"].astype(np.int64)
        cells = np.split(arrays["scores"], np.cumsum((lengths + 1) ** 2)[:-1])
        return Language(
            [
                flat.reshape(n + 1, n + 1).astype(np.float32)
                for flat, n in zip(cells, lengths, strict=True)
            ],
            [tags.tolist() for tags in np.split(arrays["tags"], np.cumsum(lengths)[:-1])],
            arrays["heads"],
            [float(row[f"oracle_c{number}"]) for number in (1, 2, 3)],
            row,
        )


@functools.cache
def load_matrices(name: str) -> list[np.ndarray]:
    """A language code, or "128x40" for 128 sentences of 40 words with standard normal scores."""
    if not name[0].isdigit():
        return load_language(name).matrices
    sentence_count, word_count = map(int, name.split("x"))
    shape = sentence_count, word_count + 1, word_count + 1
    return list(np.random.default_rng(0).standard_normal(shape, dtype=np.float32))

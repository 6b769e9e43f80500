"""Every feature through each interface and on difficult scores: `python -m benchmarks.interfaces`.

A cell is the case's processor time divided by that of the reference case: the same feature on one
padded float32 NumPy array of standard normal scores, for sentences of the same lengths. Words on
the command line select the features whose names contain them.
"""

import functools
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import fastparse
from benchmarks.features import FEATURES, Feature, Input
from fastparse.example import generate
from tests.support.workloads import load_language

SENTENCE_COUNT, SMALL_BATCH_SIZE, LONG_SENTENCE_LENGTH = 64, 4, 120
WORKLOAD = "interfaces"
LANGUAGES = ["fi", "he"]


@dataclass(frozen=True)
class Sample:
    """Sentences, as a matrix and a list of tags each."""

    matrices: list[np.ndarray]
    tags: list[list[str]]

    def __getitem__(self, part: slice) -> "Sample":
        return Sample(self.matrices[part], self.tags[part])

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.matrices + other.matrices, self.tags + other.tags)

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Sample":
        return replace(self, matrices=list(map(function, self.matrices)))

    def randomize_scores(self) -> "Sample":
        random = np.random.default_rng(0)
        return self.map(lambda matrix: random.standard_normal(matrix.shape, dtype=np.float32))


def mask_distances(matrix: np.ndarray) -> np.ndarray:
    """Mask every third distance with -1e9, as parser libraries do."""
    positions = np.arange(len(matrix))
    return np.where((positions[:, None] - positions) % 3 == 0, np.float32(-1e9), matrix)


SCORE_TRANSFORMS = {
    "peaked": lambda matrix: matrix * 30,
    "flat": lambda matrix: matrix / 100,
    "ties": np.sign,
    "all equal": np.zeros_like,
    "masked": mask_distances,
    "offset": lambda matrix: matrix + 1e4,
}
# The input form, and the conversion of each array.
INTERFACES: dict[str, tuple[str, Callable[[np.ndarray], Any]]] = {
    "list": ("list", np.asarray),
    "corpus": ("corpus", np.asarray),
    "matrix": ("matrix", np.asarray),
    "torch": ("padded", torch.from_numpy),
    "torch list": ("list", torch.from_numpy),
    "torch matrix": ("matrix", torch.from_numpy),
    "f16": ("padded", lambda array: array.astype(np.float16)),
    "bf16": ("padded", lambda array: torch.from_numpy(array).bfloat16()),
    "f64": ("padded", lambda array: array.astype(np.float64)),
    "transposed": ("padded", lambda array: array.swapaxes(1, 2).copy().swapaxes(1, 2)),
}
COLUMNS = [*INTERFACES, "few", "one long", *SCORE_TRANSFORMS, *LANGUAGES]


@functools.cache
def generate_sample() -> Sample:
    """Generate sentences of about 20 words."""
    tags = generate(2 * SENTENCE_COUNT, seed=8)[1]
    return make_sample(
        [first + second for first, second in zip(tags[::2], tags[1::2], strict=True)]
    )


def make_sample(tags: list[list[str]]) -> Sample:
    return Sample([np.empty((len(row) + 1,) * 2) for row in tags], tags).randomize_scores()


def build_inputs(feature: Feature, sample: Sample, form: str, convert: Any) -> list[Input]:
    """Return the arguments of the calls that together process the sample."""
    lengths = np.array([len(tags) for tags in sample.tags])
    padded = np.zeros((len(lengths), *[lengths.max() + 1] * 2), np.float32)
    for block, matrix in zip(padded, sample.matrices, strict=True):
        block[: len(matrix), : len(matrix)] = matrix
    parts = feature.expand(padded)
    if form == "padded":
        return [Input([convert(part) for part in parts], lengths, sample.tags)]
    matrices_by_part = [
        [convert(part[(i, *[slice(n + 1)] * axes)].copy()) for i, n in enumerate(lengths)]
        for part, axes in zip(parts, (2, 3), strict=False)
    ]
    if form == "matrix":
        return [
            Input(sentence_parts, None, [tags])
            for *sentence_parts, tags in zip(*matrices_by_part, sample.tags, strict=True)
        ]
    if form == "corpus":
        return [Input([fastparse.ScoredCorpus(matrices_by_part[0], tags=sample.tags)], None, None)]
    return [Input(matrices_by_part, None, sample.tags)]


def measure_seconds(
    feature: Feature, sample: Sample, form: str | None = None, convert: Any = np.asarray
) -> float:
    """The best of at least two rounds after a warm-up."""
    calls = build_inputs(feature, sample, form or feature.forms[0], convert)
    rounds: list[float] = []
    while len(rounds) < 3 or sum(rounds[1:]) < 0.015:
        start = time.process_time()
        for call in calls:
            feature.run(call)
        rounds.append(time.process_time() - start)
    return min(rounds[1:])


@threadpool_limits.wrap(1)
def measure_slowdowns(feature: Feature) -> tuple[float, dict[str, float]]:
    """Return the reference case's seconds per sentence, and the other cases' relative times."""
    sample = generate_sample()
    reference, cells = measure_seconds(feature, sample), {}
    for name, (form, convert) in INTERFACES.items():
        if form in feature.forms:
            cells[name] = measure_seconds(feature, sample, form, convert) / reference
    small_batch_seconds = sum(
        measure_seconds(feature, sample[i : i + SMALL_BATCH_SIZE])
        for i in range(0, 4 * SMALL_BATCH_SIZE, SMALL_BATCH_SIZE)
    )
    cells["few"] = small_batch_seconds / measure_seconds(feature, sample[: 4 * SMALL_BATCH_SIZE])
    if feature.can_pad_to_long_sentence:
        long_sample = make_sample([np.concatenate(sample.tags)[:LONG_SENTENCE_LENGTH].tolist()])
        cells["one long"] = measure_seconds(feature, sample + long_sample) / (
            reference + measure_seconds(feature, long_sample)
        )
    for name, transform in SCORE_TRANSFORMS.items():
        cells[name] = measure_seconds(feature, sample.map(transform)) / reference
    for code in LANGUAGES if os.environ.get("FASTPARSE_DATA") else ():
        real_sample = Sample(load_language(code).matrices, load_language(code).tags)[
            :SENTENCE_COUNT
        ]
        cells[code] = measure_seconds(feature, real_sample) / measure_seconds(
            feature, real_sample.randomize_scores()
        )
    return reference / SENTENCE_COUNT, cells


def format_table(keywords: list[str]) -> Iterator[str]:
    """Lines of Markdown."""
    yield f"| feature | µs per sentence | {' | '.join(COLUMNS)} |"
    yield "|---" * (len(COLUMNS) + 2) + "|"
    for name, feature in FEATURES.items():
        if keywords and not any(keyword in name for keyword in keywords):
            continue
        reference, cells = measure_slowdowns(feature)
        texts = [(f"{cells[c]:.1f}" if c in cells else "").rjust(len(c)) for c in COLUMNS]
        yield f"| {name:30} | {reference * 1e6:6.1f} | {' | '.join(texts)} |"


if __name__ == "__main__":
    fastparse.set_num_threads(1)
    warnings.simplefilter("ignore", fastparse.ConstraintWarning)
    for line in format_table(sys.argv[1:]):
        print(line, flush=True)

"""Validation of a command's files, before any slow work."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from fastparse.storage import compute_allowed_mode
from fastparse.treebank import Sentence, iter_conllu, read_conllu
from fastparse.treebank.paths import check_outputs
from fastparse.treebank.tag_statistics import TagStatistics

# The files that are read from a model directory or a WALS release.
DIRECTORY_INPUT_PATTERNS = "model.json", "*.safetensors", "*-metadata.json", "*.csv", "cldf/*"
SENTENCES_PER_BATCH = 100


def check_files(inputs: Iterable[str | None], outputs: Iterable[str | None] = ()) -> None:
    """Call `check_outputs`, with each input directory expanded. `None` entries are ignored."""
    inputs, outputs = ([path for path in paths if path is not None] for paths in (inputs, outputs))
    for directory in [Path(path) for path in inputs if os.path.isdir(path)]:
        for pattern in DIRECTORY_INPUT_PATTERNS:
            inputs += map(str, directory.glob(pattern))
    check_outputs(inputs, outputs)


@contextmanager
def restrict_new_files(sources: Iterable[str | None]) -> Iterator[None]:
    """Narrow the umask, so that new files are readable only by users who can read `sources`."""
    allowed_mode = compute_allowed_mode(filter(None, sources), os.getegid())
    allowed_mode |= (allowed_mode & 0o044) >> 2  # A readable directory must be searchable.
    previous_umask = os.umask(0o077)
    os.umask(previous_umask | (0o077 & ~allowed_mode))
    try:
        yield
    finally:
        os.umask(previous_umask)


def read_training_trees(path: str) -> list[Sentence]:
    """Read trees and require that most words have a tag. Training warns about the others."""
    sentences = read_conllu(path)
    TagStatistics(sentences).require_most_tags()
    return sentences


def iter_countable_trees(path: str) -> Iterator[Sentence]:
    """Yield acyclic trees to count arcs on, and finally check that their words have tags."""
    tag_statistics = TagStatistics()
    for batch in batched(iter_conllu(path), SENTENCES_PER_BATCH):
        tag_statistics.add_sentences(batch)
        for sentence in batch:
            sentence.check_acyclic()
            yield sentence
    tag_statistics.require_most_tags()
    tag_statistics.warn_about_missing_tags("no constraint that names a tag counts them")
    tag_statistics.check_placeholders()


def read_tags_and_heads(path: str) -> list[Sentence]:
    """Read trees without their other columns, which account for most of the memory."""
    trees: list[Sentence] = []
    for sentence in iter_countable_trees(path):
        # The first sentence retains its origin, which messages about the whole file use.
        trees.append(Sentence(tags=sentence.tags, heads=sentence.heads) if trees else sentence)
    return trees

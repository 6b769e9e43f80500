"""The pickled state of a `ScoredCorpus`. It refers to no fastparse class, so modules can move."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.backends import ArrayBackend
from fastparse.arrays.tags import Tag, Tags
from fastparse.arrays.types import Array, IntArray
from fastparse.corpus.chunks import Chunk

VERSION = 1

type _PickledTags = tuple[tuple[Tag, ...], NDArray[np.int32]]  # Names, and an index per word.


class PickledState(TypedDict):
    version: int
    backend: tuple[str, str]  # The module and the device of results.
    chunks: list[tuple[Array, IntArray, _PickledTags | None]]  # Scores, lengths and tags.


def encode_state(chunks: Iterable[Chunk[Array]], backend: ArrayBackend) -> PickledState:
    return {
        "version": VERSION,
        "backend": (backend.module, backend.device),
        "chunks": [(chunk.scores, chunk.lengths, _encode_tags(chunk.tags)) for chunk in chunks],
    }


def decode_state(state: PickledState) -> tuple[list[Chunk[Array]], ArrayBackend]:
    if (version := state.get("version")) != VERSION:
        raise ValueError(
            f"the version of a pickled ScoredCorpus must be {VERSION}, got {version!r}"
        )
    chunks = [
        Chunk(scores, lengths, None if tags is None else Tags(*tags))
        for scores, lengths, tags in state["chunks"]
    ]
    return chunks, ArrayBackend(*state["backend"])


def _encode_tags(tags: Tags | None) -> _PickledTags | None:
    return None if tags is None else (tags.names, tags.indices)

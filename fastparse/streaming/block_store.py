"""The files of a block: its text, its scores and its parsed output.

The file names and the array keys are a stored format. A `key` argument is `Plan.key`.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from fastparse.arrays.ragged import compute_row_splits
from fastparse.arrays.types import IntArray
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.parsing import ScoredSentences
from fastparse.streaming.blocks import Block
from fastparse.streaming.work_directory import WorkDirectory, compute_digest
from fastparse.treebank import Sentence
from fastparse.treebank.layout import CONLLU, Layout
from fastparse.treebank.sentence import Origin

MAX_CACHED_BLOCKS = 2

_flatten = chain.from_iterable


class BlockStore:
    """Saves and loads blocks. The most recent texts are cached, so a small one is never loaded."""

    def __init__(self, work_directory: WorkDirectory) -> None:
        self.work_directory = work_directory
        self._cached_texts: dict[Block, list[Sentence]] = {}

    def save_text(self, sentences: list[Sentence], block_index: int, start: int) -> Block:
        origins = [sentence.origin for sentence in sentences if sentence.origin]
        lines = _pack_strings(_flatten(origin.lines for origin in origins))
        lengths = np.array(list(map(len, sentences)))
        digest = compute_digest(lines.data)
        block = Block(block_index, digest, start, len(lengths), int(lengths.sum()))
        self.work_directory.save_arrays(
            _format_block_filename(block, digest, "text"),
            lengths=lengths,
            sizes=[len(origin.lines) for origin in origins],
            files=_pack_strings([json.dumps(list(map(_encode_source, origins)))]),
            lines=lines,
            numbers=np.fromiter(_flatten(origin.line_numbers for origin in origins), np.int64),
            words=np.fromiter(_flatten(origin.word_line_indices for origin in origins), np.int32),
            forms=_pack_strings(_flatten(sentence.forms for sentence in sentences)),
            tags=_pack_strings(_flatten(sentence.tags for sentence in sentences)),
        )
        self._cache_text(block, sentences)
        return block

    def load_text(self, block: Block) -> list[Sentence]:
        if block in self._cached_texts:
            return self._cached_texts[block]
        keys = "lengths", "sizes", "files", "lines", "numbers", "words", "forms", "tags"
        lengths, line_counts, sources, lines, line_numbers, word_line_indices, forms, tags = (
            self.work_directory.load_arrays(
                _format_block_filename(block, block.digest, "text"), *keys
            )
        )
        file_names, layouts = zip(*map(_decode_source, json.loads(sources.tobytes())), strict=True)
        origins = map(
            Origin,
            file_names,
            _split_rows(_unpack_strings(lines), line_counts),
            _split_rows(line_numbers.tolist(), line_counts),
            _split_rows(word_line_indices.tolist(), lengths),
            layouts,
        )
        form_rows, tag_rows = (
            _split_rows(_unpack_strings(column), lengths) for column in (forms, tags)
        )
        rows = zip(form_rows, tag_rows, origins, strict=True)
        sentences = [Sentence(*row[:2], origin=row[2]) for row in rows]
        self._cache_text(block, sentences)
        return sentences

    def has_scores(self, block: Block, key: str) -> bool:
        return self.work_directory.has_valid_file(_format_block_filename(block, key, "scored"))

    def save_scores(
        self, block: Block, key: str, scored: ScoredSentences, unconstrained: Sequence[Sentence]
    ) -> None:
        """`unconstrained` has the trees without constraints, or is empty."""
        tags = scored.scores.word_tags
        assert tags is not None
        self.work_directory.save_arrays(
            _format_block_filename(block, key, "scored"),
            scores=scored.scores.batch.pack_scores(),
            lengths=scored.scores.lengths,
            tags=tags.indices.astype(np.min_scalar_type(len(tags.names))),
            tag_names=_pack_strings(map(str, tags.names)),
            states=scored.label_states,
            heads=np.fromiter(_flatten(tree.heads for tree in unconstrained), np.int16),
            labels=_pack_strings(label or "" for tree in unconstrained for label in tree.labels),
        )

    def load_scores(self, block: Block, key: str) -> ScoredCorpus:
        filename = _format_block_filename(block, key, "scored")
        scores, lengths = self.work_directory.load_arrays(filename, "scores", "lengths")
        return ScoredCorpus.from_packed(scores, lengths, tags=self._load_tags(filename))

    def load_label_inputs(
        self, block: Block, key: str
    ) -> tuple[list[Sentence], np.ndarray, list[Sentence]]:
        """Return the tagged sentences, the label states and any unconstrained trees."""
        filename = _format_block_filename(block, key, "scored")
        sentences = [
            sentence if sentence.tags == tags else replace(sentence, tags=tags)
            for sentence, tags in zip(self.load_text(block), self._load_tags(filename), strict=True)
        ]
        lengths, label_states, heads, labels = self.work_directory.load_arrays(
            filename, "lengths", "states", "heads", "labels"
        )
        if not len(heads):
            return sentences, label_states, []
        head_rows = _split_rows(heads.tolist(), lengths)
        label_rows = _split_rows(_unpack_strings(labels), lengths)
        unconstrained = list(map(Sentence.with_tree, sentences, head_rows, label_rows))
        return sentences, label_states, unconstrained

    def save_output(self, block: Block, key: str, texts: Iterable[str]) -> None:
        """Save the CoNLL-U text of each parsed sentence, and remove the block's input text."""
        packed = np.frombuffer("".join(texts).encode(), np.uint8)
        self.work_directory.save_arrays(_format_block_filename(block, key, "parsed"), text=packed)
        self.work_directory.remove_file(_format_block_filename(block, block.digest, "text"))

    def pop_output(self, block: Block, key: str) -> list[str]:
        """Load and remove the texts of `save_output`."""
        filename = _format_block_filename(block, key, "parsed")
        [packed] = self.work_directory.load_arrays(filename, "text")
        self.work_directory.remove_file(filename)
        return [f"{text}\n\n" for text in str(packed.data, "utf-8").split("\n\n")[:-1]]

    def _load_tags(self, filename: str) -> list[list[str]]:
        lengths, indices, names = self.work_directory.load_arrays(
            filename, "lengths", "tags", "tag_names"
        )
        tags = np.array(_unpack_strings(names), dtype=object)[indices]
        return _split_rows(tags.tolist(), lengths)

    def _cache_text(self, block: Block, sentences: list[Sentence]) -> None:
        entries = [*self._cached_texts.items(), (block, sentences)]
        self._cached_texts = dict(entries[-MAX_CACHED_BLOCKS:])


def _format_block_filename(block: Block, key: str, extension: str) -> str:
    return f"{key}-{block.block_index}.{extension}"


def _encode_source(origin: Origin) -> str | tuple[str, str, bool]:
    """Return the file name, followed by the layout unless that is CoNLL-U's."""
    layout = origin.layout
    if layout is CONLLU:
        return origin.file
    return origin.file, " ".join(layout.names), layout.is_declared


def _decode_source(source: str | tuple[str, str, bool]) -> tuple[str, Layout]:
    if isinstance(source, str):
        return source, CONLLU
    file, names, is_declared = source
    return file, _decode_layout(names, is_declared=is_declared)


@lru_cache(maxsize=64)
def _decode_layout(names: str, *, is_declared: bool) -> Layout:
    return Layout(tuple(names.split()), is_declared=is_declared)


def _pack_strings(strings: Iterable[str]) -> NDArray[np.uint8]:
    """Encode as newline-terminated UTF-8. No line or field of CoNLL-U contains a newline."""
    return np.frombuffer("\n".join([*strings, ""]).encode(), np.uint8)


def _unpack_strings(packed: NDArray[np.uint8]) -> list[str]:
    return str(packed.data, "utf-8").split("\n")[:-1]


def _split_rows[T](values: list[T], sizes: IntArray) -> list[list[T]]:
    return [values[start:end] for start, end in pairwise(compute_row_splits(sizes).tolist())]

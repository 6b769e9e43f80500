"""The packed scores and tags of a corpus, in memory or mapped from a file."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Generic, SupportsIndex, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from fastparse import _core
from fastparse.arrays.backends import NUMPY, ArrayBackend, get_backend
from fastparse.arrays.dtypes import (
    convert_scores_like,
    copy_scores_to_device,
    copy_scores_to_host,
    widen_bfloat16,
)
from fastparse.arrays.ragged import compute_row_splits, normalize_index
from fastparse.arrays.score_batch import ScoreBatch, ScoreSource, read_packed, read_scores
from fastparse.arrays.tags import Tag, Tags
from fastparse.arrays.types import Array, ArrayInput, IntArray, Lengths, Scores, TagSequences
from fastparse.corpus.chunks import Chunk, compute_chunk_ranges, slice_tags
from fastparse.corpus.file_format import CorpusFile, write_corpus
from fastparse.corpus.pickling import PickledState, decode_state, encode_state
from fastparse.storage import PathLike

# With an unspecified dtype, mypy could not select the overloads that take a corpus.
type NumpyScores = NDArray[np.float16 | np.float32 | np.float64]

if TYPE_CHECKING:
    import torch

    ArrayType = TypeVar("ArrayType", covariant=True, default=NumpyScores | torch.Tensor)
else:
    ArrayType = TypeVar("ArrayType", covariant=True)  # Python 3.12 has no defaults.


class ScoredCorpus(ScoreSource, Generic[ArrayType]):  # noqa: UP046
    """A packed copy of the scores of many sentences, in their dtype and without padding.

    Every function that takes scores accepts a corpus, and returns a sequence with an array per
    sentence. Those arrays have the library and device of the corpus's first batch, and the type
    parameter is their type. A corpus can be pickled, and `corpus[i]` copies a sentence's scores.

    Args:
        scores: `[..., dependent, head]` scores in any form that `decode` accepts.
        lengths: `[sentence]` word counts without ROOT, for padded scores.
        tags: A sequence per sentence with a string or integer per word, or a padded
            `[sentence, word]` array. ROOT has no tag.

    Raises:
        TypeError: If `scores` are not real arrays.
        ValueError: If the shapes of `scores`, `lengths` and `tags` are inconsistent.
    """

    __module__ = "fastparse"  # Pickles store this path.

    @overload
    def __init__(
        self: "ScoredCorpus[NumpyScores]",
        scores: np.ndarray | Sequence[np.ndarray],
        lengths: Lengths = None,
        *,
        tags: TagSequences | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "ScoredCorpus[torch.Tensor]",
        scores: "torch.Tensor | Sequence[torch.Tensor]",
        lengths: Lengths = None,
        *,
        tags: TagSequences | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, scores: Scores = (), lengths: Lengths = None, *, tags: TagSequences | None = None
    ) -> None: ...
    def __init__(
        self, scores: Scores = (), lengths: Lengths = None, *, tags: TagSequences | None = None
    ) -> None:
        self._chunks: list[Chunk[Array]] = []
        self._backend: ArrayBackend = NUMPY
        self.extend(scores, lengths, tags=tags)

    @classmethod
    def from_packed(
        cls, scores: ArrayInput, lengths: Lengths, *, tags: TagSequences | None = None
    ) -> "ScoredCorpus[NumpyScores]":
        """Copy packed scores into a corpus on the host.

        Args:
            scores: A vector that concatenates the sentences' flattened `[n+1, n+1]` matrices.
            lengths: `[sentence]` word counts without ROOT.
            tags: As for the constructor.

        Returns:
            A corpus whose results are NumPy arrays.

        Raises:
            ValueError: If the size of `scores`, or `tags`, is inconsistent with `lengths`.
        """
        batch = read_packed([np.ascontiguousarray(copy_scores_to_host(scores))], lengths)
        corpus = cls()
        corpus._append_batch(batch, None if tags is None else Tags.read(tags, batch.get_lengths()))
        return cast("ScoredCorpus[NumpyScores]", corpus)

    @overload
    @staticmethod
    def load(
        path: PathLike, *, mmap: bool = True, device: None = None
    ) -> "ScoredCorpus[NumpyScores]": ...
    @overload
    @staticmethod
    def load(
        path: PathLike, *, mmap: bool = True, device: "str | int | torch.device"
    ) -> "ScoredCorpus[torch.Tensor]": ...
    @staticmethod
    def load(
        path: PathLike, *, mmap: bool = True, device: "str | int | torch.device | None" = None
    ) -> "ScoredCorpus":
        """Open a file that `save` or `write` has written.

        Args:
            path: The file. While it is mapped, it may be replaced but must not be modified.
            mmap: Whether to memory-map the file instead of copying it. The solvers then hold about
                four million scores at a time. A mapped corpus cannot be extended, and is pickled
                as a copy in memory.
            device: A torch device, such as `"cuda"`, to copy the corpus to.

        Returns:
            A corpus whose results are NumPy arrays, or torch tensors if `device` is set.

        Raises:
            OSError: If the file cannot be read.
            ValueError: If it is not a saved corpus, or is corrupt. A mapped chunk's checksum is
                verified at its first use, so that call can raise too.
        """
        mapped = MappedCorpus(CorpusFile(path))
        if mmap and device is None and len(mapped):
            return mapped
        corpus: ScoredCorpus = ScoredCorpus()
        for chunk in mapped._copy_chunks():
            scores = chunk.scores
            if device is not None:
                scores = copy_scores_to_device(copy_scores_to_host(scores), device)
            corpus._append_batch(read_packed([scores], chunk.lengths), chunk.tags)
            corpus._backend = get_backend(scores)
        return corpus

    @staticmethod
    def write(
        path: PathLike, parts: Iterable["ScoredCorpus[object]"], *, half: bool = False
    ) -> None:
        """Save the concatenation of several corpora, holding only one of them at a time.

        Args:
            path: The output file. An existing file is replaced atomically.
            parts: The corpora, which may come from a generator. Their scores are converted to the
                dtype of the first.
            half: As for `save`.

        Raises:
            OSError: If the file cannot be written.
            TypeError: If an item of `parts` is not a `ScoredCorpus`.
            ValueError: If only some parts have tags, if a part would lose precision in the dtype
                of the first, or as for `save`.
        """

        def copy_chunks(part: ScoredCorpus[object]) -> Iterator[Chunk[Array]]:
            if not isinstance(part, ScoredCorpus):
                raise TypeError(f"each part must be a ScoredCorpus, got {type(part).__name__}")
            return part._copy_chunks()

        parts = [parts] if isinstance(parts, ScoredCorpus) else parts
        write_corpus(path, chain.from_iterable(map(copy_chunks, parts)), half=half)

    def save(self, path: PathLike, *, half: bool = False) -> None:
        """Write the scores and tags to a file that `load` opens.

        Args:
            path: The output file. An existing file is replaced atomically.
            half: Whether to round float32 and float64 scores to float16. Its three significant
                digits suffice for log-probabilities, but not for scores with a large constant
                added. Masks below -65504 become `-inf`.

        Raises:
            OSError: If the file cannot be written.
            ValueError: If `half` is set and a word's best score is beyond ±65504.
        """
        self.write(path, [self], half=half)

    def extend(
        self, scores: Scores, lengths: Lengths = None, *, tags: TagSequences | None = None
    ) -> None:
        """Append a copy of a batch. If the call raises, the corpus is unchanged.

        If the batch's dtype or device differs from the corpus's, all scores are converted to
        float32, or to float64 if either has that dtype, on the corpus's device.

        Args:
            scores: As for the constructor.
            lengths: As for the constructor.
            tags: As for the constructor. Either every batch has tags or none has.

        Raises:
            TypeError: If `scores` are not real arrays.
            ValueError: If the shapes are inconsistent, or the corpus is memory-mapped.
        """
        batch = read_scores(scores, lengths)
        is_first_batch = not self._chunks
        self._append_batch(batch.native, read_word_tags(scores, batch, tags))
        if is_first_batch:
            self._backend = batch.backend

    def get_score_batch(self) -> ScoreBatch:
        """Wrap the scores for the kernels, without copying.

        Returns:
            The internal representation that fastparse's functions take.
        """
        return ScoreBatch(self.batch, self._backend, self.lengths)

    @cached_property
    def lengths(self) -> IntArray:
        """`[sentence]` word counts without ROOT, as a read-only NumPy array."""
        lengths = np.concatenate(
            [np.empty(0, np.int64), *(chunk.lengths for chunk in self._chunks)]
        )
        lengths.flags.writeable = False
        return lengths

    @property
    def tags(self) -> list[list[Tag]] | None:
        """The tags of each sentence, or None if the corpus has no tags."""
        if (tags := self.word_tags) is None:
            return None
        packed_tags = np.array(tags.names, dtype=object)[tags.indices]
        return [row.tolist() for row in np.split(packed_tags, np.cumsum(self.lengths))[:-1]]

    @cached_property
    def word_tags(self) -> Tags | None:
        """For internal use: `tags` in packed form."""
        chunk_tags = [chunk.tags for chunk in self._chunks if chunk.tags is not None]
        return Tags.join(chunk_tags) if len(chunk_tags) == len(self._chunks) else None

    @cached_property
    def batch(self) -> _core.Batch:
        """For internal use: a view of all scores."""
        return read_packed([chunk.scores for chunk in self._chunks], self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, index: SupportsIndex) -> ArrayType: ...
    @overload
    def __getitem__(self, index: slice) -> list[ArrayType]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> ArrayType | list[ArrayType]:
        """Return a copy of one sentence's `[n+1, n+1]` scores, or a list of them for a slice."""
        if isinstance(index, slice):
            return [self[sentence] for sentence in range(len(self))[index]]
        sentence = normalize_index(index, len(self))
        width = self.lengths[sentence] + 1
        matrix: ArrayType = self._backend.convert_result(
            self._copy_sentence(sentence).reshape(width, width)
        )
        return matrix

    def __iter__(self) -> Iterator[ArrayType]:
        return (self[sentence] for sentence in range(len(self)))

    def __repr__(self) -> str:
        return f"<ScoredCorpus of {len(self)} sentences, {self.lengths.sum()} words>"

    def __getstate__(self) -> PickledState:
        return encode_state(self._chunks, self._backend)

    def __setstate__(self, state: PickledState) -> None:
        self._chunks, self._backend = decode_state(state)

    def _copy_sentence(self, sentence: int) -> Array:
        scores = self.batch.slice_sentences(sentence, sentence + 1).pack_scores()
        return widen_bfloat16(scores) if isinstance(scores, np.ndarray) else scores

    def _copy_chunks(self) -> Iterator[Chunk[Array]]:
        """Yield the corpus in chunks of limited size."""
        tags = self.word_tags
        for sentence_range in compute_chunk_ranges(self.lengths) if len(self) else ():
            sentences = sentence_range.sentences
            scores = self.batch.slice_sentences(sentences.start, sentences.stop).pack_scores()
            yield Chunk(scores, self.lengths[sentences], tags and slice_tags(tags, sentence_range))

    def _append_batch(self, batch: _core.Batch, tags: Tags | None) -> None:
        if len(batch) == 0:
            return
        if self._chunks and (tags is None) != (self._chunks[0].tags is None):
            raise ValueError(
                "tags are required, because the corpus's earlier batches have tags"
                if tags is None
                else "tags must be None, because the corpus's earlier batches have none"
            )
        chunks = [*self._chunks, Chunk(batch.pack_scores(), batch.get_lengths(), tags)]
        first, last = chunks[0].scores, chunks[-1].scores
        if first.dtype != last.dtype or first.device != last.device:
            use_float64 = 8 in (first.itemsize, last.itemsize)
            chunks = [
                replace(
                    chunk, scores=convert_scores_like(chunk.scores, first, use_float64=use_float64)
                )
                for chunk in chunks
            ]
        self._chunks = chunks
        for cached_name in ("lengths", "word_tags", "batch"):
            vars(self).pop(cached_name, None)


class MappedCorpus(ScoredCorpus[NumpyScores]):
    """A corpus whose scores and tags remain in a memory-mapped file."""

    def __init__(self, file: CorpusFile) -> None:
        self.file, self._backend, self.lengths = file, NUMPY, file.lengths

    def extend(
        self, scores: Scores, lengths: Lengths = None, *, tags: TagSequences | None = None
    ) -> None:
        raise ValueError(
            "a mapped corpus cannot be extended; load it with mmap=False, or concatenate corpora"
            " into a new file with ScoredCorpus.write(path, [old, new])"
        )

    def __reduce__(self) -> tuple[type[ScoredCorpus], tuple[()], PickledState]:
        return ScoredCorpus, (), encode_state(self._copy_chunks(), NUMPY)

    @cached_property
    def batch(self) -> _core.Batch:
        chunk_indices = range(len(self.file.ranges))
        return read_packed(list(map(self.file.read_scores, chunk_indices)), self.lengths)

    @cached_property
    def word_tags(self) -> Tags | None:
        chunk_tags = list(filter(None, map(self.file.read_tags, range(len(self.file.ranges)))))
        return Tags.join(chunk_tags) if chunk_tags else None

    def _copy_sentence(self, sentence: int) -> Array:
        ranges = self.file.ranges
        chunk = bisect_right(ranges, sentence, key=lambda item: item.sentences.start) - 1
        lengths = self.lengths[ranges[chunk].sentences.start : sentence + 1]
        start, end = compute_row_splits((lengths + 1) ** 2)[-2:]
        return widen_bfloat16(self.file.read_scores(chunk)[start:end].copy())

    def _copy_chunks(self) -> Iterator[Chunk[Array]]:
        for chunk in range(len(self.file.ranges)):
            with self.file.open_chunk(chunk) as batch:
                yield Chunk(batch.pack_scores(), batch.get_lengths(), self.file.read_tags(chunk))


def read_word_tags(scores: Scores, batch: ScoreBatch, tags: TagSequences | None) -> Tags | None:
    """Validate `tags` for `batch`, which was read from `scores`. The default is a corpus's tags."""
    if tags is None:
        return scores.word_tags if isinstance(scores, ScoredCorpus) else None
    lengths = batch.get_lengths()
    width = scores.shape[-1] if hasattr(scores, "shape") else int(lengths.max(initial=0)) + 1
    return Tags.read(tags, lengths, width)

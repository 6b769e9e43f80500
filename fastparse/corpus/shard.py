"""A shard is the tagged sentences of one process. A pass reads it one chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from fastparse import _core
from fastparse.arrays.devices import Device
from fastparse.arrays.ragged import Ragged, SentenceRange
from fastparse.arrays.score_batch import ScoreBatch, read_scores
from fastparse.arrays.tags import Tag, Tags
from fastparse.arrays.types import Array, IntArray, Lengths, Scores, TagSequences
from fastparse.corpus.chunks import compute_chunk_ranges, slice_tags
from fastparse.corpus.file_format import CorpusFile
from fastparse.corpus.scored_corpus import MappedCorpus, read_word_tags
from fastparse.corpus.spill_storage import MemoryStorage, SpillFile


class Shard(ABC):
    """Validated scores and tags.

    Attributes:
        lengths: [sentence] word counts.
        ranges: The sentences and words of each chunk.
        chunk_lengths: `lengths`, split by chunk.
        tag_names: The distinct tags.
        device: The device of the scores, or None for the host.
        storage: Holds the per-word data of a solve.
    """

    def __init__(
        self,
        lengths: IntArray,
        ranges: Sequence[SentenceRange],
        tag_names: tuple[Tag, ...],
        device: Device | None,
        storage: MemoryStorage | SpillFile,
    ) -> None:
        self.lengths, self.ranges, self.tag_names = lengths, ranges, tag_names
        self.device, self.storage = device, storage
        self.chunk_lengths = [lengths[sentences] for sentences, _ in ranges]

    @abstractmethod
    def open_chunk(self, chunk: int) -> AbstractContextManager[_core.Batch]:
        """Yield the chunk's scores, as a batch with packed results."""

    @abstractmethod
    def read_tags(self, chunk: int) -> Tags: ...

    @abstractmethod
    def format_heads(self, chunk_heads: Sequence[Array]) -> object:
        """Convert packed heads to the form and array library of the caller's scores."""


def read_shard(
    scores: Scores, lengths: Lengths, tags: TagSequences | None, *, limit_chunk_size: bool
) -> Shard:
    """Validate the arguments. Without `limit_chunk_size`, scores in memory form one chunk."""
    if isinstance(scores, MappedCorpus) and lengths is None:
        file = scores.file
        if tags is not None:
            return _MappedShard(file, Tags.read(tags, file.lengths, int(file.lengths.max()) + 1))
        if file.tag_names is not None:
            return _MappedShard(file, None)
    else:
        batch = read_scores(scores, lengths)
        is_empty = tags is None and len(batch.native) == 0
        if (word_tags := read_word_tags(scores, batch, () if is_empty else tags)) is not None:
            return _MemoryShard(batch, word_tags, limit_chunk_size=limit_chunk_size)
    raise ValueError("tags are required, got None; pass tags= here or to the ScoredCorpus")


class _MemoryShard(Shard):
    def __init__(self, batch: ScoreBatch, tags: Tags, *, limit_chunk_size: bool) -> None:
        lengths, native = batch.get_lengths(), batch.native
        ranges = [SentenceRange(slice(0, len(lengths)), slice(0, len(tags.indices)))]
        if limit_chunk_size:
            ranges = compute_chunk_ranges(lengths)
        super().__init__(lengths, ranges, tags.names, batch.device, MemoryStorage())
        self._batch, self._tags, self._chunk_batches = batch, tags, [native]
        if len(ranges) > 1 or not native.is_packed:
            self._chunk_batches = [
                native.slice_sentences(sentences.start, sentences.stop) for sentences, _ in ranges
            ]

    def open_chunk(self, chunk: int) -> AbstractContextManager[_core.Batch]:
        return nullcontext(self._chunk_batches[chunk])

    def read_tags(self, chunk: int) -> Tags:
        return slice_tags(self._tags, self.ranges[chunk])

    def format_heads(self, chunk_heads: Sequence[Array]) -> object:
        heads = self._batch.native.unpack_heads(self.storage.concatenate_heads(chunk_heads))
        return self._batch.format_heads(heads)


class _MappedShard(Shard):
    """`tags` replace those of `file`, unless they are None."""

    def __init__(self, file: CorpusFile, tags: Tags | None) -> None:
        tag_names = (file.tag_names or ()) if tags is None else tags.names
        super().__init__(file.lengths, file.ranges, tag_names, None, SpillFile(file.directory))
        self._file, self._tags = file, tags

    def open_chunk(self, chunk: int) -> AbstractContextManager[_core.Batch]:
        return self._file.open_chunk(chunk)

    def read_tags(self, chunk: int) -> Tags:
        if self._tags is not None:
            return slice_tags(self._tags, self.ranges[chunk])
        tags = self._file.read_tags(chunk)
        assert tags is not None
        return tags

    def format_heads(self, chunk_heads: Sequence[Array]) -> Ragged:
        return Ragged(self.storage.concatenate_heads(chunk_heads), self.lengths, axis_count=1)

"""Splitting a text into blocks: ranges of sentences whose memory use is bounded."""

from collections.abc import Iterable, Iterator
from operator import add, gt
from typing import NamedTuple

from fastparse.treebank import Sentence

DEFAULT_BLOCK_WORDS = 50_000
MAX_CELLS_PER_WORD = 80  # Of score matrices. Typical text has about 30.
MAX_CHARACTERS_PER_WORD = 500  # Typical text has about 150, including LINE_OVERHEAD.
LINE_OVERHEAD_CHARACTERS = 50  # In characters.


class Block(NamedTuple):
    block_index: int
    digest: str  # Of its lines.
    start: int  # The index of its first sentence in the text.
    sentence_count: int
    word_count: int

    @property
    def end(self) -> int:
        return self.start + self.sentence_count


def count_words(blocks: Iterable[Block]) -> int:
    return sum(block.word_count for block in blocks)


def split_into_blocks(
    sentences: Iterable[Sentence], max_word_count: int
) -> Iterator[list[Sentence]]:
    """Yield consecutive sentences within the limits on words, score cells and characters.

    A sentence that exceeds a limit forms a block by itself.
    """
    block: list[Sentence] = []
    limits = [max_word_count * n for n in (1, MAX_CELLS_PER_WORD, MAX_CHARACTERS_PER_WORD)]
    totals = [0, 0, 0]
    for sentence in sentences:
        word_count, lines = len(sentence), sentence.origin.lines if sentence.origin else ()
        character_count = sum(map(len, lines)) + LINE_OVERHEAD_CHARACTERS * len(lines)
        sizes = [word_count, (word_count + 1) ** 2, character_count]
        totals = list(map(add, totals, sizes))
        if block and any(map(gt, totals, limits)):
            yield block
            block, totals = [], sizes
        block.append(sentence)
    if block:
        yield block

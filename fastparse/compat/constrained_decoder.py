"""Corpus-level inference for a patched library, which decodes one batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple, Unpack

import numpy as np

from fastparse.arrays.types import IntArray
from fastparse.constraints.ratios import Constraint, read_constraints, require_targets
from fastparse.corpus.offsets import Offsets
from fastparse.inference.trees import decode
from fastparse.solvers.config import SolverOptions
from fastparse.solvers.constrained import constrained_decode
from fastparse.solvers.result import Result

# The values with which Stanza and SuPar represent a missing tag.
MISSING_TAGS = {"_", "<UNK>", "<EMPTY>"}

type _SentenceKey = tuple[bytes, bool, tuple[str, ...]]


class _ScoredSentence(NamedTuple):
    scores: np.ndarray
    tags: Sequence[str]
    projective: bool

    def make_key(self) -> _SentenceKey:
        return self.scores.tobytes(), self.projective, tuple(self.tags)


class ConstrainedDecoder:
    """Collects sentences until it has offsets, and applies the offsets from then on."""

    def __init__(
        self, constraints: Constraint | Iterable[Constraint] | None, offsets: Offsets | None
    ) -> None:
        if constraints is not None and offsets is not None:
            raise ValueError("pass either constraints (to fit) or offsets (fitted), not both")
        if not isinstance(offsets, Offsets | None):
            raise TypeError(
                "offsets must be an Offsets, from a result's .offsets or from Offsets.load,"
                f" got {type(offsets).__name__}"
            )
        self.constraints = None if constraints is None else read_constraints(constraints)
        require_targets(self.constraints or ())
        self.offsets = offsets
        self._sentences: list[_ScoredSentence] = []
        # The fitted trees that decoding with the offsets does not reproduce: `Result.mixed`.
        self._mixed_trees: dict[_SentenceKey, Iterator[IntArray]] = {}

    def decode_sentences(
        self,
        matrices: list[np.ndarray],
        tags: Sequence[Sequence[str]],
        *,
        projective: bool | None = None,
        is_retry: bool = False,
    ) -> list[IntArray]:
        """Return each sentence's heads.

        Args:
            matrices: `[dependent, head]` scores.
            tags: Each sentence's UPOS tags.
            projective: None if the library has no such option.
            is_retry: Whether the library is decoding the sentences again, with edited scores.
        """
        trees: list[IntArray] = decode(
            matrices, projective=projective, offsets=self.offsets, tags=tags
        )
        if is_retry:
            return trees
        for index, (scores, sentence_tags) in enumerate(zip(matrices, tags, strict=True)):
            if self.offsets is None:
                sentence = _ScoredSentence(scores.copy(), sentence_tags, bool(projective))
                self._sentences.append(sentence)
            elif self._mixed_trees:
                key = _ScoredSentence(scores, sentence_tags, bool(projective)).make_key()
                if fitted_trees := self._mixed_trees.get(key):
                    trees[index] = next(fitted_trees).copy()
        return trees

    def fit_offsets(self, **options: Unpack[SolverOptions]) -> Result:
        if not self._sentences:
            raise RuntimeError("no sentences were collected: run the patched parser, then fit()")
        matrices, tags, projective_flags = zip(*self._sentences, strict=True)
        if all(map(MISSING_TAGS.issuperset, tags)):
            raise ValueError("constraints require UPOS tags, but the parser's input had none")
        if len(set(projective_flags)) > 1:
            raise ValueError(
                "the collected sentences must be all projective or all non-projective, got both"
            )
        if not (single_root := options.get("single_root", True)):
            raise ValueError(f"single_root must be True for a patched parser, got {single_root}")
        options.setdefault("projective", projective_flags[0])
        result = constrained_decode(list(matrices), self.constraints or (), tags=tags, **options)
        # Duplicates of a sentence may have different fitted trees, which are returned in rotation.
        mixed_trees: dict[_SentenceKey, list[IntArray]] = {
            self._sentences[index].make_key(): [] for index in result.mixed
        }
        if mixed_trees:
            for sentence, heads in zip(self._sentences, result.heads, strict=True):
                mixed_trees.get(sentence.make_key(), []).append(heads.copy())
        self._mixed_trees = {key: cycle(trees) for key, trees in mixed_trees.items()}
        self.offsets = result.offsets
        return result

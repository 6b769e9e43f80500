"""An induced model as a parser, and its model directory."""

__lazy_modules__ = ["safetensors", "safetensors.numpy"]

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import safetensors.numpy

from fastparse.arrays.ragged import Ragged
from fastparse.constraints.ratios import Constraint
from fastparse.induction.features import Weights
from fastparse.induction.guidance import add_induced_guide
from fastparse.induction.model import InducedModel
from fastparse.induction.text import MAX_TAGS
from fastparse.parsing import BaseParser, ProgressCallback, ScoredSentences
from fastparse.parsing.model_format import INDUCED_KIND, check_names, open_model, write_model
from fastparse.storage import PathLike
from fastparse.treebank import Sentence
from fastparse.treebank.tag_statistics import TagStatistics

MAX_WEIGHT = 1e30  # No sum of such weights overflows float32.


class InducedParser(InducedModel, BaseParser):
    """A parser that was trained without trees. Create one with `induce` or `InducedParser.load`.

    It has the `score` and `parse` of `fastparse.parsing.BaseParser`, accepts sentences of up to
    4,096 words, and predicts the labels `root`, `punct` and `dep`.

    Punctuation is attached by rule. It heads no word, unless the sentence has only punctuation.
    Paired brackets and quotes attach to the phrase between them. Any other mark attaches to the
    dependent of the shortest arc that spans it, or else to the root word. These scores assume
    projective decoding: with `projective=False` the arcs of punctuation may cross other arcs.

    Attributes:
        tags: The tag vocabulary, without punctuation.
        weights: The weights of the arc features.
        bonuses: `[dependent tag, head tag, dependent precedes head]` offsets from the rules and
            the constraints. Index 0 is ROOT, and the last index is any unknown tag.
        punctuation: The punctuation tags.
        training: The settings and the statistics of the training run.
        gap: The duality gap: an upper bound on the final objective's distance from the minimum.
    """

    @classmethod
    def from_model(cls, model: InducedModel) -> "InducedParser":
        """Wrap the result of a training run.

        Args:
            model: The parameters, which are copied.

        Returns:
            A parser with the same scores.
        """
        return cls(model.tags, model.weights, model.bonuses, model.punctuation, model.training)

    @classmethod
    def load(cls, folder: PathLike) -> "InducedParser":
        """Load a model that `save` or `fastparse induce` wrote.

        Args:
            folder: The model directory.

        Returns:
            The parser.

        Raises:
            FileNotFoundError: The directory has no `model.json`.
            ValueError: The model is neural, corrupted, or of another format version.
        """
        with open_model(folder, induced=True) as (metadata, serialized_weights):
            tags, punctuation = metadata["tags"], metadata["punctuation"]
            check_names(tags, "tags")
            check_names(punctuation, "punctuation tags")
            if not len(set(tags)) == len(tags) <= MAX_TAGS:
                raise ValueError(
                    f"a model has at most {MAX_TAGS} tags, each once, got {len(tags)} tags of which"
                    f" {len(set(tags))} are distinct"
                )
            arrays, tag_count = safetensors.numpy.load(serialized_weights), len(tags) + 2
            weights, indices = Weights.create_zeros(tag_count), arrays["places"]
            expected_shapes = {
                "single": weights.unigram.shape,
                "paired": (indices.size,),
                "bonuses": (tag_count, tag_count, 2),
            }
            if not (
                all(arrays[key].shape == shape for key, shape in expected_shapes.items())
                and all((abs(arrays[key]) < MAX_WEIGHT).all() for key in expected_shapes)
                and indices.dtype == np.uint32
                and indices.max(initial=0) < weights.paired.size
            ):
                raise ValueError(
                    f"the metadata does not fit the weights: expected the shapes {expected_shapes},"
                    f" magnitudes below {MAX_WEIGHT:g} and uint32 indices in range"
                )
            weights.unigram[:] = arrays["single"]
            weights.paired.put(indices, arrays["paired"])
            return cls(tags, weights, arrays["bonuses"], punctuation, metadata["training"])

    def save(self, folder: PathLike) -> None:
        """Write the model, and atomically replace any model in the directory.

        Args:
            folder: The model directory. It is created if it does not exist.

        Raises:
            OSError: The directory cannot be written.
        """
        entries = {"kind": INDUCED_KIND, "tags": self.tags, "punctuation": self.punctuation}
        write_model(folder, {**entries, "training": self.training}, self._serialize_weights())

    @property
    def known_tags(self) -> list[str]:
        return [*self.tags, *self.punctuation]

    def validate_text(self, tag_statistics: TagStatistics) -> None:
        tag_statistics.check_tags(self.known_tags)

    def build_guided_parser(
        self, sentences: Iterable[Sentence], constraints: Sequence[Constraint]
    ) -> BaseParser:
        return add_induced_guide(self, sentences, constraints)

    def compute_scores(
        self,
        sentences: Sequence[Sentence],
        constraints: Sequence[Constraint],
        progress: ProgressCallback,
    ) -> ScoredSentences:
        return ScoredSentences(self.score_arcs(sentences, progress), np.empty(0, np.float16))

    def predict_labels(
        self, sentences: Sequence[Sentence], label_states: np.ndarray, heads: Ragged
    ) -> list[str]:
        tags = chain.from_iterable(["", *sentence.tags] for sentence in sentences)
        return [
            "root" if head == 0 else "punct" if tag in self.punctuation else "dep"
            for tag, head in zip(tags, heads.values.tolist(), strict=True)
        ]

"""The neural implementation of `BaseParser`."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastparse.arrays.ragged import Ragged, compute_row_splits
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint, read_constraints
from fastparse.corpus.scored_corpus import ScoredCorpus
from fastparse.induction import add_induced_guide
from fastparse.nn.batching import (
    CPU_BATCH_CELL_COUNT,
    GPU_BATCH_CELL_COUNT,
    BatchIndices,
    build_batches,
)
from fastparse.nn.fine_tuning import fine_tune_network
from fastparse.nn.hints import Hints, extract_hints
from fastparse.nn.inputs import (
    DeviceLike,
    VectorsLike,
    check_vector_coverage,
    load_vectors,
    resolve_device,
)
from fastparse.nn.network import Network
from fastparse.nn.new_labels import learn_new_labels, map_to_known_labels
from fastparse.nn.serialization import EMBEDDED_MODEL_DIRECTORY, load_model, save_model
from fastparse.nn.settings import Settings
from fastparse.nn.tagging import fill_missing_tags
from fastparse.nn.threads import map_batches, use_single_thread
from fastparse.nn.training_data import read_examples
from fastparse.parsing import BaseParser, Constraints, ProgressCallback, ScoredSentences, Sentences
from fastparse.storage import PathLike
from fastparse.treebank import Sentence
from fastparse.treebank.tag_statistics import TagStatistics
from fastparse.typology import universal_prior

LABEL_BATCH_ARC_COUNT = 1024
# Multiplies Constraint.strength when the encoder also receives the ratios as input. A larger factor
# counts them twice, and is less accurate on development sets.
HINTED_STRENGTH_FACTOR = 0.125


class Parser(BaseParser):
    """A Transformer with biaffine scorers. Create one with `Parser.load` or `fastparse.nn.train`.

    A call needs 4 bytes per score-matrix cell, twice that at its peak, and `parse` with the
    embedded model 128 more bytes per word. The last digits of a score depend on the other sentences
    in its batch and on the device, but not on the thread count.

    Args:
        network: The trained network.
        vectors: The `.vec` file of the language to parse, for a model trained with word vectors.
        training: The record of how the model was trained.

    Attributes:
        network: The `torch.nn.Module`.
        vectors: The indexed word vectors, or None.
        training: The `training` entry of `model.json`.

    Raises:
        ValueError: `vectors` is missing, unexpected, malformed or of the wrong size.
    """

    def __init__(
        self,
        network: Network,
        vectors: VectorsLike = None,
        training: Mapping[str, object] | None = None,
    ) -> None:
        self.network = network
        self.training: dict[str, Any] = dict(training or {})
        vector_size = 0 if network.encoder.pretrained else network.encoder.vector_size
        if not vector_size and vectors is not None:
            raise ValueError(
                f"this model reads {self._input_description} only, so it does not accept word"
                " vectors"
            )
        self.vectors = load_vectors(vectors)
        if vector_size and (self.vectors is None or self.vectors.size != vector_size):
            actual = self.vectors and f"{self.vectors.path} has size {self.vectors.size}"
            raise ValueError(
                f"this model needs word vectors of size {vector_size} for the text's language,"
                f" but {actual or 'none were passed'}"
            )

    @classmethod
    def load(
        cls, folder: PathLike | None = None, device: DeviceLike = None, vectors: VectorsLike = None
    ) -> "Parser":
        """Load a model. Nothing is unpickled, so no code from the model runs.

        Args:
            folder: A model directory. The default is the embedded model, which reads only tags and
                is meant for languages without a treebank.
            device: A torch device. The default is a GPU if one is available.
            vectors: For a model trained with word vectors: the uncompressed fastText `.vec` file of
                the language to parse, aligned with that of the training language. A word is looked
                up as written, then in lower case, both in NFC, and a missing word gets zeros.
                Vectors are read on demand, so the file must remain available.

        Returns:
            The parser.

        Raises:
            FileNotFoundError: `folder` is not a model directory, or `vectors` does not exist.
            ValueError: The model is corrupted, induced or of another format version; `device` is
                unavailable; or `vectors` is missing, unexpected, malformed or of the wrong size.
        """
        network, training = load_model(EMBEDDED_MODEL_DIRECTORY if folder is None else folder)
        return cls(network.to(resolve_device(device)), vectors, training)

    def save(self, folder: PathLike) -> None:
        """Write the model, without word vectors or a pretrained encoder's weights.

        Args:
            folder: The model directory, created if necessary. A model in it is replaced atomically.

        Raises:
            OSError: The directory cannot be written.
        """
        save_model(folder, self.network, self.training)

    @property
    def prior(self) -> Prior | None:
        """The default `prior`: `universal_prior(1, 0, 0.5)` for a model with hints, else None."""
        return universal_prior(1, 0, 0.5) if self.network.encoder.hint_pairs else None

    @property
    def induces(self) -> bool:
        """The default `induce`: true for a model that takes hints and has not been fine-tuned."""
        return bool(self.network.encoder.hint_pairs) and not self.training.get("adapted")

    @property
    def can_tag(self) -> bool:
        return self.network.encoder.pretrained is not None

    @property
    def fingerprint(self) -> str:
        network, encoder = self.network, self.network.encoder
        configuration = (
            network.architecture,
            network.labels,
            encoder.tag_indices,
            encoder.hint_pairs,
            network.device.type,
        )
        environment = self.vectors and self.vectors.checksum, torch.__version__
        digest = hashlib.sha256(repr((configuration, environment)).encode())
        for weights in network.state_dict().values():
            digest.update(weights.float().cpu().numpy().tobytes())
        return digest.hexdigest()

    @property
    def known_tags(self) -> list[str]:
        return [*self.network.encoder.tag_indices, *["_"] * self.can_tag]

    def adapted(self, sample: Sentences, constraints: Constraints = ()) -> "Parser":
        """Fine-tune a copy of the parser on a few trees.

        This takes 24 to 300 steps of 12 sentences, at a lower learning rate for fewer than 1,000
        arcs, and is deterministic. Labels of the sample that the model lacks, such as `clf` or
        `nmod:poss`, are added to the copy.

        Args:
            sample: Complete or partial trees in the language to parse.
            constraints: Those that the copy will parse with. They provide the hints.

        Returns:
            The fine-tuned copy, which can be saved. This parser is unchanged.

        Raises:
            TypeError: As for `score`.
            ValueError: No word has a head, a tree has a cycle, or as for `score`.

        Warns:
            UserWarning: A label cannot be learned, because it occurs only on root words or on words
                without a head.
        """
        learning_rate = self.training.get("recipe", {}).get("learning_rate", Settings.learning_rate)
        prepared = self.prepare_sentences(sample)
        with self.predict_missing_tags(prepared) as tagged, use_single_thread():
            examples = read_examples(tagged, Settings(), "sample")
            hints = self._extract_hints(constraints)
            trees = map_to_known_labels(self.substitute_tags(examples), self.network.labels)
            network = fine_tune_network(self.network, trees, self.vectors, hints, learning_rate)
            learn_new_labels(network, tagged, self.vectors, hints)
        return Parser(network, self.vectors, self.training | {"ended": False, "adapted": True})

    def __repr__(self) -> str:
        parameter_count = sum(weights.numel() for weights in self.network.parameters())
        inputs = "tags and word vectors" if self.vectors else self._input_description
        return f"<Parser of {inputs}, {parameter_count:,} parameters, on {self.network.device}>"

    def uses_hints(self, constraints: Sequence[Constraint]) -> bool:
        return bool(np.isfinite(self._extract_hints(constraints)).any())

    def reweight_constraints(self, constraints: Sequence[Constraint]) -> Sequence[Constraint]:
        if not self.network.encoder.hint_pairs:
            return constraints
        return [
            replace(constraint, strength=constraint.strength * HINTED_STRENGTH_FACTOR)
            if constraint.sampling
            else constraint
            for constraint in constraints
        ]

    def validate_text(self, tag_statistics: TagStatistics) -> None:
        if self.can_tag:
            tag_statistics.require_forms()
        tag_statistics.check_tags(self.known_tags)
        check_vector_coverage(tag_statistics, self.vectors)

    @contextmanager
    def predict_missing_tags(self, sentences: list[Sentence]) -> Iterator[list[Sentence]]:
        if (pretrained := self.network.encoder.pretrained) is None:
            yield sentences
            return
        try:
            yield fill_missing_tags(self.network, sentences)
        finally:
            pretrained.clear_cache()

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
        network, hints = self.network.eval(), self._extract_hints(constraints)
        if network.encoder.pretrained:
            network.encoder.pretrained.fill_cache(sentences, network.device)
        lengths = np.array(list(map(len, sentences)), dtype=np.int64)
        position_splits = compute_row_splits(lengths + 1)
        cell_splits = compute_row_splits((lengths + 1) ** 2)
        packed_scores = np.empty(cell_splits[-1], dtype=np.float32)
        label_size = network.architecture.label_size
        label_states = np.empty((position_splits[-1], 2, label_size), dtype=np.float16)

        def score_batch(indices: BatchIndices) -> None:
            states, scores = network([sentences[index] for index in indices], self.vectors, hints)
            batch_states = network.compute_label_states(states).half().cpu().numpy()
            batch_scores = scores.cpu().numpy()
            for row, index in enumerate(indices.tolist()):
                size = len(sentences[index]) + 1
                cells = packed_scores[cell_splits[index] : cell_splits[index + 1]]
                cells.reshape(size, size)[:] = batch_scores[row, :size, :size]
                start = position_splits[index]
                label_states[start : start + size] = batch_states[row, :size]

        def report_progress(indices: BatchIndices) -> None:
            if progress is not None:
                progress(int(lengths[indices].sum()))

        is_cpu = network.device.type == "cpu"
        max_cell_count = CPU_BATCH_CELL_COUNT if is_cpu else GPU_BATCH_CELL_COUNT
        batches = build_batches(lengths.tolist(), max_cell_count)
        map_batches(score_batch, batches, network.device, report_progress)
        tags = [sentence.tags for sentence in sentences]
        corpus = ScoredCorpus.from_packed(packed_scores, lengths, tags=tags)
        return ScoredSentences(corpus, label_states)

    def predict_labels(
        self, sentences: Sequence[Sentence], label_states: np.ndarray, heads: Ragged
    ) -> Sequence[str | None]:
        network, states = self.network, torch.from_numpy(label_states)
        dependent_indices = np.flatnonzero(heads.values > 0)
        sentence_starts = np.repeat(heads.row_splits[:-1], np.diff(heads.row_splits))
        head_indices = (sentence_starts + heads.values)[dependent_indices]
        arcs = torch.from_numpy(np.stack([dependent_indices, head_indices]))  # [2, arc]

        def label_batch(batch_arcs: Tensor) -> Tensor:
            return network.score_labels(*states[batch_arcs].to(network.device).float()).argmax(-1)

        batches = torch.split(arcs, LABEL_BATCH_ARC_COUNT, 1)
        label_indices = torch.cat(map_batches(label_batch, batches, network.device)).cpu().numpy()
        labels = np.full(len(label_states), "root", dtype=object)
        labels[dependent_indices] = np.array(network.labels, dtype=object)[label_indices]
        return list(labels)

    @property
    def _input_description(self) -> str:
        pretrained = self.network.encoder.pretrained
        return f"text through {pretrained.name}" if pretrained else "tags"

    def _extract_hints(self, constraints: Constraints) -> Hints:
        return extract_hints(read_constraints(constraints), self.network.encoder.hint_pairs)

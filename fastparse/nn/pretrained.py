"""Contextual word vectors from a frozen pretrained encoder of the transformers library.

A word's vector is the mean of its subwords' states over the upper half of the layers in use. The
encoder is frozen, so the vectors of each sentence are computed once and cached for all epochs.
"""

import functools
import logging
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fastparse.arrays.types import IntArray
from fastparse.nn.batching import BatchIndices, build_batches
from fastparse.nn.threads import map_batches
from fastparse.treebank import Sentence

MAX_SUBWORDS_PER_WORD = 16
MAX_SUBWORDS_PER_WINDOW = 510  # Unless the encoder has fewer position embeddings.
MAX_BATCH_CELL_COUNT = 2**17
# Such encoders have a few outlier dimensions, which are clipped at this many standard deviations.
MAX_Z_SCORE = 4.0

type _Forms = tuple[str, ...]
type _Window = list[list[int]]
"""The subword identifiers of each of some consecutive words."""


class _Components(NamedTuple):
    # transformers is optional, so its types are not available to the type checker.
    tokenizer: Any
    model: Any


class PretrainedEncoder:
    """An encoder that is loaded on first use. Loading sets `fingerprint` and `revision`.

    Args:
        name: A repository on the Hugging Face Hub, or a directory.
        layer_count: The number of lowest layers to use.
        fingerprint: The checksum that the weights must have, if any.
        revision: The repository's commit. The default is the head of its main branch.
    """

    def __init__(
        self,
        name: str,
        layer_count: int,
        fingerprint: str | None = None,
        revision: str | None = None,
    ) -> None:
        self.name, self.layer_count = name, layer_count
        self.fingerprint, self.revision = fingerprint, revision
        self._cache: dict[_Forms, Tensor] = {}

    @property
    def size(self) -> int:
        """The size of a word's vector."""
        return int(self._components.model.config.hidden_size)

    def embed_sentences(self, sentences: Sequence[Sentence], device: torch.device) -> Tensor:
        """Return `[sentence, position, size]` normalized vectors, zero for ROOT and padding."""
        self.fill_cache(sentences, device)
        rows = [self._cache[tuple(sentence.forms)] for sentence in sentences]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return functional.pad(padded, (0, 0, 1, 0)).to(device, torch.float32)

    def fill_cache(self, sentences: Sequence[Sentence], device: torch.device) -> None:
        """Encode the uncached sentences. Several threads may then embed them concurrently."""
        keys = dict.fromkeys(tuple(sentence.forms) for sentence in sentences)
        if uncached_keys := [key for key in keys if key not in self._cache]:
            self._encode_sentences(uncached_keys, device)

    def clear_cache(self) -> None:
        self._cache.clear()

    @functools.cached_property
    def _components(self) -> _Components:
        try:
            import transformers
            from transformers.utils.hub import cached_file, extract_commit_hash
        except ImportError:
            raise ValueError(
                f"the encoder {self.name} needs transformers: in the source directory of fastparse,"
                ' run pip install ".[pretrained]"'
            ) from None
        with _suppress_output(transformers.logging):
            # With the branch "main" and no safetensors file, transformers would ask the Hub to
            # convert the weights. With a commit hash, it does not.
            config_path = cached_file(self.name, transformers.CONFIG_NAME, revision=self.revision)
            revision = extract_commit_hash(config_path, None)
            options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
            config = transformers.AutoConfig.from_pretrained(self.name, **options)
            config.num_hidden_layers = min(config.num_hidden_layers, self.layer_count)
            with torch.random.fork_rng([]):
                model = transformers.AutoModel.from_pretrained(
                    self.name, config=config, use_safetensors=True, **options
                )
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                self.name, add_prefix_space=True, **options
            )
        if None in (tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.unk_token_id):
            raise ValueError(
                f"pretrained must be a BERT-like encoder with CLS, SEP and UNK tokens,"
                f" got {self.name}"
            )
        first_embeddings = model.get_input_embeddings().weight[:64].detach().float().numpy()
        fingerprint = f"{zlib.crc32(first_embeddings.tobytes()):08x}"
        if self.fingerprint not in (None, fingerprint):
            raise ValueError(
                f"the encoder {self.name} is not the one that this model was trained on:"
                f" expected the checksum {self.fingerprint}, got {fingerprint}"
            )
        self.fingerprint, self.revision = fingerprint, revision
        return _Components(tokenizer, model.float().eval())

    def _encode_sentences(self, sentences: list[_Forms], device: torch.device) -> None:
        windows, sentence_indices = self._split_into_windows(sentences)
        window_vectors = [torch.empty(0)] * len(windows)
        self._components.model.to(device)

        def encode_batch(indices: BatchIndices) -> None:
            batch_vectors = self._encode_windows([windows[index] for index in indices], device)
            for index, vectors in zip(indices, batch_vectors, strict=True):
                window_vectors[index] = vectors

        lengths = [sum(map(len, window)) for window in windows]
        map_batches(encode_batch, build_batches(lengths, MAX_BATCH_CELL_COUNT), device)
        self._cache |= dict.fromkeys(sentences, torch.empty(0, self.size, dtype=torch.float16))
        for index, vectors in zip(sentence_indices, window_vectors, strict=True):
            self._cache[sentences[index]] = torch.cat([self._cache[sentences[index]], vectors])

    def _split_into_windows(self, sentences: list[_Forms]) -> tuple[list[_Window], list[int]]:
        """Return windows that fit the encoder, and the index of each window's sentence.

        A long sentence is split between words, into windows of similar size.
        """
        tokenizer, model = self._components
        forms = list({form for sentence in sentences for form in sentence})
        token_ids = (
            tokenizer(forms, add_special_tokens=False, verbose=False)["input_ids"] if forms else []
        )
        subwords = {
            form: ids[:MAX_SUBWORDS_PER_WORD] or [tokenizer.unk_token_id]
            for form, ids in zip(forms, token_ids, strict=True)
        }
        max_window_size = min(MAX_SUBWORDS_PER_WINDOW, model.config.max_position_embeddings - 4)
        target_size = max_window_size - MAX_SUBWORDS_PER_WORD
        windows, sentence_indices = [], []
        for sentence_index, sentence in enumerate(sentences):
            word_ends = np.cumsum([len(subwords[form]) for form in sentence])
            subword_count = word_ends[-1:]  # Empty for an empty sentence.
            window_count = -(-subword_count // target_size)
            window_indices: IntArray = (word_ends - 1) * window_count // subword_count
            for window_index in np.unique(window_indices):
                word_indices = np.flatnonzero(window_indices == window_index)
                windows.append([subwords[sentence[index]] for index in word_indices])
                sentence_indices.append(sentence_index)
        return windows, sentence_indices

    def _encode_windows(self, windows: list[_Window], device: torch.device) -> list[Tensor]:
        """Return each window's `[word, size]` float16 vectors, on the CPU."""
        tokenizer, model = self._components
        rows = [
            [
                tokenizer.cls_token_id,
                *(token_id for word in window for token_id in word),
                tokenizer.sep_token_id,
            ]
            for window in windows
        ]
        inputs = tokenizer.pad({"input_ids": rows}, return_tensors="pt", padding_side="right")
        with torch.autocast(device.type, enabled=False):
            layer_states = model(**inputs.to(device), output_hidden_states=True).hidden_states
        mean_states = torch.stack(layer_states[(len(layer_states) + 1) // 2 :]).mean(0).cpu()
        window_vectors = []
        for window, states in zip(windows, mean_states, strict=True):
            subword_counts = torch.tensor(list(map(len, window)))
            subword_states = states[1 : 1 + int(subword_counts.sum())]
            vectors = torch.segment_reduce(subword_states, "mean", lengths=subword_counts)
            for _ in range(2):  # Clipping reduces the variance, so normalize again.
                vectors = functional.layer_norm(vectors, [self.size])
                vectors = vectors.clamp(-MAX_Z_SCORE, MAX_Z_SCORE)
            window_vectors.append(vectors.half())
        return window_vectors


@contextmanager
def _suppress_output(transformers_logging: Any) -> Iterator[None]:
    """Hide the list of unused layers, and progress bars unless stderr is a terminal."""
    verbosity = transformers_logging.get_verbosity()
    has_progress_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity(logging.ERROR)
    if has_progress_bars and not sys.stderr.isatty():
        transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if has_progress_bars:
            transformers_logging.enable_progress_bar()

"""The replacements for Stanza's decoder, and the wrappers that pass tags to it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from importlib import import_module
from typing import NamedTuple, Protocol

import numpy as np

from fastparse.arrays.types import IntArray
from fastparse.compat.constrained_decoder import ConstrainedDecoder
from fastparse.compat.patch_set import PatchSet
from fastparse.compat.stanza import chuliu_edmonds_one_root
from fastparse.compat.verification import Verification, call_capturing_error


class _Vocabulary(Protocol):
    def unmap(self, ids: list[int], /) -> list[str]: ...


class _Model(Protocol):
    vocab: Mapping[str, _Vocabulary]
    args: Mapping[str, object]


class _BatchContext(NamedTuple):
    tags: list[list[str]]
    is_reversed: bool  # Whether the model reads right to left.


class _SentenceContext:
    """Stanza decodes a sentence once, and again for each repair of a repeated subject or object."""

    def __init__(self, tags: list[str], *, is_reversed: bool) -> None:
        self._tags, self._is_reversed, self._is_decoded = tags, is_reversed, False

    def decode_tree(self, decoder: ConstrainedDecoder, scores: np.ndarray) -> IntArray:
        # Constraints refer to the written word order. This permutation is self-inverse.
        step = -1 if self._is_reversed else 1
        order: IntArray = np.append(0, np.arange(1, len(scores))[::step])
        if self._is_reversed:
            scores = scores[np.ix_(order, order)]
        [heads] = decoder.decode_sentences(
            [scores], [self._tags[::step]], is_retry=self._is_decoded
        )
        self._is_decoded = True
        heads[0] = 0
        return order[heads[order]]


_current_batch: ContextVar[_BatchContext | None] = ContextVar("batch", default=None)
_current_sentence: ContextVar[_SentenceContext | None] = ContextVar("sentence", default=None)


def build_patch_set(
    verification: Verification | None, decoder: ConstrainedDecoder | None
) -> PatchSet:
    original = import_module("stanza.models.common.chuliu_edmonds").chuliu_edmonds_one_root

    @functools.wraps(original)
    def decode_tree(scores: np.ndarray) -> IntArray:
        if decoder and (sentence := _current_sentence.get()):
            return sentence.decode_tree(decoder, scores)
        heads = chuliu_edmonds_one_root(scores)
        if verification:
            library_heads = call_capturing_error(lambda: original(scores.copy()))
            verification.compare_trees(scores, heads, library_heads)
        return heads

    patch_set = PatchSet()
    patch_set.replace_function(original, decode_tree)
    if decoder:
        module = import_module("stanza.models.depparse.model")
        if not hasattr(module, "GraphParser"):
            raise ImportError("constraints and offsets require release 1.12 or later")
        decode_batch = _wrap_decode_batch(module.GraphParser.decode_graph_predictions)
        patch_set.replace_attribute(
            module.GraphParser, "decode_graph_predictions", staticmethod(decode_batch)
        )
        for model_class in (module.GraphParser, module.EnsembleGraphParser):
            patch_set.replace_attribute(model_class, "predict", _wrap_predict(model_class.predict))
    return patch_set


def _wrap_predict(predict: Callable[..., object]) -> Callable[..., object]:
    """Make `predict` store its batch's tags in `_current_batch`."""
    signature = inspect.signature(predict)

    @functools.wraps(predict)
    def wrapper(self: _Model, *args: object, **kwargs: object) -> object:
        arguments = signature.bind(self, *args, **kwargs).arguments
        rows = zip(arguments["upos"].tolist(), arguments["sentlens"], strict=True)
        tags = [self.vocab["upos"].unmap(tag_ids[1:length]) for tag_ids, length in rows]
        token = _current_batch.set(_BatchContext(tags, bool(self.args.get("reversed"))))
        try:
            return predict(self, *args, **kwargs)
        finally:
            _current_batch.reset(token)

    return wrapper


def _wrap_decode_batch(decode_batch: Callable[..., list[object]]) -> Callable[..., list[object]]:
    """Make `decode_batch` process one sentence at a time, with `_current_sentence` set."""

    @functools.wraps(decode_batch)
    def wrapper(
        vocab: object,
        size: int,
        preds: Sequence[np.ndarray],
        sentlens: Sequence[int],
        *args: object,
        **kwargs: object,
    ) -> list[object]:
        if (batch := _current_batch.get()) is None:
            raise RuntimeError("constraints require tags: parse through the model's predict()")
        parses = []
        for index, tags in enumerate(batch.tags):
            predictions = [array[index : index + 1] for array in preds]
            token = _current_sentence.set(_SentenceContext(tags, is_reversed=batch.is_reversed))
            try:
                parses += decode_batch(vocab, 1, predictions, [sentlens[index]], *args, **kwargs)
            finally:
                _current_sentence.reset(token)
        return parses

    return wrapper

"""The replacements for SuPar's tree algorithms, and the wrappers that pass tags to its decoder."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from importlib import import_module
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions.utils import lazy_property

from fastparse.arrays.conversion import to_numpy
from fastparse.arrays.types import IntArray
from fastparse.compat import supar as adapters
from fastparse.compat.constrained_decoder import ConstrainedDecoder
from fastparse.compat.patch_set import PatchSet
from fastparse.compat.verification import Verification, call_capturing_error

DISTRIBUTION_NAMES = "MatrixTree", "DependencyCRF", "Dependency2oCRF"
MODEL_NAMES = "BiaffineDependencyModel", "CRF2oDependencyModel", "VIDependencyModel"
UPOS_COLUMN = 3


class _Sentence(Protocol):
    values: Sequence[Sequence[str]]  # The CoNLL-U columns.


class _Distribution(Protocol):
    scores: Tensor | Sequence[Tensor]
    lens: Tensor
    mask: Tensor
    multiroot: bool


# The sentences of the most recent batch of SuPar's data loader.
_current_sentences: ContextVar[Sequence[_Sentence] | None] = ContextVar("sentences", default=None)


def build_patch_set(
    verification: Verification | None, decoder: ConstrainedDecoder | None
) -> PatchSet:
    models = import_module("supar.models.dep")
    if hasattr(models, "__path__"):
        raise ImportError("it is a development version, whose second-order marginals differ")
    structs, original_mst = import_module("supar.structs"), import_module("supar.structs.fn").mst

    @functools.wraps(original_mst)
    def mst(scores: Tensor, mask: Tensor, multiroot: bool = False) -> Tensor:
        heads = adapters.mst(scores, mask, multiroot)
        if verification:
            copy = scores.detach().clone()  # SuPar modifies the scores.
            library_heads = call_capturing_error(lambda: original_mst(copy, mask, multiroot))
            _compare_batch(verification, [scores], mask, heads, library_heads, multiroot=multiroot)
        return heads

    patch_set = PatchSet()
    patch_set.replace_function(original_mst, mst)
    for name in DISTRIBUTION_NAMES:
        library_class, members = getattr(structs, name), _collect_members(getattr(adapters, name))
        if verification and name == "MatrixTree":
            members["argmax"] = _make_argmax_property(
                lambda self: mst(_get_score_tensors(self)[0], self.mask, self.multiroot)
            )
        elif verification:
            members["argmax"] = _make_verified_argmax(verification, library_class, members)
        for member_name, member in members.items():
            patch_set.replace_attribute(library_class, member_name, member)
    if decoder:
        batch_class = import_module("supar.utils.transform").Batch
        patch_set.replace_attribute(batch_class, "__init__", _wrap_batch_init(batch_class.__init__))
        for name in MODEL_NAMES:
            model_class = getattr(models, name)
            patch_set.replace_attribute(
                model_class, "decode", _wrap_decode(model_class.decode, decoder)
            )
    return patch_set


def _collect_members(adapter_class: type) -> dict[str, object]:
    """Return all members but the special methods, and `mask`, which SuPar's constructor sets."""
    return {
        name: member
        for base in reversed(adapter_class.__mro__)
        for name, member in vars(base).items()
        if not name.startswith("__") and name != "mask"
    }


def _get_score_tensors(distribution: _Distribution) -> Sequence[Tensor]:
    """Return the arc scores, followed by the sibling scores if there are any."""
    scores = distribution.scores
    return [scores] if isinstance(scores, Tensor) else scores


def _make_argmax_property(compute_heads: Callable[[_Distribution], Tensor]) -> object:
    compute_heads.__name__ = "argmax"  # The attribute in which lazy_property caches the result.
    return lazy_property(compute_heads)


def _make_verified_argmax(
    verification: Verification, library_class: type, members: dict[str, object]
) -> object:
    originals = {name: inspect.getattr_static(library_class, name, None) for name in members}
    unpatched_class = type(library_class.__name__, (library_class,), originals)
    adapter_argmax = members["argmax"]
    assert isinstance(adapter_argmax, lazy_property)

    def compute_heads(self: _Distribution) -> Tensor:
        heads: Tensor = adapter_argmax.wrapped(self)
        tensors = _get_score_tensors(self)
        # SuPar decodes by differentiation.
        with torch.inference_mode(False), torch.enable_grad():
            copies = [tensor.detach().clone() for tensor in tensors]
            unpatched = unpatched_class(
                copies if copies[1:] else copies[0], self.lens.clone(), self.multiroot
            )
            library_heads = call_capturing_error(lambda: unpatched.argmax)
        _compare_batch(
            verification, tensors, self.mask, heads, library_heads, multiroot=self.multiroot
        )
        return heads

    return _make_argmax_property(compute_heads)


def _compare_batch(
    verification: Verification,
    score_tensors: Sequence[Tensor],
    mask: Tensor,
    fastparse_heads: Tensor,
    library_heads: Tensor | Exception,
    *,
    multiroot: bool,
) -> None:
    arc_scores, *sibling_scores = score_tensors
    for index, matrix in enumerate(_split_matrices(arc_scores, mask)):
        row = index, slice(len(matrix))
        verification.compare_trees(
            matrix,
            to_numpy(fastparse_heads[row]),
            library_heads if isinstance(library_heads, Exception) else to_numpy(library_heads[row]),
            single_root=not multiroot,
            gather_extra_terms=(
                functools.partial(_gather_sibling_terms, sibling_scores[0][index])
                if sibling_scores
                else None
            ),
        )


def _gather_sibling_terms(sibling_scores: Tensor, heads: IntArray) -> list[float]:
    """Return each word's score with its adjacent inner sibling, or 0 if it has none."""
    terms = []
    for word, head in enumerate(heads.tolist()[1:], 1):
        step = 1 if head > word else -1
        sibling = next((i for i in range(word + step, head, step) if heads[i] == head), None)
        terms.append(0.0 if sibling is None else sibling_scores[word, head, sibling].item())
    return terms


def _split_matrices(scores: Tensor, mask: Tensor) -> list[np.ndarray]:
    padded = to_numpy(scores.float() if scores.dtype == torch.bfloat16 else scores)
    lengths = mask.sum(1).long().tolist()
    return [matrix[: n + 1, : n + 1] for matrix, n in zip(padded, lengths, strict=True)]


def _wrap_batch_init(constructor: Callable[..., None]) -> Callable[..., None]:
    """Make the constructor of SuPar's `Batch` store its sentences in `_current_sentences`."""

    @functools.wraps(constructor)
    def wrapper(self: object, sentences: Sequence[_Sentence]) -> None:
        constructor(self, sentences)
        _current_sentences.set(sentences)

    return wrapper


def _wrap_decode(
    original: Callable[..., object], decoder: ConstrainedDecoder
) -> Callable[..., object]:
    """Replace a model's `decode`, which skips the tree decoder if the best heads form a tree."""
    signature = inspect.signature(original)

    @functools.wraps(original)
    def wrapper(self: torch.nn.Module, *args: object, **kwargs: object) -> object:
        sentences = _current_sentences.get()
        _current_sentences.set(None)
        if self.training:
            return original(self, *args, **kwargs)
        if sentences is None:
            raise RuntimeError("constraints require tags: parse through predict() or evaluate()")
        call = signature.bind(self, *args, **kwargs)
        call.apply_defaults()
        arguments = call.arguments
        if "s_sib" in arguments and arguments["proj"] and not arguments["mbr"]:
            raise ValueError(
                "constraints adjust only arc scores, so a second-order parser requires mbr=True,"
                f" got mbr={arguments['mbr']}"
            )
        mask = arguments["mask"]
        trees = decoder.decode_sentences(
            _split_matrices(arguments["s_arc"], mask),
            [sentence.values[UPOS_COLUMN] for sentence in sentences],
            projective=arguments["proj"],
        )
        heads = torch.zeros(mask.shape, dtype=torch.int64)
        for row, tree in zip(heads.numpy(), trees, strict=True):
            row[1 : len(tree)] = tree[1:]
        heads = heads.to(mask.device)
        labels = arguments["s_rel"].take_along_dim(heads[..., None, None], 2)[:, :, 0].argmax(-1)
        return heads, labels

    return wrapper

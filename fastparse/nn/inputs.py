"""Validates the `device` and `vectors` arguments of the parser and of training."""

import warnings

import torch

from fastparse.nn.vectors import WordVectors
from fastparse.storage import PathLike
from fastparse.treebank.tag_statistics import TagStatistics

type DeviceLike = str | torch.device | None
type VectorsLike = PathLike | WordVectors | None


def load_vectors(vectors: VectorsLike) -> WordVectors | None:
    return vectors if isinstance(vectors, WordVectors | None) else WordVectors(vectors)


def check_vector_coverage(tag_statistics: TagStatistics, vectors: WordVectors | None) -> None:
    """If there are `vectors`, reject a text without forms, and warn if most words have none."""
    if vectors is None:
        return
    tag_statistics.require_forms()
    form_counts = tag_statistics.form_counts
    covered_count = sum(count for form, count in form_counts.items() if form in vectors)
    if 2 * covered_count < form_counts.total():
        warnings.warn(
            f"{vectors.path} has only {covered_count} of the text's {form_counts.total()} words;"
            " is it for this language?",
            stacklevel=2,
        )


def resolve_device(device: DeviceLike) -> torch.device:
    """Return a usable device. The default is a GPU if one is available."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        message = str(error).splitlines()[0]
        raise ValueError(f"cannot use the device {str(device)!r}: {message}") from None

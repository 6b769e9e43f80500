"""Drop-in replacements for other libraries' tree algorithms, and patches that install them.

Each adapter has the signature, axis order, sentinel values and result types of the function or
class that it replaces, and works without that library. Ties may be broken differently. An adapter
never modifies its input, and raises `ValueError` for invalid scores, as `fastparse.decode` does.

The `supar` and `torch_struct` modules import torch, so they are loaded on first use.
"""

__lazy_modules__ = ["fastparse.compat.supar", "fastparse.compat.torch_struct"]

import fastparse.compat.supar
import fastparse.compat.torch_struct  # noqa: F401
from fastparse.compat import allennlp, stanza, ufal
from fastparse.compat.patching import Patch, UnknownVersionError, patch, unpatch
from fastparse.compat.verification import Difference, DifferenceWarning, Verification

__all__ = [
    "Difference",
    "DifferenceWarning",
    "Patch",
    "UnknownVersionError",
    "Verification",
    "allennlp",
    "patch",
    "stanza",
    "ufal",
    "unpatch",
]

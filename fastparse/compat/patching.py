"""Patches for installed parsers. Importing this module imports neither torch nor a parser."""

import re
import threading
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Self, Unpack

from fastparse.arrays.tags import ConstraintWarning
from fastparse.compat.constrained_decoder import ConstrainedDecoder
from fastparse.compat.patch_set import PatchSet
from fastparse.compat.verification import Verification
from fastparse.constraints.ratios import Constraint
from fastparse.corpus.offsets import Offsets
from fastparse.solvers.config import SolverOptions
from fastparse.solvers.result import Result

# The first and last supported release. A prefix includes every release that starts with it.
SUPPORTED_VERSIONS = {"stanza": ((1, 10), (1, 15)), "supar": ((1, 1, 4), (1, 1, 4))}

_lock = threading.RLock()
# By library, oldest first. Only the last patch of a stack is applied.
_patch_stacks: dict[str, list["Patch"]] = {library: [] for library in SUPPORTED_VERSIONS}


class UnknownVersionError(RuntimeError):
    """`patch` does not support the installed version of the library."""


class Patch:
    """The handle that `patch` returns. As a context manager, it calls `undo` on exit.

    Leaving the `with` block with constraints that were never fitted issues a `ConstraintWarning`.
    Only `patch` constructs instances.

    Args:
        library: The name of the library to patch.
        verification: The object that records comparisons, or `None`.
        decoder: The decoder that fits and applies offsets, or `None`.

    Attributes:
        library: `"stanza"` or `"supar"`.
        verification: The comparisons so far if `verify` was true, else `None`.
    """

    def __init__(
        self, library: str, verification: Verification | None, decoder: ConstrainedDecoder | None
    ) -> None:
        self.library = library
        self.verification = verification
        self._decoder = decoder
        module = import_module(f"fastparse.compat.patch_{library}")
        self._patch_set: PatchSet = module.build_patch_set(verification, decoder)

    def fit(self, **options: Unpack[SolverOptions]) -> Result:
        """Fit offsets to the sentences that the parser has decoded under this patch.

        Later parses of any text apply the offsets. On the collected sentences, the library receives
        `result.heads`, although Stanza may then reattach a repeated subject or object. A second
        call refits the same sentences.

        Args:
            **options: The options of `constrained_decode`. `projective` defaults to the parser's
                setting, and `single_root` must be true.

        Returns:
            The result of `constrained_decode`.

        Raises:
            RuntimeError: The patch has no constraints, or no sentence was collected.
            ValueError: The sentences have no UPOS tags, they mix projective and non-projective
                decoding, or an option is invalid.
        """
        if self._decoder is None or self._decoder.constraints is None:
            raise RuntimeError("this patch has no constraints to fit: pass constraints= to patch")
        return self._decoder.fit_offsets(**options)

    def undo(self) -> None:
        """Restore the library, or the previous patch. A second call has no effect."""
        with _lock:
            stack = _patch_stacks[self.library]
            if self not in stack:
                return
            is_active = self is stack[-1]
            stack.remove(self)
            if is_active:
                self._patch_set.revert()
                if stack:
                    stack[-1]._patch_set.apply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.undo()
        if error_type is None and self._decoder and self._decoder.offsets is None:
            message = "the constraints were never applied: parse, call fit(), and parse again"
            warnings.warn(message, ConstraintWarning, stacklevel=2)

    def __repr__(self) -> str:
        state = "active" if _patch_stacks[self.library][-1:] == [self] else "inactive"
        return f"<Patch of {self.library}, {state}>"


def patch(
    host: str,
    *,
    verify: bool = False,
    constraints: Constraint | Iterable[Constraint] | None = None,
    offsets: Offsets | None = None,
    check_version: bool = True,
) -> Patch:
    """Make Stanza or SuPar use fastparse's algorithms, in the whole process.

    | library | releases | replaced |
    |---|---|---|
    | `"stanza"` | 1.10 to 1.15; constraints from 1.12 | `chuliu_edmonds_one_root` |
    | `"supar"` | 1.1.4 | `mst`; the methods of `MatrixTree`, `DependencyCRF`, `Dependency2oCRF` |

    A function is replaced under every module-level name that is bound to it, in any module, but not
    in local variables. Classes are modified in place, so parsers that are already loaded are
    affected too. The patch lasts until the end of its `with` block, `Patch.undo` or `unpatch`. A
    second patch of the same library overrides the first until it is undone.

    Constraints refer to UPOS tags: those in the vocabulary of Stanza's parser, or column 4 of
    SuPar's input. With SuPar's `mbr=True`, which its second-order parser requires, the offsets
    adjust marginals. SuPar's training batches and Stanza's transition parser are unaffected.

    Args:
        host: The library, `"stanza"` or `"supar"`.
        verify: Whether to run the library's decoder too, and record the comparison of the best
            trees in `Patch.verification`. Two trees tie if their scores are equal up to the
            rounding error of their sums, in the scores' dtype. Any other difference, or an error
            in the library's decoder, issues a `DifferenceWarning`. The library always receives
            fastparse's tree. SuPar decodes only sentences whose best heads do not form a tree.
        constraints: Constraints to fit. The patch collects the scores and tags of each parsed
            sentence until `Patch.fit`, and applies the fitted offsets afterwards.
        offsets: Previously fitted offsets to apply.
        check_version: Whether to reject a release outside the table. SuPar's development version
            is always rejected.

    Returns:
        The patch, which is already applied.

    Raises:
        ValueError: `host` is unknown, or more than one of `verify`, `constraints` and `offsets` is
            set.
        TypeError: `offsets` is not an `Offsets`.
        ImportError: The library is not installed.
        UnknownVersionError: The installed release is not supported. Nothing was changed.
    """
    _check_library_name(host)
    has_decoder = constraints is not None or offsets is not None
    decoder = ConstrainedDecoder(constraints, offsets) if has_decoder else None
    if verify and decoder:
        raise ValueError(
            "verify=True compares unconstrained trees: use it without constraints or offsets"
        )
    version = str(getattr(import_module(host), "__version__", "(unknown version)"))
    if check_version:
        _check_version(host, version)
    with _lock:
        stack = _patch_stacks[host]
        if stack:
            stack[-1]._patch_set.revert()
        try:
            stack.append(Patch(host, Verification() if verify else None, decoder))
        except (ImportError, AttributeError) as error:
            raise UnknownVersionError(f"cannot patch {host} {version}: {error}") from error
        finally:
            if stack:
                stack[-1]._patch_set.apply()
        return stack[-1]


def unpatch(host: str) -> None:
    """Undo every patch of a library.

    Args:
        host: The library, `"stanza"` or `"supar"`.

    Raises:
        ValueError: `host` is unknown.
    """
    _check_library_name(host)
    with _lock:
        for applied_patch in list(_patch_stacks[host]):
            applied_patch.undo()


def _check_library_name(library: str) -> None:
    if library not in SUPPORTED_VERSIONS:
        raise ValueError(
            f"host must be {' or '.join(map(repr, SUPPORTED_VERSIONS))}, got {library!r};"
            " fastparse.compat has adapters for other libraries"
        )


def _check_version(library: str, version: str) -> None:
    first, last = SUPPORTED_VERSIONS[library]
    release = tuple(map(int, re.findall(r"\d+", version)))
    if not (first <= release and release[: len(last)] <= last):
        supported = " to ".join(".".join(map(str, bound)) for bound in sorted({first, last}))
        raise UnknownVersionError(
            f"fastparse supports {library} {supported}, got {version}. To patch it anyway, pass"
            " check_version=False, with verify=True to compare the decoders"
        )

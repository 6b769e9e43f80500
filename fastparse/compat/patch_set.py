"""Reversible replacements of another package's functions and class attributes."""

import sys
from types import ModuleType

_ABSENT = object()


class PatchSet:
    """Replacements are registered first and applied together, so a failure changes nothing."""

    def __init__(self) -> None:
        self._functions: list[tuple[object, object]] = []
        self._attributes: list[tuple[type, str, object, object]] = []

    def replace_function(self, original: object, replacement: object) -> None:
        """Register a replacement for every module-level name that is bound to `original`.

        `replacement` must be unique to this patch: `revert` rebinds all its names, including those
        in modules that were imported while the patch was applied.
        """
        self._functions.append((original, replacement))

    def replace_attribute(self, owner: type, name: str, replacement: object) -> None:
        """Register an in-place change of a class, which affects its references and subclasses."""
        self._attributes.append((owner, name, vars(owner).get(name, _ABSENT), replacement))

    def apply(self) -> None:
        for original, replacement in self._functions:
            _rebind_globals(original, replacement)
        for owner, name, _, replacement in self._attributes:
            setattr(owner, name, replacement)

    def revert(self) -> None:
        for owner, name, original, _ in self._attributes:
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        for original, replacement in self._functions:
            _rebind_globals(replacement, original)


def _rebind_globals(old_value: object, new_value: object) -> None:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            # Ordinary attribute access would load a lazy module.
            namespace = object.__getattribute__(module, "__dict__")
            names = [name for name, value in list(namespace.items()) if value is old_value]
            namespace.update(dict.fromkeys(names, new_value))

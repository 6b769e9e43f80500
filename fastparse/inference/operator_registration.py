"""Registers the torch operators as soon as torch is imported, without importing it.

`torch.export.load` looks operators up by name, before any call to fastparse could register them.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

OPERATOR_PACKAGES = "fastparse.inference.autograd", "fastparse.distribution"


def register_operators_with_torch() -> None:
    """Register the operators now if torch is imported, and otherwise at the end of its import."""
    if sys.modules.get("torch") is not None:
        _import_operator_packages()
    else:  # Other packages' finders keep their precedence over the standard one.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _TorchFinder())


def _import_operator_packages() -> None:
    for name in OPERATOR_PACKAGES:
        importlib.import_module(name)


class _TorchFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "torch" else None
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = _TorchLoader(name, spec.loader.path)
        return spec


class _TorchLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _import_operator_packages()

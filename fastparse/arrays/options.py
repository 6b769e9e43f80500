"""The options that select the set of trees over which a kernel maximizes or sums."""

from enum import IntEnum
from typing import NamedTuple


class Structure(IntEnum):
    """The values are those of csrc/core/batch.h. Exported torch programs store them."""

    NON_PROJECTIVE = 0
    PROJECTIVE = 1
    INDEPENDENT = 2  # Each word selects its head independently, so the result need not be a tree.


class TreeOptions(NamedTuple):
    structure: Structure = Structure.NON_PROJECTIVE
    single_root: bool = True

    @property
    def projective(self) -> bool:
        return self.structure == Structure.PROJECTIVE


# Indexed by structure and single_root. Constructing an instance costs as much as a short decode.
TREE_OPTIONS = tuple(
    (TreeOptions(structure, single_root=False), TreeOptions(structure, single_root=True))
    for structure in Structure
)


def resolve_tree_options(
    projective: bool | None = None, single_root: bool | None = None, tree: bool = True
) -> TreeOptions:
    """Convert the keywords of the public functions. None selects the default."""
    if projective and not tree:
        raise ValueError(
            "independent heads cannot be projective: with tree=False, projective must be False,"
            f" got {projective}"
        )
    structure = 1 if projective else 0 if tree else 2  # The values of Structure.
    return TREE_OPTIONS[structure][1 if single_root or single_root is None else 0]

"""The score adjustment that a solver has fitted, and its JSON format."""

import json
from dataclasses import dataclass, fields, replace
from typing import Literal

import numpy as np

from fastparse.arrays.tags import MAX_NAMED_TAGS, Tag, convert_tag
from fastparse.arrays.types import DoubleArray
from fastparse.storage import PathLike, check_version, read_text_file, write_atomically

FORMAT = "fastparse-offsets"
VERSION = 1
MAX_MAGNITUDE = 1e38  # The kernels add `table` and `bonuses` in float32.


@dataclass(frozen=True, eq=False)
class Offsets:
    """The adjustment that `constrained_decode` has fitted, for use in `decode(offsets=...)`.

    An arc's adjusted score is
    `scale * score + bonuses[class] - distance * log(arc length) + table[class]`, where `class` is
    (dependent tag, head tag, whether the dependent precedes its head). A tag axis has ROOT first,
    then `tags`, then one entry for all other tags. The distance term does not apply to root arcs.

    Attributes:
        tags: The t tags that the constraints and the prior use, at most 254.
        table: `[t+2, t+2, 2]` offsets that result from the multipliers. For `"pr"` with `mbr`, it
            excludes the correction that makes the trees meet hard constraints.
        bonuses: `[t+2, t+2, 2]` bonuses of the prior.
        scale: The prior's factor on the scores.
        distance: The prior's penalty per unit of log arc length.
        method: `"lr"` or `"pr"`. With `mbr`, `"pr"` adds `table` to the scores before computing
            the marginals, and `"lr"` adds it to the marginals.
        projective: The default of `decode`'s option.
        single_root: The default of `decode`'s option.
        mbr: Whether trees are decoded from arc marginals.

    Raises:
        ValueError: If a field has an invalid shape or value.
    """

    # The field names are the keys of the JSON format.
    tags: tuple[Tag, ...]
    table: DoubleArray
    bonuses: DoubleArray
    scale: float = 1.0
    distance: float = 0.0
    method: Literal["lr", "pr"] = "lr"
    projective: bool = False
    single_root: bool = True
    mbr: bool = False

    def __post_init__(self) -> None:
        if len(self.tags) > MAX_NAMED_TAGS:
            raise ValueError(f"tags must have at most {MAX_NAMED_TAGS} items, got {len(self.tags)}")
        if len(set(self.tags)) < len(self.tags):
            raise ValueError(f"tags must be distinct, got {self.tags}")
        shape = len(self.tags) + 2, len(self.tags) + 2, 2
        for name, table in ("table", self.table), ("bonuses", self.bonuses):
            if table.shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {table.shape}")
            if not (is_valid := abs(table) < MAX_MAGNITUDE).all():
                raise ValueError(f"{name} must be in (-1e38, 1e38), got {table[~is_valid][0]}")
        if not 1 / MAX_MAGNITUDE < self.scale < MAX_MAGNITUDE:
            raise ValueError(f"scale must be in (1e-38, 1e38), got {self.scale}")
        if not abs(self.distance) < MAX_MAGNITUDE / 10:
            raise ValueError(f"distance must be in (-1e37, 1e37), got {self.distance}")
        if self.method not in ("lr", "pr"):
            raise ValueError(f"method must be 'lr' or 'pr', got {self.method!r}")
        for name in ("projective", "single_root", "mbr"):
            if type(flag := getattr(self, name)) is not bool:
                raise ValueError(f"{name} must be true or false, got {flag!r}")

    def save(self, path: PathLike) -> None:
        """Write a JSON object with the keys `format` and `version`, and one key per attribute.

        Args:
            path: The output file. An existing file is replaced atomically.

        Raises:
            OSError: If the file cannot be written.
            ValueError: If `path` is a device or a pipe.
        """
        content = {field.name: getattr(self, field.name) for field in fields(self)}
        document = {"format": FORMAT, "version": VERSION, **content}
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(document, default=np.ndarray.tolist) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Offsets":
        """Read a file that `save` has written.

        Args:
            path: The JSON file.

        Returns:
            The saved offsets.

        Raises:
            OSError: If the file cannot be read.
            ValueError: If its content is invalid, or its format version is unsupported.
        """
        with read_text_file(path) as text:
            try:
                content = json.loads(text)
            except json.JSONDecodeError as error:
                raise ValueError(f"not valid JSON: {error}") from None
            if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
                raise ValueError(f'not an offsets file: expected the entry "format": "{FORMAT}"')
            check_version(content.pop("version", None), VERSION)
            if mismatched_keys := content.keys() ^ {field.name for field in fields(cls)}:
                raise ValueError(f"missing or unknown keys: {', '.join(sorted(mismatched_keys))}")
            if not isinstance(content["tags"], list):
                raise ValueError(f"tags must be a list, got {content['tags']!r}")
            try:
                tables = {key: np.array(content[key], np.float64) for key in ("table", "bonuses")}
                tags = tuple(map(convert_tag, content["tags"]))
                return cls(**{**content, **tables, "tags": tags})
            except (TypeError, OverflowError) as error:
                raise ValueError(f"a value has the wrong type ({error})") from None


def override_tree_options(
    offsets: Offsets, *, projective: bool | None, single_root: bool | None
) -> Offsets:
    """Return `offsets` with those options replaced that are not None."""
    if projective in (None, offsets.projective) and single_root in (None, offsets.single_root):
        return offsets
    return replace(
        offsets,
        projective=offsets.projective if projective is None else bool(projective),
        single_root=offsets.single_root if single_root is None else bool(single_root),
    )

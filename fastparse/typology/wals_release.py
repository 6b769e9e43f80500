"""Reads feature values from a CLDF release of WALS, the World Atlas of Language Structures."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fastparse.typology.orders import ORDERS, SIDES, Orders


class Variety(NamedTuple):
    """A language or dialect of WALS, with its values by feature identifier."""

    name: str
    features: dict[str, int]


def load_wals_release(path: Path) -> dict[str, list[Variety]]:
    """Return the varieties of each ISO 639-3 code, from a release's directory or metadata file."""
    metadata_path = _find_metadata_file(path).resolve()
    return _read_varieties(metadata_path, metadata_path.stat().st_mtime_ns)


def decode_wals_orders(features: Mapping[str, int]) -> Orders:
    return {
        name: side
        for name, order in ORDERS.items()
        for side, values in zip(SIDES, order.wals_values, strict=True)
        if features.get(order.wals_id) in values
    }


def _find_metadata_file(path: Path) -> Path:
    path.stat()  # Raises FileNotFoundError for a missing path.
    if path.is_dir():
        for prefix in ("", "cldf/", "*/", "*/cldf/"):
            if matches := sorted(path.glob(f"{prefix}*-metadata.json")):
                return matches[0]
    elif path.suffix == ".json":
        return path
    raise ValueError(
        f"{path}: not a CLDF release of WALS; extract one, and pass the directory that contains"
        " StructureDataset-metadata.json"
    )


@functools.lru_cache(maxsize=1)
def _read_varieties(metadata_path: Path, _modification_time: int) -> dict[str, list[Variety]]:
    """`_modification_time` is only part of the cache key."""
    try:
        import pycldf
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{metadata_path}: reading a WALS release requires the `wals` extra ({error});"
            ' run pip install ".[wals]" in the source directory'
        ) from None

    features_by_id: defaultdict[str, dict[str, int]] = defaultdict(dict)
    varieties_by_code = defaultdict(list)
    try:
        dataset = pycldf.Dataset.from_metadata(metadata_path)
        for row in dataset.iter_rows("ValueTable", "languageReference", "parameterReference"):
            if row["Value"] is None:
                continue
            feature, value = row["parameterReference"].strip().upper(), str(row["Value"]).strip()
            if not re.fullmatch(r"[0-9]+[A-Z] [0-9]+", f"{feature} {value}"):
                raise ValueError(f"expected a value such as 85A = 1, got {feature} = {value!r}")
            features_by_id[row["languageReference"].strip()][feature] = int(value)
        for row in dataset.iter_rows("LanguageTable", "id", "name", "iso639P3code"):
            extra_codes = row.get("ISO_codes") or []
            if isinstance(extra_codes, str):
                extra_codes = extra_codes.split()
            variety = Variety(row["name"], features_by_id.pop(row["id"], {}))
            for code in {row["iso639P3code"], *extra_codes}:
                varieties_by_code[code].append(variety)
        if features_by_id:
            raise ValueError(
                f"ValueTable refers to {min(features_by_id)!r}, which is not in LanguageTable"
            )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        message = f"{metadata_path}: not a readable CLDF release of WALS ({error})"
        raise ValueError(message) from None
    if not any(
        decode_wals_orders(variety.features)
        for varieties in varieties_by_code.values()
        for variety in varieties
    ):
        raise ValueError(f"{metadata_path}: the dataset has no WALS word-order feature")
    return dict(varieties_by_code)

"""A model directory, neural or induced: `model.json`, and the safetensors file that it names.

The weights are named after their hash and written first. Replacing `model.json` is then the single
step that switches from the old model to the new, so an interrupted save leaves one of them intact.
"""

__lazy_modules__ = ["safetensors"]

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from fastparse.storage import PathLike, check_version, read_text_file, start_transaction

FORMAT_VERSION = 1
FORMAT_NAME = "fastparse model"
METADATA_FILENAME = "model.json"
CHECKPOINT_FILENAME = "checkpoint.safetensors"  # Of a neural model's unfinished training run.
WEIGHTS_FILENAME_PATTERN = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
INDUCED_KIND = "induced"  # The "kind" entry. A neural model has none.


def write_model(directory: PathLike, entries: Mapping[str, object], weights: bytes) -> None:
    """Atomically replace the model in `directory`. `entries` are added to `model.json`."""
    directory, weights_filename = Path(directory), _compute_weights_filename(weights)
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "weights": weights_filename}
    metadata = f"{json.dumps({**header, **entries}, indent=2)}\n".encode()
    directory.mkdir(parents=True, exist_ok=True)
    with start_transaction() as transaction:
        for filename, content in ((weights_filename, weights), (METADATA_FILENAME, metadata)):
            with transaction.stage_file(directory / filename) as temporary_path:
                temporary_path.write_bytes(content)
    for path in directory.iterdir():
        if WEIGHTS_FILENAME_PATTERN.fullmatch(path.name) and path.name != weights_filename:
            path.unlink()


@contextmanager
def open_model(directory: PathLike, *, induced: bool) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yield the metadata and the serialized weights of a model of the expected kind.

    An error in building the model, inside the `with` block, becomes a ValueError with the path.
    """
    metadata = read_model_metadata(directory)
    try:
        if (kind := metadata.get("kind")) not in (None, INDUCED_KIND):
            raise ValueError(f"the model kind must be {INDUCED_KIND!r} or absent, got {kind!r}")
        if induced != (kind == INDUCED_KIND):
            loader = "fastparse.Parser" if induced else "fastparse.induction.InducedParser"
            raise ValueError(f"this model is {kind or 'neural'}; load it with {loader}.load")
        if not WEIGHTS_FILENAME_PATTERN.fullmatch(filename := metadata["weights"]):
            raise ValueError(
                f"{filename!r} is not the name of a weights file; expected weights-HASH.safetensors"
            )
        weights = (Path(directory) / filename).read_bytes()
        if _compute_weights_filename(weights) != filename:
            raise ValueError(f"{filename} is corrupted or truncated: its hash does not match")
        yield metadata, weights
        return
    except KeyError as error:
        message = f"the entry {error} is missing"
    except RuntimeError as error:
        message = f"the metadata does not fit the weights: {str(error).splitlines()[-1].strip()}"
    except (TypeError, ValueError, SafetensorError) as error:
        message = str(error)
    raise ValueError(f"{Path(directory) / METADATA_FILENAME}: {message}")


def read_model_metadata(directory: PathLike) -> dict[str, Any]:
    """Read `model.json`, and validate its format name, its version and its training record."""
    path = Path(directory) / METADATA_FILENAME
    if not path.is_file():
        reason = f"it has no {path.name}" if Path(directory).is_dir() else "no such directory"
        raise FileNotFoundError(f"{directory}: not a model directory: {reason}")
    with read_text_file(path) as text:
        metadata = json.loads(text)
        if not isinstance(metadata, dict) or metadata.get("format") != FORMAT_NAME:
            raise ValueError(
                f"the file does not describe a fastparse model: 'format' must be {FORMAT_NAME!r}"
            )
        check_version(metadata.get("version"), FORMAT_VERSION)
        training = metadata.setdefault("training", {})
        if not (isinstance(training, dict) and isinstance(training.get("recipe", {}), dict)):
            raise ValueError(
                f"'training' and its 'recipe' must be JSON objects, got {training!r:.60}"
            )
    return metadata


def check_names(names: object, description: str) -> None:
    """Require a list of strings that are valid in a CoNLL-U column, such as tags or labels."""
    if not isinstance(names, list):
        raise ValueError(f"the {description} must be a list, got {names!r:.40}")
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"[^\t\n\r\0\ud800-\udfff]+", name)):
            raise ValueError(
                f"the {description} must be non-empty UTF-8 strings without tabs, line breaks or"
                f" NUL, got {name!r:.40}"
            )


def is_induced_model(directory: PathLike | None) -> bool:
    """Whether `InducedParser` loads the model. `None` stands for the embedded neural model."""
    return directory is not None and read_model_metadata(directory).get("kind") == INDUCED_KIND


def _compute_weights_filename(weights: bytes) -> str:
    return f"weights-{hashlib.sha256(weights).hexdigest()[:16]}.safetensors"

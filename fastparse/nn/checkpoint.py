"""The checkpoint format: a training run's state as one safetensors file with a JSON header."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch

from fastparse.nn.network import Network
from fastparse.nn.weight_keys import export_weights, import_weights
from fastparse.storage import check_version, write_atomically

FORMAT_VERSION = 1
# The optional header keys for a pretrained encoder's fingerprint and revision.
ENCODER_KEYS = "pretrained_fingerprint", "pretrained_revision"

type RunIdentity = Mapping[str, object]
"""The settings and data fingerprints that identify a training run, stored as "recipe"."""


@dataclass
class TrainingState:
    completed_step_count: int = 0
    epoch_loss: float = 0.0  # Summed over the current epoch, like `epoch_word_count`.
    epoch_word_count: int = 0
    best_dev_score: float = -1.0  # UAS + LAS of the saved model.


# For each field of `TrainingState`: its key in the header's "position" object, and its type.
_STATE_KEYS = {
    "completed_step_count": ("step", int),
    "epoch_loss": ("loss", float),
    "epoch_word_count": ("words", int),
    "best_dev_score": ("best", float),
}


class CheckpointHeader(NamedTuple):
    recipe: RunIdentity
    state: TrainingState
    scaler_state: dict[str, float]  # Of `torch.GradScaler`. Empty unless the precision is float16.
    encoder_fingerprint: str | None = None
    encoder_revision: str | None = None


def save_checkpoint(
    path: Path, network: Network, optimizer: torch.optim.Optimizer, header: CheckpointHeader
) -> None:
    tensors = {f"network/{key}": tensor for key, tensor in export_weights(network).items()}
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": tensor for name, tensor in state.items()}
    document: dict[str, object] = {
        "version": FORMAT_VERSION,
        "recipe": header.recipe,
        "position": {key: getattr(header.state, field) for field, (key, _) in _STATE_KEYS.items()},
        "scaler": header.scaler_state,
    }
    if header.encoder_fingerprint is not None:
        encoder_values = header.encoder_fingerprint, header.encoder_revision
        document.update(zip(ENCODER_KEYS, encoder_values, strict=True))
    with write_atomically(path) as temporary_path:
        content = safetensors.torch.save(tensors, {"fastparse": json.dumps(document)})
        temporary_path.write_bytes(content)


def read_checkpoint_header(path: Path) -> CheckpointHeader:
    with _wrap_errors(path):
        with safetensors.safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {}).get("fastparse", "{}"))
        version = document.get("version") if isinstance(document, dict) else None
        check_version(version, FORMAT_VERSION)
        for key in ("recipe", "position", "scaler"):
            _check_entry(document, key, "an object", is_valid=isinstance(document.get(key), dict))
        position, scaler_state = document["position"], document["scaler"]
        expected = "an object with integers step and words in [0, 2**63), and floats loss and best"
        _check_entry(document, "position", expected, is_valid=_is_valid_position(position))
        has_numbers = all(isinstance(value, int | float) for value in scaler_state.values())
        _check_entry(document, "scaler", "an object of numbers", is_valid=has_numbers)
        for key in ENCODER_KEYS:
            is_optional_string = isinstance(document.get(key), str | None)
            _check_entry(document, key, "a string or null", is_valid=is_optional_string)
    state = TrainingState(**{field: position[key] for field, (key, _) in _STATE_KEYS.items()})
    return CheckpointHeader(
        document["recipe"], state, scaler_state, *map(document.get, ENCODER_KEYS)
    )


def restore_checkpoint(path: Path, network: Network, optimizer: torch.optim.Optimizer) -> None:
    """Load the tensors of a checkpoint into `network` and `optimizer`."""
    # The fused optimizer does not check the shapes of its state, and would write out of bounds.
    expected_shapes = {"network": _get_shapes(export_weights(network))}
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    for index, parameter in enumerate(parameters):
        shape = parameter.shape
        expected_shapes[str(index)] = {"step": torch.Size(), "exp_avg": shape, "exp_avg_sq": shape}
    tensors_by_prefix: defaultdict[str, dict[str, torch.Tensor]] = defaultdict(dict, network={})
    with _wrap_errors(path):
        for key, tensor in safetensors.torch.load(path.read_bytes()).items():
            if tensor.dtype != torch.float32 or not tensor.isfinite().all():
                raise ValueError(f"the tensor {key} must have finite float32 values")
            prefix, _, name = key.partition("/")
            tensors_by_prefix[prefix][name] = tensor.clone()
        for prefix, tensors in tensors_by_prefix.items():
            if _get_shapes(tensors) != expected_shapes.get(prefix):
                raise ValueError(f"the tensors {prefix}/* do not match the network's shapes")
    import_weights(network, tensors_by_prefix.pop("network"))
    optimizer_state = {int(prefix): tensors for prefix, tensors in tensors_by_prefix.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_state})


def _get_shapes(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}


def _is_valid_position(position: Mapping[str, float]) -> bool:
    if {key: type(value) for key, value in position.items()} != dict(_STATE_KEYS.values()):
        return False
    return all(0 <= position[key] < 2**63 for key in ("step", "words"))


def _check_entry(
    document: Mapping[str, object], key: str, expected: str, *, is_valid: bool
) -> None:
    if not is_valid:
        raise ValueError(
            f"its header is corrupted: {key} must be {expected}, got {document.get(key)!r:.80}"
        )


@contextmanager
def _wrap_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path}: cannot resume from it: {error}") from None

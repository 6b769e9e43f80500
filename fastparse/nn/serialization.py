"""Saves and loads a network in the directory format of `fastparse.parsing.model_format`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path

import safetensors.torch
import torch
from torch.overrides import TorchFunctionMode

from fastparse.nn.encoder import OrderFreeEncoder
from fastparse.nn.network import Network
from fastparse.nn.pretrained import PretrainedEncoder
from fastparse.nn.settings import Architecture
from fastparse.nn.weight_keys import export_weights, import_weights
from fastparse.parsing.model_format import check_names, open_model, write_model
from fastparse.storage import PathLike

EMBEDDED_MODEL_DIRECTORY = Path(__file__).with_name("embedded")
_ENCODER_KEYS = "kind", "tags", "vector_size", "hints", "pretrained"


class _SkipInitialization(TorchFunctionMode):
    """Skips `torch.nn.init`, whose random initializers import sympy on the meta device."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func in (torch.nn.init.uniform_, torch.nn.init.kaiming_uniform_):
            return kwargs["tensor"]
        return func(*args, **kwargs)


def save_model(directory: PathLike, network: Network, training: Mapping[str, object]) -> None:
    """`training` records how the model was trained. The network loads without it."""
    encoder, architecture = network.encoder, network.architecture
    metadata = {
        "architecture": {
            field.name: getattr(architecture, field.name) for field in fields(Architecture)
        },
        "encoder": {
            "kind": encoder.kind,
            "tags": list(encoder.tag_indices),
            "vector_size": encoder.vector_size,
            "hints": encoder.hint_pairs,
            "pretrained": encoder.pretrained and encoder.pretrained.fingerprint,
        },
        "labels": network.labels,
        "training": training,
    }
    if encoder.pretrained and encoder.pretrained.revision:
        metadata["pretrained_revision"] = encoder.pretrained.revision
    write_model(directory, metadata, safetensors.torch.save(export_weights(network)))


def load_model(directory: PathLike) -> tuple[Network, dict[str, object]]:
    """Return the network, on the CPU, and the record of its training."""
    with open_model(directory, induced=False) as (metadata, serialized_weights):
        entries = dict(metadata["encoder"])
        if (kind := entries["kind"]) != OrderFreeEncoder.kind:
            raise ValueError(f"the encoder kind must be {OrderFreeEncoder.kind!r}, got {kind!r}")
        if unknown_keys := [key for key in entries if key not in _ENCODER_KEYS]:
            raise ValueError(
                f"the encoder's keys must be {', '.join(_ENCODER_KEYS)}, got {unknown_keys[0]!r}"
            )
        check_names(metadata["labels"], "labels")
        check_names(entries["tags"], "tags")
        for dependent_tag, head_tag in entries["hints"]:
            check_names([dependent_tag, head_tag], "hints' tags")
        if type(vector_size := entries["vector_size"]) is not int or vector_size < 0:
            raise ValueError(f"vector_size must be a non-negative integer, got {vector_size!r}")
        architecture, pretrained = Architecture(**metadata["architecture"]), None
        if architecture.pretrained:
            if not isinstance(revision := metadata.get("pretrained_revision"), str | None):
                raise ValueError(f"pretrained_revision must be a string, got {revision!r}")
            pretrained = PretrainedEncoder(
                architecture.pretrained,
                architecture.pretrained_layers,
                entries["pretrained"],
                revision,
            )
        elif checksum := entries.get("pretrained"):
            raise ValueError(
                "the encoder's pretrained checksum must be null if the architecture names no"
                f" pretrained encoder, got {checksum!r:.40}"
            )
        # The meta device allocates nothing, so a corrupted size cannot exhaust the memory.
        with torch.device("meta"), _SkipInitialization():
            encoder = OrderFreeEncoder(
                architecture, entries["tags"], vector_size, entries["hints"], pretrained
            )
            network = Network(encoder, architecture, metadata["labels"])
        weights = safetensors.torch.load(serialized_weights)
        for key, tensor in weights.items():
            if not (tensor.is_floating_point() and tensor.isfinite().all()):
                raise ValueError(f"the weights {key} must be finite floating-point numbers")
        import_weights(network, weights, assign=True)
        return network.float().eval(), dict(metadata["training"])

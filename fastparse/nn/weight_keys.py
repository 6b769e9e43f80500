"""Translates between a network's attribute names and the weight keys in models and checkpoints."""

from collections.abc import Mapping

from torch import Tensor, nn

# The stored name of each `nn.Module` attribute. An attribute that is not listed is stored under its
# own name, so renaming one needs an entry here.
_STORED_NAMES = {
    "qkv_projection": "project",
    "output_projection": "merge",
    "tag_embeddings": "embedding",
    "hint_weights": "by_hint",
    "input_projection": "resize",
    "arc_biaffine": "arc_form",
    "label_dependent_mlp": "label_dependent",
    "label_head_mlp": "label_head",
    "label_biaffine": "label_form",
    "distance_weights": "by_distance",
}
_ATTRIBUTE_NAMES = {stored_name: name for name, stored_name in _STORED_NAMES.items()}


def export_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `network` under the stored keys."""
    return _rename_keys(network.state_dict(), _STORED_NAMES)


def import_weights(
    network: nn.Module, weights: Mapping[str, Tensor], *, assign: bool = False
) -> None:
    """Load weights that have the stored keys. `assign` is that of `load_state_dict`."""
    network.load_state_dict(_rename_keys(weights, _ATTRIBUTE_NAMES), assign=assign)


def _rename_keys(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    return {
        ".".join(names.get(name, name) for name in key.split(".")): tensor
        for key, tensor in weights.items()
    }

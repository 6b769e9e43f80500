"""The hyperparameters of a model and its training. This module does not import torch.

The field names of `Architecture` and `Settings` are JSON keys in models and checkpoints, and both
classes' reprs are hashed into `Parser.fingerprint`.
"""

import math
from dataclasses import dataclass, field, fields
from typing import NamedTuple


def _define_option[T](default: T, help: str, **limits: object) -> T:
    """`limits` are `choices` for a string, or `minimum` (default 1) and `below` for a number."""
    return field(default=default, metadata={"help": help, **limits})


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The fields of `Settings` that define a network. Their metadata has `help` and `choices`."""

    tag_size: int = _define_option(128, "size of a tag's embedding")
    width: int = _define_option(128, "hidden size of the encoder")
    layers: int = _define_option(4, "number of Transformer layers", below=257)
    heads: int = _define_option(4, "number of attention heads per layer")
    head_size: int = _define_option(32, "size of an attention head")
    feedforward: int = _define_option(256, "hidden size of a layer's feed-forward block")
    max_distance: int = _define_option(10, "relative positions are clipped at this distance")
    directed: bool = _define_option(False, "use signed distances in attention and arc scores")
    pretrained: str = _define_option(
        "", "name or directory of a frozen encoder, such as FacebookAI/xlm-roberta-base"
    )
    pretrained_layers: int = _define_option(8, "number of its lowest layers to use")
    arc_size: int = _define_option(128, "size of the arc MLP")
    label_size: int = _define_option(32, "size of the label MLP")
    dropout: float = _define_option(0.1, "dropout probability", minimum=0, below=1)
    tag_dropout: float = _define_option(
        0.05, "fraction of tags masked in training", minimum=0, below=1
    )

    @property
    def distance_count(self) -> int:
        """The number of relative positions that attention distinguishes."""
        return (1 + self.directed) * self.max_distance + 1

    def __post_init__(self) -> None:
        for option in fields(self):
            value, limits = getattr(self, option.name), option.metadata
            if "choices" in limits:
                is_valid = value in limits["choices"]
                expected = "one of " + ", ".join(limits["choices"])
            elif option.type is str:
                is_valid, expected = isinstance(value, str), "a string"
            elif option.type is bool:
                is_valid, expected = isinstance(value, bool), "a boolean"
            else:
                minimum, below = limits.get("minimum", 1), limits.get("below", math.inf)
                is_integer = option.type is int
                has_valid_type = isinstance(value, int if is_integer else int | float)
                is_valid = has_valid_type and minimum <= value < below
                expected = f"{'an integer' if is_integer else 'a number'} of at least {minimum}"
                expected += f" and below {below}" * (below < math.inf)
            if not is_valid:
                raise ValueError(f"{option.name} must be {expected}, got {value!r}")


@dataclass(frozen=True, kw_only=True)
class Settings(Architecture):
    """The hyperparameters of `train`. They are keyword-only, and default to `PRESETS["small"]`.

    Attributes:
        tag_size: The size of a tag embedding.
        width: The hidden size of the encoder.
        layers: The number of Transformer layers, at most 256.
        heads: The number of attention heads per layer.
        head_size: The size of an attention head.
        feedforward: The hidden size of each feed-forward block.
        max_distance: Attention clips relative positions at this distance.
        directed: Use signed distances in attention, and add a distance term to the arc scores.
        pretrained: The name or directory of a frozen BERT-like encoder of the transformers library.
            The model then also learns to tag. The encoder is downloaded on first use, and is not
            copied into the model directory. Only safetensors weights are loaded.
        pretrained_layers: The number of that encoder's lowest layers to use.
        arc_size: The size of the arc scorer's MLP.
        label_size: The size of the label scorer's MLP.
        dropout: The dropout probability. All words of a sentence use the same mask.
        tag_dropout: The fraction of tags replaced by the unknown tag in training.
        loss: `"head"` for a softmax over each word's heads. `"crf"` normalizes over all
            non-projective single-root trees, and sums over those that match a partial tree. Decode
            a CRF model with `tree_marginals=True` for `method="pr"`.
        epochs: The number of passes over the training set. A small treebank needs more epochs or
            smaller batches.
        batch_cells: The maximum number of padded score-matrix cells per batch. A row counts as at
            least 48 cells.
        batch_sentences: The maximum number of sentences per batch.
        learning_rate: The peak learning rate of Adam, with betas 0.9 and 0.98 and gradients clipped
            at norm 1.
        schedule: `"linear"` warms up for 5% of the steps and then decays to 0. `"constant"` does
            neither.
        weight_decay: Decoupled weight decay, on matrices only.
        reorder: The fraction, below 1, of groups of 64 sentences that each epoch reorders into
            synthetic languages with word orders from WALS. If it is positive, the model also takes
            word-order hints. It must be 0 with `pretrained`.
        function_words: Synthetic languages also drop, add and retag function words.
        subtypes: Learn labels such as `nmod:poss`, not just `nmod`.
        precision: The dtype of matrix products: `"float32"`, `"bfloat16"`, `"float16"` (with loss
            scaling) or `"auto"`. That is float32 on a CPU, bfloat16 on a GPU from Ampere on, and
            float16 on an older one. Weights, arc scores and losses are always float32.
        seed: The seed of the initial weights, the batches and dropout.

    Raises:
        ValueError: A value has the wrong type or is out of range.
    """

    loss: str = _define_option(
        "head", "a softmax over each word's heads, or a CRF over trees", choices=("head", "crf")
    )
    epochs: int = _define_option(20, "number of passes over the training set")
    batch_cells: int = _define_option(48_000, "maximum padded score-matrix cells per batch")
    batch_sentences: int = _define_option(256, "maximum sentences per batch")
    learning_rate: float = _define_option(2e-3, "Adam's peak learning rate", minimum=1e-9)
    schedule: str = _define_option(
        "linear",
        "linear warmup and decay, or a constant learning rate",
        choices=("linear", "constant"),
    )
    weight_decay: float = _define_option(0.05, "decoupled weight decay of the matrices", minimum=0)
    reorder: float = _define_option(
        0.0, "fraction of sentences reordered into synthetic languages", minimum=0, below=1
    )
    function_words: bool = _define_option(
        True, "synthetic languages also drop, add and retag function words"
    )
    subtypes: bool = _define_option(False, "learn labels such as nmod:poss, not just nmod")
    precision: str = _define_option(
        "auto",
        "dtype of the matrix products; auto is mixed precision on a GPU and float32 on a CPU",
        choices=("auto", "float32", "bfloat16", "float16"),
    )
    seed: int = _define_option(
        1, "seed of the weights, the batches and dropout", minimum=0, below=2**32
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reorder and self.pretrained:
            raise ValueError(
                f"reorder must be 0 with a pretrained encoder, which needs natural text,"
                f" got {self.reorder}"
            )


PRESETS = {
    "small": Settings(),
    "transfer": Settings(
        directed=True, reorder=0.85, dropout=0.0, tag_dropout=0.02, epochs=24, batch_cells=30_000
    ),
    "pretrained": Settings(
        directed=True,
        pretrained="FacebookAI/xlm-roberta-base",
        tag_size=64,
        layers=2,
        dropout=0.2,
        tag_dropout=0.2,
        epochs=8,
        batch_cells=30_000,
    ),
    # Table 4 of Meng, Peng and Chang (2019), who do not state the number of epochs.
    "paper": Settings(
        tag_size=50,
        width=350,
        layers=6,
        heads=8,
        head_size=64,
        feedforward=512,
        arc_size=512,
        label_size=128,
        dropout=0.2,
        tag_dropout=0.0,
        epochs=200,
        batch_cells=1_000_000,
        batch_sentences=80,
        learning_rate=1e-4,
        schedule="constant",
        weight_decay=0.0,
    ),
}
"""Named `Settings`: `small` for parsing the treebank's language, `transfer` for parsing other
languages, `pretrained` for XLM-R base, and `paper` for those of Meng, Peng and Chang (2019)."""


class Progress(NamedTuple):
    """The argument of the `progress` callback of `train`, after each step.

    Attributes:
        step: The step just completed, counting from 1.
        steps: The total number of steps.
        epoch: The current epoch, counting from 1.
        epochs: The total number of epochs.
        loss: The mean loss per word in the current epoch so far.
        epoch_ended: Whether this step was the last of its epoch.
        uas: The UAS on the development set in percent, at the end of an epoch.
        las: The LAS likewise, if the development set has labels.
        saved: Whether this epoch's model has replaced the one in the model directory.
    """

    step: int
    steps: int
    epoch: int
    epochs: int
    loss: float
    epoch_ended: bool = False
    uas: float | None = None
    las: float | None = None
    saved: bool = False

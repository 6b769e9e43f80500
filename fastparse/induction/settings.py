"""The hyperparameters of grammar induction. The defaults were tuned on development sets."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Literal, get_args

type Regularizer = Literal["w", "e", "t"]
type Mode = Literal["transfer", "joint", "direct", "combined"]

REGULARIZERS: tuple[Regularizer, ...] = get_args(Regularizer.__value__)
MODES: tuple[Mode, ...] = get_args(Mode.__value__)
DEFAULT_REGULARIZER: Regularizer = "e"
DEFAULT_MODE: Mode = "transfer"
DEFAULT_COUPLINGS = {"w": 0.003, "e": 0.03, "t": 0.03}


def check_number(
    name: str, value: float, minimum: float, maximum: float, *, is_integer: bool = False
) -> None:
    """Raise ValueError unless `value` is a number in `[minimum, maximum]`."""
    if not isinstance(value, Integral if is_integer else Real) or not minimum <= value <= maximum:
        kind = "an integer" if is_integer else "a number"
        bounds = f">= {minimum:g}" if maximum == math.inf else f"in [{minimum:g}, {maximum:g}]"
        raise ValueError(f"{name} must be {kind} {bounds}, got {value!r}")


def _define_field[T](default: T, help_text: str, minimum: float, maximum: float = math.inf) -> T:
    return field(default=default, metadata={"help": help_text, "range": (minimum, maximum)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The hyperparameters of `induce`. They are stored in the model's training record.

    Attributes:
        ridge: λ, the penalty on the squared weights, in `[1e-5, 1000]`. The default is 0.01.
        rule_weight: μ, the bonus of an arc that matches a rule, in `[0, 1000]`. The default is 0.3.
        steps: The number of Frank-Wolfe steps, in `[1, 5000]`. Doubling it halves the duality gap.
            The default is 200.
        max_words: The maximum length of a training sentence, excluding punctuation, in `[2, 40]`.
            The default is 10.
        max_sentences: The maximum number of training sentences, at least 100. A larger text is
            sampled uniformly, with a fixed seed. The default, 20,000, needs about 0.5 GB.

    Raises:
        ValueError: A value is out of range or has the wrong type.
    """

    ridge: float = _define_field(0.01, "penalty on the squared weights", 1e-5, 1e3)
    rule_weight: float = _define_field(0.3, "bonus of an arc that matches a rule", 0, 1e3)
    steps: int = _define_field(200, "number of Frank-Wolfe steps", 1, 5000)
    max_words: int = _define_field(
        10, "maximum length of a training sentence, excluding punctuation", 2, 40
    )
    max_sentences: int = _define_field(
        20_000, "maximum number of training sentences; a larger text is sampled", 100
    )

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, is_integer = getattr(self, setting.name), setting.type is int
            check_number(setting.name, value, *setting.metadata["range"], is_integer=is_integer)
            object.__setattr__(self, setting.name, int(value) if is_integer else float(value))

"""The function `induce`."""

from collections.abc import Callable, Iterable
from typing import TypedDict

from fastparse.constraints.ratios import read_constraints, require_targets
from fastparse.induction.diagnostics import (
    check_constraints,
    check_punctuation,
    check_rule_coverage,
)
from fastparse.induction.objective import Objective
from fastparse.induction.parser import InducedParser
from fastparse.induction.settings import (
    DEFAULT_COUPLINGS,
    DEFAULT_MODE,
    DEFAULT_REGULARIZER,
    MODES,
    REGULARIZERS,
    Mode,
    Regularizer,
    Settings,
    check_number,
)
from fastparse.induction.text import PUNCTUATION, TextSource, read_training_text
from fastparse.induction.training import Trainer, collect_rule_tags
from fastparse.parsing import Constraints
from fastparse.storage import PathLike
from fastparse.treebank.sentence import normalize_tag
from fastparse.typology.rules import Rules, resolve_rules

MAX_COUPLING = 1e3
ROLES = "target", "source"  # Keys of the training record.


class _BilingualOptions(TypedDict, total=False):
    """The options that apply. They are added to the training record."""

    mode: Mode
    regularizer: Regularizer
    coupling: float


def induce(
    target: TextSource,
    source: TextSource | None = None,
    *,
    regularizer: Regularizer | None = None,
    mode: Mode | None = None,
    coupling: float | None = None,
    constraints: Constraints = (),
    rules: Rules | PathLike | None = None,
    punctuation: str | Iterable[str] = PUNCTUATION,
    settings: Settings | None = None,
    progress: Callable[[], object] | None = None,
) -> InducedParser:
    """Train a parser on tagged text without trees, by Convex-MST (Grave and Elhadad, 2015).

    Only the tags are read, in one pass. Training excludes punctuation, sentences that then have
    more than `settings.max_words` words, and, with a warning, sentences with an untagged word. It
    also warns about a text with fewer than 50 training sentences of two or more words, and about
    tags that are neither universal nor in a rule.

    Args:
        target: A CoNLL-U file, or sentences as `Sentence` objects or lists of tags.
        source: Text in a second language, in the same form (Jiang, Han and Tu, 2019).
        regularizer: Penalizes the difference between the two languages' models: in their weights
            (`"w"`), in their scores for the arcs of both texts (`"e"`, the default), or in their
            trees (`"t"`, where each model also fits the other language's trees).
        mode: `"transfer"` (the default) trains the source model, freezes it and trains the target
            model. `"joint"` trains both together. Two baselines accept no regularizer: `"direct"`
            returns the source model, and `"combined"` trains one model on both texts.
        coupling: The regularizer's weight, in `[0, 1000]`. The default is 0.003 for `"w"` and 0.03
            otherwise. With 0 the models are independent. For languages with similar word order,
            try ten times the default.
        constraints: Constraints on the target's trees in training, whose effect the model retains.
            A `ConstraintWarning` names each hard constraint that the model's trees for the
            training sentences violate. To enforce it, also pass it to `parse`.
        rules: The usual dependent tags of each head tag, as a dictionary or a TOML file. The
            default is `fastparse.typology.load_rules()`, for UD. Another tag set needs other rules.
        punctuation: The tags that training excludes.
        settings: The hyperparameters. The default is `Settings()`.
        progress: Called after each Frank-Wolfe step.

    Returns:
        The parser for the target language.

    Raises:
        TypeError: A text is neither a path nor an iterable of sentences.
        ValueError: A text has fewer than 10 training sentences of two or more words, or more than
            20 million possible arcs in its distinct sentences; most of its tags are missing or do
            not match the rules; there are more than 64 tags; or an option is invalid, or is passed
            without `source`.
    """
    settings, rules = settings or Settings(), resolve_rules(rules)
    require_targets(constraints := read_constraints(constraints))
    options = _resolve_bilingual_options(regularizer, mode, coupling, has_source=source is not None)
    if options.get("mode") == "direct" and constraints:
        raise ValueError(
            "mode='direct' trains only on the source, so it accepts no constraints;"
            " pass them to `parse`"
        )
    input_tags = [punctuation] if isinstance(punctuation, str) else punctuation
    punctuation = sorted(set(map(normalize_tag, input_tags)))
    texts = []
    for role, item in zip(ROLES, [target] if source is None else [target, source], strict=False):
        texts.append(text := read_training_text(item, role, settings, punctuation))
        check_rule_coverage(text, collect_rule_tags(rules))
        check_punctuation(text, punctuation)
    trainer = Trainer(texts, rules, punctuation, settings, progress)

    match options.get("mode"):
        case None | "direct":
            models = trainer.train_models(texts[-1:], constraints=constraints)
        case "combined":
            word_counts = tuple(text.word_count for text in texts)
            objective = Objective.create_combined(settings.ridge, word_counts)
            models = trainer.train_models(texts, objective, constraints)
        case mode:
            objective = Objective.create_separate(settings.ridge, (1, 1))
            objective = objective.add_coupling(options["regularizer"], options["coupling"])
            source_model = trainer.train_models(texts[1:])[0] if mode == "transfer" else None
            models = trainer.train_models(texts, objective, constraints, source_model)
    parser = InducedParser.from_model(models[0])
    parser.training.update(options)
    for role, text in zip(ROLES, texts, strict=False):
        parser.training[role] = {
            "sentences": text.sentence_counts.total(),
            "words": text.word_count,
        }
    check_constraints(texts[0], constraints, parser)
    return parser


def _resolve_bilingual_options(
    regularizer: Regularizer | None, mode: Mode | None, coupling: float | None, *, has_source: bool
) -> _BilingualOptions:
    received = f"regularizer={regularizer!r}, mode={mode!r} and coupling={coupling!r}"
    if not has_source:
        if (regularizer, mode, coupling) != (None, None, None):
            raise ValueError(
                f"regularizer, mode and coupling require a source text (--source), got {received}"
            )
        return {}
    for name, value, choices in (("mode", mode, MODES), ("regularizer", regularizer, REGULARIZERS)):
        if value not in (None, *choices):
            raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    if mode == "direct" or mode == "combined":
        if (regularizer, coupling) != (None, None):
            raise ValueError(f"mode={mode!r} accepts no regularizer or coupling, got {received}")
        return {"mode": mode}
    regularizer = regularizer or DEFAULT_REGULARIZER
    coupling = DEFAULT_COUPLINGS[regularizer] if coupling is None else coupling
    check_number("coupling", coupling, 0, MAX_COUPLING)
    return {"mode": mode or DEFAULT_MODE, "regularizer": regularizer, "coupling": float(coupling)}

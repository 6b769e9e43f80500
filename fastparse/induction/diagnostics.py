"""Checks that the tags, the rules and the constraints of `induce` are consistent with its text."""

import warnings
from collections.abc import Collection, Sequence

from fastparse.arrays.tags import UNIVERSAL_TAGS, ConstraintWarning, find_similar_tag
from fastparse.constraints.counting import count_groups
from fastparse.constraints.matching import describe_hard_violations, warn_unmatched
from fastparse.constraints.ratios import Constraint
from fastparse.induction.model import InducedModel
from fastparse.induction.text import TrainingText
from fastparse.inference.trees import decode
from fastparse.treebank import Sentence
from fastparse.treebank.tag_statistics import (
    describe_placeholder,
    format_tags,
    is_universal_tag_set,
)


def check_rule_coverage(text: TrainingText, rule_tags: Collection[str]) -> None:
    """Reject a text whose tag set is not that of the rules, and warn about unknown tags."""
    tag_counts, has_universal_rules = text.tag_counts, is_universal_tag_set(rule_tags)
    uncovered_tags = [tag for tag, _ in tag_counts.most_common() if tag not in rule_tags]
    unknown_tags = [
        tag for tag in uncovered_tags if not (has_universal_rules and tag in UNIVERSAL_TAGS)
    ]
    unknown_fraction = sum(map(tag_counts.__getitem__, unknown_tags)) / text.word_count
    if len(uncovered_tags) == len(tag_counts) or (has_universal_rules and unknown_fraction > 0.5):
        raise ValueError(
            f"{text.name}: its tags ({format_tags(unknown_tags or uncovered_tags)}) are not those"
            f" of the rules ({format_tags(rule_tags)}); retag it, or pass rules for its tag set"
        )
    if message := describe_placeholder(tag_counts):
        warnings.warn(f"{text.name}: {message}", stacklevel=3)
    for tag in rule_tags:
        if tag in tag_counts or tag in UNIVERSAL_TAGS:
            continue
        if (similar_tag := find_similar_tag(tag, tag_counts)) or has_universal_rules:
            hint = f"; did you mean {similar_tag}?" if similar_tag else ""
            warnings.warn(f"the rules name {tag}, which {text.name} lacks{hint}", stacklevel=3)
    if has_universal_rules and unknown_tags:
        warnings.warn(
            f"{text.name}: {unknown_fraction:.1%} of the words have a tag that is neither universal"
            f" nor in a rule ({format_tags(unknown_tags)}); no rule applies to them",
            stacklevel=3,
        )


def check_punctuation(text: TrainingText, punctuation: Collection[str]) -> None:
    """Warn if punctuation appears to remain in the text. A text without any is valid."""
    absent_tags = [tag for tag in punctuation if tag not in text.removed_tags]
    symbolic_tags = [tag for tag in text.tag_counts if not any(map(str.isalnum, tag))]
    if "PUNCT" in text.tag_counts:
        message = "PUNCT is not treated as punctuation"
    elif absent_tags and not UNIVERSAL_TAGS.issuperset([*absent_tags, *symbolic_tags]):
        message = f"no word is tagged {format_tags(list(map(repr, absent_tags)))}"
    else:
        return
    hint = "pass each punctuation tag separately (--punctuation TAG)"
    warnings.warn(f"{text.name}: {message}; {hint}", stacklevel=3)


def check_constraints(
    text: TrainingText, constraints: Sequence[Constraint], model: InducedModel
) -> None:
    """Warn about constraints that the model's trees for `text` violate, or have no arc for."""
    if not constraints:
        return
    tags = list(map(list, text.sentence_counts.elements()))
    scores = model.score_arcs([Sentence(tags=sentence_tags) for sentence_tags in tags])
    groups, counts, corpus_tags = count_groups(constraints, decode(scores, projective=True), tags)
    ratios = groups.compute_ratios(counts)
    warn_unmatched(constraints, groups, corpus_tags, ratios)
    widened = map(Constraint.with_sampling_margin, constraints, groups.denominators @ counts)
    if violations := describe_hard_violations(widened, ratios):
        warnings.warn(
            f"the model's trees for the short sentences of {text.name} violate hard constraints:"
            f" {violations}; also pass the constraints to `parse`, which enforces them",
            ConstraintWarning,
            stacklevel=3,
        )

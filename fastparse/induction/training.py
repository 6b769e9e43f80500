"""Training of one or two models that have the same tag vocabulary."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import chain

from fastparse.constraints.arc_sets import ROOT
from fastparse.constraints.prior import Prior
from fastparse.constraints.ratios import Constraint
from fastparse.induction.frank_wolfe import minimize_objective
from fastparse.induction.lagrangian import AugmentedLagrangian
from fastparse.induction.model import InducedModel
from fastparse.induction.objective import Objective
from fastparse.induction.settings import Settings
from fastparse.induction.text import MAX_TAGS, TrainingText
from fastparse.treebank.sentence import normalize_tag
from fastparse.typology.rules import Rules, build_rule_arc_sets


class Trainer:
    """Trains on subsets of `texts`. All its models index tags equally, so they can be coupled."""

    def __init__(
        self,
        texts: Sequence[TrainingText],
        rules: Rules,
        punctuation: Sequence[str],
        settings: Settings,
        progress: Callable[[], object] | None = None,
    ) -> None:
        self.rules, self.punctuation = rules, punctuation
        self.settings, self.progress = settings, progress
        text_tags = chain.from_iterable(text.tag_counts for text in texts)
        self.tag_names = sorted({*collect_rule_tags(rules), *text_tags})
        if len(self.tag_names) > MAX_TAGS:
            raise ValueError(
                f"the text and the rules have {len(self.tag_names)} tags, and the limit is"
                f" {MAX_TAGS}; use a coarse tag set, such as UPOS"
            )
        rule_bonuses = dict.fromkeys(build_rule_arc_sets(rules), settings.rule_weight)
        self.bonuses = Prior(bonuses=rule_bonuses).build_bonus_table(self.tag_names)

    def train_models(
        self,
        texts: Sequence[TrainingText],
        objective: Objective | None = None,
        constraints: Sequence[Constraint] = (),
        source_model: InducedModel | None = None,
    ) -> list[InducedModel]:
        """Return every model of `objective`, or only the target's if `source_model` is frozen."""
        objective = objective or Objective.create_separate(self.settings.ridge)
        tag_names = self.tag_names
        lagrangian = AugmentedLagrangian(constraints, texts[0], tag_names) if constraints else None
        solution = minimize_objective(
            objective if source_model is None else objective.drop_source_trees(),
            texts,
            tag_names,
            self.bonuses,
            self.settings.steps,
            source_weights=None if source_model is None else source_model.weights,
            lagrangian=lagrangian,
            progress=self.progress,
        )
        record = {
            **asdict(self.settings),
            "rules": dict(self.rules),
            "constraints": len(constraints),
            "objective": solution.value,
            "gap": solution.gap,
        }
        # The weights absorb only part of the constraints' effect. The final offsets add the rest.
        bonus_tables = [self.bonuses + (lagrangian.offset_table if lagrangian else 0), self.bonuses]
        return [
            InducedModel(tag_names, weights, bonuses, self.punctuation, record)
            for weights, bonuses in zip(solution.weights, bonus_tables, strict=False)
        ]


def collect_rule_tags(rules: Rules) -> list[str]:
    tags = dict.fromkeys(map(normalize_tag, chain(rules, *rules.values())))
    return [tag for tag in tags if tag != ROOT]

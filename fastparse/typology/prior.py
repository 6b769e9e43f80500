"""The language-independent prior on arcs. Its defaults were tuned on development sets."""

from fastparse.constraints.arc_sets import arcs
from fastparse.constraints.prior import Prior
from fastparse.storage import PathLike
from fastparse.typology.rules import Rules, build_rule_arc_sets, resolve_rules

_FUNCTION_WORD_TAGS = "ADP", "AUX", "CCONJ", "DET", "PART", "PUNCT", "SCONJ"


def universal_prior(
    scale: float = 0.35,
    distance: float = 0.7,
    bonus: float = 1.2,
    rules: Rules | PathLike | None = None,
) -> Prior:
    """Build a prior that favours short and typical arcs, and penalizes function words as heads.

    The defaults suit log-probabilities from a delexicalized parser trained on another language.
    For a parser that is already accurate on the language, use no prior or
    `universal_prior(1, 0, 0.5)`.

    Args:
        scale: The factor on the parser's scores, as in `Prior`.
        distance: The weight of the penalty on arc length, as in `Prior`.
        bonus: Added to the scores of arcs that match `rules`, and subtracted from those whose head
            is ADP, AUX, CCONJ, DET, PART, PUNCT or SCONJ.
        rules: A mapping from a head tag or `ROOT` to its typical dependent tags, or the path of a
            rules file. The default is `load_rules()`, for Universal Dependencies.

    Returns:
        A `Prior` for the `prior` option of `constrained_decode`.

    Raises:
        ValueError: `rules` is invalid, or a number is out of range for `Prior`.
        OSError: The rules file cannot be read.
    """
    bonuses = dict.fromkeys(build_rule_arc_sets(resolve_rules(rules)), bonus)
    return Prior(scale, distance, {**bonuses, arcs(head=_FUNCTION_WORD_TAGS): -bonus})

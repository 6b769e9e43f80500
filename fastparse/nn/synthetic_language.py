"""Data augmentation: reorders Universal Dependencies trees into synthetic languages.

A synthetic language takes its word orders from a random language of WALS, so that they have
realistic correlations (compare Wang and Eisner, 2016). It may also drop some function words, as
languages with case or rich agreement do, or insert more of them.
"""

from collections import defaultdict
from random import Random
from typing import NamedTuple

from fastparse.nn.synthetic_orders import sample_precedence_probabilities
from fastparse.treebank import Sentence

# By relation: the word order that determines its side, and its rank by distance from the head.
RELATION_ORDER_AND_RANK: dict[str, tuple[str | None, float]] = {
    "fixed": (None, 0),
    "goeswith": (None, 0),
    "flat": ("name", 0.5),
    "compound": ("compound", 1),
    "compound:prt": ("oblique", 1),
    "aux": ("auxiliary", 1.5),
    "cop": ("copula", 1.5),
    "degree": ("degree", 1),
    "negation": ("negation", 1.2),
    "amod": ("adjective", 2),
    "nummod": ("numeral", 3),
    "det": ("demonstrative", 4),
    "nmod:poss": ("genitive", 4.5),
    "nmod": ("modifier", 5),
    "acl": ("relative", 5.5),
    "xcomp": ("object", 3),
    "obj": ("object", 3.5),
    "pronoun": ("pronoun", 2.5),
    "iobj": ("object", 4),
    "advmod": ("adverb", 4),
    "obl": ("oblique", 5),
    "case": ("adposition", 6),
    "expl": ("subject", 6.5),
    "nsubj": ("subject", 6.5),
    "ccomp": ("complement", 7),
    "csubj": (None, 7),
    "advcl": ("clause", 7.5),
    "mark": ("subordinator", 8),
    "appos": (None, 8.5),
    "conj": ("conjunct", 9),
    "cc": ("conjunction", 9),
}
DEFAULT_ORDER_AND_RANK = None, 10.0
# In the next three tables, a language picks one item of each tuple uniformly.
# By relation and tag: the probability of dropping such a leaf.
DROP_PROBABILITIES = {
    ("det", "DET"): (0, 0, 0.6, 0.85, 0.9),
    ("case", "ADP"): (0, 0, 0, 0.4, 0.8, 0.92),
    ("nsubj", "PRON"): (0, 0.4, 0.8),
    ("nmod:poss", "PRON"): (0, 0, 0.7),
    ("aux", "AUX"): (0, 0.5, 0.9),
    ("cop", "AUX"): (0, 0, 0.7),
    ("mark", "PART"): (0, 0.5, 1),
    ("mark", "SCONJ"): (0, 0, 0.7),
    ("case", "PART"): (0, 1),
    ("compound:prt", "ADP"): (0, 1, 1),
}
# By relation and tag: an alternative tag for such a word.
ALTERNATIVE_TAGS = {
    ("nmod:poss", "PRON"): ("DET",),
    ("mark", "PART"): ("ADP", "SCONJ"),
    ("case", "PART"): ("ADP",),
    ("negation", "PART"): ("ADV", "AUX"),
    ("compound", "NOUN"): ("ADJ",),
    ("compound:prt", "ADP"): ("ADV",),
}
# By relation of a noun: the probability of inserting an adposition.
ADPOSITION_PROBABILITIES = {
    "compound": (0, 0, 0.3, 0.7),
    "nmod:poss": (0, 0.8),
    "obj": (0, 0, 0, 0.3, 0.8),
    "nsubj": (0, 0, 0, 0, 0.3, 0.8),
}


class _Word(NamedTuple):
    form: str
    tag: str
    head: int
    label: str | None
    relation: str  # A key of the tables above.
    offset: int  # From its head in the source sentence. Negative if it precedes the head.


class _Dependent(NamedTuple):
    position: int
    relation: str
    offset: int


class SyntheticLanguage:
    """Unless `vary_function_words` is set, only the order of the words changes."""

    def __init__(self, rng: Random, *, vary_function_words: bool) -> None:
        self._rng = rng
        self._precedence_probabilities = sample_precedence_probabilities(rng)
        self._rank_noise_std = rng.choice((0.3, 0.7, 1.5))
        self._drop_probabilities = {
            key: rng.choice(choices) for key, choices in DROP_PROBABILITIES.items()
        }
        # The alternative tag, and the probability of using it.
        self._retagging = {
            key: (rng.choice(tags), rng.choice((0, 0.4, 1)))
            for key, tags in ALTERNATIVE_TAGS.items()
        }
        self._adposition_probabilities = {
            key: rng.choice(choices) for key, choices in ADPOSITION_PROBABILITIES.items()
        }
        if self._drop_probabilities["case", "ADP"]:
            self._adposition_probabilities = {}
        elif self._precedence_probabilities["adposition"] > 0.5:
            self._adposition_probabilities["nsubj"] = 0
        # An inserted auxiliary expresses what other languages mark by inflection.
        drops_auxiliaries = self._drop_probabilities["aux", "AUX"] > 0
        self._auxiliary_probability = 0 if drops_auxiliaries else rng.choice((0, 0, 0.6))
        if not vary_function_words:
            self._drop_probabilities, self._retagging = {}, {}
            self._adposition_probabilities, self._auxiliary_probability = {}, 0

    def reorder_sentence(self, sentence: Sentence) -> Sentence:
        """Return the sentence in this language, or unchanged unless `can_reorder` accepts it."""
        if not can_reorder(sentence):
            return sentence
        words = self._edit_function_words(sentence)
        dependents_by_head: defaultdict[int, list[_Dependent]] = defaultdict(list)
        for position, word in words.items():
            dependents_by_head[word.head].append(_Dependent(position, word.relation, word.offset))

        order, stack = [], [(dependents_by_head[0][0].position, False)]
        while stack:
            position, is_expanded = stack.pop()
            if is_expanded or position not in dependents_by_head:
                order.append(position)
            else:
                phrase = self._order_phrase(position, dependents_by_head[position])
                stack += [(member, member == position) for member in reversed(phrase)]
        new_positions = {0: 0} | {old: new for new, old in enumerate(order, start=1)}
        forms, tags, heads, labels, _, _ = map(
            list, zip(*(words[position] for position in order), strict=True)
        )
        return Sentence(forms, tags, [new_positions[head] for head in heads], labels)

    def _edit_function_words(self, sentence: Sentence) -> dict[int, _Word]:
        """Return the retained words by their source positions, followed by the inserted words."""
        sample_uniform, head_positions = self._rng.random, set(sentence.heads)
        arcs = zip(sentence.heads, sentence.labels, strict=True)
        case_marked_positions = {head for head, label in arcs if label == "case"}
        words, inserted_words = {}, []
        rows = zip(sentence.forms, sentence.tags, sentence.heads, sentence.labels, strict=True)
        for position, (form, tag, head, label) in enumerate(rows, start=1):
            relation = _classify_relation(label or "", tag, sentence.tags[head - 1])
            is_leaf = head != 0 and position not in head_positions
            if is_leaf and sample_uniform() < self._drop_probabilities.get((relation, tag), 0):
                continue
            new_tag, retag_probability = self._retagging.get((relation, tag), (tag, 0))
            takes_adposition = tag == "NOUN" or (tag == "PROPN" and relation != "compound")
            if sample_uniform() < (
                retag_probability / 2 if new_tag == "ADJ" else retag_probability
            ):
                tag = new_tag
                label, relation = ("amod", "amod") if tag == "ADJ" else (label, relation)
            elif (
                takes_adposition
                and position not in case_marked_positions
                and sample_uniform() < self._adposition_probabilities.get(relation, 0)
            ):
                inserted_words.append(_Word("_", "ADP", position, "case", "case", -1))
                label, relation = ("nmod", "nmod") if relation == "compound" else (label, relation)
            elif tag == "VERB" and sample_uniform() < self._auxiliary_probability:
                inserted_words.append(_Word("_", "AUX", position, "aux", "aux", -1))
            words[position] = _Word(form, tag, head, label, relation, position - head)
        return words | dict(enumerate(inserted_words, start=len(sentence) + 1))

    def _order_phrase(self, head: int, dependents: list[_Dependent]) -> list[int]:
        """Return the source positions of `head` and its dependents in their new order."""
        sort_keys, has_changed_side = {head: 0.0}, False
        for position, relation, offset in dependents:
            order_name, rank = RELATION_ORDER_AND_RANK.get(relation, DEFAULT_ORDER_AND_RANK)
            probability = self._precedence_probabilities.get(order_name or "")
            precedes = offset < 0 if probability is None else self._rng.random() < probability
            has_changed_side |= precedes != (offset < 0)
            if relation == "nsubj" and not precedes:
                rank = 2.7  # Between the verb and its object.
            if order_name and 2 <= rank < 8 and relation != "case":
                rank = max(rank + self._rng.gauss(0, self._rank_noise_std), 0.7)
            sort_keys[position] = (rank + abs(offset) / 100) * (-1 if precedes else 1)
        if not has_changed_side:
            sort_keys |= {position: offset for position, _, offset in dependents}
            return sorted(sort_keys, key=sort_keys.__getitem__)
        # Punctuation between a head and a dependent moves with that dependent.
        for position, relation, offset in dependents:
            if relation != "punct":
                continue
            outer_siblings = [
                (abs(sibling.offset), sibling.position)
                for sibling in dependents
                if sibling.relation != "punct" and sibling.offset / offset > 1
            ]
            if outer_siblings:
                sort_keys[position] = sort_keys[min(outer_siblings)[1]] * 0.9999
            else:
                sort_keys[position] *= 2
        return sorted(sort_keys, key=sort_keys.__getitem__)


def can_reorder(sentence: Sentence) -> bool:
    """Return whether the tree is complete and labelled, with a single root."""
    return -1 not in sentence.heads and sentence.heads.count(0) == 1 and None not in sentence.labels


def _classify_relation(label: str, tag: str, head_tag: str) -> str:
    relation = label if label in RELATION_ORDER_AND_RANK else label.partition(":")[0]
    if relation == "advmod" and (tag == "PART" or head_tag in ("ADJ", "ADV")):
        return "negation" if tag == "PART" else "degree"
    return "pronoun" if relation in ("obj", "iobj") and tag == "PRON" else relation

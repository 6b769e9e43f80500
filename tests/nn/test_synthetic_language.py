"""Reordering into synthetic languages, and the word-order hints that go with it."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import fastparse
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.nn import PRESETS, Parser, train
from fastparse.nn.hints import HINT_PAIRS, extract_hints
from fastparse.nn.synthetic_language import SyntheticLanguage
from fastparse.nn.training_data import build_epoch_batches
from fastparse.treebank import Sentence, read_conllu
from fastparse.typology.templates import build_direction_template
from tests.support.enumeration import is_tree
from tests.support.toy_treebank import ENGLISH_TREE, TINY_SIZES

HINDI_TREES = read_conllu(SAMPLE_PATH)


def count_form_arcs(sentence):
    forms = ["ROOT", *sentence.forms]
    return Counter(zip(sentence.forms, (forms[head] for head in sentence.heads), strict=True))


@pytest.mark.parametrize("vary_function_words", [False, True])
def test_reordering_preserves_arcs_and_varies_word_order(vary_function_words):
    languages = [
        SyntheticLanguage(Random(seed), vary_function_words=vary_function_words)
        for seed in range(300)
    ]
    reordered = [language.reorder_sentence(ENGLISH_TREE) for language in languages]
    source_arcs = count_form_arcs(ENGLISH_TREE)
    for sentence in reordered:
        assert is_tree([-1, *sentence.heads], projective=True)
        assert sentence.forms[-1] == "."
        assert {form for form, _ in count_form_arcs(sentence) - source_arcs} <= {"_"}
        assert {"old", "cat", "seen", "mouse", "barn"} <= {*sentence.forms}
    has_same_arcs = all(count_form_arcs(sentence) == source_arcs for sentence in reordered)
    assert has_same_arcs != vary_function_words

    def compare_order(first_form, second_form):
        return np.array(
            [
                sentence.forms.index(first_form) < sentence.forms.index(second_form)
                for sentence in reordered
                if first_form in sentence.forms and "in" in sentence.forms
            ]
        )

    is_verb_final, is_postposition = compare_order("mouse", "seen"), compare_order("barn", "in")
    assert 0.25 < is_verb_final.mean() < 0.75
    assert np.corrcoef(is_verb_final, is_postposition)[0, 1] > 0.4


def test_reordering_skips_partial_trees_and_handles_deep_trees():
    language = SyntheticLanguage(Random(0), vary_function_words=True)
    partial = ENGLISH_TREE.with_tree([-1, *ENGLISH_TREE.heads[1:]], ENGLISH_TREE.labels)
    assert language.reorder_sentence(partial) is partial
    chain = Sentence(tags=["VERB"] * 3000, heads=range(3000), labels=["ccomp"] * 3000)
    assert language.reorder_sentence(chain).tags.count("VERB") == 3000


def test_epoch_batches_are_deterministic_with_constant_batch_count():
    examples = [ENGLISH_TREE] * 700 + HINDI_TREES
    settings = replace(PRESETS["transfer"], batch_cells=9000)
    first_epoch, repeated_epoch, second_epoch = (
        build_epoch_batches(examples, settings, epoch) for epoch in (1, 1, 2)
    )
    assert [batch for batch, _ in first_epoch] == [batch for batch, _ in repeated_epoch]
    assert [batch for batch, _ in first_epoch] != [batch for batch, _ in second_epoch]
    assert len(first_epoch) == len(second_epoch)
    assert sum(len(batch) for batch, _ in first_epoch) == len(examples)
    pair_index = HINT_PAIRS.index(("ADP", "NOUN"))
    sides, hints = zip(
        *(
            (sentence.forms.index("in") < sentence.forms.index("barn"), hint[pair_index])
            for batch, hints in first_epoch
            for sentence, hint in zip(batch, hints, strict=True)
            if "in" in sentence.forms and not np.isnan(hint[pair_index])
        ),
        strict=True,
    )
    assert np.corrcoef(sides, hints)[0, 1] > 0.7


def test_extract_hints_reads_direction_constraints():
    constraints = [
        replace(build_direction_template("ADP", "NOUN"), at_least=0.8),
        fastparse.precedes_head("NOUN", 0.5),
    ]
    np.testing.assert_allclose(
        extract_hints(constraints, [("ADP", "NOUN"), ("NOUN", "VERB")]), [0.9, np.nan]
    )


def test_embedded_model_follows_hints():
    parser, ambiguous = Parser.load(device="cpu"), [["NOUN", "ADP", "NOUN"]]
    for language, head in (("Hindi", 1), ("French", 3)):
        scores = parser.score(ambiguous, fastparse.constraints_from_typology(language))
        assert fastparse.decode(scores)[0][2] == head
    parsed = parser.parse(HINDI_TREES, fastparse.constraints_from_typology("hi"))
    assert parsed.unconstrained == parser.parse(HINDI_TREES).sentences != parsed.sentences


def test_train_warns_if_trees_cannot_be_reordered(tmp_path):
    settings = replace(PRESETS["transfer"], epochs=1, **TINY_SIZES)
    with pytest.warns(UserWarning, match="only 0 of 1 training trees"):
        train([ENGLISH_TREE.with_tree(ENGLISH_TREE.heads)], None, tmp_path, settings, device="cpu")

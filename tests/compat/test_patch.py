"""Patching real Stanza and SuPar parsers, which the tests train on a synthetic language."""

import copy
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fastparse
from fastparse import compat
from fastparse.compat import DifferenceWarning, UnknownVersionError, Verification, patch
from fastparse.treebank import Sentence
from tests.support import parser_libraries
from tests.support.enumeration import is_tree
from tests.support.toy_treebank import generate_toy_sentences

TRAINING_SENTENCES = generate_toy_sentences(100)
# Random tags, so that the highest-scoring heads rarely form a tree.
_tags = sorted({tag for sentence in TRAINING_SENTENCES for tag in sentence.tags})
_rng = np.random.default_rng(0)
TEXT = [Sentence(tags=_rng.choice(_tags, n).tolist()) for n in _rng.integers(2, 14, 40)]
SUPAR_PARSERS = [
    ("BiaffineDependencyParser", False),
    ("CRFDependencyParser", False),
    ("CRFDependencyParser", True),
    ("CRF2oDependencyParser", True),
]


@pytest.fixture(autouse=True)
def _unpatch():
    yield
    compat.unpatch("stanza")
    compat.unpatch("supar")


@pytest.fixture(scope="module")
def get_parser(tmp_path_factory):
    parsers = {}

    def get_or_train_parser(parser_name, option):
        library = "stanza" if parser_name == "stanza" else "supar"
        pytest.importorskip(library)
        if (parser_name, option) not in parsers:
            directory = tmp_path_factory.mktemp(library)
            parsers[parser_name, option] = (
                parser_libraries.train_stanza_parser(
                    TRAINING_SENTENCES,
                    directory,
                    30,
                    f"{parser_libraries.TINY_STANZA_OPTIONS} {option}",
                )
                if library == "stanza"
                else parser_libraries.SuparParser(
                    parser_name, TRAINING_SENTENCES, directory, option
                ).train(3)
            )
        return library, parsers[parser_name, option]

    return get_or_train_parser


@pytest.fixture
def stanza_decoder():
    return pytest.importorskip("stanza.models.common.chuliu_edmonds")


@pytest.mark.parametrize(("parser_name", "option"), [("stanza", ""), *SUPAR_PARSERS])
def test_patch_does_not_change_parses(get_parser, parser_name, option):
    library, parse = get_parser(parser_name, option)
    expected = parse(TEXT)
    with fastparse.patch(library):
        assert parse(TEXT) == expected
    with patch(library, verify=True) as patched:
        assert parse(TEXT) == expected
    compared_count = patched.verification.sentence_count
    assert patched.verification.identical_count == compared_count > 3
    assert parse(TEXT) == expected
    assert patched.verification.sentence_count == compared_count


def test_patch_does_not_change_second_order_decoding(get_parser):
    _, parse = get_parser(*SUPAR_PARSERS[3])
    expected = parse(TEXT, mbr=False)
    with patch("supar", verify=True) as patched:
        assert parse(TEXT, mbr=False) == expected
    assert patched.verification.identical_count == patched.verification.sentence_count > 3
    with pytest.raises(ValueError, match="mbr=True"), patch("supar", constraints=[]):
        parse(TEXT, mbr=False)


@pytest.mark.parametrize(("parser_name", "proj"), SUPAR_PARSERS[1:])
def test_patch_does_not_change_crf_losses_or_gradients(get_parser, parser_name, proj):
    _, parser = get_parser(parser_name, proj)

    def run_training_steps():
        model, history = copy.deepcopy(parser.model).train(), []
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for words, _, tags, *targets in batches:
            mask = words.ne(0).index_fill(1, torch.tensor(0), False)
            optimizer.zero_grad()
            loss, marginals = model.loss(*model(words, [tags]), *targets, mask)
            loss.backward()
            history.append(
                [loss, marginals, [weight.grad.clone() for weight in model.parameters()]]
            )
            optimizer.step()
        return history

    parser.parser.transform.train()
    batches = list(parser.loader)
    expected = run_training_steps()
    with patch("supar"), pytest.MonkeyPatch.context() as monkeypatch:
        for name in ("MatrixTree", "DependencyCRF", "Dependency2oCRF"):
            monkeypatch.setattr(f"supar.structs.{name}.forward", None)
        assert_close(run_training_steps(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("parser_name", "option"), [("stanza", ""), ("stanza", "--reversed"), *SUPAR_PARSERS[::2]]
)
def test_fitted_offsets_make_parser_satisfy_constraints(get_parser, parser_name, option, tmp_path):
    library, parse = get_parser(parser_name, option)

    def compute_head_final_fraction(parses):
        return np.mean(
            [
                head > word
                for sentence, (heads, _) in zip(TEXT, parses, strict=True)
                for word, (tag, head) in enumerate(zip(sentence.tags, heads, strict=True), 1)
                if tag == "NOUN"
            ]
        )

    unconstrained = parse(TEXT)
    assert compute_head_final_fraction(unconstrained) < 0.6
    with patch(library, constraints=fastparse.precedes_head("NOUN", 0.8, margin=0.03)) as patched:
        assert parse(TEXT) == unconstrained
        result = patched.fit()
        constrained = parse(TEXT)
    assert result.satisfied
    assert result.ratios_before[0] == pytest.approx(
        compute_head_final_fraction(unconstrained), abs=0.05 * (library == "stanza")
    )
    # Stanza then repairs repeated subjects and objects.
    assert compute_head_final_fraction(constrained) == pytest.approx(
        result.ratios[0], abs=0.05 * (library == "stanza")
    )
    assert all(is_tree([-1, *heads], option is True) for heads, _ in constrained)
    assert parse(TEXT) == unconstrained
    result.offsets.save(tmp_path / "offsets.json")
    with patch(library, offsets=fastparse.Offsets.load(tmp_path / "offsets.json")):
        assert sum(a != b for a, b in zip(parse(TEXT), constrained, strict=True)) <= len(
            result.mixed
        )


def test_duplicate_sentences_receive_their_fitted_trees(get_parser):
    _, parse = get_parser(*SUPAR_PARSERS[0])
    text = [Sentence(tags=["PRON", "NOUN", "VERB"])] * 10
    with patch("supar", constraints=fastparse.precedes_head("NOUN", 0.5, margin=0.01)) as patched:
        parse(text)
        assert patched.fit().mixed
        assert sum(heads[1] == 3 for heads, _ in parse(text)) == 5


def test_patch_rejects_invalid_use_of_constraints(get_parser):
    _, parse = get_parser(*SUPAR_PARSERS[0])
    constraint = fastparse.precedes_head("NOUN", 0.5)
    with pytest.raises(RuntimeError, match="constraints="):
        patch("supar").fit()
    with pytest.raises(ValueError, match="without constraints"):
        patch("supar", verify=True, constraints=constraint)
    patched = patch("supar", constraints=constraint)
    with pytest.raises(RuntimeError, match="no sentences"):
        patched.fit()
    parse([Sentence(tags=["_", "_"])])
    with pytest.raises(ValueError, match="UPOS"):
        patched.fit()
    with pytest.warns(fastparse.ConstraintWarning, match="never applied"), patched:
        pass


def test_names_imported_by_value_are_replaced_and_restored(stanza_decoder, monkeypatch):
    original = stanza_decoder.chuliu_edmonds_one_root
    early, late, direct = modules = [types.ModuleType(name) for name in ("early", "late", "direct")]
    for module in modules:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    early.alias, direct.alias = original, compat.stanza.chuliu_edmonds_one_root
    with patch("stanza"):
        late.alias = stanza_decoder.chuliu_edmonds_one_root
        assert early.alias is late.alias is not original
        assert early.alias(np.ones((4, 4)) + [9, 0, 0, 0]).tolist().count(0) == 2  # noqa: RUF005
    assert early.alias is late.alias is stanza_decoder.chuliu_edmonds_one_root is original
    assert direct.alias is compat.stanza.chuliu_edmonds_one_root


def test_patches_nest_and_undo_in_any_order():
    structs = pytest.importorskip("supar.structs")

    def get_patched_attributes():
        return structs.tree.mst, dict(vars(structs.MatrixTree)), dict(vars(structs.Dependency2oCRF))

    original = get_patched_attributes()
    first, first_state = patch("supar"), get_patched_attributes()
    with pytest.raises(KeyError), patch("supar", verify=True):
        {}[get_patched_attributes() != first_state]
    assert get_patched_attributes() == first_state != original
    second, second_state = patch("supar", verify=True), get_patched_attributes()
    first.undo()
    assert get_patched_attributes() == second_state
    second.undo()
    second.undo()
    assert get_patched_attributes() == original


@pytest.mark.parametrize(
    ("library", "version"),
    [
        ("stanza", "1.16.0"),
        ("stanza", "1.2"),
        ("stanza", "dev"),
        ("supar", "1.1.3"),
        ("supar", "2"),
    ],
)
def test_patch_rejects_unsupported_version(library, version, monkeypatch):
    monkeypatch.setattr(pytest.importorskip(library), "__version__", version)
    with pytest.raises(UnknownVersionError, match=f"got {version}.*check_version=False"):
        patch(library)
    assert ", active" in repr(patch(library, check_version=False))


def test_failed_patch_leaves_library_unchanged(stanza_decoder, monkeypatch):
    original = stanza_decoder.chuliu_edmonds_one_root
    monkeypatch.delattr("stanza.models.depparse.model.EnsembleGraphParser")
    with pytest.raises(UnknownVersionError, match="EnsembleGraphParser"):
        patch("stanza", constraints=[])
    assert stanza_decoder.chuliu_edmonds_one_root is original
    with pytest.raises(ValueError, match="'stanza' or 'supar'"):
        patch("spacy")


def test_verify_reports_exception_in_library_decoder(stanza_decoder):
    scores = np.ones((4, 4))
    with patch("stanza", verify=True) as patched, pytest.warns(DifferenceWarning, match="Assert"):
        assert is_tree(stanza_decoder.chuliu_edmonds_one_root(scores))
    assert str(patched.verification) == "1 sentences: 0 identical, 0 tied, 1 different"


def test_verify_distinguishes_ties_from_differences():
    scores = np.float32([[0, 0, 0, 0], [0.1, 0, 0.15, -1], [0.15, 0.2, 0, 0], [-1e32] * 4])
    fastparse_heads, verification = np.array([0, 0, 1, 1]), Verification()
    verification.compare_trees(scores, fastparse_heads, fastparse_heads)
    verification.compare_trees(scores, fastparse_heads, np.array([0, 2, 0, 2]))
    for library_heads, reason in [
        ([0, 3, 0, 2], "1.15 less"),
        ([0, 2, 1, 0], "not a tree"),
        ([0, 0, 0, 1], "one root"),
    ]:
        with pytest.warns(DifferenceWarning, match=reason):
            verification.compare_trees(scores, fastparse_heads, np.array(library_heads))
    assert (
        verification.identical_count,
        verification.tie_count,
        [d.sentence_index for d in verification.differences],
    ) == (1, 1, [2, 3, 4])


@pytest.mark.parametrize("class_name", ["MatrixTree", "DependencyCRF", "Dependency2oCRF"])
def test_verify_reports_only_ties_for_integer_scores(class_name):
    structs = pytest.importorskip("supar.structs")
    torch.manual_seed(0)
    arcs, siblings = torch.randint(3, (20, 7, 7)).float(), torch.randint(2, (20, 7, 7, 7)).float()
    with patch("supar", verify=True) as patched, torch.no_grad():
        getattr(structs, class_name)((arcs, siblings) if "2o" in class_name else arcs).argmax  # noqa: B018
    # The projective decoders break ties identically.
    assert patched.verification.tie_count > 0 or class_name != "MatrixTree"
    assert (patched.verification.sentence_count, patched.verification.differences) == (20, [])


def test_verify_treats_difference_below_rounding_error_as_tie():
    scores = np.float32([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 2e-9, 1e-9, 0]])
    (verification := Verification()).compare_trees(
        scores, np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2])
    )
    assert verification.tie_count == 1


def test_documentation_examples_run(get_parser, monkeypatch):
    pytest.importorskip("supar")
    _, parse = get_parser("stanza", "")
    monkeypatch.setattr("stanza.Pipeline", lambda *_, **__: lambda text: parse(TEXT))
    page = (Path(__file__).parents[2] / "docs/guides/other-parsers.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec("".join(examples), namespace := {})
    assert namespace["result"].satisfied

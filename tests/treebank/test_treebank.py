"""Reading, writing and evaluation of CoNLL-U."""

import gzip
import lzma
import os
import re
import threading
from dataclasses import replace

import numpy as np
import pytest

from fastparse.treebank import Sentence, evaluate, format_conllu, read_conllu, write_conllu
from tests.support.treebank_files import DATA_DIRECTORY, WELL_FORMED_TEXT, requires_data

TEXT_WITHOUT_COMMENTS = re.sub(r"(?m)^#.*\n", "", WELL_FORMED_TEXT)


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="in.conllu"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_conllu(tmp_path / name)

    return write_and_read


def format_sentences(sentences, **options):
    return "".join(format_conllu(sentence, **options) for sentence in sentences)


def test_well_formed_text_round_trips(read_content):
    first, second = sentences = read_content(WELL_FORMED_TEXT)
    assert first.forms == ["Ana", "ca", "n't", "swim", ";", "Bo", "can"]
    assert first.heads == [4, 4, 4, 0, 7, 7, 4]
    assert (second.tags, second.labels[2]) == (["NOUN", "SYM", "NUM"], "nmod:poss")
    assert second.get_comment("sent_id") == "2"
    assert first.locate_word(1).endswith("in.conllu:6")
    assert format_sentences(sentences) == WELL_FORMED_TEXT


FORMAT_VARIANTS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "joined files": lambda text: text.replace("\n\n", "\n\n\ufeff"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "extra blank lines": lambda text: "\n\n" + text.replace("\n\n", "\n\n \n\t\t\n"),
    "no blank lines": lambda text: text.replace("\n\n", "\n"),
    "no last line break": str.rstrip,
    "trailing blanks": lambda text: re.sub(r"(?m)^(\d.*)$", "\\1 \t", text),
    "padded columns": lambda text: text.replace("\t", " \t "),
    "empty columns": lambda text: text.replace("\t_", "\t"),
}


@pytest.mark.parametrize(
    "text", [WELL_FORMED_TEXT, TEXT_WITHOUT_COMMENTS], ids=["comments", "no comments"]
)
@pytest.mark.parametrize("transform", FORMAT_VARIANTS.values(), ids=FORMAT_VARIANTS)
def test_reader_normalizes_format_variants(read_content, transform, text):
    assert format_sentences(read_content(transform(text))) == text


@pytest.mark.parametrize("line_end", ["\n", "# newdoc\n", "swim; Bo can\n", "SpaceAfter=No\n"])
def test_reader_ignores_blank_lines_inside_sentence_with_id(read_content, line_end):
    assert (
        format_sentences(read_content(WELL_FORMED_TEXT.replace(line_end, line_end + "\n")))
        == WELL_FORMED_TEXT
    )


def test_lower_case_tags_are_normalized_and_written_unchanged(read_content):
    text = WELL_FORMED_TEXT.replace("PROPN", "propn")
    assert read_content(text) == read_content(WELL_FORMED_TEXT)
    assert format_sentences(read_content(text)) == text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tAna\tAna", "\tAna", "4: a word needs 10 columns .* has 9"),
        ("\t", "  ", "4: no tabs in"),
        ("1\tAna", "1\t", "4: FORM is empty"),
        ("1\tAna", "0\tAna", "4: ID is '0'"),
        ("6\tBo", "7\tBo", "10: ID is 7, but word 6 is next"),
        ("6\tBo", "1\tBo", "10: ID is 1 after word 5"),
        ("1\tcafe", "8\tcafe", "16: ID is 8 after a blank line"),
        ("\t4\taux", "\t8\taux", "6: HEAD is 8, but the sentence ends at word 7"),
        ("\t4\taux", "\t-1\taux", "6: HEAD is '-1'"),
        ("\t4\taux", "\t4.0\taux", "6: HEAD is '4.0'"),
        ("2-3", "2-9", "5: the range ends at word 9"),
        ("7.1\tswim", "7.2\tswim", "12: ID is 7.2, but the next empty node is 7.1"),
        ("6\tBo", "# note\n6\tBo", "11: the comment on line 10 is inside"),
        ("# sent_id = 2", "# sent_id = 9\n\n# sent_id = 2", "14: .* comments but no words"),
        ("poss\t_\t_\n", "poss\t_\t_\n\n# end\n", "20: no sentence follows"),
    ],
)
def test_reader_rejects_malformed_file_with_line_number(read_content, old, new, message):
    with pytest.raises(ValueError, match=r"in\.conllu:" + message):
        read_content(WELL_FORMED_TEXT.replace(old, new))


def test_reader_rejects_other_encodings_with_line_number(read_content):
    with pytest.raises(ValueError, match=":9510: not UTF-8"):
        read_content(
            WELL_FORMED_TEXT.encode() * 500 + WELL_FORMED_TEXT.encode().replace(b"\tBo", b"\tB\xf6")
        )
    for encoding in ("utf-16", "utf-16-le"):
        with pytest.raises(ValueError, match="not UTF-8"):
            read_content("1\ta\t_\tX\t_\t_\t0\troot\t_\t_\n".encode(encoding))


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".xz", lzma)])
def test_compressed_files_round_trip_and_corruption_is_reported(
    read_content, tmp_path, suffix, module
):
    write_conllu(read_content(WELL_FORMED_TEXT), path := tmp_path / f"out{suffix}")
    compressed = path.read_bytes()
    assert module.decompress(compressed).decode() == WELL_FORMED_TEXT
    assert read_conllu(path) == read_content(WELL_FORMED_TEXT)
    for corrupted in (compressed[:-20], WELL_FORMED_TEXT):
        with pytest.raises(ValueError, match=f"bad{suffix}:.*cannot decompress"):
            read_content(corrupted, f"bad{suffix}")


def test_new_tree_removes_enhanced_graph_and_preserves_other_columns(read_content):
    first, _ = read_content(WELL_FORMED_TEXT)
    parsed = first.with_tree(np.arange(7), ["root"] + ["dep"] * 6)
    with pytest.warns(UserWarning, match="in.conllu: the input's enhanced dependencies"):
        rows = [line.split("\t") for line in format_conllu(parsed).splitlines()]
    old_rows = [line.split("\t") for line in format_conllu(first).splitlines() if line[:3] != "7.1"]
    assert [row[:6] + row[9:] for row in rows] == [row[:6] + row[9:] for row in old_rows]
    assert (rows[9][6:8], {row[8] for row in rows[3:-1]}) == (["5", "dep"], {"_"})
    assert "\t5\tdep\t7.1:nsubj\t" in format_conllu(parsed, keep_deps=True)
    assert first.heads[0] == 4


def test_enhanced_graph_is_removed_after_identical_parse_or_edit(read_content, tmp_path):
    first, _ = read_content(WELL_FORMED_TEXT)
    reparsed = first.with_tree(first.heads, first.labels)
    first.heads[0] = 2
    with pytest.warns(UserWarning, match="in.conllu:4: the input's enhanced") as caught:
        write_conllu([reparsed, first], tmp_path / "out")
    assert [warning.filename for warning in caught] == [__file__]
    assert "7.1" not in (tmp_path / "out").read_text("utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", ["_", "4", "a note"], ids=["empty", "PHEAD", "note"])
def test_deps_and_empty_nodes_without_enhanced_arcs_are_preserved(read_content, value):
    text = re.sub(r"\t[\d.]+:\w+\t", f"\t{value}\t", WELL_FORMED_TEXT)
    assert (
        format_sentences(tree.with_tree(tree.heads, tree.labels) for tree in read_content(text))
        == text
    )


def test_enhanced_arcs_only_on_empty_nodes_are_removed(read_content):
    first, _ = read_content(re.sub(r"\t[\d.]+:(?!conj)\w+\t", "\t_\t", WELL_FORMED_TEXT))
    with pytest.warns(UserWarning, match="enhanced dependencies"):
        assert "7.1" not in format_conllu(first.with_tree(first.heads))


def test_constructed_sentences_have_defaults_and_validate_heads(read_content):
    sentence = Sentence(tags=["NOUN", "VERB"])
    assert (sentence.forms, sentence.heads, sentence.labels) == (["_"] * 2, [-1] * 2, [None] * 2)
    partial = sentence.with_tree([2, -1])
    assert read_content(format_sentences([sentence, partial])) == [sentence, partial]
    for heads, message in (([-1, 2, 0], "3 heads for 2"), ([3, 0], "HEAD is 3")):
        with pytest.raises(ValueError, match=message):
            sentence.with_tree(heads)


def test_failed_write_leaves_existing_file_unchanged(read_content, tmp_path):
    sentences = [*read_content(WELL_FORMED_TEXT), Sentence(forms=["a\tb"])]
    with pytest.raises(ValueError, match="has a tab"):
        write_conllu(sentences[1:], tmp_path / "in.conllu")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [WELL_FORMED_TEXT.encode()]


def test_writer_does_not_replace_named_pipe(read_content, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    write_conllu(read_content(WELL_FORMED_TEXT), pipe)
    reader.join(5)
    assert received == [WELL_FORMED_TEXT.encode()]
    assert pipe.is_fifo()


def test_official_and_paper_metrics_count_expected_words(read_content):
    first, second = gold = read_content(WELL_FORMED_TEXT)
    predicted = [
        first.with_tree([4, 4, 2, 0, 4, 7, 4], ["obj", *first.labels[1:]]),
        second.with_tree(second.heads, ["root", "dep", "nmod"]),
    ]
    official, paper = evaluate(gold, predicted), evaluate(gold, predicted, "paper")
    assert (official.uas, official.las) == pytest.approx((80, 70))
    assert (paper.words, paper.attached, paper.labelled) == (8, 7, 6)
    assert evaluate([second.with_tree([0, -1, -1])], predicted[1:]).words == 1


def test_las_covers_only_words_with_a_gold_label():
    predicted = [Sentence(heads=[2, 0, 2], labels=[None, "root", "obj"])]
    unlabelled = evaluate([Sentence(heads=[2, 0, 2])], predicted)
    assert (unlabelled.uas, unlabelled.las, unlabelled.labelled) == (100, None, 0)
    partial = evaluate([Sentence(heads=[2, 0, 2], labels=[None, "root", "obl"])], predicted)
    assert str(partial) == "UAS 100.00  LAS 50.00  (3 words, 2 with a gold label)"


@pytest.mark.parametrize("is_gold", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t1\tnmod", "\t2\tnmod", "1[78]: the heads form a cycle"),
        ("\t1\tnmod", "\t3\tnmod", "18: the heads form a cycle"),
        ("NOUN\t_\t_\t0", "NOUN\t_\t_\t2", "1[678]: the heads form a cycle"),
        ("\t1\tnmod", "\t0\tnmod", r"18: the sentence has several roots \(words 1 and 3\)"),
    ],
    ids=["cycle", "self-loop", "no root", "two roots"],
)
def test_evaluate_rejects_invalid_trees(read_content, old, new, message, is_gold):
    texts = (
        read_content(WELL_FORMED_TEXT.replace(old, new), "invalid"),
        read_content(WELL_FORMED_TEXT),
    )
    with pytest.raises(ValueError, match="invalid:" + message):
        evaluate(*(texts if is_gold else reversed(texts)))


def test_evaluate_rejects_mismatched_text_and_missing_heads(read_content):
    first, second = gold = read_content(WELL_FORMED_TEXT)
    for predicted, message in [
        ([first], ":16: the predicted text ends before"),
        ([first, second, first], "the gold text ends before"),
        ([second, first], "the word is 'cafe\u0301', but 'Ana'"),
        ([first, Sentence(tags=["X"])], "has 1 words, but 3"),
        ([first, second.with_tree([0, -1, 1])], ":17: the predicted word has no HEAD"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate(gold, predicted)
    with pytest.raises(ValueError, match="nothing to score"):
        evaluate([], [])
    assert evaluate([second], [replace(second, forms=["caf\xe9", "#", "10000"])]).uas == 100


@requires_data
def test_valid_ud_validator_cases_round_trip():
    paths = sorted(DATA_DIRECTORY.glob("conllu-cases/valid/*"))
    assert paths
    for path in paths:
        assert format_sentences(read_conllu(path)).encode() == path.read_bytes()


@requires_data
def test_invalid_ud_validator_cases_are_normalized_or_rejected():
    expected_sentence_counts = {
        "columns-format": 3,
        "columns-format-minimal": 1,
        "empty-head": 1,
        "extra-empty-line": 2,
        "missing-final-line": 1,
        "mwt-nonempty-field": 1,
        "non-unix-newline": 3,
        "pseudo-empty-line": 2,
        "seemingly-empty-line": 2,
        "trailing-tab": 1,
        "unicode-normalization": 1,
    }
    for path in DATA_DIRECTORY.glob("conllu-cases/invalid-level1/*"):
        if path.stem in expected_sentence_counts:
            assert len(read_conllu(path)) == expected_sentence_counts.pop(path.stem)
        else:
            with pytest.raises(ValueError, match=rf"{path.name}:\d+: \w"):
                read_conllu(path)
    assert not expected_sentence_counts


def test_reader_ignores_tree_columns_with_heads_false(tmp_path):
    (path := tmp_path / "invalid").write_text(
        WELL_FORMED_TEXT.replace("\t4\taux", "\tinvalid\taux"), "utf-8"
    )
    first, _ = read_conllu(path, heads=False)
    assert (first.tags[1], set(first.heads), set(first.labels)) == ("AUX", {-1}, {None})

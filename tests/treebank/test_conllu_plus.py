"""Files whose columns are not CoNLL-U's ten: CoNLL-U Plus, CoNLL-X and extra columns."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from fastparse.cli import main
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.streaming import parse_files
from fastparse.treebank import format_conllu, read_conllu, write_conllu
from tests.support.column_layouts import BASIC_TREES_TEXT, LAYOUTS, convert_columns
from tests.support.toy_parser import ToyParser
from tests.support.treebank_files import WELL_FORMED_TEXT


def map_token_lines(function, text=BASIC_TREES_TEXT):
    return re.sub(r"(?m)^\d.*", lambda match: "\t".join(function(match[0].split("\t"))), text)


def read_text(text, name="in"):
    Path(name).write_text(text, "utf-8")
    return read_conllu(name)


def parse_text(text, **options):
    Path("in").write_text(text, "utf-8")
    parse_files(ToyParser(), "in", "out", block_words=1, **options)
    return Path("out").read_text("utf-8")


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_declared_columns_round_trip(layout):
    sentences = read_text(text := convert_columns(layout))
    fields = {"FORM": "forms", "UPOS": "tags", "HEAD": "heads", "DEPREL": "labels"}
    absent_fields = {field: [] for name, field in fields.items() if name not in layout.split()}
    assert sentences == [
        replace(sentence, **absent_fields) for sentence in read_text(BASIC_TREES_TEXT)
    ]
    write_conllu(sentences, "out")
    assert Path("out").read_text("utf-8") == "".join(map(format_conllu, sentences)) == text


@pytest.mark.parametrize("layout", LAYOUTS[:-1])
def test_parsing_adds_missing_tree_columns_and_preserves_other_columns(layout):
    added_columns = [name for name in ("HEAD", "DEPREL") if name not in layout.split()]
    expected = convert_columns(" ".join([layout, *added_columns]), parse_text(BASIC_TREES_TEXT * 2))
    assert parse_text(convert_columns(layout, BASIC_TREES_TEXT * 2)) == expected
    write_conllu(ToyParser().parse(read_conllu("in")).sentences, "in-memory")
    assert Path("in-memory").read_text("utf-8") == expected


def test_enhanced_graph_is_removed_from_reordered_columns():
    expected = convert_columns(LAYOUTS[2], re.sub(r"7\.1\t.*\n", "", parse_text(BASIC_TREES_TEXT)))
    with pytest.warns(UserWarning, match="in:5: the input's enhanced"):
        assert parse_text(convert_columns(LAYOUTS[2], WELL_FORMED_TEXT)) == expected


def test_writer_appends_upos_column_for_predicted_tags():
    [sentence] = read_text("# global.columns = ID FORM\n1\tgo\n")
    tagged = replace(sentence, tags=["VERB"]).with_tree([0], ["root"])
    expected = "# global.columns = ID FORM UPOS HEAD DEPREL\n1\tgo\tVERB\t0\troot\n\n"
    assert format_conllu(tagged) == expected


def test_writer_emits_header_when_layout_changes():
    first, second = read_text(convert_columns(LAYOUTS[3]))
    standard = read_text(BASIC_TREES_TEXT)
    for sentences, header_count in (([second, first], 1), ([*standard, second, *standard], 2)):
        write_conllu(sentences, "out")
        assert read_conllu("out") == sentences
        assert Path("out").read_text("utf-8").count("global.columns") == header_count


def test_inputs_of_one_output_must_have_same_columns():
    for name, layout in zip("abc", [LAYOUTS[0], LAYOUTS[0], LAYOUTS[1]], strict=True):
        Path(name).write_text(convert_columns(layout), "utf-8")
    parse_files(ToyParser(), ["a", "b"], "joined")
    assert Path("joined").read_text("utf-8").count("global.columns") == 1
    with pytest.raises(ValueError, match=r"c has the columns .* PARSEME:MWE, but a has"):
        parse_files(ToyParser(), ["a", "c"], "joined")
    parse_files(ToyParser(), ["a", "b", "c"], "parsed/")
    for name in "abc":
        assert Path("parsed", name).read_text("utf-8") == parse_text(Path(name).read_text("utf-8"))


@pytest.mark.parametrize(
    "header",
    ["\ufeff#global.columns=id\tform  upostag \r\n\n", "# a\n# global.columns = ID FORM UPOS\n"],
)
def test_reader_accepts_header_variants(header):
    assert read_text(header + "1\tgo\tVERB\n")[0].tags == ["VERB"]


def test_header_only_file_has_no_sentences():
    assert read_text("# global.columns = ID FORM\n") == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# global.columns = ID,FORM\n", "1: global.columns names neither FORM nor UPOS"),
        ("# global.columns = ID FORM form\n", "1: global.columns names FORM more than once"),
        ("# global.columns = ID FORM UPOS\n1|a\n", "2: global.columns names 3 columns, .* has 2"),
        ("# global.columns = ID FORM\n1|a|X\n", "2: global.columns names 2 columns, .* has 3"),
        ("1|a|_|X|_|_\n# global.columns = ID FORM\n2|b\n", "3: the header on line 2 is inside"),
        ("1|a|_|X|_|_|0|root|_|_\n\n1|b|_|X|_|_|0|ro", "3: a word needs 10 columns"),
        ("1|a|_|X|_|_|0|root\n2|b|_|X|_|_|1\n", "2: the first word has 8 columns"),
        ("1|a||a|X|_|_|0|root|_|Note\n", "1: this line has 11 columns, .* stray tab"),
        ("1|a|a|X|_|0|root|_\n", "1: this line has 8 columns, with HEAD 'root'"),
    ],
)
def test_reader_rejects_ambiguous_columns(text, message):
    with pytest.raises(ValueError, match="in:" + message):
        parse_text(text.replace("|", "\t"))


@pytest.mark.parametrize(
    "transform",
    [
        lambda row: row[:8],
        lambda row: [*row, "B-PER", " a b "],
        lambda row: [*row, "" if row[0] == "2" else "gloss"],
        lambda row: row + ["ARG0"] * (len(row[1]) % 3),
    ],
    ids=["CoNLL-X", "two extra", "some empty", "ragged"],
)
def test_undeclared_columns_are_preserved(transform):
    assert read_text(map_token_lines(transform)) == read_text(BASIC_TREES_TEXT)
    assert parse_text(map_token_lines(transform)) == map_token_lines(
        transform, parse_text(BASIC_TREES_TEXT)
    )


def test_parsing_appends_tree_columns_to_conllx():
    expected = map_token_lines(lambda row: row[:8], parse_text(BASIC_TREES_TEXT))
    assert parse_text(map_token_lines(lambda row: row[:6])) == expected


@pytest.mark.parametrize("form", [" ", "  ", "\xa0"])
def test_whitespace_form_is_preserved(form):
    text = BASIC_TREES_TEXT.replace("\tBo\tBo\t", f"\t{form}\t{form}\t")
    assert read_text(text)[0].forms[5] == form
    assert f"\n6\t{form}\t{form}\tPROPN\t" in parse_text(text)


@pytest.mark.parametrize(
    "command",
    [
        "evaluate in in",
        "constraints count in",
        "constraints save --sample in",
        "induce in -o model --overwrite --steps 5",
        "train in -o model --epochs 1 --layers 1 --device cpu",  # Rejects reuse for other trees.
    ],
)
def test_commands_read_conllu_plus_as_conllu(command, capsys):
    text, results = SAMPLE_PATH.read_text("utf-8"), []
    for variant in (text, convert_columns(LAYOUTS[3], text)):
        Path("in").write_text(variant, "utf-8")
        assert main(command.split()) == 0
        results.append([capsys.readouterr().out, *map(Path.read_bytes, Path().glob("*/*.json"))])
    assert results[0] == results[1] != [""]


def test_input_directory_includes_conllup_files():
    Path("texts").mkdir()
    Path("texts/a.conllup").write_text(convert_columns(LAYOUTS[0]), "utf-8")
    assert parse_files(ToyParser(), "texts", "parsed/").sentences == 2

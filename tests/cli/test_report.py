"""The HTML report, and the drawing of trees."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import fastparse
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.cli.drawing import compute_arc_levels, draw_text_tree, is_right_to_left
from fastparse.treebank import read_conllu, write_conllu


class HtmlDocument(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text_nodes = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.append(dict(attributes))

    def handle_data(self, data):
        self.text_nodes.append(data)


def test_report_escapes_markup(run_cli):
    markup = """"'><script>x</script><img/src=x>&lt;{{7*7}}"""
    text = re.sub(r"(?m)^(1\t|# \w+ = )[^\t\n]*", rf"\g<1>{markup}", SAMPLE_PATH.read_text("utf-8"))
    Path("<img>").write_text(text, "utf-8")
    constraint = fastparse.precedes("NOUN", "ADP", at_most=0.1, name=markup)
    fastparse.save_constraints([constraint], "<img>.toml")
    run_cli("parse <img> -c <img>.toml --report page.html")
    document = HtmlDocument("page.html")
    assert not {"script", "img", "link"} & {*document.tags}
    assert not any({"src", "href"} & attributes.keys() for attributes in document.attributes)
    assert document.text_nodes.count(markup) == 1 + 4 * document.tags.count("section") > 1


def test_report_draws_most_changed_tree_first_and_right_to_left(run_cli):
    sentences = [
        replace(sentence, forms=["X"] + ["שלום"] * (len(sentence) - 1))
        for sentence in read_conllu("in.conllu")
    ]
    write_conllu(sentences, "rtl")
    run_cli("parse rtl -l hi -o after --report page.html")
    run_cli("parse rtl --no-constraints -o before")
    elements = HtmlDocument("page.html").attributes
    containers = [element for element in elements if element.get("class") == "scroll"]
    assert {element["dir"] for element in containers if "dir" in element} == {"rtl"}

    def compute_changed_fraction(trees):
        before, after = trees
        return sum(map(int.__ne__, before.heads, after.heads)) / max(len(before), 12)

    drawn_heads = [int(element["title"].split()[-1]) for element in elements if "title" in element]
    pairs = zip(read_conllu("before"), read_conllu("after"), strict=True)
    before, after = max(pairs, key=compute_changed_fraction)
    assert drawn_heads[: 2 * len(before)] == before.heads + after.heads


def test_report_explains_soft_constraints(run_cli):
    for preset in ("rich", "paper"):
        run_cli("parse in.conllu -l ta --method lr --report page.html --preset", preset)
        assert ("A soft constraint" in Path("page.html").read_text("utf-8")) == (preset == "rich")


def test_longer_arcs_are_drawn_above_shorter_ones():
    assert compute_arc_levels([3, 1, 0, 3]) == [2, 1, 0, 1]
    assert compute_arc_levels([3, 4, 0, 3]) == [1, 2, 0, 1]
    assert draw_text_tree([3, 1, 0]) == ["  ┌─┬─>", "  │ └─>", "──┴───>"]


def test_text_direction_follows_majority_of_letters():
    assert is_right_to_left(["BBC", "قالت"])
    assert not is_right_to_left(["12", "."])

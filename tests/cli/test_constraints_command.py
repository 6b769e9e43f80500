"""`fastparse constraints`, and the options that select constraints."""

import re
from pathlib import Path

import fastparse
from fastparse.treebank import Sentence, write_conllu


def test_saved_constraints_are_equivalent_to_their_source(run_cli):
    run_cli("constraints save -l hi -o hi.toml")
    assert run_cli("constraints save -l hi").out == Path("hi.toml").read_text()
    assert run_cli("parse in.conllu -c hi.toml").out == run_cli("parse in.conllu -l hi").out


def test_orders_and_file_override_language(run_cli):
    fastparse.save_constraints([fastparse.precedes("NOUN", "ADJ", 0.4, 0.1)], "custom.toml")
    output = run_cli(
        "constraints show -l ta --order prepositions -c custom.toml --preset paper"
    ).out
    assert re.findall(r"NOUN precedes (AD.) +(.*)", output) == [
        ("ADP", "0.000 to 0.250"),
        ("ADJ", "0.300 to 0.500"),
    ]


def test_show_lists_effective_orders(run_cli):
    assert "object=after" in run_cli("constraints show -l ta --order SVO").out


def test_count_prints_ratios_and_bounds(run_cli):
    assert re.search(r"NOUN precedes ADP +1\.000\n", run_cli("constraints count in.conllu").out)
    output = run_cli("constraints count in.conllu -l cy --preset paper").out
    assert re.search(r"ADP +1\.000 +0\.000 to 0\.250 +no", output)


def test_count_applies_sampling_margin_to_small_file(run_cli):
    constraint = fastparse.precedes_head("NOUN", 0.5, 0.01, sampling=1)
    fastparse.save_constraints([constraint], "custom.toml")
    write_conllu([Sentence(tags=["NOUN", "VERB"], heads=[2, 0])], "small")
    assert "0.000 to 1.000  yes" in run_cli("constraints count small -c custom.toml").out

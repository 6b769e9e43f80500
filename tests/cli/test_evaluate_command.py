"""`fastparse evaluate`."""

import json

from fastparse.treebank import Sentence, read_conllu, write_conllu
from tests.support.commands import TINY_MODEL_OPTIONS


def test_las_is_unavailable_without_gold_labels(run_cli):
    write_conllu([tree.with_tree(tree.heads) for tree in read_conllu("in.conllu")], "unlabelled")
    assert "UAS 100.00  LAS not available" in run_cli("evaluate unlabelled in.conllu").out
    assert json.loads(run_cli("evaluate unlabelled in.conllu --json").out)["las"] is None
    command = f"train in.conllu --dev unlabelled -o model --epochs 1 {TINY_MODEL_OPTIONS}"
    messages = run_cli(command).err
    assert ("dev UAS" in messages, "LAS" in messages) == (True, False)


def test_multiple_roots_are_rejected_by_default(run_cli):
    write_conllu([Sentence(tags=["X", "X"], heads=[0, 0])], "roots")
    messages = run_cli("evaluate roots roots", exit_code=1).err
    assert "roots:2: the sentence has several roots" in messages
    assert "UAS 100.00" in run_cli("evaluate roots roots --multiple-roots").out

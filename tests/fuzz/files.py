"""Targets for the file readers, on corrupted copies of valid files.

An error must name the file or its directory. An accepted file must be usable.
"""

import functools
import gzip
import hashlib
import json
import lzma
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import fastparse
from fastparse.cli.demo import SAMPLE_PATH
from fastparse.corpus.file_format import TRAILER
from fastparse.example import generate
from fastparse.induction import InducedParser, induce
from fastparse.nn import train
from fastparse.nn.vectors import WordVectors
from fastparse.streaming.work_directory import WorkDirectory
from fastparse.treebank import Sentence, read_conllu, write_conllu
from fastparse.typology.rules import UNIVERSAL_RULES_PATH, load_rules
from tests.fuzz import EXPECTED_ERRORS, RejectedInputError
from tests.fuzz.mutations import (
    corrupt_bytes,
    corrupt_json,
    corrupt_safetensors,
    corrupt_table,
    corrupt_toml,
)
from tests.support.column_layouts import LAYOUTS, convert_columns
from tests.support.enumeration import is_tree
from tests.support.toy_treebank import TINY_SETTINGS, generate_toy_sentences
from tests.support.treebank_files import WELL_FORMED_TEXT

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
INPUT_NAME = "corrupted-input"
INPUT_PATH = Path(INPUT_NAME)
# Errors that occur after loading: weights that overflow, and saved scores that allow no tree.
LATE_ERROR_PATTERN = re.compile(
    r"training diverged|word .* is (NaN|\+inf)|no tree is possible|beyond 1e42"
)
COMPRESSORS = [(".gz", gzip.compress), (".xz", functools.partial(lzma.compress, preset=0))]
SCORES, TAGS, _ = generate(3)
TREES = generate_toy_sentences(4)
SETTINGS = replace(TINY_SETTINGS, width=8, tag_size=8, epochs=2, directed=True, reorder=0.5)


def call_reader(reader, path=INPUT_NAME):
    try:
        return reader(path)
    except EXPECTED_ERRORS as error:
        if INPUT_NAME not in str(error) and not LATE_ERROR_PATTERN.search(str(error)):
            raise AssertionError(f"the message does not name the file: {error}") from error
        raise RejectedInputError from None


def check_trees(all_heads):
    assert all(is_tree(heads, single_root=False) for heads in all_heads)


def check_parser(parser):
    constraint = fastparse.precedes_head("NOUN", 0.5, margin=0.4)
    parsed = call_reader(lambda _: parser.parse(TREES, constraint)).sentences
    check_trees([-1, *sentence.heads] for sentence in parsed)
    write_conllu(parsed, "parsed")
    expected_heads = [sentence.heads for sentence in parsed]
    assert [sentence.heads for sentence in read_conllu("parsed")] == expected_heads


def take_files(directory):
    """Read the files of `directory`, and delete it."""
    files = {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}
    shutil.rmtree(directory)
    return files


def write_model(files):
    INPUT_PATH.mkdir()
    for name, data in files.items():
        Path(INPUT_NAME, name).write_bytes(data)


def fuzz_constraints(random):
    valid_data = (STORED_DIRECTORY / "constraints-1.toml").read_bytes()
    INPUT_PATH.write_bytes(corrupt_toml(random, valid_data))
    constraints = call_reader(fastparse.load_constraints)
    fastparse.save_constraints(constraints, "round-trip")
    assert fastparse.load_constraints("round-trip") == constraints
    method = random.draw_item(["lr", "pr"])
    result = fastparse.constrained_decode(
        SCORES, constraints, tags=TAGS, method=method, max_passes=4
    )
    check_trees(result.heads)


def fuzz_offsets(random):
    valid_data = (STORED_DIRECTORY / "offsets-1.json").read_bytes()
    INPUT_PATH.write_bytes(corrupt_json(random, valid_data))
    offsets = call_reader(fastparse.Offsets.load)
    offsets.save("round-trip")
    assert fastparse.Offsets.load("round-trip").tags == offsets.tags
    names = offsets.tags or ["X"]
    tags = [[random.draw_item(names) for _ in sentence] for sentence in TAGS]
    check_trees(fastparse.decode(SCORES, tags=tags, offsets=offsets))


def fuzz_rules(random):
    INPUT_PATH.write_bytes(corrupt_toml(random, UNIVERSAL_RULES_PATH.read_bytes()))
    prior = fastparse.universal_prior(rules=call_reader(load_rules))
    check_trees(fastparse.constrained_decode(SCORES, [], tags=TAGS, prior=prior).heads)


def fuzz_conllu(random):
    sample = SAMPLE_PATH.read_text("utf-8").partition("\n\n")[0] + "\n\n"
    converted_text = convert_columns(random.draw_item(LAYOUTS))
    text = random.draw_item([WELL_FORMED_TEXT, WELL_FORMED_TEXT, sample, converted_text])
    data = corrupt_table(random, [line.split("\t") for line in text.split("\n")], "\t")
    suffix, compress = random.draw_item([("", bytes)] * 6 + COMPRESSORS)
    data = compress(data)
    if suffix and random.draw_bool():
        data = corrupt_bytes(random, data)
    Path(INPUT_NAME + suffix).write_bytes(data)
    sentences = call_reader(read_conllu, INPUT_NAME + suffix)
    assert all(-1 <= head <= len(sentence) for sentence in sentences for head in sentence.heads)
    write_conllu(sentences, "round-trip")
    assert read_conllu("round-trip") == sentences
    chains = [sentence.with_tree(range(len(sentence))) for sentence in sentences]
    write_conllu(chains, "round-trip")
    assert read_conllu("round-trip") == chains


def fuzz_vectors(random):
    rows = [[3, 2], ["the", 3.0, 4.0], ["café", -1.0, 0.0], ["of", 0.0, 0.5]]
    INPUT_PATH.write_bytes(corrupt_table(random, rows, " "))
    sentence = Sentence(["the", "café", "of", "x"])
    embeddings = call_reader(lambda path: WordVectors(path).embed_sentences([sentence]))
    assert set(np.linalg.norm(embeddings, axis=-1).round(3).flat) <= {0, 1}


def fuzz_saved_corpus(random):
    """Most cases disable the checksums, to reach the validation that follows them."""
    disables_checksums = random.draw_bool(0.8)
    scores = [matrix.astype(random.draw_item(["f2", "f4", "f8"])) for matrix in SCORES[:1]] * 4
    corpus = fastparse.ScoredCorpus(scores, tags=TAGS[:1] * 4 if random.draw_bool(0.8) else None)
    with ExitStack() as patches:
        patches.enter_context(
            mock.patch("fastparse.corpus.chunks.MAX_CHUNK_CELLS", random.draw_item([9, 9999]))
        )
        if disables_checksums:
            patches.enter_context(mock.patch("zlib.crc32", return_value=0))
        corpus.save(INPUT_NAME)
        data = INPUT_PATH.read_bytes()
        lengths_size, index_size, checksum = TRAILER.unpack(data[-TRAILER.size :])
        index_start = len(data) - TRAILER.size - index_size
        lengths_start = index_start - lengths_size
        body, lengths = data[:lengths_start], data[lengths_start:index_start]
        index = data[index_start : -TRAILER.size]
        match random.draw_index(4) if disables_checksums else None:
            case 0:
                lengths = corrupt_bytes(random, lengths)
            case 1:
                index = corrupt_json(random, index)
            case 2:
                body = corrupt_bytes(random, body).ljust(len(body))[: len(body)]
        corrupted_data = body + lengths + index + TRAILER.pack(len(lengths), len(index), checksum)
        if corrupted_data == data:
            corrupted_data = corrupt_bytes(random, data)
        INPUT_PATH.write_bytes(corrupted_data)

        mmap = random.draw_bool(0.8)
        loaded_corpus = call_reader(lambda path: fastparse.ScoredCorpus.load(path, mmap=mmap))
        heads, tags = call_reader(lambda _: (fastparse.decode(loaded_corpus), loaded_corpus.tags))
        check_trees(heads)
        if tags is not None:
            constraint = fastparse.precedes_head(tags[0][0] if tags and tags[0] else "X", 0.5, 0.4)
            result = call_reader(lambda _: fastparse.constrained_decode(loaded_corpus, constraint))
            check_trees(result.heads)
        if not disables_checksums:
            assert tags == corpus.tags
            assert all(np.array_equal(loaded_corpus[i], matrix) for i, matrix in enumerate(scores))


def fuzz_saved_work(random):
    """A file from which `fastparse parse` resumes is either intact or recomputed."""
    work_directory, scores = WorkDirectory("."), SCORES[0]
    work_directory.save_arrays(INPUT_NAME, scores=scores)
    INPUT_PATH.write_bytes(corrupt_bytes(random, INPUT_PATH.read_bytes()))
    if not work_directory.has_valid_file(INPUT_NAME):
        raise RejectedInputError
    [loaded_scores] = call_reader(lambda name: work_directory.load_arrays(name, "scores"))
    assert np.array_equal(loaded_scores, scores)


def corrupt_model(random, files):
    files = dict(files)
    [weights] = [name for name in files if name.startswith("weights")]
    if random.draw_bool(0.65):
        files["model.json"] = corrupt_json(random, files["model.json"])
    else:  # Usually under the file name that matches the new digest.
        data = corrupt_safetensors(random, files.pop(weights))
        digest = hashlib.sha256(data).hexdigest()[:16]
        name = weights if random.draw_bool(0.1) else f"weights-{digest}.safetensors"
        files[name] = data
        metadata = json.loads(files["model.json"]) | {"weights": name}
        files["model.json"] = json.dumps(metadata).encode()
    return files


@functools.cache
def make_interrupted_run():
    """Return the files of a model and its checkpoint, after the first of two epochs."""

    def interrupt_training(_):
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        train(TREES, None, "run", SETTINGS, interrupt_training, device="cpu")
    return take_files("run")


def resume_training(directory):
    return train(TREES, None, directory, SETTINGS, device="cpu")


def fuzz_neural_model(random):
    files = {
        name: data for name, data in make_interrupted_run().items() if "checkpoint" not in name
    }
    write_model(corrupt_model(random, files))
    if random.draw_bool(0.2):  # Training inspects an existing output directory.
        with suppress(RejectedInputError):
            call_reader(resume_training)
    parser = call_reader(lambda directory: fastparse.Parser.load(directory, "cpu"))
    if random.draw_bool(0.05):
        parser = call_reader(lambda _: parser.adapted(TREES[:1]))
    check_parser(parser)


@functools.cache
def make_induced_model():
    induce(generate_toy_sentences(100)).save("induced")
    return take_files("induced")


def fuzz_induced_model(random):
    write_model(corrupt_model(random, make_induced_model()))
    check_parser(call_reader(InducedParser.load))


def fuzz_checkpoint(random):
    files, name = make_interrupted_run(), "checkpoint.safetensors"
    write_model(files | {name: corrupt_safetensors(random, files[name])})
    check_parser(call_reader(resume_training))


# The number of cases per target in the test suite.
TARGETS = {
    fuzz_constraints: 400,
    fuzz_offsets: 400,
    fuzz_rules: 300,
    fuzz_conllu: 600,
    fuzz_vectors: 200,
    fuzz_saved_corpus: 400,
    fuzz_saved_work: 200,
    fuzz_neural_model: 150,
    fuzz_induced_model: 150,
    fuzz_checkpoint: 80,
}

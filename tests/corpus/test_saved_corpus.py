"""Saving, loading and memory-mapping a `ScoredCorpus`."""

import pickle
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import fastparse
from fastparse import ScoredCorpus
from fastparse.corpus import chunks
from fastparse.example import generate
from tests.support import solver_cases

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_CHUNK_CELLS", 10_000)
    return tmp_path / "scores.corpus"


def assert_corpus_equal(corpus, scores, tags):
    assert len(corpus) == len(scores)
    assert corpus.tags == tags
    for actual, expected in zip(corpus, scores, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("case", solver_cases.CASES)
def test_mapped_result_equals_in_memory_result(path, case):
    scores, tags = solver_cases.generate_case(case)
    corpus = ScoredCorpus(scores, tags=tags)
    corpus.save(path)
    assert solver_cases.solve_case(case, ScoredCorpus.load(path)) == solver_cases.solve_case(
        case, corpus
    )
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("mmap", [True, False])
def test_corpus_round_trips_through_file(path, dtype, mmap):
    scores, tags, _ = generate(200)
    scores = [matrix.astype(dtype) for matrix in [np.zeros((1, 1)), *scores, np.eye(2)]]
    tags = [[], *tags, ["名詞"]]
    ScoredCorpus(scores, tags=tags).save(path)
    loaded = ScoredCorpus.load(path, mmap=mmap)
    assert_corpus_equal(loaded, scores, tags)
    assert_corpus_equal(pickle.loads(pickle.dumps(loaded)), scores, tags)
    assert_corpus_equal(ScoredCorpus(loaded), scores, tags)
    for function in (fastparse.decode, fastparse.marginals, fastparse.log_partition):
        for actual, expected in zip(function(loaded), function(scores), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("tags", [None, [[7, 8]], [["7", 7]]])
def test_save_preserves_tag_types(path, tags):
    ScoredCorpus([np.eye(3)], tags=tags).save(path)
    assert ScoredCorpus.load(path).tags == tags


@pytest.mark.parametrize("scores", [[], [np.zeros((1, 1))]])
def test_saved_corpus_without_words_is_decoded(path, scores):
    ScoredCorpus(scores, tags=[[]] * len(scores)).save(path)
    result = fastparse.constrained_decode(
        ScoredCorpus.load(path), solver_cases.NOUN_ORDER_CONSTRAINTS
    )
    assert [heads.tolist() for heads in result.heads] == [[-1]] * len(scores)


def test_bfloat16_is_saved_in_two_bytes_and_loads_to_device(path):
    scores = torch.randn(40, 21, 21).bfloat16()
    ScoredCorpus(scores).save(path, half=True)
    assert path.stat().st_size < scores.nbytes + 1000
    assert_corpus_equal(ScoredCorpus.load(path), scores.float().numpy(), None)
    heads = fastparse.decode(ScoredCorpus.load(path, device="cpu"))
    assert torch.equal(torch.stack(list(heads)), fastparse.decode(scores))


def test_write_concatenates_parts(path):
    scores, tags, _ = generate(300)
    parts = (
        ScoredCorpus(scores[start : start + 3], tags=tags[start : start + 3])
        for start in range(0, 303, 3)
    )
    ScoredCorpus.write(path, parts)
    old = ScoredCorpus.load(path)
    assert 1 < len(old.file.ranges) < 20
    half = scores[0].astype(np.float16)
    ScoredCorpus.write(path, [old, ScoredCorpus([half], tags=[["new"] * len(tags[0])])])
    assert_corpus_equal(old, scores, tags)  # It still maps the file that was replaced.
    widened = half.astype(scores[0].dtype)
    assert_corpus_equal(
        ScoredCorpus.load(path), [*scores, widened], [*tags, ["new"] * len(tags[0])]
    )
    with pytest.raises(ValueError, match="cannot be extended"):
        old.extend(scores, tags=tags)


@pytest.mark.parametrize(
    ("second_part", "message"),
    [
        (ScoredCorpus([np.eye(2)], tags=[["X"]]), "sentence 1 has float64 scores"),
        (ScoredCorpus([np.eye(2, dtype=np.float32)]), "parts must all have tags"),
        (np.eye(2), "must be a ScoredCorpus"),
    ],
)
def test_failed_write_preserves_existing_file(path, second_part, message):
    path.write_text("old")
    with pytest.raises((ValueError, TypeError), match=message):
        ScoredCorpus.write(
            path, [ScoredCorpus([np.eye(2, dtype=np.float32)], tags=[["X"]]), second_part]
        )
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_error_from_parts_iterator_preserves_filename(path):
    with pytest.raises(FileNotFoundError, match="absent"):
        ScoredCorpus.write(path, map(ScoredCorpus.load, [path.with_name("absent")]))


def test_write_rejects_directory_before_consuming_parts(path):
    with pytest.raises(IsADirectoryError):
        ScoredCorpus.write(path.parent, map(pytest.fail, ["parts was consumed"]))


def test_spill_write_error_reports_temporary_directory(path, monkeypatch):
    scores, tags, _ = generate(2000)
    ScoredCorpus(scores, tags=tags).save(path)
    monkeypatch.delenv("TMPDIR", raising=False)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="temporary files") as caught:
            fastparse.constrained_decode(
                ScoredCorpus.load(path), solver_cases.NOUN_ORDER_CONSTRAINTS
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(path.parent)


def test_float16_save_preserves_masks_and_rejects_overflow(path):
    scores = np.random.default_rng(0).normal(size=(300, 9, 9))
    scores[:, 2, 3], scores[:, 0], scores[:, 4, 4] = -1e9, 1e30, np.nan
    scores[7, 1:, 1:], scores[8, 1, 0] = -np.inf, np.nan  # Invalid in float64 too.
    ScoredCorpus(scores).save(path, half=True)
    with np.errstate(over="ignore"):
        assert_corpus_equal(ScoredCorpus.load(path), scores.astype(np.float16), None)
    for offset in (8e5, -8e5):
        shifted = scores.copy()
        shifted[250] += offset
        with pytest.raises(ValueError, match=r"sentence 250.*float16 range.*half=False"):
            ScoredCorpus(shifted).save(path, half=True)


def test_mapped_corpus_accepts_offsets_and_tag_override(path):
    scores, tags, _ = generate(300)
    result = fastparse.constrained_decode(
        scores, solver_cases.NOUN_ORDER_CONSTRAINTS, tags=tags, method="pr"
    )
    for stored_tags in (None, [["X"] * len(row) for row in tags]):
        ScoredCorpus(scores, tags=stored_tags).save(path)
        heads = fastparse.decode(ScoredCorpus.load(path), offsets=result.offsets, tags=tags)
        np.testing.assert_array_equal(heads.values, np.concatenate(result.heads))
    ScoredCorpus(scores).save(path)
    with pytest.raises(ValueError, match="tags are required"):
        fastparse.decode(ScoredCorpus.load(path), offsets=result.offsets)


def test_invalid_score_error_reports_corpus_sentence_index(path):
    scores, tags, _ = generate(300)
    scores[280][1, 0] = np.inf
    ScoredCorpus(scores, tags=tags).save(path)
    with pytest.raises(ValueError, match="sentence 280: "):
        fastparse.constrained_decode(ScoredCorpus.load(path), solver_cases.NOUN_ORDER_CONSTRAINTS)


def test_corruption_is_detected_except_in_padding(path):
    scores, tags = [np.arange(9.0).reshape(3, 3)] * 2, [["A", "B"], ["B", "C"]]
    ScoredCorpus(scores, tags=tags).save(path)
    original, rejected_count = path.read_bytes(), 0
    for byte_index in range(len(original)):
        flipped = (
            original[:byte_index] + bytes([original[byte_index] ^ 1]) + original[byte_index + 1 :]
        )
        for content in (original[:byte_index], flipped):
            path.unlink()
            path.write_bytes(content)
            try:
                assert_corpus_equal(ScoredCorpus.load(path), scores, tags)
                assert (len(content), original[byte_index]) == (len(original), 0)  # Padding.
            except ValueError as error:
                rejected_count += str(path) in str(error)
    assert rejected_count >= 2 * len(original) - original.count(0)


def test_load_rejects_other_formats_and_versions(path):
    path.write_bytes(b"fastparse-corpus 2\n")
    with pytest.raises(ValueError, match="format version is 2"):
        ScoredCorpus.load(path)
    with pytest.raises(ValueError, match="not a saved corpus"):
        ScoredCorpus.load(__file__)
    with pytest.raises(ValueError, match="not a regular file"):
        ScoredCorpus.load(path.parent)


def test_version_1_corpus_loads():
    scores = [np.arange(size**2, dtype=np.float16).reshape(size, size) for size in (3, 1, 2)]
    assert_corpus_equal(
        ScoredCorpus.load(STORED_DIRECTORY / "corpus-1.bin"), scores, [["NOUN", "VERB"], [], [5]]
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("options", ["method='lr'", "method='pr'", "tags=corpus.tags"])
def test_peak_memory_of_mapped_solve_is_below_quarter_of_file_size(tmp_path, options):
    scores = np.random.default_rng(0).normal(size=(1000, 61, 61)).astype(np.float32)
    part = ScoredCorpus(scores, tags=[["NOUN", "ADP", "VERB"] * 20] * 1000)
    ScoredCorpus.write(path := tmp_path / "large", [part] * 12)
    program = f"""
import fastparse
get_peak_rss = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before, constraint = get_peak_rss(), fastparse.precedes_head("NOUN", 0.8, margin=0.02)
corpus = fastparse.ScoredCorpus.load({str(path)!r})
assert fastparse.constrained_decode(corpus, constraint, {options}).converged
print(get_peak_rss() - before)
"""
    peak_increase = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, check=True
    ).stdout
    assert int(peak_increase) < path.stat().st_size / 4
    path.unlink()

"""Process groups on the loopback interface. Workers start once, since importing torch is slow."""

import multiprocessing
import os
import signal
import socket
from datetime import timedelta

import numpy as np
import pytest

import fastparse
from fastparse.corpus import chunks
from fastparse.corpus.pass_runner import PassRunner
from fastparse.distributed.communicator import Communicator
from tests.support import solver_cases

WORLD_SIZE = 4
REPLY_TIMEOUT = 120  # In seconds. The process group's timeout is far longer.


def run_worker(rank, store_path, pipe):
    from torch import distributed

    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    fastparse.set_num_threads(1 + rank % 2)
    distributed.init_process_group(
        "gloo", f"file://{store_path}", timedelta(hours=1), world_size=WORLD_SIZE, rank=rank
    )
    groups = {size: distributed.new_group(list(range(size))) for size in range(1, WORLD_SIZE + 1)}
    while True:
        size, job, arguments = pipe.recv()
        try:
            pipe.send(job(rank, groups[size], *arguments))
        except Exception as error:
            pipe.send(error)


@pytest.fixture(scope="module")
def run_on_ranks(tmp_path_factory):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.distributed", "scipy.optimize"])
    store_path = tmp_path_factory.mktemp("ranks") / "store"
    pipes, processes = [], []
    for rank in range(WORLD_SIZE):
        parent_end, child_end = context.Pipe()
        processes.append(
            context.Process(target=run_worker, args=(rank, store_path, child_end), daemon=True)
        )
        processes[-1].start()
        pipes.append(parent_end)
        child_end.close()

    def receive_reply(pipe):
        assert pipe.poll(REPLY_TIMEOUT), "a rank did not reply before REPLY_TIMEOUT"
        try:
            return pipe.recv()
        except EOFError:
            return "exited"

    def run_job(size, job, *arguments):
        for pipe in pipes[:size]:
            pipe.send((size, job, arguments))
        return list(map(receive_reply, pipes[:size]))

    yield run_job
    for process in processes:
        process.kill()


def solve_shard(rank, group, case, boundaries, directory=None):
    scores, tags = solver_cases.generate_case(case)
    start, end = (round(boundary * len(scores)) for boundary in boundaries[rank : rank + 2])
    corpus = fastparse.ScoredCorpus(scores[start:end], tags=tags[start:end])
    with pytest.MonkeyPatch.context() as patch:
        if directory and rank != 1:
            patch.setattr(chunks, "MAX_CHUNK_CELLS", 20_000)
            corpus.save(directory / str(rank))
            corpus = fastparse.ScoredCorpus.load(directory / str(rank))
        result = solver_cases.solve_case(case, corpus, group=group)
    return result | {"mixed": [start + sentence for sentence in result["mixed"]]}


@pytest.mark.parametrize("case", solver_cases.CASES)
def test_sharded_result_equals_single_process_result(run_on_ranks, case, tmp_path):
    scores, tags = solver_cases.generate_case(case)
    expected = solver_cases.solve_case(case, fastparse.ScoredCorpus(scores, tags=tags))
    for boundaries, directory in (
        ([0, 0.4, 1], None),
        ([0, 0.3, 0.8, 1], tmp_path),
        ([0, 0, 1, 1], None),
    ):
        results = run_on_ranks(len(boundaries) - 1, solve_shard, case, boundaries, directory)
        concatenated = {
            key: [item for result in results for item in result[key]] for key in ("heads", "mixed")
        }
        for result in results:
            assert result | concatenated == expected


def solve_with_injected_error(rank, group, error_case):
    scores, tags, _ = fastparse.example.generate(20, seed=rank)
    options = {"constraints": solver_cases.NOUN_ORDER_CONSTRAINTS, "tags": tags}
    if error_case == "empty":
        scores, options["tags"] = [], None
    if rank == 1:
        if error_case == "score":
            scores[7][1, 0] = np.nan
        options |= {
            "tags": {"tags": None},
            "constraints": {"constraints": solver_cases.NOUN_ORDER_CONSTRAINTS[::-1]},
            "option": {"projective": True},
            "type": {"prior": 3},
        }.get(error_case, {})
    return fastparse.constrained_decode(scores, **options, group=group).ratios


@pytest.mark.parametrize(
    ("error_case", "error_type", "message"),
    [
        ("score", ValueError, "sentence 7: the score of word 1 with head 0 is NaN"),
        ("tags", ValueError, "tags are required"),
        ("type", TypeError, "prior must be"),
        ("constraints", ValueError, "differ from those of rank 0"),
        ("option", ValueError, "differ from those of rank 0"),
    ],
)
def test_error_on_one_rank_is_raised_on_all_ranks(run_on_ranks, error_case, error_type, message):
    for error in run_on_ranks(3, solve_with_injected_error, error_case):
        assert type(error) is error_type
        assert message in str(error)
        assert "rank 1" in str(error) + str(getattr(error, "__notes__", ""))
    first, *others = run_on_ranks(3, solve_with_injected_error, None)
    assert others == [first, first]
    assert first[0] >= 0.93


def test_all_shards_may_be_empty(run_on_ranks):
    assert run_on_ranks(2, solve_with_injected_error, "empty") == [[None, None]] * 2


def sum_mismatched_sizes(rank, group):
    return Communicator(group).all_reduce_sum(np.zeros(3 + rank, dtype=np.int64))


def raise_before_solve(rank, group):
    with Communicator(group).propagate_errors():
        if rank == 0:
            raise OSError("the disk is full")
        return solve_with_injected_error(rank, group, None)


def test_mismatched_collectives_raise_on_all_ranks(run_on_ranks):
    assert all(
        "different collectives" in str(error) for error in run_on_ranks(2, sum_mismatched_sizes)
    )
    errors = run_on_ranks(2, raise_before_solve)
    assert list(map(str, errors)) == ["the disk is full", "rank 0: the disk is full"]


def record_all_reduce_sizes(rank, group, sentence_count):
    from torch import distributed

    scores, tags, _ = fastparse.example.generate(sentence_count, seed=rank)
    sizes, all_reduce = [], distributed.all_reduce
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            distributed,
            "all_reduce",
            lambda tensor, *arguments: (
                sizes.append(tensor.nbytes),
                all_reduce(tensor, *arguments),
            ),
        )
        result = fastparse.constrained_decode(
            scores, solver_cases.NOUN_ORDER_CONSTRAINTS, tags=tags, group=group
        )
    return sizes, result.passes


@pytest.mark.parametrize("sentence_count", [300, 3000])
def test_each_pass_all_reduces_one_histogram(run_on_ranks, sentence_count):
    (sizes, pass_count), _ = run_on_ranks(2, record_all_reduce_sizes, sentence_count)
    histogram_size = 16 * (2 + 2) ** 2 + 24  # The documented bytes for two tags.
    assert sizes.count(histogram_size) == pass_count - 1  # One pass builds the head model.
    assert max(sizes) == histogram_size


def kill_rank_in_second_pass(rank, group):
    decode = PassRunner.decode_trees

    def decode_or_exit(runner, *arguments):
        if rank == 1 and runner.pass_count:
            os.kill(os.getpid(), signal.SIGKILL)
        return decode(runner, *arguments)

    PassRunner.decode_trees = decode_or_exit
    return solve_with_injected_error(rank, group, None)


def test_killed_rank_raises_connection_error_on_other_ranks(run_on_ranks):
    """This must be the last test with workers. The other workers do not exit."""
    replies = run_on_ranks(WORLD_SIZE, kill_rank_in_second_pass)
    assert replies.pop(1) == "exited"
    for error in replies:
        assert isinstance(error, ConnectionError)
        assert "lost its connection" in str(error)


def test_invalid_group_raises_type_error():
    with pytest.raises(TypeError, match="process group"):
        fastparse.constrained_decode([], solver_cases.NOUN_ORDER_CONSTRAINTS, group="world")

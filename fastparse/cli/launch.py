"""Running a command as one process, or as one of the ranks that torchrun starts."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from fastparse.cli.process import describe_error
from fastparse.distributed.communicator import is_propagated_error

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# A rank may compute for arbitrarily long, while its heartbeat thread answers the other ranks.
COLLECTIVE_TIMEOUT = timedelta(days=365)
HEARTBEAT_TIMEOUT = timedelta(minutes=5)
HEARTBEAT_INTERVAL_SECONDS = 0.5
GRACE_PERIOD_SECONDS = 5
RUNNING, DONE, FAILED = range(3)  # A rank's status. The job's status is the maximum.
TERMINATION_SIGNALS = signal.SIGTERM, signal.SIGHUP
LOST_RANK_MESSAGE = "another rank was lost, or the job was stopped"


class ProcessContext(NamedTuple):
    group: "ProcessGroup | None"  # None for a single process.
    rank: int
    device: str | None


class Terminated(BaseException):
    """Raised for `TERMINATION_SIGNALS`, so that the stack unwinds and removes temporary files."""


@contextmanager
def enter_process_context(device: str | None) -> Iterator[ProcessContext]:
    """Join torchrun's process group if there is one, and handle termination signals."""
    # Job scripts and clusters also set RANK and WORLD_SIZE. Only torchrun sets the run ID.
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        with _join_process_group(device) as context:
            yield context
        return
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        previous_handlers = {
            number: signal.signal(number, _raise_terminated)
            for number in TERMINATION_SIGNALS
            if signal.getsignal(number) == signal.SIG_DFL  # Under nohup, SIGHUP must stay ignored.
        }
    try:
        yield ProcessContext(None, 0, device)
    except Terminated as termination:
        sys.exit(128 + termination.args[0])
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _raise_terminated(signal_number: int, _: object) -> NoReturn:
    signal.signal(signal_number, signal.SIG_IGN)
    raise Terminated(signal_number)


def _terminate_rank(signal_number: int, frame: object) -> None:
    """Let a rank that is unwinding from a propagated error continue, so that it reports it."""
    if not is_propagated_error(sys.exception()):
        _raise_terminated(signal_number, frame)


@contextmanager
def _join_process_group(device: str | None) -> Iterator[ProcessContext]:
    """Only rank 0 writes to standard error, since the other ranks' errors are propagated to it."""
    from torch import distributed

    try:
        distributed.init_process_group("gloo", timeout=HEARTBEAT_TIMEOUT)
        device, backend = _select_device_and_backend(device)
        group = distributed.new_group(backend=backend, timeout=COLLECTIVE_TIMEOUT)
    except RuntimeError as error:
        raise ConnectionError(f"cannot join the other ranks: {error}".splitlines()[0]) from None
    assert isinstance(group, distributed.ProcessGroup)  # Every rank is a member.
    rank, status, finished = distributed.get_rank(), RUNNING, threading.Event()
    heartbeat = threading.Thread(
        target=_run_heartbeat, args=(lambda: status, finished), daemon=True
    )
    signal.signal(signal.SIGTERM, _terminate_rank)
    try:
        heartbeat.start()
        with open(os.devnull, "w") as devnull, redirect_stderr(devnull if rank else sys.stderr):
            yield ProcessContext(group, rank, device)
        status = DONE
    except (Terminated, ConnectionError) as error:
        if not _should_report_lost_rank():
            sys.exit(1)
        if isinstance(error, ConnectionError):
            raise error from None
        raise ConnectionError(LOST_RANK_MESSAGE) from None
    except (Exception, KeyboardInterrupt) as error:
        if rank and (isinstance(error, KeyboardInterrupt) or describe_error(error)):
            sys.exit(1)
        raise
    finally:
        # torchrun stops all ranks once one has failed, possibly before rank 0 prints the error.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        status = FAILED if status == RUNNING else status
        finished.set()
        heartbeat.join(GRACE_PERIOD_SECONDS)
        # A Gloo thread that still holds a tensor aborts the process when Python exits. After a
        # failure, NCCL or an unfinished collective could wait for a rank that has exited.
        if status == DONE or (backend == "gloo" and not heartbeat.is_alive()):
            distributed.destroy_process_group()


def _should_report_lost_rank() -> bool:
    """One rank per machine reports it, since the lost rank may be rank 0."""
    return os.environ["LOCAL_RANK"] == "0"


def _select_device_and_backend(device: str | None) -> tuple[str | None, str]:
    """The backend is NCCL if every rank has a dedicated GPU, and otherwise Gloo."""
    import torch
    from torch import distributed

    gpu_count = torch.cuda.device_count() if device in (None, "cuda") else 0
    local_rank = int(os.environ["LOCAL_RANK"])
    if gpu_count:
        torch.cuda.set_device(device := f"cuda:{local_rank % gpu_count}")
    can_use_nccl = torch.tensor(int(local_rank < gpu_count and distributed.is_nccl_available()))
    distributed.all_reduce(can_use_nccl, distributed.ReduceOp.MIN)
    return device, "nccl" if can_use_nccl else "gloo"


def _run_heartbeat(get_status: Callable[[], int], finished: threading.Event) -> None:
    """Exchange statuses until some rank finishes. If one is lost or fails, terminate this one.

    torchrun stops only the ranks on the lost rank's machine, and the others may compute for hours
    before their next collective.
    """
    import torch
    from torch import distributed

    job_status = torch.tensor(RUNNING)
    error_timeout: float = GRACE_PERIOD_SECONDS  # For a propagated error to reach the main thread.
    try:
        while job_status == RUNNING:
            finished.wait(HEARTBEAT_INTERVAL_SECONDS)
            distributed.all_reduce(job_status.fill_(get_status()), distributed.ReduceOp.MAX)
    except RuntimeError:
        job_status.fill_(FAILED)
        error_timeout = 2 * HEARTBEAT_INTERVAL_SECONDS  # A lost rank sends no error.
    if job_status == DONE or finished.wait(error_timeout):
        return
    _thread.interrupt_main(signal.SIGTERM)
    if not finished.wait(GRACE_PERIOD_SECONDS):  # No signal interrupts a blocked collective.
        if _should_report_lost_rank():
            print(f"fastparse: error: {LOST_RANK_MESSAGE}", file=sys.__stderr__, flush=True)
        os._exit(1)

"""Collective operations on a torch.distributed process group, with error propagation.

Every collective is preceded by a status exchange of three integers. A rank that has raised an
exception takes part in the next status exchange, whichever collective that precedes, so the other
ranks never block on it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

import numpy as np

from fastparse.arrays.types import IntArray

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# The other ranks raise the same type for these, and RuntimeError for any other exception.
PRESERVED_ERROR_TYPES = ValueError, TypeError, OSError, MemoryError, KeyboardInterrupt
# Operation codes in the status exchange. The code of a sum is its element count.
GATHER_CODE, BLOCK_EXIT_CODE = -1, -2
UNUSED_MESSAGE_TAG = 2**30
DISCONNECT_TIMEOUT = timedelta(milliseconds=1)


class Communicator:
    """Wraps a process group, or a single process if `group` is None.

    All ranks must make the same calls in the same order.
    """

    def __init__(self, group: "ProcessGroup | None" = None) -> None:
        self.group, self.rank, self.world_size = group, 0, 1
        if group is None:
            return
        from torch import distributed

        if not isinstance(group, distributed.ProcessGroup):
            raise TypeError(
                "group must be a process group that includes this process, such as"
                f" torch.distributed.group.WORLD, got {group!r}"
            )
        self.rank, self.world_size = distributed.get_rank(group), distributed.get_world_size(group)
        self._device = "cpu" if "cpu:" in distributed.get_backend_config(group) else "cuda"

    def all_reduce_sum(self, values: IntArray) -> IntArray:
        """Return the elementwise sum over the ranks."""
        if self.world_size == 1:
            return values
        self._exchange_status(values.size)
        return self._all_reduce(values, "SUM")

    def compute_prefix_sum(self, values: IntArray) -> tuple[IntArray, IntArray]:
        """Return the elementwise sum over the lower ranks, and that over all ranks."""
        rows = np.zeros((self.world_size, *values.shape), dtype=np.int64)
        rows[self.rank] = values
        rows = self.all_reduce_sum(rows)
        return rows[: self.rank].sum(axis=0), rows.sum(axis=0)

    def all_gather[T](self, item: T) -> list[T]:
        """Return the picklable `item` of every rank, in rank order."""
        if self.world_size == 1:
            return [item]
        self._exchange_status(GATHER_CODE)
        return self._all_gather_object(item)

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise on all ranks any exception that leaves this block on one rank."""
        if self.world_size == 1:
            yield
            return
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if not is_propagated_error(error):
                self._exchange_status(BLOCK_EXIT_CODE, error)
            raise
        self._exchange_status(BLOCK_EXIT_CODE)

    def _exchange_status(self, operation_code: int, error: BaseException | None = None) -> None:
        status = np.array([error is not None, operation_code, -operation_code])
        has_error, max_code, negated_min_code = self._all_reduce(status, "MAX")
        if has_error:
            error_type = next(
                (base for base in PRESERVED_ERROR_TYPES if isinstance(error, base)), RuntimeError
            )
            reports = self._all_gather_object(
                None if error is None else (error_type, str(error) or repr(error))
            )
            if error is not None:
                error.add_note(f"Raised on rank {self.rank}.")
                _mark_propagated(error)
                return
            rank, (error_type, message) = next(
                (rank, report) for rank, report in enumerate(reports) if report
            )
            raise _mark_propagated(error_type(f"rank {rank}: {message}"))
        if max_code != -negated_min_code:
            message = (
                "the ranks called different collectives; all ranks must make the same calls, with"
                " the same library versions and processor type"
            )
            raise _mark_propagated(RuntimeError(message))

    def _all_reduce(self, values: IntArray, operation: str) -> IntArray:
        import torch
        from torch import distributed

        tensor = torch.tensor(values, dtype=torch.int64, device=self._device)
        with self._handle_connection_errors():
            distributed.all_reduce(tensor, getattr(distributed.ReduceOp, operation), self.group)
            return tensor.numpy(force=True)

    def _all_gather_object[T](self, item: T) -> list[T]:
        from torch import distributed

        items = [item] * self.world_size  # Every entry is overwritten.
        with self._handle_connection_errors():
            distributed.all_gather_object(items, item, self.group)
        return items

    @contextmanager
    def _handle_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._close_connections()
            message = (
                f"rank {self.rank} lost its connection to another rank, which has exited or has"
                " exceeded the group's timeout"
            )
            raise _mark_propagated(ConnectionError(message)) from error

    def _close_connections(self) -> None:
        """Unblock the ranks that wait for this one: only its ring neighbours see a rank's exit.

        Gloo has no call for this, but closes all of a rank's connections when a wait times out.
        """
        import torch

        if self.group is None or self._device != "cpu":
            return
        for peer in range(self.world_size):
            with suppress(RuntimeError):
                if peer != self.rank:
                    request = self.group.recv([torch.empty(1)], peer, UNUSED_MESSAGE_TAG)
                    request.wait(DISCONNECT_TIMEOUT)


def is_propagated_error(error: BaseException | None) -> bool:
    """Return whether the other ranks raise `error` too, or can no longer be notified of it."""
    return hasattr(error, "is_propagated")


def _mark_propagated(error: BaseException) -> BaseException:
    vars(error)["is_propagated"] = True
    return error

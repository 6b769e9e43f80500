"""Choosing, creating, locking and removing the work directory of an output."""

import errno
import fcntl
import os
import stat
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from fastparse.storage import PathLike
from fastparse.streaming.work_directory import MANAGED_FILENAME_PATTERN, WorkDirectory
from fastparse.treebank.streams import is_special_file

DIRECTORY_SUFFIX = "fastparse-work"
LOCK_FILENAME = "lock"
MAX_NAME_LENGTH = 50  # Of the part of a work directory's name that is copied from the output's.


@contextmanager
def acquire_work_directory(
    inputs: Sequence[str], output: str, parent: PathLike | None
) -> Iterator[WorkDirectory]:
    """Yield the locked work directory of `output`. After an error, its scores are retained."""
    if parent is not None and not os.path.isdir(parent):
        raise OSError(errno.ENOENT, "no such directory for work (--work)", os.fspath(parent))
    for path in _iter_candidate_paths(inputs, output, parent):
        if (lock := _try_lock_directory(path)) is not None:
            break
    else:
        raise OSError(errno.EBUSY, "another run is writing this output", output)
    work_directory, retained_files = WorkDirectory(path), []
    is_resumable = parent is not None or not _is_stream(output)
    try:
        work_directory.remove_files_except(work_directory.list_score_files())
        yield work_directory
    except BaseException as error:
        if is_resumable and path.is_dir() and (retained_files := work_directory.list_score_files()):
            error.add_note(f"the completed scores are in {path}; repeat the command to resume")
        raise
    finally:
        with suppress(OSError):
            work_directory.remove_files_except(retained_files)
            if not retained_files:
                work_directory.remove_file(LOCK_FILENAME)
        os.close(lock)
        with suppress(OSError):
            path.rmdir()


def _is_stream(output: str) -> bool:
    return output == "-" or is_special_file(output)


def _iter_candidate_paths(
    inputs: Sequence[str], output: str, parent: PathLike | None
) -> Iterator[Path]:
    """A file has one path. Concurrent runs may write to streams, so those have unboundedly many."""
    if not _is_stream(output):
        target = Path(os.path.realpath(output))
        if parent is None and target.is_dir():
            yield target / DIRECTORY_SUFFIX
            return
        name = target.name
        if parent is not None or len(name) > MAX_NAME_LENGTH:  # The name may not be unique.
            name = f"{name[:MAX_NAME_LENGTH]}-{zlib.crc32(os.fsencode(target)):08x}"
        directory = target.parent if parent is None else parent
        yield Path(directory, f"{name}.{DIRECTORY_SUFFIX}").absolute()
    elif parent is None:
        yield Path(tempfile.mkdtemp(f".{DIRECTORY_SUFFIX}"))
    else:
        checksum = zlib.crc32(os.fsencode("\0".join(map(os.path.abspath, inputs))))
        for index in count():
            yield Path(parent, f"stream-{checksum:08x}-{index}.{DIRECTORY_SUFFIX}").absolute()


def _try_lock_directory(path: Path) -> int | None:
    """Create the directory if necessary. Return a descriptor that holds its lock, if it is free."""
    while True:  # A run that is just ending may remove the directory or the lock file.
        try:
            path.mkdir(0o700)
        except FileExistsError:
            with suppress(FileNotFoundError):
                _secure_existing_directory(path)
        with suppress(FileNotFoundError):
            lock = os.open(path / LOCK_FILENAME, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                return None
            except OSError:
                pass  # Some network file systems have no locks. Two runs may then abort each other.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(lock), os.stat(path / LOCK_FILENAME)):
                    return lock
            os.close(lock)


def _secure_existing_directory(path: Path) -> None:
    """Make a work directory private. Reject another user's, and anything that is not one."""
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
        filenames = os.listdir(path)
        has_lock = LOCK_FILENAME in filenames and not (path / LOCK_FILENAME).stat().st_size
        if has_lock or all(map(MANAGED_FILENAME_PATTERN.fullmatch, filenames)):
            if status.st_mode & 0o077:
                path.chmod(0o700)
            return
    message = "this path exists and is not a work directory of the current user; move or delete it"
    raise OSError(errno.EEXIST, message, str(path))

"""Helpers for all stored formats: version checks, errors with a path, and atomic writes."""

import errno
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

type PathLike = str | os.PathLike[str]

# Matches the temporary files of a `Transaction`, which a killed process leaves behind.
TEMPORARY_FILENAME_PATTERN = re.compile(r"\.fastparse-[0-9a-f]{16}")

SYNC_THREAD_COUNT = 64  # A file system commits concurrent fsync calls together.


@contextmanager
def read_text_file(path: PathLike) -> Iterator[str]:
    """Yield a UTF-8 file's text, and prefix `path` to any ValueError raised in parsing it."""
    try:
        if not (text := Path(path).read_text(encoding="utf-8-sig")):
            raise ValueError("the file is empty")
        yield text
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8 ({error})") from None
    except RecursionError:
        raise ValueError(f"{path}: the content is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def check_version(version: object, supported_version: int) -> None:
    """Raise ValueError unless a file's format version is the supported one."""
    if isinstance(version, str):
        raise ValueError(f"version must be a number without quotes, got {version!r}")
    if version != supported_version:
        raise ValueError(
            f"the format version is {version!r}, but this fastparse reads {supported_version}"
        )


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block raises no exception."""
    with start_transaction() as transaction, transaction.stage_file(path) as temporary_path:
        yield temporary_path


@contextmanager
def start_transaction(work_directory: Path | None = None) -> Iterator["Transaction"]:
    """Yield a transaction, and replace all of its files at the end, or none after an error.

    Args:
        work_directory: Holds the temporary files of the targets on its file system. The others,
            and by default all, are created next to their targets.
    """
    transaction = Transaction(work_directory)
    try:
        yield transaction
        transaction.commit()
    finally:
        for path in transaction.temporary_paths:
            with suppress(OSError):
                path.unlink()


class _StagedFile(NamedTuple):
    path: PathLike  # As the caller spelled it, for error messages.
    target: Path
    temporary_path: Path
    default_mode: int  # Of a new file in the target's directory, after the umask.
    sources: Iterable[PathLike]


class Transaction:
    """Files that are written completely before any of them replaces its target."""

    def __init__(self, work_directory: Path | None) -> None:
        self.work_directory = work_directory
        self.temporary_paths: list[Path] = []  # To delete when the transaction ends.
        self._files: list[_StagedFile] = []

    @contextmanager
    def stage_file(self, path: PathLike, sources: Iterable[PathLike] = ()) -> Iterator[Path]:
        """Yield an empty private file, to write the new content of `path` to.

        Args:
            path: The target. A symbolic link is followed.
            sources: The files that the content comes from, iterated at the commit. The target
                becomes readable only by users who can read all of them.

        Raises:
            OSError: The target is a directory or cannot be written. The error names `path`.
            ValueError: The target is a device or a pipe.
        """
        target = Path(path).resolve()
        if target.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
        if target.exists() and not target.is_file():
            raise ValueError(f"{path}: the output must be a regular file, not a device or a pipe")
        with attach_filename(path):
            temporary_path = self._reserve_path(target.parent)
            temporary_path.touch(0o666, exist_ok=False)
            default_mode = stat.S_IMODE(temporary_path.stat().st_mode)
            temporary_path.unlink()  # Another user could keep this file open across a chmod.
            temporary_path.touch(0o600, exist_ok=False)
            try:
                if self.work_directory is not None:
                    temporary_path = temporary_path.replace(self._reserve_path(self.work_directory))
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
        with attach_filename(path, replaced_filenames=[None, temporary_path, str(temporary_path)]):
            yield temporary_path
        self._files.append(_StagedFile(path, target, temporary_path, default_mode, sources))

    def commit(self) -> None:
        """Rename every staged file over its target. After an error, restore the old targets."""
        if len(self._files) > 1:
            from concurrent.futures import ThreadPoolExecutor  # Lazy, to keep `--help` fast.

            with ThreadPoolExecutor(SYNC_THREAD_COUNT) as pool:
                list(pool.map(_finalize_file, self._files))
        elif self._files:
            _finalize_file(self._files[0])
        # The last rename is the commit point, so its target needs no backup.
        backups = [self._create_backup(file) for file in self._files[:-1]]
        try:
            for file in self._files:
                with attach_filename(file.path):
                    file.temporary_path.replace(file.target)
        except BaseException as error:
            if self._files[-1].temporary_path.exists():
                self._roll_back(backups, error)
            raise

    def _reserve_path(self, directory: Path) -> Path:
        self.temporary_paths.append(path := directory / f".fastparse-{secrets.token_hex(8)}")
        return path

    def _create_backup(self, file: _StagedFile) -> Path | None:
        if not file.target.exists():
            return None
        backup = self._reserve_path(file.target.parent)
        with attach_filename(file.path):
            try:
                backup.hardlink_to(file.target)
            except OSError:  # FAT and some network file systems have no hard links.
                backup.touch(0o600, exist_ok=False)
                shutil.copy2(file.target, backup)
        return backup

    def _roll_back(self, backups: Sequence[Path | None], error: BaseException) -> None:
        for file, backup in zip(self._files, backups, strict=False):
            try:
                if file.temporary_path.exists():
                    continue
                if backup is None:
                    file.target.unlink()
                else:
                    backup.replace(file.target)
            except OSError as restore_error:
                note = f"could not restore {file.path}: {restore_error.strerror}"
                if backup is not None:
                    self.temporary_paths.remove(backup)
                    note += f"; its old content is in {backup}"
                error.add_note(note)


def _finalize_file(file: _StagedFile) -> None:
    """Flush the temporary file to disk, and set its owner and permissions."""
    with attach_filename(file.path), file.temporary_path.open("rb") as stream:
        descriptor, target_exists = stream.fileno(), file.target.exists()
        os.fsync(descriptor)  # Otherwise a power failure could lose both versions.
        if target_exists:
            old_status = file.target.stat()
            for owner in ((-1, old_status.st_gid), (old_status.st_uid, -1)):
                with suppress(OSError):  # Needs membership of the group, or root.
                    os.fchown(descriptor, *owner)
        allowed_mode = compute_allowed_mode(file.sources, os.fstat(descriptor).st_gid)
        if target_exists:  # A class of users that can read the sources keeps all its permissions.
            read_bits = allowed_mode & 0o444
            mode = old_status.st_mode & (read_bits | read_bits >> 1 | read_bits >> 2)
        else:
            mode = file.default_mode & allowed_mode
        with suppress(OSError):  # Some file systems have no permission bits.
            os.fchmod(descriptor, mode)


def compute_allowed_mode(sources: Iterable[PathLike], group_id: int) -> int:
    """Return the widest permission bits for a file that is derived from `sources`.

    Args:
        sources: Paths, or `-` for standard input. Only regular files restrict the result.
        group_id: The derived file's group.
    """
    allowed_mode = 0o777
    for source in sources:
        with suppress(OSError, ValueError):
            status = os.stat(0 if source == "-" else source)
            if stat.S_ISREG(status.st_mode):
                allowed_mode &= status.st_mode | 0o700
                if status.st_gid != group_id:  # For the source, that group counts as other users.
                    allowed_mode &= 0o707 | (status.st_mode & 0o007) << 3
    return allowed_mode


@contextmanager
def attach_filename(
    path: PathLike, *, replaced_filenames: Sequence[PathLike | None] | None = None
) -> Iterator[None]:
    """Re-raise an OSError with `path` as its filename.

    Args:
        path: The filename to report.
        replaced_filenames: If not None, an error with any other filename propagates unchanged.
    """
    try:
        yield
    except OSError as error:
        is_replaced = replaced_filenames is None or error.filename in replaced_filenames
        if not (error.errno and is_replaced):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None

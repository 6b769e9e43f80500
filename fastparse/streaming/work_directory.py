"""The private directory that holds the intermediate files of `parse_files`.

Each file is written atomically, and is named after a hash of everything that its content depends
on. So an existing file is valid, whichever run wrote it and whenever that run was killed.
"""

import hashlib
import lzma
import os
import re
import secrets
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from fastparse.storage import TEMPORARY_FILENAME_PATTERN, PathLike, attach_filename, check_version

FORMAT_VERSION = 1
# No other file is ever deleted. The second form is that of a `Transaction`'s temporary files.
MANAGED_FILENAME_PATTERN = re.compile(
    r"[0-9a-f]{32}(-\d+)?\.(text|scored|corpus|parsed|running|draft(\.gz|\.xz)?)"
    f"|{TEMPORARY_FILENAME_PATTERN.pattern}"
)
# What zipfile raises for a flipped bit, depending on the field that contains it.
CORRUPTION_ERRORS = (
    ValueError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def compute_digest(content: bytes | memoryview) -> str:
    """Return the hash that file names start with."""
    return hashlib.sha256(content).hexdigest()[:32]


class WorkDirectory:
    """A directory of versioned `.npz` archives."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def save_arrays(self, filename: str, **arrays: Any) -> None:
        """Write without fsync: the archive's checksums detect corruption by a power failure."""
        temporary_path = self.path / f"{secrets.token_hex(16)}.draft"
        with attach_filename(self.path):
            temporary_path.touch(0o600)
            with open(temporary_path, "wb") as file:
                np.savez(file, version=FORMAT_VERSION, **arrays)
            temporary_path.replace(self.path / filename)

    def load_arrays(self, filename: str, *keys: str) -> list[np.ndarray]:
        try:
            with open(self.path / filename, "rb") as file, np.load(file) as arrays:
                check_version(arrays["version"].item(), FORMAT_VERSION)
                return [arrays[key] for key in keys]
        except (KeyError, *CORRUPTION_ERRORS) as error:
            raise ValueError(f"{self.path / filename}: invalid work file: {error}") from None

    def has_valid_file(self, filename: str) -> bool:
        """Whether the file exists and matches its checksums."""
        try:
            with zipfile.ZipFile(self.path / filename) as archive:
                return archive.testzip() is None
        except (OSError, *CORRUPTION_ERRORS):
            return False

    def remove_file(self, filename: str) -> None:
        (self.path / filename).unlink(missing_ok=True)

    def list_managed_files(self) -> list[str]:
        return list(filter(MANAGED_FILENAME_PATTERN.fullmatch, os.listdir(self.path)))

    def list_score_files(self) -> list[str]:
        """Return the files that a later run can resume from."""
        return [filename for filename in self.list_managed_files() if filename.endswith(".scored")]

    def remove_files_except(self, retained_filenames: Collection[str]) -> None:
        for filename in set(self.list_managed_files()).difference(retained_filenames):
            self.remove_file(filename)

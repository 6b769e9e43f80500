"""The mapping from input files to output files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from fastparse.storage import PathLike

INPUT_SUFFIXES = tuple(
    extension + compression
    for extension in (".conllu", ".conllup")
    for compression in ("", ".gz", ".xz")
)


class PathMapping(NamedTuple):
    inputs: list[str]
    outputs: list[str]  # One per input if there is an `output_directory`, and otherwise one.
    output_directory: str | None

    @contextmanager
    def create_output_directory(self) -> Iterator[None]:
        """Create the directory if it is missing, and remove it at exit if it is still empty."""
        if self.output_directory is None or os.path.isdir(self.output_directory):
            yield
            return
        Path(self.output_directory).mkdir(exist_ok=True)
        try:
            yield
        finally:
            with suppress(OSError):
                os.rmdir(self.output_directory)


def map_paths(inputs: PathLike | Iterable[PathLike], output: PathLike) -> PathMapping:
    """Expand input directories to their CoNLL-U files, and assign the outputs.

    An output that is a directory, or ends in a slash, receives a file with the name of each input.
    """
    input_paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files = [file for path in input_paths for file in _list_input_files(os.fspath(path))]
    output = os.fspath(output)
    if not output:
        raise ValueError("output must be a file, a directory or '-', got ''")
    if output == "-" or not (output.endswith(os.sep) or os.path.isdir(output)):
        return PathMapping(files, [output], None)
    input_by_output: dict[str, str] = {}
    for file in files:
        if file == "-":
            raise ValueError(
                f"{output} is a directory, but standard input has no name; write to a file"
            )
        if (target := os.path.join(output, os.path.basename(file))) in input_by_output:
            raise ValueError(
                f"{input_by_output[target]} and {file} would both be written to {target};"
                " rename one, or write all inputs to one file"
            )
        input_by_output[target] = file
    return PathMapping(files, list(input_by_output), output)


def _list_input_files(path: str) -> list[str]:
    if path != "-":
        os.stat(path)  # Reports a missing file before any input is read.
    if path == "-" or not os.path.isdir(path):
        return [path]
    names = [name for name in sorted(os.listdir(path)) if name.lower().endswith(INPUT_SUFFIXES)]
    files = [os.path.join(path, name) for name in names if not name.startswith(".")]
    if not (files := list(filterfalse(os.path.isdir, files))):
        raise ValueError(f"{path}: this directory has no {', '.join(INPUT_SUFFIXES)} files")
    return files

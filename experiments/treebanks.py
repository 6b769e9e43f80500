"""A directory of treebanks: `ta/train.conllu.xz`, or `UD_Tamil-TTB/ta_ttb-ud-train.conllu`."""

import os
import sys
from argparse import ArgumentParser
from itertools import groupby
from pathlib import Path

from fastparse.typology import find_language


class Treebanks:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.files: dict[str, list[Path]] = {}  # By ISO 639-3 code.
        for treebank, paths in groupby(sorted(directory.glob("*/*.conllu*")), lambda p: p.parent):
            try:
                self.files.setdefault(find_language(treebank.name).code, []).extend(paths)
            except ValueError as error:  # A release has mixed ones, such as UD_Hindi_English.
                print(f"{treebank} is skipped: {error}", file=sys.stderr)
        if not self.files:
            raise ValueError(
                f"{directory}: no treebanks, such as ta/train.conllu, in this directory"
            )

    def find_split(self, language: str, *splits: str) -> Path:
        """Return the largest file of the first of `splits` that the language has."""
        files = self.files.get(find_language(language).code, [])
        for split in splits:
            if matches := [path for path in files if f"{split}.conllu" in path.name]:
                return max(matches, key=lambda path: path.stat().st_size)
        raise ValueError(f"{self.directory}: no {' or '.join(splits)} set of {language!r}")

    def find_sample(self, language: str) -> Path:
        """Return the file to count ratios on. It is the test set only if there is no other."""
        return self.find_split(language, "train", "dev", "test")


def add_treebanks_option(parser: ArgumentParser) -> None:
    data_directory = os.environ.get("FASTPARSE_DATA")
    parser.add_argument(
        "--treebanks",
        type=Path,
        metavar="DIRECTORY",
        default=Path(data_directory, "ud") if data_directory else None,
        required=not data_directory,
        help="has a subdirectory of CoNLL-U files per language (default: $FASTPARSE_DATA/ud)",
    )

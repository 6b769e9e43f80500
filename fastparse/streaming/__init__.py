"""Resumable parsing of files of any size in bounded memory, on one process or many."""

from fastparse.streaming.changes import Change, Changes
from fastparse.streaming.pipeline import Summary, parse_files

__all__ = ["Change", "Changes", "Summary", "parse_files"]

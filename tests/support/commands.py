"""Constants and helpers for tests of the command line."""

from pathlib import Path

from fastparse.cli import main

REPOSITORY_ROOT = Path(__file__).parents[2]
TINY_MODEL_OPTIONS = (
    "--layers 1 --width 16 --tag-size 8 --heads 1 --head-size 8 --arc-size 16 --device cpu"
)


def run_main(arguments):
    """Return the exit code of a command, whether `main` returns it or raises SystemExit."""
    try:
        return main(arguments)
    except SystemExit as exit_request:
        return exit_request.code

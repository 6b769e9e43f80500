import shutil

import pytest

from fastparse.cli.demo import SAMPLE_PATH


@pytest.fixture
def sample_directory(tmp_path, monkeypatch):
    """Change to a directory that contains the demo sample as `in`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_PATH, "in")

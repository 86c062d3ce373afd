import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def scratch():
    """With a path short enough for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)

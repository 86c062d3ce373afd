"""A private folder that cannot outlive this process, because the config in it holds Secrets' values."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Only this process holds the other end of standard input, so it closes however the process ends, SIGKILL included.
JANITOR = 'read -r _; command -p rm -rf -- "$1"'


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix=prefix) as folder,
        subprocess.Popen(["/bin/sh", "-c", JANITOR, "sh", folder], stdin=subprocess.PIPE, start_new_session=True),
    ):
        yield Path(folder)

"""What a running service holds, by Linux's /proc and its admin port."""

import contextlib
import re
import urllib.request
from pathlib import Path

from tests.support.processes import WAIT_SECONDS


def resident_mib(server):
    return _status_mib(server, "VmRSS")


def peak_resident_mib(server):
    return _status_mib(server, "VmHWM")


def _status_mib(server, field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


def open_sockets(server):
    count = 0
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += descriptor.readlink().name.startswith("socket:")
    return count


def tasks(server):
    with urllib.request.urlopen(f"{server.admin_url}/metrics", timeout=WAIT_SECONDS) as page:
        return round(float(re.search(rb"^semel_tasks (\S+)", page.read(), re.MULTILINE)[1]))

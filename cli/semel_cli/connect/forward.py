"""One `kubectl port-forward`, which keeps its local port when it is reopened and cannot outlive this process."""

import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from semel_cli.child_process import exiting_with_parent
from semel_cli.connect.kubectl import REQUEST_SECONDS, Kubectl
from semel_cli.options import LOOPBACK
from semel_cli.terminal import CommandError

SERVICE_PORT = "http"
POLL_SECONDS = 0.02
PROBE_SECONDS = 1.0


class Forward:
    """Entering starts kubectl without waiting for it, so that several can open side by side."""

    def __init__(self, kubectl: Kubectl, service: str, folder: Path) -> None:
        self._kubectl = kubectl
        self._service = service
        self._log_file = folder / service
        self._port: int | None = None  # kubectl chooses the port when it first starts.
        self._complained = False

    def wait_for_url(self) -> str:
        deadline = time.monotonic() + REQUEST_SECONDS
        while not (port := self._opened_port()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._failure()
            time.sleep(POLL_SECONDS)
        self._port = port
        return f"http://{LOOPBACK}:{port}"

    def keep_open(self) -> None:
        if self._process.poll() is None:
            # kubectl learns that its pod has gone only when a connection fails. This one fails before the user's.
            with suppress(OSError):
                socket.create_connection((LOOPBACK, self._port), PROBE_SECONDS).close()
            return
        if self._opened_port():
            self._complained = False
        elif not self._complained:
            self._complained = True
            print(f"semel connect: {self._failure()}\nIt keeps trying.", file=sys.stderr)
        self.__exit__()
        self.__enter__()

    def __enter__(self) -> Self:
        ports = f"{self._port or ''}:{SERVICE_PORT}"
        command = [*self._kubectl.command, "port-forward", f"--address={LOOPBACK}", f"service/{self._service}", ports]
        with self._log_file.open("wb") as log_file:
            self._process = subprocess.Popen(
                exiting_with_parent(command),
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,  # Ctrl-C must not reach kubectl.
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()  # This closes its standard input, which ends it.

    def _opened_port(self) -> int | None:
        found = re.search(r"^Forwarding from \S+:(\d+) ", self._said(), re.MULTILINE)
        return int(found[1]) if found else None

    def _failure(self) -> CommandError:
        return self._kubectl.failure(f"forward {self._service}", self._said() or "kubectl did not answer")

    def _said(self) -> str:
        return self._log_file.read_text(errors="replace")

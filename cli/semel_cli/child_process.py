"""Keeps a helper program from outliving this process."""

from collections.abc import Iterable

# The shell becomes the program, after leaving a child that ends the process group when standard input closes.
# Only this process holds the pipe's other end, so that happens however it ends, SIGKILL included.
_TETHER = 'exec 9<&0; (read -r _ <&9; kill -TERM 0) & exec "$@"'


def tethered(command: Iterable[str]) -> list[str]:
    """Start the result in a new session, with a pipe as its standard input."""
    return ["/bin/sh", "-c", _TETHER, "sh", *command]

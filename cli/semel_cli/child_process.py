"""Keeps a helper program from outliving this process."""

from collections.abc import Iterable

# The shell starts a watchdog and then executes the program. The watchdog ends their process group when standard input
# closes. Only this process holds the pipe's other end, so it closes however this process ends, even by SIGKILL.
_WATCHDOG = 'exec 9<&0; (read -r _ <&9; kill -TERM 0) & exec "$@"'


def exiting_with_parent(command: Iterable[str]) -> list[str]:
    """Wrap a command. The caller must start it in a new session, with a pipe as its standard input."""
    return ["/bin/sh", "-c", _WATCHDOG, "sh", *command]

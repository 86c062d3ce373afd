"""What the backend sends to Redis, and how that can fail. No I/O."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from typing import NamedTuple

from semel.errors import SemelError

SHEBANG = "#!lua flags=allow-oom"  # Without the flag, a full Redis refuses even scripts that free memory.

Argument = bytes | str | int | float
Command = tuple[Argument, ...]


class BackendError(SemelError):
    """A command is unconfirmed: Redis may or may not have run it. An interrupted one is worth sending again at once."""

    def __init__(self, message: str, *, interrupted: bool = False, sent: bool = True) -> None:
        super().__init__(message)
        self.interrupted = interrupted
        self.sent = sent  # False only if the command is known not to have left the store


class Script:
    """Lua files of this package, joined so that the later ones can call the earlier ones.

    Unless it is `read_only`, its result is held back until the replicas have all that it wrote or saw.
    """

    def __init__(self, *paths: str, read_only: bool = False) -> None:
        self.source = "\n".join([SHEBANG, *map(_read, ("clock.lua", *paths))])
        self.read_only = read_only

    @cached_property
    def sha(self) -> str:
        return hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    @cached_property
    def guarded(self) -> "Script":
        """The same for a cluster, where it takes one more key: see `guard.lua`."""
        guarded = Script(read_only=self.read_only)
        guarded.source = self.source.replace(SHEBANG, f"{SHEBANG}\n{_read('backend/guard.lua')}", 1)
        return guarded


class RedisCall(NamedTuple):
    command: Command
    script: Script | None = None
    asking: bool = False  # The call follows an ASK redirect, so ASKING is sent before it.
    before: Sequence[Command] = ()  # These may write, and go first. The reply is then a list of all the replies.

    @property
    def needs_replicas(self) -> bool:
        return not self.script.read_only if self.script else bool(self.before)

    @property
    def key(self) -> str:
        """The first key of a script, or of a command that has one."""
        return str(self.command[3 if self.script else 1])


def _read(path: str) -> str:
    return files("semel_store").joinpath(path).read_text()


def fence_key(key: str) -> str:
    """A key in the slot of `key` that never exists outside a script."""
    return f"semel:fence:{key[key.index('{') : key.index('}') + 1]}"

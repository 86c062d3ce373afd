"""One policy's folder, as a gateway reads it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import structlog

from semel.errors import SemelError
from semel_core.config.checked import kept_outcome, outcome_of, unpack
from semel_core.config.files import ConfigFile
from semel_core.config.format import DYNAMIC_FILE, STATIC_FILE
from semel_core.config.loaded import PolicyConfig

if TYPE_CHECKING:
    from semel_core.resources.rendered_files import RenderedFile

log = structlog.get_logger()

# One file is cheap to poll, and a node has fewer inotify instances than it may have sidecars.
POLL_SECONDS = 0.1


class _Read(NamedTuple):
    part: "RenderedFile[Any]"
    shown: dict[str, Any]  # its settings, for /configz


def _read(fields: dict[str, Any], name: str) -> _Read:
    if not (outcome := kept_outcome(fields, name)):
        from semel_core.resources.policy import PolicyDynamic, PolicyStatic
        from semel_core.resources.rendered_files import RenderedFile, read_model

        model: type[RenderedFile[Any]] = (
            RenderedFile[PolicyStatic] if name == STATIC_FILE else RenderedFile[PolicyDynamic]
        )
        outcome = outcome_of(read_model(model, fields))
    return _Read(unpack(outcome["values"]), outcome["shown"])


class PolicyFolder:
    def __init__(self, path: Path) -> None:
        self._dynamic_file = ConfigFile(path / DYNAMIC_FILE, partial(_read, name=DYNAMIC_FILE))
        self._error: str | None = None
        try:
            static, self._shown_static = ConfigFile(path / STATIC_FILE, partial(_read, name=STATIC_FILE)).read()
            dynamic = self._dynamic_file.read()
        except SemelError as error:
            raise SemelError(f"{error}; --config takes DIR/policies/NAMESPACE/NAME from `semel render`") from None
        self._newest_static_digest = static.static_digest
        self.current = PolicyConfig(
            namespace=static.namespace,
            name=static.name,
            static_digest=static.static_digest,
            static=static.settings,
            dynamic=dynamic.part.settings,
        )
        self._apply(dynamic)

    async def follow(self, on_change: Callable[[PolicyConfig], None]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            before = self.current
            self._reload()
            if self.current != before:
                log.info("config_loaded", policy=self.current.resource, generation=self.current.generation)
                on_change(self.current)

    def describe(self) -> dict[str, Any]:
        restart_needed = self._newest_static_digest != self.current.static_digest
        return self.current.describe() | {
            "static": self._shown_static,
            "dynamic": self._applied.shown,
            "restartNeeded": restart_needed,
            "error": self._error,
        }

    def _reload(self) -> None:
        try:
            dynamic = self._dynamic_file.read()
            if dynamic is not self._applied:
                self._apply(dynamic)
        except SemelError as error:
            if str(error) != self._error:
                log.warning("config_rejected", policy=self.current.resource, error=str(error))
            self._error = str(error)
        else:
            self._error = None

    def _apply(self, read: _Read) -> None:
        part = read.part
        if (part.namespace, part.name) != (self.current.namespace, self.current.name):
            raise SemelError(f"{self._dynamic_file.path}: is for another policy than {self.current.resource}")
        if part.static_digest not in (self._newest_static_digest, self.current.static_digest):
            log.warning("static_config_needs_restart", policy=self.current.resource)
        self._applied, self._newest_static_digest = read, part.static_digest
        self.current = replace(self.current, dynamic=part.settings, created=part.created, generation=part.generation)

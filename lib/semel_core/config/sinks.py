"""The folder of all sinks, as the sink service reads it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

import structlog
from prometheus_client import Gauge
from watchfiles import awatch

from semel.errors import SemelError
from semel_core.config.configz import AllSettings, ResourceConfigz, SinkServiceConfigz
from semel_core.config.files import ConfigFile, stamp
from semel_core.config.format import DYNAMIC_FILE, INDEX_FILE, SECRETS_FILE, STATIC_FILE, secret_id
from semel_core.config.loaded import SinkConfig
from semel_core.config.render import sink_file
from semel_core.resources.rendered_files import (
    Content,
    RenderedFile,
    SecretValues,
    SinkDynamicFile,
    SinkIndex,
    read_model,
)
from semel_core.resources.sink import SinkStatic

log = structlog.get_logger()

QUIET_MILLISECONDS = 50  # A burst of writes is read once it has paused for this long.
MAX_BURST_MILLISECONDS = 150  # A burst that does not pause is read after this long.
CHECK_MILLISECONDS = 200  # A folder that is replaced raises no events, so it is checked this often.
RESYNC_SECONDS = 15  # Reading this often covers a passing read error, and file systems that report no events.

REJECTED = Gauge("semel_sink_config_rejected", "Sinks, and the index of them, whose newest config cannot be used.")


def _file(path: Path, model: type[Content]) -> ConfigFile[Content]:
    return ConfigFile(path, lambda fields: read_model(model, fields))


def _describe(config: SinkConfig) -> ResourceConfigz[AllSettings]:
    return ResourceConfigz(
        namespace=config.namespace,
        name=config.name,
        created=config.created,
        generation=config.generation,
        static_digest=config.static_digest,
        static=config.static.model_dump(mode="json"),
        dynamic=config.dynamic.model_dump(mode="json"),
    )


class SinkFiles:
    def __init__(self, folder: Path, resource: str) -> None:
        self._resource = resource
        self._static = _file(folder / sink_file(resource, STATIC_FILE), RenderedFile[SinkStatic])
        self._dynamic = _file(folder / sink_file(resource, DYNAMIC_FILE), SinkDynamicFile)
        self._secrets = _file(folder / sink_file(resource, SECRETS_FILE), SecretValues)

    def read(self) -> SinkConfig:
        static, dynamic = self._static.read(), self._dynamic.read()
        if f"{static.namespace}/{static.name}" != self._resource:
            raise SemelError(f"{self._static.path}: is for another sink than {self._resource}")
        if dynamic.static_digest != static.static_digest:
            raise SemelError(f"{self._dynamic.path}: is from another edit than the static file; waiting for both")
        return SinkConfig(
            namespace=static.namespace,
            name=static.name,
            static_digest=static.static_digest,
            static=static.settings,
            created=dynamic.created,
            generation=dynamic.generation,
            dynamic=dynamic.settings,
            secrets=self._read_secrets(static),
            secret_error=dynamic.secret_error,
        )

    def _read_secrets(self, static: RenderedFile[SinkStatic]) -> dict[str, bytes]:
        wanted = {secret_id(ref) for ref in static.settings.secret_refs().values()}
        if not wanted:
            return {}
        secrets = self._secrets.read()
        # Otherwise one receiver's new credential could go to the URL of the one before.
        if secrets.static_digest != static.static_digest or not wanted <= secrets.values.keys():
            raise SemelError(f"{self._secrets.path}: is from another edit than the static file; waiting for both")
        return secrets.values


class SinkFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._index = _file(path / INDEX_FILE, SinkIndex)
        self._files: dict[str, SinkFiles] = {}
        self._errors: dict[str, str] = {}  # The key is a sink's resource name, or INDEX_FILE.
        self.current: dict[str, SinkConfig] = {}
        try:
            self._index.read()
        except SemelError as error:
            # A volume whose ConfigMap is still to be made holds only the kubelet's dot entries.
            if not path.is_dir() or any(path.glob("[!.]*")):
                raise SemelError(f"{error}; --config takes DIR/sinks from `semel render`") from None
        self._reload()

    async def follow(self, on_change: Callable[[dict[str, SinkConfig]], None]) -> None:
        async with aclosing(folder_changes(self._path)) as changes:
            async for _ in changes:
                before = self.current
                self._reload()
                if self.current != before:
                    log.info("config_loaded", sinks=len(self.current))
                    on_change(self.current)

    def describe(self) -> SinkServiceConfigz[AllSettings]:
        sinks = {resource: _describe(config) for resource, config in self.current.items()}
        return SinkServiceConfigz(sinks, self._errors)

    def _reload(self) -> None:
        configs, errors = {}, {}
        try:
            self._files = {
                resource: self._files.get(resource) or SinkFiles(self._path, resource)
                for resource in self._index.read().sinks
            }
        except SemelError as error:
            errors[INDEX_FILE] = str(error)
        for resource, files in self._files.items():
            config = last_good = self.current.get(resource)
            try:
                config = files.read()
            except SemelError as error:
                errors[resource] = str(error)
            if config:
                configs[resource] = last_good if last_good and config == last_good else config
        for subject, message in errors.items() - self._errors.items():
            log.warning("config_rejected", subject=subject, error=message)
        self.current, self._errors = configs, errors
        REJECTED.set(len(errors))


async def folder_changes(path: Path) -> AsyncGenerator[None, None]:
    """Yields whenever something in a folder may have changed."""
    while True:
        # The folder is gone, or cannot be watched: look again shortly.
        with suppress(OSError):
            watched = stamp(path)
            resync_at = 0.0  # the first look covers the time before the watch began
            watch = awatch(
                path,
                watch_filter=None,
                recursive=False,
                step=QUIET_MILLISECONDS,
                debounce=MAX_BURST_MILLISECONDS,
                rust_timeout=CHECK_MILLISECONDS,
                yield_on_timeout=True,
            )
            async with aclosing(watch):
                async for events in watch:
                    # By now it may be another folder, even under the same inode number.
                    watch_is_stale = stamp(path) != watched
                    if events or watch_is_stale or time.monotonic() > resync_at:
                        resync_at = time.monotonic() + RESYNC_SECONDS
                        yield
                    if watch_is_stale:
                        break
            continue
        yield
        await asyncio.sleep(CHECK_MILLISECONDS / 1000)

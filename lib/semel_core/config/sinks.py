"""The folder of all sinks, as the sink service reads it."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

import structlog
from prometheus_client import Gauge
from watchfiles import awatch

from semel.errors import SemelError
from semel_core.config.configz import AllSettings, SinkConfigz, SinkServiceConfigz
from semel_core.config.files import ConfigFile, stamp
from semel_core.config.format import DYNAMIC_FILE, INDEX_FILE, SECRETS_FILE, SINK_SHARDS, STATIC_FILE, secret_id
from semel_core.config.loaded import SinkConfig
from semel_core.config.render import in_shard, sink_file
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


def _describe(config: SinkConfig, shard: int) -> SinkConfigz[AllSettings]:
    return SinkConfigz(
        shard=shard,
        namespace=config.namespace,
        name=config.name,
        created=config.created,
        generation=config.generation,
        static_digest=config.static_digest,
        static=config.static.model_dump(mode="json"),
        dynamic=config.dynamic.model_dump(mode="json"),
    )


class SinkFiles:
    def __init__(self, folder: Path, shard: int, resource: str) -> None:
        def path(part: str) -> Path:
            return folder / in_shard(shard, sink_file(resource, part))

        self._resource = resource
        self._static = _file(path(STATIC_FILE), RenderedFile[SinkStatic])
        self._dynamic = _file(path(DYNAMIC_FILE), SinkDynamicFile)
        self._secrets = _file(path(SECRETS_FILE), SecretValues)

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


class Snapshot(NamedTuple):
    """The outcome of one reading of the folder."""

    configs: dict[str, SinkConfig]
    shards: dict[str, int]  # Where each config is from.
    errors: dict[str, str]  # The key is a sink's resource name, or the name of an index.


class SinkFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._index_files = [_file(path / in_shard(shard, INDEX_FILE), SinkIndex) for shard in range(SINK_SHARDS)]
        self._indexes: dict[int, SinkIndex] = {}  # The last good index of each shard.
        self._files: dict[tuple[int, str], SinkFiles] = {}
        self._snapshot = Snapshot({}, {}, {})
        errors = self._read_indexes()
        # A volume whose ConfigMaps are still to be made holds only the kubelet's dot entries.
        if not self._indexes and (not path.is_dir() or any(path.glob("[!.]*"))):
            raise SemelError(f"{errors[INDEX_FILE]}; --config takes DIR/sinks from `semel render`")
        self._adopt(self._read())

    @property
    def current(self) -> dict[str, SinkConfig]:
        return self._snapshot.configs

    async def follow(self, on_change: Callable[[dict[str, SinkConfig]], None]) -> None:
        async with aclosing(folder_changes(self._path)) as changes:
            async for _ in changes:
                before = self.current
                # The kubelet rewrites every file for any edit, and reading thousands would hold up deliveries.
                self._adopt(await asyncio.to_thread(self._read))
                if self.current != before:
                    log.info("config_loaded", sinks=len(self.current))
                    on_change(self.current)

    def describe(self) -> SinkServiceConfigz[AllSettings]:
        configs, shards, errors = self._snapshot
        return SinkServiceConfigz({key: _describe(config, shards[key]) for key, config in configs.items()}, errors)

    def _adopt(self, snapshot: Snapshot) -> None:
        for subject, message in snapshot.errors.items() - self._snapshot.errors.items():
            log.warning("config_rejected", subject=subject, error=message)
        self._snapshot = snapshot
        REJECTED.set(len(snapshot.errors))

    def _read(self) -> Snapshot:
        last, new = self._snapshot, Snapshot({}, {}, self._read_indexes())
        self._files = {place: self._files.get(place) or SinkFiles(self._path, *place) for place in self._listed()}
        for (shard, resource), files in self._files.items():
            if resource in new.configs:
                continue
            try:
                config, last_good = files.read(), last.configs.get(resource)
            except SemelError as error:
                new.errors.setdefault(resource, str(error))
            else:
                new.configs[resource] = last_good if last_good and config == last_good else config
                new.shards[resource] = shard
        for resource in (new.errors.keys() & last.configs.keys()) - new.configs.keys():
            new.configs[resource], new.shards[resource] = last.configs[resource], last.shards[resource]
        return new

    def _read_indexes(self) -> dict[str, str]:
        """Read each shard's index, and return the errors. Only shard 0 must exist."""
        errors = {}
        for shard, file in enumerate(self._index_files):
            try:
                self._indexes[shard] = file.read()
            except SemelError as error:
                if not shard or shard in self._indexes or os.path.lexists(file.path):
                    errors[file.path.name] = str(error)
        return errors

    def _listed(self) -> list[tuple[int, str]]:
        """Each shard's sinks. A sink that moves is in two shards, and the one that it is leaving comes last."""
        indexes = sorted(self._indexes.items())
        leaving = {(shard, resource) for shard, index in indexes for resource in index.leaving}
        listed = [(shard, resource) for shard, index in indexes for resource in index.sinks]
        return sorted(listed, key=lambda place: place in leaving)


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

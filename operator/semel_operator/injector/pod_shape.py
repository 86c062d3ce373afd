"""The types of the fields that injection reads in a pod. Any may be left out, and others are ignored."""

from msgspec import Struct


class _Fields(Struct, rename="camel"):
    pass


class _Named(_Fields):
    name: str | None = None


class _Action(_Fields):
    port: int | str | None = None


class _Handler(_Fields):
    http_get: _Action | None = None
    tcp_socket: _Action | None = None


class _Lifecycle(_Fields):
    post_start: _Handler | None = None
    pre_stop: _Handler | None = None


class _Port(_Named):
    container_port: int = 0


class _Container(_Named):
    ports: list[_Port] | None = None
    lifecycle: _Lifecycle | None = None
    startup_probe: _Handler | None = None
    readiness_probe: _Handler | None = None
    liveness_probe: _Handler | None = None


class _Volume(_Named):
    config_map: _Named | None = None


class _Spec(_Fields):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[_Volume] | None = None
    image_pull_secrets: list[_Named] | None = None
    os: _Named | None = None
    termination_grace_period_seconds: int = 0


class _Metadata(_Fields):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class PodShape(_Fields):
    metadata: _Metadata | None = None
    spec: _Spec | None = None

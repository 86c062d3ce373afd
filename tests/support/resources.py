"""Config folders for tests, rendered by the real code. Calling a writer again edits; other resources stay."""

import json

from semel_cli.manifests.config_folder import SINKS_FOLDER, policy_folder, write_file
from semel_core.config.format import INDEX_FILE
from semel_core.config.render import render_policy, render_sink, render_sink_index
from semel_core.resources.field_errors import validate
from semel_core.resources.objects import API_VERSION, SINK_SECRET_LABEL, HttpSink, IdempotencyPolicy, Secret


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def secret_manifest(name, values, **metadata):
    metadata = {"name": name, "labels": {SINK_SECRET_LABEL: "true"}, **metadata}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values}


def write_policy(folder, name, spec, **metadata):
    """Returns the folder for the gateway's --config. `metadata` may set `generation` or `creationTimestamp`."""
    policy = validate(IdempotencyPolicy, manifest("IdempotencyPolicy", name, spec, **metadata))
    return _write(policy_folder(folder, policy.metadata.resource), render_policy(policy))


def write_sink(folder, name, spec, secrets=None, **metadata):
    """Returns the folder for the sink service's --config. `secrets` is {Secret's name: {key: value}}."""
    sink = validate(HttpSink, manifest("HttpSink", name, spec, **metadata))
    usable = {
        f"{sink.metadata.namespace}/{secret}": validate(Secret, secret_manifest(secret, values))
        for secret, values in (secrets or {}).items()
    }
    index = render_sink_index(_listed(folder) | {sink.metadata.resource})
    return _write(folder / SINKS_FOLDER, render_sink(sink, usable) | index)


def remove_sink(folder, name):
    return _write(folder / SINKS_FOLDER, render_sink_index(_listed(folder) - {f"default/{name}"}))


def _listed(folder):
    index = folder / SINKS_FOLDER / INDEX_FILE
    return set(json.loads(index.read_text())["sinks"]) if index.exists() else set()


def _write(folder, files):
    for name, text in files.items():
        write_file(folder / name, text)
    return folder

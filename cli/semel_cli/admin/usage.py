"""The calls of `semel usage`."""

import click

from semel_cli.admin.completion import sinks_in
from semel_cli.admin.output import Json
from semel_cli.admin.store import call_store
from semel_cli.admin.usage_output import advice
from semel_cli.endpoints import find
from semel_cli.remote import call
from semel_cli.terminal import CommandError


def measure(store_url: str, store_token: str | None, sink_url: str, sink_token: str | None) -> Json:
    """The store's report, with `deleted` for each sink (None if that cannot be told), and `advice`."""
    report: Json = call_store(find("policy", None, store_url, store_token), "GET", "/v1/usage")
    sinks = [sink for shard in report["shards"] for sink in shard["sinks"]]
    served = _served(sink_url, sink_token) if sinks else None
    for sink in sinks:
        sink["deleted"] = None if served is None else sink["name"] not in served
    return report | {"advice": advice(report)}


def _served(url: str, token: str | None) -> set[str] | None:
    try:
        return set(sinks_in(call(find("sink", None, url, token), "GET", "/v1/sinks")))
    except (CommandError, click.UsageError):
        return None

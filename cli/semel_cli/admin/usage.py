"""The calls of `semel usage`."""

import click

from semel_cli.admin.store import call_store
from semel_cli.admin.usage_output import UsageReport, advice
from semel_cli.endpoints import find
from semel_cli.remote import call
from semel_cli.terminal import CommandError
from semel_core.api.answers.sinks import Sinks


def measure(store_url: str, store_token: str | None, sink_url: str, sink_token: str | None) -> UsageReport:
    """The store's report, with `deleted` for each sink (None if that cannot be told), and `advice`."""
    report = call_store(find("policy", None, store_url, store_token), "GET", "/v1/usage", UsageReport)
    sinks = [sink for shard in report.shards for sink in shard.sinks]
    served = _served(sink_url, sink_token) if sinks else None
    for sink in sinks:
        sink.deleted = None if served is None else sink.name not in served
    report.advice = advice(report)
    return report


def _served(url: str, token: str | None) -> set[str] | None:
    try:
        return {sink.resource for sink in call(find("sink", None, url, token), "GET", "/v1/sinks", Sinks).sinks}
    except (CommandError, click.UsageError):
        return None

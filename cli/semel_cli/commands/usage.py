"""`semel usage`."""

import click

from semel_cli.options import output_flag, sink_token_flag, sink_url_flag, store_token_flag, store_url_flag
from semel_cli.terminal import Format, show


@click.command()
@store_url_flag
@store_token_flag
@sink_url_flag
@sink_token_flag
@output_flag
def usage(store_url: str, store_token: str | None, sink_url: str, sink_token: str | None, output: Format) -> None:
    """Show what each policy and sink holds beside its share of Redis, and the step that frees the most.

    It takes the admin's token. The sink service is asked only which sinks are deleted.

    \b
    Examples:
      semel usage
      semel usage -o json | jq '.policies[] | select(.shortOfRoom)'
      semel usage -o json | jq '.shards[].sinks[] | select(.deleted)'
    """
    from semel_cli.admin.usage import measure
    from semel_cli.admin.usage_output import describe

    report = measure(store_url, store_token, sink_url, sink_token)
    show(output, report, describe(report))

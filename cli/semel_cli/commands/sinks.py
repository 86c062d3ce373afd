"""`semel sinks`."""

import re
from collections.abc import Callable, Sequence

import click

from semel.limits import MESSAGE_ID_PATTERN
from semel_cli.options import output_flag, sink_token_flag, sink_url_flag, yes_flag
from semel_cli.terminal import Format
from semel_core.formatting import escape_unprintable


def _complete_sink(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    from semel_cli.admin.completion import complete

    return complete("sink", context.params["sink_url"], context.params["sink_token"], begun)


def _message_id(text: str) -> str:
    if not re.fullmatch(MESSAGE_ID_PATTERN, text):
        raise click.BadParameter(f"'{escape_unprintable(text)}' is not a message's id, which has 32 hex digits")
    return text.upper()


def _distinct(ids: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(ids))


def _service_flags(command: Callable[..., None]) -> Callable[..., None]:
    return sink_url_flag(sink_token_flag(output_flag(command)))


sink_argument = click.argument("sink", metavar="[NS/]SINK", shell_complete=_complete_sink)
ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1, type=_message_id)
after_option = click.option(
    "--after", type=click.IntRange(0), default=0, metavar="SEQUENCE", help="Start after this sequence."
)
limit_option = click.option(
    "--limit", type=click.IntRange(1), metavar="N", help="The most to show. By default 50, and all with -o json."
)


@click.group("sinks")
def group() -> None:
    """Find out why a sink is stuck, and get it moving.

    Its commands exit with 0 when done, 1 if refused, 2 for wrong usage, 3 if the sink service does not answer, 5 if
    there is no such sink or message, and 6 if you do not confirm.
    """


@group.command("list")
@_service_flags
def list_sinks(sink_url: str, sink_token: str | None, output: Format) -> None:
    """Show every sink, and what holds it back.

    \b
    Examples:
      semel sinks list
      semel sinks list -o json | jq '.sinks[] | select(.lagSeconds > 60)'

    It takes the admin token.
    """
    from semel_cli.admin import sinks

    sinks.list_sinks(sink_url, sink_token, output)


@group.command()
@sink_argument
@_service_flags
def status(sink: str, sink_url: str, sink_token: str | None, output: Format) -> None:
    """Say why a sink is stuck, and what to do next.

    \b
    Examples:
      semel sinks status shop/orders
      semel sinks status shop/orders -o json | jq .causes

    The status is 0 whatever state the sink is in.
    """
    from semel_cli.admin import sinks

    sinks.status(sinks.find_sink(sink, sink_url, sink_token), output)


@group.command()
@sink_argument
@click.argument("id", required=False, type=_message_id)
@click.option("--failing", is_flag=True, help="Only those whose last attempt failed.")
@after_option
@limit_option
@_service_flags
def messages(
    sink: str,
    id: str | None,
    failing: bool,
    after: int,
    limit: int | None,
    sink_url: str,
    sink_token: str | None,
    output: Format,
) -> None:
    """List the backlog, or show one message with its attempts.

    \b
    Examples:
      semel sinks messages shop/orders --failing
      semel sinks messages shop/orders 0F6B1A2C9D3E4F5061728394A5B6C7D8

    The ID may be a dead letter's. With an ID, -o json has the whole payload.
    """
    from semel_cli.admin import sinks

    if id and (failing or after or limit):
        raise click.UsageError("--failing, --after and --limit are for a list: leave them out, or the ID")
    found = sinks.find_sink(sink, sink_url, sink_token)
    if id:
        sinks.message(found, id, output)
    else:
        sinks.messages(found, after, limit, output, failing=failing)


@group.command()
@sink_argument
@ids_argument
@click.option("--failing", is_flag=True, help="Every message whose last attempt failed.")
@yes_flag
@_service_flags
def skip(
    sink: str, ids: Sequence[str], failing: bool, yes: bool, sink_url: str, sink_token: str | None, output: Format
) -> None:
    """Set messages aside as dead letters, so that those behind them go.

    \b
    Examples:
      semel sinks skip shop/orders 0F6B1A2C9D3E4F5061728394A5B6C7D8
      semel sinks skip shop/orders --failing --yes

    Nothing is dropped: `redrive` queues them again. A stopped sink stays stopped until `resume`.
    """
    from semel_cli.admin import sink_changes, sinks

    if bool(ids) == failing:
        raise click.UsageError("give either message ids or --failing")
    sink_changes.skip(sinks.find_sink(sink, sink_url, sink_token), _distinct(ids), output, yes=yes)


@group.command()
@sink_argument
@_service_flags
def resume(sink: str, sink_url: str, sink_token: str | None, output: Format) -> None:
    """End a stop or a Retry-After, and retry everything now.

    \b
    Examples:
      semel sinks resume shop/orders

    Every sleeping message gets a new retry budget. A suspended sink stays suspended.
    """
    from semel_cli.admin import sink_changes, sinks

    sink_changes.resume(sinks.find_sink(sink, sink_url, sink_token), output)


@group.command("dead-letters")
@sink_argument
@after_option
@limit_option
@_service_flags
def dead_letters(
    sink: str, after: int, limit: int | None, sink_url: str, sink_token: str | None, output: Format
) -> None:
    """List or export the messages that were set aside.

    \b
    Examples:
      semel sinks dead-letters shop/orders
      semel sinks dead-letters shop/orders -o json > dead-letters.json

    The JSON has every letter, with its whole payload in base64.
    """
    from semel_cli.admin import sinks

    sinks.dead_letters(sinks.find_sink(sink, sink_url, sink_token), after, limit, output)


@group.command()
@sink_argument
@ids_argument
@yes_flag
@_service_flags
def redrive(sink: str, ids: Sequence[str], yes: bool, sink_url: str, sink_token: str | None, output: Format) -> None:
    """Queue dead letters again: those named, or all.

    \b
    Examples:
      semel sinks redrive shop/orders 0F6B1A2C9D3E4F5061728394A5B6C7D8
      semel sinks redrive shop/orders

    They keep their ids, and go to the end of the backlog. It asks before it redrives all.
    """
    from semel_cli.admin import sink_changes, sinks

    sink_changes.redrive(sinks.find_sink(sink, sink_url, sink_token), _distinct(ids), output, yes=yes)


@group.command()
@sink_argument
@click.option("--dead-letters", is_flag=True, help="Only the dead letters.")
# Ids are given by an option. If they were arguments, a script's empty list would purge everything.
@click.option("--id", "ids", multiple=True, type=_message_id, metavar="ID", help="Only this dead letter. Repeatable.")
@yes_flag
@_service_flags
def purge(
    sink: str, dead_letters: bool, ids: Sequence[str], yes: bool, sink_url: str, sink_token: str | None, output: Format
) -> None:
    """Discard a sink's backlog and dead letters for good.

    \b
    Examples:
      semel sinks purge shop/orders --dead-letters
      semel sinks purge shop/orders --id 0F6B1A2C9D3E4F5061728394A5B6C7D8
      semel sinks purge shop/retired

    It takes the admin token. Messages that are accepted after it has counted are kept. If the HttpSink has been
    deleted, purging everything leaves none of its keys in Redis.
    """
    from semel_cli.admin import sink_changes, sinks

    found = sinks.find_sink(sink, sink_url, sink_token)
    sink_changes.purge(found, _distinct(ids), output, everything=not (dead_letters or ids), yes=yes)

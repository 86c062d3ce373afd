"""`semel connect`."""

import sys

import click

from semel_cli.options import flag


# Whatever follows the command's name is the command's own, with or without `--`.
@click.command(context_settings={"allow_interspersed_args": False})
@flag("--namespace", "Where Semel is installed.", "-n", default="semel", metavar="NAME")
@flag("--context", "A kubectl context other than the current one.", metavar="NAME")
@click.argument("command", nargs=-1, metavar="[-- COMMAND [ARGUMENT]...]")
def connect(namespace: str, context: str | None, command: tuple[str, ...]) -> None:
    """Run a command, or your shell, connected to a cluster's Semel.

    It forwards the sink service and the store to this machine with your kubectl, and sets SEMEL_SINK_URL,
    SEMEL_STORE_URL, SEMEL_SINK_TOKEN and SEMEL_STORE_TOKEN. The tokens are the administrator's.

    \b
    Examples:
      semel connect                     # a shell, and a link to the console
      semel connect -- semel sinks list
      semel connect --context production -- semel usage -o json

    In Semel's namespace, you must be allowed to get and list pods, get services, create pods/portforward, and get the
    root key's Secret. Exits with the command's status.
    """
    from semel_cli.connect.session import run_connected

    sys.exit(run_connected(command, namespace, context))

"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from semel_cli.terminal import Format

GATEWAY_PORT = 8080
SINK_PORT = 8081
STORE_PORT = 8082
LOOPBACK = "127.0.0.1"
MAX_PORT = 65535

# click does not check the file, because the code that opens it gives a better error.
PATH = click.Path(path_type=Path, readable=False)

Flag = Callable[[Callable[..., None]], Callable[..., None]]


def flag(name: str, help: str, *aliases: str, also_from: tuple[str, ...] = (), **settings: Any) -> Flag:
    """An option that is also a variable: --admin-port is SEMEL_ADMIN_PORT."""
    variable = "SEMEL_" + name.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    variables = [variable, *also_from]
    return click.option(name, *aliases, help=help, envvar=variables, show_envvar=True, show_default=True, **settings)


def port_flag(name: str, help: str, default: int | None = None) -> Flag:
    return flag(name, help, type=click.IntRange(1, MAX_PORT), default=default, metavar="PORT")


def log_level_flag(default: str) -> Flag:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    return flag("--log-level", "The least severe events to log.", type=levels, default=default)


files_flag = flag(
    "--file",
    "A YAML or JSON file, or a folder of them, as for `kubectl apply`. Repeatable.",
    "-f",
    "files",
    type=PATH,
    multiple=True,
    required=True,
)
host_flag = flag("--host", "The address to listen on.", default=LOOPBACK)
admin_port_flag = port_flag("--admin-port", "Serve /healthz, /readyz, /metrics and /configz here.")
output_flag = flag(
    "--output",
    "How to print the result.",
    "-o",
    type=click.Choice(get_args(Format), case_sensitive=False),
    default="text",
)
sink_url_flag = flag(
    "--sink-url",
    "The sink service. The default is `semel dev`'s.",
    default=f"http://{LOOPBACK}:{SINK_PORT}",
    metavar="URL",
)
sink_token_flag = flag(
    "--sink-token", "The sink's or the admin's. Prefer the variable: other users can see flags.", metavar="TOKEN"
)
store_url_flag = flag(
    "--store-url", "The store. The default is `semel dev`'s.", default=f"http://{LOOPBACK}:{STORE_PORT}", metavar="URL"
)
store_token_flag = flag(
    "--store-token", "The policy's or the admin's. Prefer the variable: other users can see flags.", metavar="TOKEN"
)
# This flag has no environment variable, because one that was left set would confirm every later command.
yes_flag = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")

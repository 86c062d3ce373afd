"""`semel token`."""

from pathlib import Path

import click

from semel.errors import SemelError
from semel_cli.options import PATH, flag


@click.command()
@flag("--root-key-file", "The key file that the store and the sink service have.", type=PATH, required=True)
@flag("--policy", "For this policy's keys.", metavar="[NS/]NAME")
@flag("--sink", "For this sink's messages.", metavar="[NS/]NAME")
@flag("--admin", "For every resource, and for administration.", is_flag=True)
def token(root_key_file: Path, policy: str | None, sink: str | None, admin: bool) -> None:
    """Print a bearer token for one policy, for one sink, or for administration.

    \b
    Examples:
      semel token --root-key-file root.key --sink shop/orders
      semel token --root-key-file root.key --policy shop/payments
      semel token --root-key-file root.key --admin
    """
    from semel_core.api.tokens import ADMIN, mint, policy_subject, read_root_keys, sink_subject

    if [policy is not None, sink is not None, admin].count(True) != 1:
        raise SemelError("say what the token is for, with exactly one of --policy, --sink and --admin")
    if policy is not None:
        subject = policy_subject(_resource("--policy", policy))
    elif sink is not None:
        subject = sink_subject(_resource("--sink", sink))
    else:
        subject = ADMIN
    print(mint(read_root_keys(root_key_file)[0], subject))


def _resource(flag_name: str, given: str) -> str:
    from semel_core.resources.field_errors import InvalidResource, validate
    from semel_core.resources.objects import Metadata

    namespace, slash, name = given.rpartition("/")
    try:
        return validate(Metadata, {"namespace": namespace if slash else None, "name": name}).resource
    except InvalidResource as error:
        raise SemelError(f"{flag_name} takes NAMESPACE/NAME or NAME; {error}") from None

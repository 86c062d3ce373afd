"""The form of a token: `semel1.SUBJECT.SIGNATURE`. Only the services can check the signature."""

import re

TOKEN_PREFIX = "semel1"
ADMIN = "admin"

_TOKEN = re.compile(rf"{TOKEN_PREFIX}\.(?:{ADMIN}|(?P<kind>sink|policy)/(?P<resource>[a-z0-9./-]+))\.[0-9a-f]+")


def resource_of(token: str, kind: str) -> str:
    """The NAMESPACE/NAME of the sink or policy that a token is for. It is empty for the admin's token, or for none."""
    if not token:
        return ""
    if not (parts := _TOKEN.fullmatch(token)):
        raise ValueError(f"the token is not one of Semel's, which begin with `{TOKEN_PREFIX}.`")
    if parts["kind"] not in (None, kind):
        raise ValueError(f"the token is a {parts['kind']}'s, and a {kind}'s is needed")
    return parts["resource"] or ""

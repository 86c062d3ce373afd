"""Calls to the store, none of which has a 404 among its answers."""

from typing import Any

from semel.client.settings import Endpoint
from semel_cli.remote import call
from semel_cli.terminal import CommandError, Status


def call_store(endpoint: Endpoint, method: str, path: str, body: object = None, **query: str | int | None) -> Any:
    try:
        return call(endpoint, method, path, body, query)
    except CommandError as error:
        if error.status is Status.NOT_FOUND:  # whose exit status would say that a key has no record
            raise CommandError(
                f"{error}\nThe URL is not a store's, or the store is older than this command."
            ) from error
        raise

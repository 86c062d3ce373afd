"""The `semel sinks` commands that only read."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from semel.client.settings import Endpoint
from semel.limits import MAX_CALL_MESSAGES
from semel_cli.admin import sink_output
from semel_cli.endpoints import find
from semel_cli.remote import Query, call
from semel_cli.terminal import Format, hint, show
from semel_core.api.answers.sinks import DeadLetter, DeadLetters, Message, Messages, Sinks, SinkStatus, WholeMessage

TABLE_ROWS = 50  # unless --limit says otherwise

Item = TypeVar("Item", Message, DeadLetter)


@dataclass
class SinkEndpoint:
    name: str  # with its namespace
    endpoint: Endpoint


def find_sink(name: str, url: str, token: str | None) -> SinkEndpoint:
    endpoint = find("sink", name, url, token)
    namespace, _, name = endpoint.url.split("/")[-3:]
    return SinkEndpoint(f"{namespace}/{name}", endpoint)


class Pages(Generic[Item]):
    """A listing's items, read a page at a time. Afterwards `next_after` says where it would go on, if anywhere."""

    def __init__(self, read: Callable[[Query], tuple[list[Item], int | None]], after: int, limit: int | None) -> None:
        """`read` returns a page's items and its `next_after`."""
        self.next_after: int | None = after
        self._read: Callable[[Query], tuple[list[Item], int | None]] = read
        self._left = limit or math.inf

    def __iter__(self) -> Iterator[Item]:
        while self.next_after is not None and self._left > 0:
            limit = int(min(self._left, MAX_CALL_MESSAGES))
            items, self.next_after = self._read({"after": self.next_after, "limit": limit})
            self._left -= len(items)
            yield from items


def backlog(sink: SinkEndpoint, after: int, limit: int | None, *, failing: bool) -> Pages[Message]:
    def read(query: Query) -> tuple[list[Message], int | None]:
        page = call(sink.endpoint, "GET", "/messages", Messages, query={**query, "failing": json.dumps(failing)})
        return page.messages, page.next_after

    return Pages(read, after, limit)


def list_sinks(url: str, token: str | None, output: Format) -> None:
    found = call(find("sink", None, url, token), "GET", "/v1/sinks", Sinks)
    show(output, found, sink_output.sinks_table(found.sinks) if found.sinks else "There are no sinks.")
    held_back = [one for one in found.sinks if one.causes]
    if held_back and output == "text":
        worst = max(held_back, key=lambda one: one.lag_seconds)
        hint(f"Next: semel sinks status {worst.resource}")


def status(sink: SinkEndpoint, output: Format) -> None:
    found = call(sink.endpoint, "GET", "", SinkStatus)
    failing = next(iter(backlog(sink, 0, 1, failing=True)), None) if found.failing_messages else None
    show(output, found.as_json() | {"oldestFailing": failing}, sink_output.status(sink.name, found, failing))


def message(sink: SinkEndpoint, id: str, output: Format) -> None:
    found = call(sink.endpoint, "GET", f"/messages/{id}", WholeMessage)
    show(output, found, sink_output.message(sink.name, found))


def messages(sink: SinkEndpoint, after: int, limit: int | None, output: Format, *, failing: bool) -> None:
    if output == "json":
        return _export("messages", backlog(sink, after, limit, failing=failing))
    pages = backlog(sink, after, limit or TABLE_ROWS, failing=failing)
    found = list(pages)
    print(sink_output.messages_table(found) if found else f"There are no {'failing ' * failing}messages.")
    return _hint_at_more(pages)


def dead_letters(sink: SinkEndpoint, after: int, limit: int | None, output: Format) -> None:
    def read(query: Query) -> tuple[list[DeadLetter], int | None]:
        page = call(sink.endpoint, "GET", "/dead-letters", DeadLetters, query=query)
        return page.dead_letters, page.next_after

    pages = Pages(read, after, limit or (TABLE_ROWS if output == "text" else None))
    if output == "json":
        return _export("deadLetters", pages)
    heading, _, rows = sink_output.letters_table(pages).partition("\n")
    print(f"{heading}\n{rows}" if rows else "There are no dead letters.")
    if rows:
        hint(f"To deliver them again: semel sinks redrive {sink.name} [ID]...")
    return _hint_at_more(pages)


def _hint_at_more(pages: Pages[Item]) -> None:
    if pages.next_after is not None:
        hint(f"There are more: add --after {pages.next_after}, or -o json for all.")


def _export(field: str, pages: Pages[Item]) -> None:
    """One document in the API's shape, written as it arrives, so that only a page is ever in memory."""
    opening = f'{{"{field}": ['
    items = iter(pages)
    first = next(items, None)  # Read before printing, so that a refusal prints no partial document.
    print(opening + ("" if first is None else f"\n{json.dumps(first.as_json())}"), end="")
    for item in items:
        print(f",\n{json.dumps(item.as_json())}", end="")
    print(f'\n], "nextAfter": {json.dumps(pages.next_after)}}}')

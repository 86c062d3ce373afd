"""The `semel sinks` commands that only read."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

from semel.client.settings import Endpoint
from semel.limits import MAX_CALL_MESSAGES
from semel_cli.admin import sink_output
from semel_cli.admin.output import Json
from semel_cli.endpoints import find
from semel_cli.remote import Query, call
from semel_cli.terminal import Format, hint, show

TABLE_ROWS = 50  # unless --limit says otherwise


@dataclass
class Sink:
    name: str  # with its namespace
    endpoint: Endpoint


def find_sink(name: str, url: str, token: str | None) -> Sink:
    endpoint = find("sink", name, url, token)
    namespace, _, name = endpoint.url.split("/")[-3:]
    return Sink(f"{namespace}/{name}", endpoint)


class Pages:
    """A listing's items, read a page at a time. Afterwards `next_after` says where it would go on, if anywhere."""

    def __init__(self, sink: Sink, path: str, field: str, after: int, limit: int | None, **query: str) -> None:
        self.field = field
        self.next_after: int | None = after
        self._endpoint, self._path, self._query = sink.endpoint, path, query
        self._left = limit or math.inf

    def __iter__(self) -> Iterator[Json]:
        while self.next_after is not None and self._left > 0:
            limit = int(min(self._left, MAX_CALL_MESSAGES))
            query: Query = {"after": self.next_after, "limit": limit, **self._query}
            page = call(self._endpoint, "GET", self._path, query=query)
            self.next_after, self._left = page["nextAfter"], self._left - len(page[self.field])
            yield from page[self.field]


def backlog(sink: Sink, after: int, limit: int | None, *, failing: bool) -> Pages:
    return Pages(sink, "/messages", "messages", after, limit, failing=json.dumps(failing))


def list_sinks(url: str, token: str | None, output: Format) -> None:
    found = call(find("sink", None, url, token), "GET", "/v1/sinks")
    show(output, found, sink_output.sinks_table(found["sinks"]) if found["sinks"] else "There are no sinks.")
    held_back = [one for one in found["sinks"] if one["causes"]]
    if held_back and output == "text":
        worst = max(held_back, key=lambda one: one["lagSeconds"])
        hint(f"Next: semel sinks status {worst['namespace']}/{worst['name']}")


def status(sink: Sink, output: Format) -> None:
    found = call(sink.endpoint, "GET", "")
    failing = next(iter(backlog(sink, 0, 1, failing=True)), None) if found["failingMessages"] else None
    show(output, found | {"oldestFailing": failing}, sink_output.status(sink.name, found, failing))


def message(sink: Sink, id: str, output: Format) -> None:
    found = call(sink.endpoint, "GET", f"/messages/{id}")
    show(output, found, sink_output.message(sink.name, found))


def messages(sink: Sink, after: int, limit: int | None, output: Format, *, failing: bool) -> None:
    if output == "json":
        return _export(backlog(sink, after, limit, failing=failing))
    pages = backlog(sink, after, limit or TABLE_ROWS, failing=failing)
    found = list(pages)
    print(sink_output.messages_table(found) if found else f"There are no {'failing ' * failing}messages.")
    return _hint_at_more(pages)


def dead_letters(sink: Sink, after: int, limit: int | None, output: Format) -> None:
    pages = Pages(sink, "/dead-letters", "deadLetters", after, limit or (TABLE_ROWS if output == "text" else None))
    if output == "json":
        return _export(pages)
    heading, _, rows = sink_output.letters_table(pages).partition("\n")
    print(f"{heading}\n{rows}" if rows else "There are no dead letters.")
    if rows:
        hint(f"To deliver them again: semel sinks redrive {sink.name} [ID]...")
    return _hint_at_more(pages)


def _hint_at_more(pages: Pages) -> None:
    if pages.next_after is not None:
        hint(f"There are more: add --after {pages.next_after}, or -o json for all.")


def _export(pages: Pages) -> None:
    """One document in the API's shape, written as it arrives, so that only a page is ever in memory."""
    opening = f'{{"{pages.field}": ['
    items = iter(pages)
    first = next(items, None)  # a refusal leaves no half of a document
    print(opening + ("" if first is None else f"\n{json.dumps(first)}"), end="")
    for item in items:
        print(f",\n{json.dumps(item)}", end="")
    print(f'\n], "nextAfter": {json.dumps(pages.next_after)}}}')

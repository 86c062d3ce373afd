"""What commands show: results as text or JSON, progress, and how they ended."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Literal

import click

from semel.errors import SemelError
from semel_core.formatting import escape_unprintable

Format = Literal["text", "json"]


class Status(IntEnum):
    """Exit statuses. Click gives 2 for wrong usage."""

    ERROR = 1
    UNAVAILABLE = 3  # no answer in time: the same command may work later
    LATE = 4
    NOT_FOUND = 5
    DECLINED = 6  # a destructive step was not confirmed
    INTERRUPTED = 130  # what shells give for SIGINT


class CommandError(SemelError):
    """Ends a command with a status of its own."""

    def __init__(self, message: str, status: Status = Status.ERROR) -> None:
        super().__init__(message)
        self.status = status


def show(output: Format, fields: object, text: str) -> None:
    """Print a command's result. `fields` may hold API answers. The JSON is ASCII, so it is safe for a terminal."""
    import json

    print(json.dumps(fields, default=lambda answer: answer.as_json()) if output == "json" else text)


def hint(line: str) -> None:
    """Print advice on standard error, so that a table can be piped."""
    sys.stdout.flush()
    print(line, file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table like kubectl's, with one line for each row so that grep and awk work. Control characters are escaped."""
    from rich.cells import cell_len

    lines = [
        headings,
        *(["-" if cell in (None, "") else escape_unprintable(str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)] for line in lines
    )
    return "\n".join("   ".join(line).rstrip() for line in padded)


def confirm(question: str, *, yes: bool) -> None:
    """Return only if the user agrees. A script must say --yes."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise CommandError(
            f"{escape_unprintable(question)} There is no terminal to ask on: give --yes.", Status.DECLINED
        )
    if not click.confirm(escape_unprintable(question), err=True):
        raise CommandError("nothing was changed", Status.DECLINED)


@contextmanager
def progress_bar(total: int | None) -> Iterator[Callable[[int, str], None]]:
    """Gives `update(done, label)`. The bar appears at the first update, on a terminal only, and leaves no trace."""
    if not sys.stderr.isatty():
        yield lambda _done, _label: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=total)

    def update(done: int, label: str) -> None:
        bar.update(task, completed=done, description=label)
        bar.start()

    try:
        yield update
    finally:
        bar.stop()

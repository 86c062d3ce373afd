"""How the demo looks, and its tally of checks."""

import asyncio

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from semel.errors import SemelError

MAX_COLUMNS = 100
SCENE_PAUSE_SECONDS = 0.8  # This gives someone who is watching time to read.
ACTION_COLUMNS = 26


class Narrator:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False)
        self._console.width = min(self._console.width, MAX_COLUMNS)
        self._scenes = 0
        self._checks: list[bool] = []

    def title(self, name: str, text: str) -> None:
        self._console.print(Text.assemble("\n", (name, "bold cyan"), " ", text))

    async def scene(self, title: str) -> None:
        if self._console.is_terminal:
            await asyncio.sleep(SCENE_PAUSE_SECONDS)
        self._scenes += 1
        self._console.print()
        self._console.rule(Text(f"{self._scenes}. {title}", "bold cyan"), align="left", style="dim cyan")

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Padding(Text(text, style), (0, 0, 0, 3), expand=False))

    def gap(self) -> None:
        self._console.print()

    def exchange(self, action: str, status: int, detail: str) -> None:
        colour = "green" if status < 300 else "yellow" if status < 500 else "red"
        self._console.print(Text.assemble(f"     {action:<{ACTION_COLUMNS}}", (str(status), colour), " ", detail))

    def check(self, what: str, counted: object, expected: object) -> None:
        self._checks.append(counted == expected)
        if counted == expected:
            self.say(f"✓ {what}: {counted}", "bold green")
        else:
            self.say(f"✗ {what}: {counted}, but it should be {expected}", "bold red")

    def conclude(self, advice: str) -> None:
        if not all(self._checks):
            raise SemelError(f"{self._checks.count(False)} of the demo's {len(self._checks)} counts are wrong")
        self._console.print(Text(f"\nAll {len(self._checks)} counts are right.", "bold green"))
        self._console.print(advice)

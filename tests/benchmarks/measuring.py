"""What a round yields, and what it cost."""

import os
from dataclasses import dataclass
from pathlib import Path


class WrongResult(Exception):
    """A system did not do the work, so its speed means nothing."""


def require(condition, problem):
    if not condition:
        raise WrongResult(problem)


@dataclass(frozen=True, kw_only=True)
class Timing:
    operations: int
    seconds: float
    unfinished: int = 0  # under way when the load stopped: each may or may not have had its effect
    p50: float | None = None  # seconds
    p99: float | None = None

    def require_effects(self, effects):
        require(
            self.operations <= effects <= self.operations + self.unfinished,
            f"{effects} effects, for {self.operations} finished operations and {self.unfinished} unfinished",
        )


@dataclass(frozen=True)
class Sample:
    timing: Timing
    cpu_seconds: float
    resident_bytes: int


def measure(system, work):
    """Run `work`, which returns a Timing, and charge it with the CPU of all the system's processes."""
    before = sum(map(_cpu_seconds, system.servers))
    timing = work()
    return Sample(timing, sum(map(_cpu_seconds, system.servers)) - before, _resident_bytes(system.main))


def _cpu_seconds(server):
    """User and system time, with that of ended children, such as Redis's log rewrites."""
    after_name = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, after_name[11:15])) / os.sysconf("SC_CLK_TCK")


def _resident_bytes(server):
    return int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

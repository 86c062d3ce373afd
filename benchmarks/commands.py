"""`semel send`, from exec to exit."""

import json
import os
import sys
from dataclasses import replace

from benchmarks.inputs import PAYLOAD
from benchmarks.installing import PEERS
from benchmarks.load import Keys
from benchmarks.measuring import Sample, Timing, measure
from benchmarks.queues import SemelSink
from benchmarks.starting import SEMEL, run_command
from benchmarks.systems import NAME, NAMESPACE

ROWS_PER_SECOND = 30_000  # turns the round's length into a file


class SemelSend(SemelSink):
    name = "semel send"
    command = (SEMEL, "send")

    def send(self, rows):
        file, prefix = self.folder / "rows.jsonl", Keys().prefix
        file.write_text("".join(json.dumps({"id": f"{prefix}-{n}", "payload": PAYLOAD}) + "\n" for n in range(rows)))
        _, seconds, cpu = run_command([*self.command, f"{NAMESPACE}/{NAME}", file], os.environ | self.client_settings())
        return seconds, cpu


class HttpxScript(SemelSend):
    name = "A script with httpx"
    peer = True
    command = (sys.executable, PEERS / "send_rows.py")


def send_one(sink, seconds):
    """Only the command's own CPU counts."""
    sink.reset()
    latencies, cpu = [], 0
    while sum(latencies) < seconds:
        took, cost = sink.send(1)
        latencies.append(took)
        cpu += cost
    timing = Timing.of(latencies)
    timing.require_effects(sink.backlog())
    return Sample(timing, cpu)


def send_file(sink, seconds):
    sink.reset()
    rows, own_cpu = seconds * ROWS_PER_SECOND, 0

    def send():
        nonlocal own_cpu
        took, own_cpu = sink.send(rows)
        return Timing(operations=rows, seconds=took)

    sample = measure(sink, send)
    sample.timing.require_effects(sink.backlog())
    return replace(sample, cpu_seconds=sample.cpu_seconds + own_cpu, peak_mib=None)

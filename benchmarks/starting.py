"""How long servers and commands take to start."""

import http.client
import resource
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.inputs import CHARGE
from benchmarks.installing import PEER_PYTHON
from benchmarks.load import ANSWER_SECONDS, Keys
from benchmarks.measuring import Sample, Timing, cpu_seconds, require
from benchmarks.systems import Semel, System
from tests.support.usage import peak_resident_mib

SEMEL = Path(sys.executable).with_name("semel")
POLL_SECONDS = 0.001


class SemelHelp(Semel):
    name = "semel --help"
    command = (SEMEL, "--help")

    def start(self):
        pass


class UvicornHelp(System):
    name = "uvicorn --help"
    command = (PEER_PYTHON.with_name("uvicorn"), "--help")

    def start(self):
        pass


def restarts(gateway, seconds):
    """From exec to the first 200 from the readiness probe. Each new process must then serve a keyed request."""
    server, latencies, cpu = gateway.main, [], 0
    while sum(latencies) < seconds:
        server.kill()
        with server.log_file.open("ab") as log:
            started = time.perf_counter()
            server.process = subprocess.Popen(server.command, stdout=log, stderr=log, env=server.env)
        while not _answers(gateway.probe):
            require(time.perf_counter() < started + ANSWER_SECONDS, "it did not become ready")
            time.sleep(POLL_SECONDS)
        latencies.append(time.perf_counter() - started)
        cpu += cpu_seconds(server)
        gateway.forget_effects()
        CHARGE.send(server, Keys().prefix)
        require(gateway.effects()["total"] == 1, "its first request had no effect")
    return Sample(Timing.of(latencies), cpu, peak_resident_mib(server))


def _answers(url):
    _, _, address, path = url.split("/", 3)
    connection = http.client.HTTPConnection(address, timeout=ANSWER_SECONDS)
    try:
        connection.request("GET", f"/{path}")
        return connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


def run_command(command, env=None):
    """Returns its output, and the seconds of wall clock and of CPU that it took."""
    cpu, started = _children_cpu_seconds(), time.perf_counter()
    ended = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    require(ended.returncode == 0, f"it exited with {ended.returncode}: {ended.stderr[-500:]}")
    return ended.stdout, seconds, _children_cpu_seconds() - cpu


def _children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_help(system, seconds):
    latencies, cpu = [], 0
    while sum(latencies) < seconds:
        output, took, cost = run_command(system.command)
        require("Usage" in output, f"it printed no help: {output[:500]}")
        latencies.append(took)
        cpu += cost
    return Sample(Timing.of(latencies), cpu)

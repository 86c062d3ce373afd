"""What a key costs Redis, and how many the chart's Redis holds beside a working sink: `python -m benchmarks.room`."""

import argparse
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from benchmarks.gateways import SemelGateway
from benchmarks.inputs import CHARGE, PAYLOAD, TYPICAL_BYTES, download
from benchmarks.installing import WORKSPACE, install_tools
from benchmarks.load import KEY, KEY_DIGITS, Keys, Post, control, load
from benchmarks.measuring import require
from benchmarks.systems import NAME, NAMESPACE, manifest

MAX_MEMORY = 1280 * 2**20  # the chart's default
KEYS_PER_SECOND, HOUR = 20, 3600
WEIGHED_KEYS = 150_000
STEP = 360  # between the keys that are retried
POLL_SECONDS = 0.5
SETTLE_SECONDS = 10  # for the requests that were under way when a load ended to reach the receiver
TYPICAL = download(TYPICAL_BYTES)


@contextmanager
def running():
    with ExitStack() as exits:
        system = SemelGateway(Path(exits.enter_context(tempfile.TemporaryDirectory(dir=WORKSPACE))), exits, "no")
        system.start()
        system.data.config_set("auto-aof-rewrite-percentage", 0)  # a rewrite would only slow the load
        yield system


def used(system):
    return system.data.info("memory")["used_memory"]


def policy_usage(system):
    headers = {"Authorization": f"Bearer {system.admin_token()}"}
    [policy] = control.get(f"{system.store.url}/v1/usage", headers=headers).json()["policies"]
    return policy


def run_keys(system, post, count):
    """Returns the keys, and how many of them ran."""
    keys = Keys()
    return keys, load(system.main, [post], keys, 64, answers=count).operations


def weigh(post, *, give_up=False):
    with running() as system:
        run_keys(system, post, 100)
        before = used(system)
        run_keys(system, post, WEIGHED_KEYS)
        if give_up:
            system.render(manifest("IdempotencyPolicy", NAME, spec={"maxStoredBytes": "1Mi"}))
            while policy_usage(system)["bodyBytes"]:
                send(system, post, "tells the store the new limit")
                time.sleep(POLL_SECONDS)
        time.sleep(3)  # for Redis to finish resizing its tables
        return (used(system) - before) / policy_usage(system)["keys"]


def send(system, post, key):
    headers = {name: value.replace(KEY, key) for name, value in post.headers.items()}
    return control.send(httpx.Request("POST", system.main.url + post.path, headers=headers, content=post.body))


def hold_a_day(hours):
    with running() as system:
        system.data.config_set("maxmemory", MAX_MEMORY)
        sink = manifest("HttpSink", NAME, spec={"url": f"{system.receiver.url}/hooks"})
        system.render(manifest("IdempotencyPolicy", NAME, spec={}), sink)
        options = "--config", system.config / "sinks", "--store", system.store.url
        service = system.serve("sink", *options, "--root-key-file", system.root_key_file)
        headers = {"Authorization": f"Bearer {system.sink_token()}", "Idempotency-Key": KEY}
        publish = Post(f"/v1/namespaces/{NAMESPACE}/sinks/{NAME}/messages", headers, PAYLOAD, "accepted")
        loaded = []
        for _ in range(hours):
            # An hour's keys come in seconds here, so the store gets the time to catch up that it would have had.
            while loaded and (usage := policy_usage(system))["bytes"] > 0.85 * usage["shareBytes"]:
                time.sleep(POLL_SECONDS)
            system.forget_effects()
            messages = load(service, [publish], Keys(), 16, answers=1000).operations
            loaded.append(run_keys(system, TYPICAL, KEYS_PER_SECOND * HOUR))
            system.await_effects(messages + loaded[-1][1])
        time.sleep(SETTLE_SECONDS)
        system.forget_effects()
        replayed_hours = 0
        for keys, _ in reversed(loaded):
            sample = [f"{keys.prefix}{number:0{KEY_DIGITS}d}" for number in range(2, KEYS_PER_SECOND * HOUR, STEP)]
            answers = {key: send(system, TYPICAL, key) for key in sample}
            ran = [key for key, one in answers.items() if one.is_success and "Idempotent-Replayed" not in one.headers]
            require(not ran, f"these keys ran again: {ran}")
            statuses = {answer.status_code for answer in answers.values()}
            require(statuses <= {201, 410}, f"retries got {statuses}")
            replayed_hours += statuses == {201}
        require(not (count := system.effects()["total"]), f"the receiver got {count} requests during the retries")
        usage, peak = policy_usage(system), system.data.info("memory")["used_memory_peak"]
        print(f"{usage['keys']:,} keys are held in {usage['bytes'] / 2**20:,.0f} MiB by the ledger.")
        print(f"Redis uses {used(system) / 2**20:,.0f} MiB, and peaked at {peak / 2**20:,.0f} of {MAX_MEMORY >> 20:,}.")
        print(f"Every {STEP}th key was retried: none ran again, and all of the last {replayed_hours} hours replayed.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.room", description=__doc__)
    parser.add_argument("--hours", type=int, default=24, help=f"of {KEYS_PER_SECOND} keys a second (default: 24)")
    hours = parser.parse_args().hours
    install_tools()
    print(f"A key with the benchmark's response: {weigh(CHARGE):.0f} bytes")
    print(f"A key with 2 KB of JSON: {weigh(TYPICAL):.0f} bytes")
    print(f"A key that has given up its body: {weigh(CHARGE, give_up=True):.0f} bytes", flush=True)
    if hours:
        hold_a_day(hours)

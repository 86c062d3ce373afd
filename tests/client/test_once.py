import asyncio
import json
import os
import select
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import httpx
import pytest

import semel
from semel import once
from semel_core.api.tokens import ADMIN, mint, policy_subject, sink_subject
from semel_core.store import records
from semel_core.store.client import StoreClient
from semel_gateway.identity import Caller
from semel_gateway.sealing import Seal
from tests.sink.service import ROOT_KEY, problem
from tests.support.processes import WAIT_SECONDS, semel_service, wait_until
from tests.support.receiver import Receiver, Reply

OWNER = "o" * 16
WORKER = """
import os, sys, semel
def work():
    print("running", flush=True)
    sys.stdin.readline()
    return {"pid": os.getpid()}
print("ready", flush=True)
sys.stdin.readline()
print(semel.once("k", lease=1).run(work)["pid"])
"""


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, redis):
    folder = tmp_path_factory.mktemp("store")
    (folder / "key").write_text(ROOT_KEY)
    with semel_service(folder, "store", "--redis", redis.url, "--root-key-file", folder / "key") as server:
        yield server
        assert "Traceback" not in server.log()


@pytest.fixture(autouse=True)
def api(guarded, name, monkeypatch):
    """Puts a policy's Secret in the environment, and gives a plain client of its keys."""
    token = mint(ROOT_KEY, policy_subject(f"shop/{name}"))
    monkeypatch.setenv("SEMEL_STORE_URL", guarded.url)
    monkeypatch.setenv("SEMEL_STORE_TOKEN", token)
    url = f"{guarded.url}/v1/namespaces/shop/policies/{name}/keys"
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        yield http


@pytest.fixture
def start_workers():
    with ExitStack() as stack:

        def start(count):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            workers = [
                stack.enter_context(subprocess.Popen([sys.executable, "-c", WORKER], **pipes)) for _ in range(count)
            ]
            for worker in workers:
                stack.callback(worker.kill)
                assert worker.stdout.readline() == "ready\n"
            for worker in workers:
                worker.stdin.write("go\n")
            return workers

        yield start


def grant_every_claim(request):
    return Reply(201, body=b'{"state":"claimed"}') if request.path.endswith("/claim") else 204


def never():
    pytest.fail("the block ran again")


def test_racing_processes_run_the_block_once_however_long_it_outlasts_its_lease(start_workers):
    workers = start_workers(2)
    assert select.select([worker.stdout for worker in workers], [], [], WAIT_SECONDS)[0]
    past_the_lease = time.monotonic() + 1.2
    while time.monotonic() < past_the_lease:
        with pytest.raises(semel.InFlight):
            once("k", wait=0.2).run(never)
    outputs = []
    for worker in workers:
        worker.stdin.close()
    for worker in workers:
        outputs.append(worker.stdout.read().split())
    [winner] = [worker for worker, output in zip(workers, outputs, strict=True) if "running" in output]
    assert [output[-1] for output in outputs] == [str(winner.pid)] * 2


def test_a_killed_block_has_an_unknown_outcome(start_workers):
    [worker] = start_workers(1)
    assert worker.stdout.readline() == "running\n"
    worker.kill()
    with pytest.raises(semel.OutcomeUnknown):
        once("k").run(never)
    assert once("k", reexecute=True).run(lambda: "again") == "again"


async def test_a_key_that_has_run_never_enters_a_block():
    with once("k") as block:
        block.result = (1, "é", 2**70)
    with pytest.raises(semel.AlreadyDone) as done:
        async with once("k"):
            never()
    assert done.value.result == await once("k").run_async(never) == [1, "é", 2**70]
    with pytest.raises(semel.KeyReused):
        once("k", fingerprint="other").run(never)
    with pytest.raises(semel.AlreadyDone):
        once("outer").run(once("k").__enter__)


async def test_an_exception_or_a_cancellation_leaves_the_outcome_unknown():
    with pytest.raises(ZeroDivisionError):
        once("raised").run(lambda: 1 / 0)

    async def run_out_of_time(limit):
        limit.reschedule(0)
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit:
            await once("cancelled").run_async(run_out_of_time, limit)
    for key in ("raised", "cancelled"):
        with pytest.raises(semel.OutcomeUnknown):
            once(key, wait=0).run(never)


def test_a_released_key_is_free_only_once_its_block_has_ended():
    with once("k") as block:
        block.release()
        with pytest.raises(semel.InFlight):
            once("k", wait=0).run(never)
    with pytest.raises(ZeroDivisionError):
        once("k", release_on=ZeroDivisionError).run(lambda: 1 / 0)
    with pytest.raises(TypeError, match="run_async"):
        once("k").run(asyncio.sleep, 0)
    with pytest.raises(TypeError, match="generator"):
        once("k").run(lambda: (yield))
    assert once("k").run(lambda: 3) == 3


def test_a_block_learns_that_its_key_was_freed(api):
    block = once("k", lease=1)

    def lose_the_key():
        api.post("release", json={"key": "k", "owner": block._claim.owner})
        wait_until(lambda: block.lost)

    with pytest.raises(semel.ClaimLost):
        block.run(lose_the_key)


def test_a_result_that_cannot_be_stored_still_completes_its_key():
    largest = "x" * (2**20 - 2)
    assert once("largest").run(lambda: largest) == once("largest").run(never)
    assert once("large").run(lambda: largest + "x") == largest + "x"
    with pytest.raises(TypeError, match="not JSON"):
        once("object").run(object)
    for key in ("large", "object"):
        with pytest.raises(semel.ResultNotStored):
            once(key).run(never)


def test_a_claim_whose_answer_is_lost_is_released_and_made_again(api):
    def forward(request):
        call = request.path.rpartition("/")[2]
        answer = api.post(call, json=json.loads(request.body))
        return Reply(None) if len(proxy.requests) == 1 else Reply(answer.status_code, body=answer.content)

    with Receiver(forward) as proxy:
        assert once("k", url=proxy.url, wait=0).run(lambda: 1) == 1
    assert [request.path.rpartition("/")[2] for request in proxy.requests] == ["claim", "release", "claim", "complete"]
    assert problem(api.post("claim", json=json.loads(proxy.bodies[0]))) == (410, "claim-lost")


def test_calls_reuse_a_connection_but_a_forked_child_has_its_own():
    program = "import os; from semel import once; once('a').run(int); os.fork() and os.wait(); once('b').run(int)"
    with Receiver(grant_every_claim) as store:
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"SEMEL_STORE_URL": store.url}, check=True)
    first, _, child, _, last, _ = (request.connection for request in store.requests)
    assert first == last != child


@pytest.mark.parametrize("runner", ["asyncio", "uvloop"])
def test_async_calls_share_a_connection_that_closes_with_their_loop(runner):
    program = f"""
import asyncio, os, uvloop, semel
async def unfinished():
    async with semel.once("c"):
        yield
async def main():
    for key in "ab":
        await semel.once(key).run_async(asyncio.sleep, 0)
    kept.append(unfinished())
    await anext(kept[-1])
kept, open_files = [], []
for _ in range(3):
    {runner}.run(main())
    open_files.append(len(os.listdir("/dev/fd")))
assert len(set(open_files)) == 1, open_files
"""
    with Receiver(grant_every_claim) as store:
        command, environment = [sys.executable, "-W", "error", "-c", program], {"SEMEL_STORE_URL": store.url}
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [request.path.rpartition("/")[2] for request in store.requests[5::6]] == ["abandon"] * 3
    assert [len({request.connection for request in store.requests[n : n + 5]}) for n in (0, 6, 12)] == [1] * 3


def test_a_renewal_that_hangs_delays_no_other_blocks():
    answer = threading.Event()

    def hang_on_renewals(request):
        return Reply(204, after=answer) if request.path.endswith("/renew") else grant_every_claim(request)

    with Receiver(hang_on_renewals) as hung, Receiver(grant_every_claim) as store, once("a", url=hung.url, lease=1):
        hung.wait_for(2)
        with once("b", url=store.url, lease=1):
            store.wait_for(3)
        answer.set()
        hung.wait_for(3)
    assert [request.path.rpartition("/")[2] for request in store.requests[:3]] == ["claim", "renew", "renew"]


def test_a_forked_child_renews_its_own_claims_and_not_its_parents():
    program = """
import os, sys, semel
with semel.once("parent", lease=1):
    if os.fork():
        os._exit(0)
    with semel.once("child", lease=1):
        sys.stdin.read()
    os._exit(0)
"""
    with Receiver(grant_every_claim) as store:
        environment = os.environ | {"SEMEL_STORE_URL": store.url}
        with subprocess.Popen([sys.executable, "-c", program], env=environment, stdin=subprocess.PIPE):
            store.wait_for(5)
    assert [json.loads(body)["key"] for body in store.bodies[:5]] == ["parent", *["child"] * 4]


def test_renewals_go_on_when_no_more_threads_can_start(monkeypatch):
    start = threading.Thread.start

    def refuse_renewals(thread):
        if thread.name == "semel-renew":
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_renewals)
    with Receiver(grant_every_claim) as store, once("k", url=store.url, lease=1):
        store.wait_for(3)
    assert [request.path.rpartition("/")[2] for request in store.requests[:3]] == ["claim", "renew", "renew"]


async def test_more_tasks_than_connections_each_run_once():
    numbers = list(range(250))
    assert await asyncio.gather(*(once(str(n)).run_async(asyncio.sleep, 0, n) for n in numbers)) == numbers
    assert await asyncio.gather(*(once(str(n)).run_async(never) for n in numbers)) == numbers


async def test_a_key_never_meets_a_gateway_callers_record(guarded, name):
    caller = Caller([], [], records.UNIDENTIFIED, None, [])
    store, seal = StoreClient(guarded.url, lambda: mint(ROOT_KEY, ADMIN)), Seal(f"shop/{name}", "k", caller, [], b"")
    address = f"shop/{name}", seal.key, seal.caller, bytes(16)
    claim = records.Claim(*address, seal.request, records.UNIDENTIFIED, 60_000, 60_000, False, b"", seal.steady)
    await store.call(claim)
    await store.call(records.Complete(*address, 201, b"J1"))
    assert once("k").run(lambda: "mine") == "mine"
    assert await store.call(claim) == records.Verdict(records.Outcome.REPLAY, 201, b"J1")
    store.close()


def test_every_call_can_be_repeated_and_only_by_its_owner(api, guarded):
    mine = {"key": "k", "owner": OWNER}
    for call, extra, status in [("claim", {}, 201), ("renew", {}, 204), ("complete", {"result": [1]}, 204)]:
        assert [api.post(call, json=mine | extra).status_code for _ in range(2)] == [status] * 2
    assert problem(api.post("complete", json={"key": "k", "owner": "p" * 16})) == (410, "claim-lost")
    assert api.post("release", json=mine).status_code == 204
    assert api.post("claim", json=mine).json() == {"state": "completed", "result": [1]}
    described = {path.rpartition("/")[2] for path in api.get(f"{guarded.url}/openapi.json").json()["paths"]}
    assert described >= {"claim", "renew", "complete", "release", "abandon"}


def test_only_the_policys_token_or_the_admins_is_accepted(api, name):
    for subject, status in [(policy_subject("shop/other"), 403), (sink_subject(f"shop/{name}"), 403), (ADMIN, 201)]:
        headers = {"Authorization": f"Bearer {mint(ROOT_KEY, subject)}"}
        assert api.post("claim", json={"key": "k", "owner": OWNER}, headers=headers).status_code == status
    assert problem(api.post("claim", headers={"Authorization": ""})) == (401, "token-invalid")


@pytest.mark.parametrize(
    ("call", "fields"),
    [
        ("claim", '"key": ""'),
        ("claim", r'"key": "\ud800"'),
        ("claim", r'"key": "k", "\ud800": 1'),
        ("claim", '"key": "k", "leaseSeconds": NaN'),
        ("complete", '"key": "k", "result": NaN'),
        pytest.param("complete", '"key": "k", "result": ' + "[" * 100_000, id="deep"),
    ],
)
def test_bad_calls_are_refused(api, call, fields):
    answer = api.post(call, content=f'{{"owner": "{OWNER}", {fields}}}', headers={"Content-Type": "application/json"})
    assert problem(answer) == (400, "request-invalid")


@pytest.mark.parametrize(
    ("policy", "content_type", "body"),
    [
        *[("a", "application/json", body) for body in (b"", b"null", b"[]", b"1", b"{}", b'{"key": }', b'"\xff"')],
        *[("a", kind, b'{"key": 1}') for kind in ("", "text/plain", "Application/JSON ; a=b", "application/a+json")],
        ("a", "application/jsonl", b"{}"),
        ("a", "application/json", b'{"key": ""}'),
        pytest.param("a", "application/json", b"[" * 100_000, id="deep"),
        pytest.param("a", "application/json", b"1" * 5000, id="long number"),
        *[(policy, "application/json", body) for policy in ("A", "a%0A", "a%7D") for body in (b"{}", b"{")],
    ],
)
def test_an_owners_call_is_refused_in_the_same_words_as_the_other_calls(api, guarded, policy, content_type, body):
    headers = {"Authorization": f"Bearer {mint(ROOT_KEY, ADMIN)}", "Content-Type": content_type}
    url = f"{guarded.url}/v1/namespaces/shop/policies/{policy}/keys"
    direct, usual = (api.post(f"{url}/{call}", content=body, headers=headers) for call in ("claim", "get"))
    assert problem(direct) == (400, "request-invalid")
    assert direct.json()["detail"] == usual.json()["detail"]

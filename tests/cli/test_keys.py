"""`semel keys`, with a real gateway and once()."""

import json
import shlex
from types import SimpleNamespace

import httpx
import msgspec
import pytest
from click.testing import CliRunner

import semel
from semel_cli.main import app
from semel_cli.terminal import CommandError, Status
from semel_core.api.tokens import ADMIN, mint
from semel_core.store import records
from semel_core.store.keys import key_digest
from semel_core.store.resolved import MAX_RESOLVED_BYTES
from semel_core.store.wire import BATCH_PATH
from tests.cli import running
from tests.sink.service import ROOT_KEY, problem
from tests.support.processes import semel_service, wait_until
from tests.support.receiver import Receiver, Reply
from tests.support.resources import write_policy
from tests.support.topologies import Cluster, Standalone

POLICY = "default/payments"
ADMIN_TOKEN, POLICY_TOKEN = mint(ROOT_KEY, ADMIN), mint(ROOT_KEY, f"policy/{POLICY}")


class Shop:
    def __init__(self, store, gateway, app, http):
        self.store, self.gateway, self.app, self.http = store, gateway, app, http
        self.env = {"SEMEL_STORE_URL": store.url, "SEMEL_STORE_TOKEN": ADMIN_TOKEN}

    def keys(self, *arguments, token=ADMIN_TOKEN, input=None):
        """In this process, which is quicker. The text is all that was printed."""
        result = CliRunner().invoke(app, ["keys", *arguments], env=self.env | {"SEMEL_STORE_TOKEN": token}, input=input)
        if isinstance(result.exception, CommandError):
            return SimpleNamespace(status=result.exception.status, text=result.output + str(result.exception))
        assert isinstance(result.exception, SystemExit | None), result.exception
        return SimpleNamespace(status=result.exit_code, text=result.output)

    def records(self, key):
        return json.loads(self.keys("get", POLICY, key, "-o", "json").text)["records"]

    def charge(self, key, user="ann"):
        return self.http.post(f"{self.gateway.url}/charges", headers={"Idempotency-Key": key, "X-User-Id": user})

    def lose(self, key, user="ann"):
        self.app.script(Reply(None), 201)
        assert problem(self.charge(key, user)) == (502, "outcome-unknown")

    def once(self, key, **options):
        return semel.once(key, url=self.store.url, token=POLICY_TOKEN, **options)

    def lose_once(self, key):
        with pytest.raises(ZeroDivisionError):
            self.once(key).run(lambda: 1 / 0)

    def post(self, call, token=ADMIN_TOKEN, **body):
        url = f"{self.store.url}/v1/namespaces/default/policies/payments/keys/{call}"
        return self.http.post(url, json=body, headers={"Authorization": f"Bearer {token}"})


@pytest.fixture(scope="module", params=[Standalone, Cluster])
def shop(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "root-key").write_text(ROOT_KEY)
    config = write_policy(folder, "payments", {"scope": {"headers": ["X-User-Id"]}})
    with (
        request.param(folder) as redis,
        Receiver(201) as receiver,
        semel_service(folder, "store", *redis.store_options, "--root-key-file", folder / "root-key") as store,
        semel_service(
            *(folder, "gateway", "--config", config, "--store", store.url, "--upstream", receiver.url),
            env={"SEMEL_STORE_TOKEN": POLICY_TOKEN},
        ) as gateway,
        httpx.Client(trust_env=False, timeout=30) as http,
    ):
        yield Shop(store, gateway, receiver, http)
        assert "Traceback" not in store.log() + gateway.log()


def test_get_takes_the_key_as_the_gateway_does(shop):
    shop.charge('"a, \\"b\\""')
    shop.charge("plain")
    for typed in ('"a, \\"b\\""', 'a, "b"', "plain", '"plain"', " plain\r"):
        result = shop.keys("get", "payments", typed, token=POLICY_TOKEN)
        assert result.text.startswith("It ran, and the app answered 201. A retry gets the stored answer.")
    for typed in ("", "k" * 256, "\udcff"):
        assert shop.keys("get", POLICY, typed).status == 2


def test_no_record_explains_retention_and_exits_with_5(shop):
    result = running.semel("keys", "get", POLICY, "never", "-o", "json", env=shop.env)
    assert (result.returncode, json.loads(result.stdout)["records"]) == (5, [])
    assert "`retention`" in result.stderr
    assert shop.keys("release", POLICY, "never", "--yes").status == Status.NOT_FOUND


def test_a_released_key_runs_again_and_a_repeat_spares_the_newer_claim(shop, name):
    shop.lose(name)
    [record] = shop.records(name)
    assert (record["state"], record["method"], record["path"]) == ("unknown", "POST", "/charges")
    assert shop.keys("release", POLICY, name).status == Status.DECLINED
    release = ("release", POLICY, name, "--handle", record["handle"], "--yes")
    assert shop.keys(*release).text.startswith("Released.")
    runs = len(shop.app.requests)
    shop.lose(name)
    assert len(shop.app.requests) == runs + 1
    assert "done already" in shop.keys(*release).text
    assert shop.records(name)[0]["state"] == "unknown"
    assert problem(shop.post("resolve", key=name, handle=record["handle"])) == (410, "record-changed")
    [line, _] = [json.loads(line) for line in shop.store.log().splitlines() if record["handle"] in line]
    assert (line["event"], line["policy"], line["key"]) == ("key_freed", POLICY, record["keyDigest"])


@pytest.mark.parametrize(
    ("status", "flags", "given", "content_type", "body"),
    [
        (201, [], b'\xef\xbb\xbf{"id": 7}\r\n', "application/json", b'{"id": 7}\r\n'),
        (402, ["--content-type", "image/png"], b"\xff" * MAX_RESOLVED_BYTES, "image/png", b"\xff" * MAX_RESOLVED_BYTES),
        (204, [], b"", None, b""),
    ],
    ids=["json", "largest", "empty"],
)
def test_the_gateway_replays_a_resolved_answer(shop, name, status, flags, given, content_type, body):
    shop.lose(name)
    runs = len(shop.app.requests)
    result = shop.keys("resolve", POLICY, name, "--status", str(status), "--body-file", "-", "-y", *flags, input=given)
    assert result.text.startswith("Resolved.")
    replay = shop.charge(name)
    assert (replay.status_code, replay.headers.get("content-type"), replay.content) == (status, content_type, body)
    assert (replay.headers["idempotent-replayed"], len(shop.app.requests)) == ("true", runs)
    assert "says an administrator" in shop.keys("get", POLICY, name).text
    assert "nothing was changed" in shop.keys("release", POLICY, name, "--yes").text


def test_an_answer_that_cannot_be_right_changes_nothing(shop, name):
    shop.lose(name)
    for flags, said in (
        ([], "--status"),
        (["--status", "201", "--body", "{id: 7}"], "not JSON"),
        (["--status", "204", "--body", "1"], "has none"),
        (["--status", "200", "--body", "x" * (MAX_RESOLVED_BYTES + 1)], "over the limit"),
        (["--status", "200", "--content-type", "a/b\r\nSet-Cookie: c"], "contentType"),
        (["--status", "200", "--content-type", "a/b\n"], "contentType"),
        (["--status", "200", "--handle", "abc"], "12 hexadecimal"),
    ):
        result = shop.keys("resolve", POLICY, name, "--yes", *flags)
        assert result.status
        assert said in result.text
    assert shop.records(name)[0]["state"] == "unknown"


def test_once_returns_a_resolved_result_and_its_old_owner_is_told(shop, name):
    owner = "o" * 16
    shop.post("claim", key=name, owner=owner).raise_for_status()
    assert "running now" in shop.keys("release", POLICY, name, "--yes").text
    assert problem(shop.post("free", key=name, handle=shop.records(name)[0]["handle"])) == (409, "outcome-known")
    shop.post("abandon", key=name, owner=owner).raise_for_status()
    for wrong in (["--status", "500"], ["--body", "NaN"], ["--body", "paid", "--content-type", "text/plain"]):
        assert "takes a 2xx" in shop.keys("resolve", POLICY, name, "--yes", *wrong).text
    assert shop.keys("resolve", POLICY, name, "--yes", "--body", '{"paid": "é"}').status == 0
    assert problem(shop.post("complete", key=name, owner=owner, result="late")) == (410, "claim-lost")
    assert shop.once(name).run(pytest.fail) == {"paid": "é"}
    assert shop.records(name)[0]["source"] == "once"


def test_several_callers_records_need_the_handle(shop, name):
    shop.lose(name, "ann")
    shop.charge(name, "bo")
    shop.lose_once(name)
    assert "3 callers used this key: choose a record with --handle" in shop.keys("release", POLICY, name, "-y").text
    [handle] = [record["handle"] for record in shop.records(name) if record["source"] == "once"]
    assert shop.keys("release", POLICY, name, "--handle", handle, "-y").status == 0
    assert shop.once(name).run(lambda: "again") == "again"
    assert problem(shop.charge(name, "ann")) == (502, "outcome-unknown")


def test_a_policys_token_may_look_but_not_settle(shop, name):
    shop.lose(name)
    assert name in shop.keys("unknown", token=POLICY_TOKEN).text
    assert "admin" in shop.keys("release", POLICY, name, "-y", token=POLICY_TOKEN).text
    [record] = shop.records(name)
    for spelling in ("free", "resolve", "free%0A", "%66ree", "free?", "free/"):
        assert shop.post(spelling, POLICY_TOKEN, key=name, handle=record["handle"]).status_code in (403, 404)
    assert shop.records(name) == [record]


def test_unknown_lists_up_to_its_limit(shop, name):
    for number in range(3):
        shop.lose_once(f"{name}-{number}")
    wait_until(lambda: shop.keys("unknown").text.count(name) == 3)
    page = json.loads(shop.keys("unknown", POLICY, "--limit", "2", "-o", "json").text)
    assert (len(page["records"]), page["more"]) == (2, True)
    assert shop.keys("unknown", "default/idle").text == "No unknown outcomes.\n"
    completing = {"_SEMEL_COMPLETE": "bash_complete", "COMP_WORDS": "semel keys get default/p", "COMP_CWORD": "3"}
    assert running.semel(env=shop.env | completing).stdout == f"plain,{POLICY}\n"


@pytest.mark.parametrize("key", ["it's $(x)", '"quoted"', "-dash", "naïve, key"])
def test_the_suggested_command_is_for_that_very_key(shop, key):
    shop.lose_once(key)
    typed = json.dumps(key) if key.isascii() else key
    suggestion = shop.keys("get", POLICY, typed).text.rpartition("semel keys ")[2]
    assert shop.keys(*shlex.split(suggestion), "--yes").status == 0
    assert shop.once(key).run(lambda: "again") == "again"


def test_escapes_in_keys_and_paths_stay_text(shop, name):
    key = f"{name}\x1b]0;title\x07\x9b2J\nforged"
    shop.lose_once(key)
    note = msgspec.msgpack.encode((name, "PO\x1b[1mST", "/\x1b[2J\x9b"))
    claim = records.Claim(POLICY, key_digest(POLICY, name), *[bytes(16)] * 3, bytes(8), 0, 60_000, False, note)
    headers = {"Authorization": f"Bearer {POLICY_TOKEN}"}
    shop.http.post(shop.store.url + BATCH_PATH, content=msgspec.msgpack.encode([claim]), headers=headers)
    commands = [(verb, POLICY, each) for verb in ("get", "release") for each in (key, name, f"no{key}")]
    for command in (*commands, ("unknown", POLICY), ("unknown", "-o", "json")):
        text = shop.keys(*command).text
        assert text.replace("\n", "").isprintable(), command
        assert "\nforged" not in text
    assert "/\\x1b[2J\\x9b" in shop.keys("get", POLICY, name).text


def test_a_server_without_the_call_does_not_pass_for_a_key_without_a_record():
    with Receiver(404) as other:
        assert "not a store's" in running.refusal(running.semel("keys", "get", POLICY, "k", "--store-url", other.url))


def test_a_stored_failure_is_released_and_a_success_is_not(shop, name):
    shop.app.script(500, 201)
    assert [shop.charge(name).status_code for _ in range(2)] == [500, 500]
    assert f"semel keys release {POLICY} {name}" in shop.keys("get", POLICY, name).text
    assert "nothing was changed" in shop.keys("resolve", POLICY, name, "--status", "201", "--yes").text
    assert shop.keys("release", POLICY, name, "--yes").text.startswith("Released.")
    assert shop.charge(name).status_code == 201
    assert "nothing was changed" in shop.keys("release", POLICY, name, "--yes").text
    assert problem(shop.post("free", key=name, handle=shop.records(name)[0]["handle"])) == (409, "outcome-known")


def test_forget_counts_and_asks_and_is_the_admins_alone(shop, name, monkeypatch):
    shop.app.script(418, 201)
    assert shop.charge(name).status_code == 418
    chosen = ("forget", POLICY, "--status", "418")
    assert "would forget 1 key of default/payments that got 418" in shop.keys(*chosen, "--dry-run").text
    asked = shop.keys(*chosen)
    assert asked.status == Status.DECLINED
    assert "Forget 1 key of default/payments that got 418? A retry with such a key runs again." in asked.text
    assert shop.keys(*chosen, "--yes", token=POLICY_TOKEN).status == Status.ERROR
    assert "There are no keys" in shop.keys(*chosen, "--older-than", "1h").text
    assert shop.charge(name).status_code == 418
    assert json.loads(shop.keys(*chosen, "--yes", "-o", "json").text) == {"policy": POLICY, "found": 1, "forgotten": 1}
    shop.app.script(418, 201)
    assert shop.charge(name).status_code == 418
    monkeypatch.setattr("semel_cli.admin.keys.confirm", lambda *_, **__: None)  # as if the user had agreed
    assert "Forgot 1 key" in shop.keys(*chosen).text
    assert shop.charge(name).status_code == 201


@pytest.mark.parametrize(
    "flags", [(), ("--all", "--status", "404"), ("--status", "4"), ("--status", ""), ("--older-than", "0s")]
)
def test_forget_never_takes_a_slip_for_everything(flags):
    result = CliRunner().invoke(app, ["keys", "forget", POLICY, "--yes", *flags])
    assert result.exit_code == 2
    assert "--status" in result.output or "--older-than" in result.output


def test_get_says_why_a_key_has_no_answer(shop, name):
    shop.app.script(Reply(201, body=bytes(2**21)), 201)
    assert shop.charge(name).status_code == 201
    said = shop.keys("get", POLICY, name).text
    assert "It ran, and the app answered 201. A retry gets 410, and does not run." in said
    assert "short of room, or it was over `maxResponseBytes`" in said

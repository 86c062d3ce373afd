"""Semel as a user installs it. These download every dependency, so `make test-install` runs them, not `make test`.

A git URL gives the last commit, without the changes in the working tree.
"""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.cli.running import refusal
from tests.sink.service import Service, Sink

pytestmark = pytest.mark.timeout(600)

CHECKOUT = Path(__file__).parents[2]
GIT_URL = f"git+{CHECKOUT.as_uri()}"
CLIENT_URL = f"{GIT_URL}#subdirectory=client"
CLIENT = tomllib.loads((CHECKOUT / "client/pyproject.toml").read_text())["project"]
CLIENT_PROGRAM = """
import asyncio, semel

async def main():
    async with semel.AsyncSink(deadline=30) as sink:
        print((await sink.publish("async")).status)
    print(await semel.once("k").run_async(asyncio.sleep, 0, "second"))

with semel.Sink(deadline=30) as sink:
    print(sink.publish("one").status, sink.publish_many(["many"])[0].status)
print(semel.once("k").run(lambda: "first"))
asyncio.run(main())
"""


class Environment:
    def __init__(self, folder):
        self.folder, self.programs = folder, folder / "venv/bin"
        subprocess.run([sys.executable, "-m", "venv", self.programs.parent], check=True)

    def run(self, program, *arguments, env=None):
        command = [self.programs / program, *arguments]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)

    def output(self, *command, env=None):
        result = self.run(*command, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def install(self, *arguments):
        self.output("pip", "install", "--no-compile", "-c", CHECKOUT / "requirements.txt", *arguments)

    def versions(self):
        listed = json.loads(self.output("pip", "list", "--format=json", "--exclude=pip", "--exclude=setuptools"))
        return {package["name"]: package["version"] for package in listed}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def use_client(environment, tmp_path, store, receiver, name):
    """Gives a function that runs the installed client against a real store and sink."""
    (tmp_path / "sink").mkdir()
    with Service(tmp_path / "sink", store.url) as service:
        token = Sink(service, name).save(url=receiver.url).authorization["Authorization"].split()[1]
        variables = {
            "SEMEL_SINK_URL": service.server.url,
            "SEMEL_SINK_TOKEN": token,
            "SEMEL_STORE_URL": store.url,
            "SEMEL_STORE_TOKEN": f"semel1.policy/default/{name}.00",  # This store has no root key to check it with.
        }

        def use():
            printed = environment.output("python", "-c", CLIENT_PROGRAM, env=variables)
            assert printed.split() == ["accepted", "accepted", "first", "accepted", "first"]
            assert {request.body for request in receiver.wait_for(3)} == {b"one", b"many", b"async"}

        yield use


def built_wheel(folder):
    """`build` makes the wheel from the sdist, so this checks both."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def assert_the_demo_runs(environment):
    assert "counts are right" in environment.output("semel", "demo")
    without_redis = {"PATH": str(environment.programs)}
    assert "apt-get install redis-server" in refusal(environment.run("semel", "demo", env=without_redis))


def test_the_whole_runs_from_a_wheel(environment, use_client):
    environment.install(built_wheel(environment.folder))
    assert_the_demo_runs(environment)
    use_client()


def test_the_whole_runs_from_a_git_url_and_beside_the_client(environment):
    environment.install(GIT_URL)
    assert "semel-client" not in environment.versions()
    assert_the_demo_runs(environment)

    environment.install(CLIENT_URL)
    assert "Usage: semel" in environment.output("python", "-m", "semel", "--help")
    # The two share their files, so the one that stays needs the repair that the docs give.
    environment.output("pip", "uninstall", "--yes", "semel-client")
    environment.install("--force-reinstall", "--no-deps", GIT_URL)
    assert "Usage: semel" in environment.output("semel", "--help")


def test_the_client_runs_alone_from_a_git_url(environment, use_client):
    environment.install(CLIENT_URL)
    assert set(environment.versions()) == {"semel-client", "httptools", "idna", "msgspec"}
    use_client()
    assert "only Semel's Python client is installed" in refusal(environment.run("python", "-m", "semel"))


def test_the_client_runs_at_its_lower_bounds(environment, use_client):
    bounds = dict(requirement.split(">=") for requirement in CLIENT["dependencies"])
    command = [find_uv_bin(), "pip", "install", "--python", environment.programs / "python", CHECKOUT / "client"]
    subprocess.run([*command, *map("==".join, bounds.items())], check=True)
    assert environment.versions() == bounds | {"semel-client": CLIENT["version"]}
    use_client()

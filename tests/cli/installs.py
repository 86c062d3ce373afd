"""Semel as a user installs it. These download every dependency, so `make test-install` runs them, not `make test`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import refusal

CHECKOUT = Path(__file__).parents[2]


def built_wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_the_demo_runs_outside_the_checkout(tmp_path, source):
    programs = tmp_path / "venv/bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    pins = CHECKOUT / "requirements.txt"
    subprocess.run([programs / "pip", "install", "--no-compile", "-c", pins, source(tmp_path)], check=True)

    def demo(env=None):
        command = [programs / "semel", "demo"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)

    result = demo()
    assert result.returncode == 0, result.stdout + result.stderr
    assert "counts are right" in result.stdout
    assert "apt-get install redis-server" in refusal(demo({"PATH": str(programs)}))

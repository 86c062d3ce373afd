"""The released Semel and this checkout's, each as a program. No test here imports either."""

import fcntl
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

RELEASE = "d687b3d1e40f909bea6502536b5921dcbc80db38"
CHECKOUT = Path(__file__).parents[2]
RELEASE_ENVIRONMENT = CHECKOUT / ".venv/releases" / RELEASE


@dataclass(frozen=True)
class Version:
    name: str
    interpreter: Path

    @property
    def python(self):
        # Isolated mode keeps the working folder and PYTHONPATH out of the search for modules.
        return [str(self.interpreter), "-I"]

    def run(self, *arguments, env=None):
        """What Python prints when it is given these arguments. It must succeed."""
        command = [*self.python, *map(str, arguments)]
        result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
        assert result.returncode == 0, f"{self.name} {arguments}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def semel(self, *arguments, env=None):
        return self.run("-m", "semel", *arguments, env=env)

    def __str__(self):
        return self.name


OLD = Version("old", RELEASE_ENVIRONMENT / "bin/python")
NEW = Version("new", Path(sys.executable))


def released_file(path):
    return subprocess.check_output(["git", "show", f"{RELEASE}:{path}"], cwd=CHECKOUT, text=True)


def install_release():
    """Installs the release with its own pins, unless an earlier run or another test process has."""
    RELEASE_ENVIRONMENT.parent.mkdir(parents=True, exist_ok=True)
    installed = RELEASE_ENVIRONMENT / ".installed"
    with RELEASE_ENVIRONMENT.with_suffix(".lock").open("w") as lock, tempfile.TemporaryDirectory() as source:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if installed.exists():
            return
        archive = subprocess.run(["git", "archive", RELEASE], cwd=CHECKOUT, stdout=subprocess.PIPE, check=False)
        assert archive.returncode == 0, f"This clone lacks the release, {RELEASE}. Run `git fetch --unshallow`."
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "--clear", "--python", sys.executable, RELEASE_ENVIRONMENT], check=True)
        install = [uv, "pip", "install", "--compile-bytecode", "--python", OLD.interpreter]
        subprocess.run([*install, "-r", "requirements.txt", "."], cwd=source, check=True)
        installed.touch()

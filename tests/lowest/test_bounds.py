"""Checks the environment that `make test-lowest` builds, before the other tests run in it."""

import pkgutil
import subprocess
import sys
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
SETTINGS = tomllib.loads(PYPROJECT.read_text())


def lower_bounds():
    bounds = {}
    for requirement in map(Requirement, SETTINGS["project"]["dependencies"]):
        versions = [clause.version for clause in requirement.specifier if clause.operator == ">="]
        assert versions, f"{requirement} has no lower bound"
        bounds[canonicalize_name(requirement.name)] = Version(versions[0])
    return bounds


def test_python_is_at_its_lower_bound():
    assert SETTINGS["project"]["requires-python"] == f">={sys.version_info.major}.{sys.version_info.minor}"


def test_each_dependency_is_at_its_lower_bound():
    """A bound is false if its version does not exist, or if another dependency needs a newer one."""
    bounds = lower_bounds()
    assert {name: Version(metadata.version(name)) for name in bounds} == bounds


@pytest.mark.parametrize("processor", ["aarch64", "x86_64"])
def test_the_lower_bounds_have_wheels(processor):
    command = [find_uv_bin(), "pip", "compile", PYPROJECT, "--resolution=lowest-direct", "--only-binary=:all:"]
    command += ["--python", sys.executable, f"--python-platform={processor}-manylinux_2_36"]
    pins = subprocess.check_output([*command, "--no-header", "--no-annotate"], text=True)
    resolved = dict(pin.split("==") for pin in pins.split())
    bounds = lower_bounds()
    assert {name: Version(resolved[name]) for name in bounds} == bounds


@pytest.mark.parametrize("folder", SETTINGS["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"])
def test_every_module_can_be_imported(folder):
    package = import_module(Path(folder).name)
    modules = [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    assert modules
    for name in modules:
        if not name.endswith(".__main__"):
            import_module(name)

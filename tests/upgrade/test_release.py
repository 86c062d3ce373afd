"""The other tests prove nothing unless the old version really is the release."""

import json
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.upgrade.versions import CHECKOUT, NEW, OLD, RELEASE_ENVIRONMENT, released_file

PACKAGES = ["semel", "semel_core", "semel_gateway", "semel_sink", "semel_store"]


def imported_file(version, module):
    # PYTHONPATH points at this checkout, as a developer's might.
    env = {"PYTHONPATH": ":".join(str(folder) for folder in CHECKOUT.iterdir() if folder.is_dir())}
    return Path(version.run("-c", f"import {module}; print({module}.__file__)", env=env).strip())


def test_each_version_imports_its_own_code():
    for package in PACKAGES:
        assert imported_file(OLD, package).is_relative_to(RELEASE_ENVIRONMENT)
    module = imported_file(OLD, "semel_gateway.identity")
    assert module.read_text() == released_file("services/semel_gateway/identity.py")
    assert imported_file(NEW, "semel").relative_to(CHECKOUT).parts[0] != ".venv"


def test_the_release_has_its_own_pins():
    script = "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    installed = {canonicalize_name(name): version for name, version in json.loads(OLD.run("-c", script)).items()}
    pins = [Requirement(line) for line in released_file("requirements.txt").splitlines() if line[0].isalpha()]
    needed = {pin.name: str(pin.specifier) for pin in pins if not pin.marker or pin.marker.evaluate()}
    assert {name: f"=={version}" for name, version in installed.items() if name != "semel"} == needed

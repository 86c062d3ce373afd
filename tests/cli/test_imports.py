import importlib
import sys

import pytest

from semel_cli.imports import hidden
from tests.cli.running import imported, semel


def test_a_module_is_hidden_only_within_the_block_and_only_if_it_is_not_loaded(tmp_path, monkeypatch):
    (tmp_path / "an_extra.py").write_text("VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with hidden("an_extra", "pytest"):
        assert importlib.import_module("pytest") is pytest
        with pytest.raises(ImportError):
            importlib.import_module("an_extra")
    assert importlib.import_module("an_extra").VALUE == 1
    del sys.modules["an_extra"]


def test_help_loads_none_of_the_work():
    loaded = imported(semel("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr)
    assert "click" in loaded
    assert not loaded & {"asyncio", "httpx", "pydantic", "rich", "structlog", "msgspec"}

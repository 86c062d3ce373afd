import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import semel_core
from semel.errors import SemelError
from semel_core.config import PolicyFolder, checked
from semel_core.resources.field_errors import validate
from semel_core.resources.fields import Model
from semel_core.resources.policy import PolicyDynamic, PolicySpec, PolicyStatic
from tests.support.resources import write_policy

FULL = {
    "fingerprintHeaders": ["X-A"],
    "scope": {"jwt": {"jwksUri": "https://issuer.example/é", "issuer": "a", "audience": "b"}},
    "rules": [{"paths": ["/é/**"]}, {"methods": ["PUT"], "key": "Ignored"}],
    "retention": "1h0.000000001s",
    "releaseOnStatus": ["5xx", 401],
    "errorHeaders": {"model": "a", "set": "b", "map": "c"},
}


def typed(value):
    if isinstance(value, Model | SimpleNamespace):
        return {name: typed(field) for name, field in vars(value).items()}
    return type(value), [*map(typed, value)] if isinstance(value, tuple) else value


def edit(file, change):
    fields = json.loads(file.read_text())
    change(fields)
    file.write_text(json.dumps(fields, indent=2))


def kept(file):
    return checked.kept_outcome(json.loads(file.read_text()), file.name)


@pytest.mark.parametrize("spec", [{}, FULL])
@pytest.mark.parametrize("with_outcome", [True, False])
def test_a_gateway_gets_what_the_models_give(tmp_path, spec, with_outcome):
    path = write_policy(tmp_path, "a", spec)
    for file in path.iterdir():
        if not with_outcome:
            edit(file, lambda fields: fields.pop("checked"))
        assert bool(kept(file)) == with_outcome
    folder = PolicyFolder(path)
    for part, model in {"static": PolicyStatic, "dynamic": PolicyDynamic}.items():
        expected = validate(model, spec, ignore_unknown=True)
        assert typed(getattr(folder.current, part)) == typed(expected)
        assert folder.describe()[part] == expected.model_dump(mode="json")


@pytest.mark.parametrize(
    ("change", "retention"),
    [
        (lambda fields: fields["settings"].update(retention="2s"), 2),
        (lambda fields: fields["checked"][1].update(values=None), 1),
        (lambda fields: fields.update(checked=7), 1),
    ],
)
def test_the_settings_decide_in_an_edited_file(tmp_path, change, retention):
    path = write_policy(tmp_path, "a", {"retention": "1s"})
    edit(path / "dynamic.json", change)
    assert PolicyFolder(path).current.dynamic.retention == retention


def test_an_edited_file_is_held_to_every_rule(tmp_path):
    path = write_policy(tmp_path, "a", {})
    edit(path / "static.json", lambda fields: fields["settings"].update(idempotencyHeader="Host"))
    with pytest.raises(SemelError, match="hop-by-hop"):
        PolicyFolder(path)


def test_an_outcome_holds_only_for_the_same_file_and_the_same_models(tmp_path, monkeypatch):
    file = write_policy(tmp_path, "a", {}) / "static.json"
    assert kept(file)
    assert not checked.kept_outcome(json.loads(file.read_text()), "dynamic.json")
    monkeypatch.setattr(checked, "_sources_digest", lambda: b"another version")
    assert not kept(file)


def test_the_digest_covers_every_file_that_the_policy_model_is_made_from():
    root = Path(semel_core.__file__).parent
    for name in set(checked._SOURCES) - {"checked.py", "resources/rendered_files.py"}:
        used = re.findall(r"^from semel_core\.resources\.(\w+) import", (root / name).read_text(), re.MULTILINE)
        assert {f"resources/{module}.py" for module in used} <= set(checked._SOURCES)
    assert PolicySpec.__module__.removeprefix("semel_core.").replace(".", "/") + ".py" in checked._SOURCES


def test_a_large_policy_takes_no_room_for_an_outcome(tmp_path):
    path = write_policy(tmp_path, "a", {"rules": [{"paths": ["/" + "a" * 2000]}] * 20})
    assert "checked" not in json.loads((path / "dynamic.json").read_text())
    assert len(PolicyFolder(path).current.dynamic.rules) == 20

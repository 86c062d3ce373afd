import json
import subprocess
import sys
from typing import Annotated, Literal, get_args, get_origin

import msgspec
import pytest

from semel.errors import SemelError
from semel_core.config import PolicyFolder, policy_files
from semel_core.config.policy_settings import DynamicSettings, SettingsStruct, StaticSettings
from semel_core.resources.field_errors import validate
from semel_core.resources.fields import Model
from semel_core.resources.policy import PolicyDynamic, PolicyStatic
from tests.support.resources import write_policy

FULL = {
    "fingerprintHeaders": ["X-A"],
    "scope": {"jwt": {"jwksUri": "https://issuer.example/é", "issuer": "a", "audience": "b"}},
    "rules": [{"paths": ["/é/**"]}, {"methods": ["PUT"], "key": "Ignored"}],
    "retention": "1h0.000000001s",
    "releaseOnStatus": ["5xx", 401],
    "errorHeaders": {"model": "a", "set": "b", "map": "c"},
}


LARGE = {"rules": [{"paths": ["/" + "a" * 2000]}] * 100}


def typed(value):
    if isinstance(value, Model | SettingsStruct):
        fields = vars(value) if isinstance(value, Model) else msgspec.structs.asdict(value)
        return {name: typed(field) for name, field in fields.items()}
    return type(value), [*map(typed, value)] if isinstance(value, tuple) else value


def shape(kind):
    """A type without its constraints, in which a model and a struct are both a dict of their fields."""
    if get_origin(kind) is Annotated:
        return shape(get_args(kind)[0])
    if get_origin(kind) is Literal:
        return set(get_args(kind))
    if get_args(kind):
        return [get_origin(kind) if type(None) not in get_args(kind) else "optional", *map(shape, get_args(kind))]
    if isinstance(kind, type) and issubclass(kind, Model):
        return {(name, field.alias): shape(field.annotation) for name, field in kind.model_fields.items()}
    if isinstance(kind, type) and issubclass(kind, SettingsStruct):
        fields = msgspec.structs.fields(kind)
        # A rendered file leaves out what is None. Any other default would be a second definition.
        assert all(field.default is None if type(None) in get_args(field.type) else field.required for field in fields)
        return {(field.name, field.encode_name): shape(field.type) for field in fields}
    return kind


def edit(file, change):
    fields = json.loads(file.read_text())
    change(fields)
    file.write_text(json.dumps(fields, indent=2))


def as_another_version(change):
    def render(fields):
        change(fields)
        fields["checksum"] = policy_files._checksum(fields)

    return render


def as_the_release(fields):
    del fields["parsed"], fields["checksum"]
    fields["checked"] = ["digest", {"values": None, "shown": None}]


@pytest.mark.parametrize(("model", "struct"), [(PolicyStatic, StaticSettings), (PolicyDynamic, DynamicSettings)])
def test_the_structs_have_every_field_of_the_models_with_its_type(model, struct):
    assert shape(struct) == shape(model), "add the field to semel_core/config/policy_settings.py"


@pytest.mark.parametrize("spec", [{}, FULL])
@pytest.mark.parametrize("change", [lambda fields: None, as_the_release])
def test_a_gateway_gets_what_the_models_give(tmp_path, spec, change):
    path = write_policy(tmp_path, "a", spec)
    for file in path.iterdir():
        edit(file, change)
    folder = PolicyFolder(path)
    for part, model in {"static": PolicyStatic, "dynamic": PolicyDynamic}.items():
        expected = validate(model, spec, ignore_unknown=True)
        assert typed(getattr(folder.current, part)) == typed(expected)
        assert json.loads(msgspec.json.encode(folder.describe()))[part] == expected.model_dump(mode="json")


@pytest.mark.parametrize(
    ("change", "retention"),
    [
        (lambda fields: fields["settings"].update(retention="2s"), 2),
        (lambda fields: fields["parsed"].update(retention=-5), 1),
        (lambda fields: fields.update(parsed=7), 1),
        (lambda fields: fields.update(checksum=7), 1),
        (as_another_version(lambda fields: fields.pop("parsed")), 1),
        (as_another_version(lambda fields: [fields[part].pop("retention") for part in ("settings", "parsed")]), 86400),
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


def test_a_choice_of_a_newer_version_is_refused_by_name(tmp_path):
    path = write_policy(tmp_path, "a", {})
    edit(path / "dynamic.json", as_another_version(lambda fields: fields["settings"].update(onUnknownOutcome="Ask")))
    with pytest.raises(SemelError, match="onUnknownOutcome: must be 'Reject' or 'Reexecute'"):
        PolicyFolder(path)


@pytest.mark.parametrize("spec", [{}, FULL, LARGE])
def test_a_rendered_policy_is_read_without_pydantic_even_with_a_newer_field(tmp_path, spec):
    path = write_policy(tmp_path, "a", spec)
    edit(path / "dynamic.json", as_another_version(lambda fields: fields["settings"].update(addedLater=1)))
    program = (
        "import pathlib, sys; from semel_core.config import PolicyFolder; "
        "PolicyFolder(pathlib.Path(sys.argv[1])).describe(); assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_parsed_values_take_little_room_in_a_large_policy(tmp_path):
    fields = json.loads((write_policy(tmp_path, "a", LARGE) / "dynamic.json").read_text())
    assert len(json.dumps(fields["parsed"])) < 1024

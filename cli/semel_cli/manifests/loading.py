"""Finds Semel's resources among the files that `kubectl apply -f` takes, and reports all that is wrong at once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from semel.errors import SemelError
from semel_cli.manifests.documents import Document, read_documents
from semel_core.config.render import render_sink
from semel_core.resources.field_errors import FieldError, InvalidResource, near_miss, printable, validate
from semel_core.resources.objects import API_VERSION, DEFAULT_NAMESPACE, HttpSink, IdempotencyPolicy, Secret

SUFFIXES = (".yaml", ".yml", ".json")
SEMEL_KINDS = ("IdempotencyPolicy", "HttpSink")
SEMEL_GROUP = API_VERSION.partition("/")[0]
MAX_SHOWN_ERRORS = 100  # Nobody reads more, and finding each error's line takes time.


@dataclass
class Manifests:
    """Valid resources, each by "namespace/name"."""

    policies: dict[str, IdempotencyPolicy] = field(default_factory=dict)
    sinks: dict[str, HttpSink] = field(default_factory=dict)
    secrets: dict[str, Secret] = field(default_factory=dict)


def manifest_files(paths: Iterable[Path]) -> list[Path]:
    """The named files, and those directly in the named folders, each once."""
    files = []
    for path in paths:
        if path.is_dir():  # hidden files are editors' locks and backups
            files += sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES and file.is_file())
        else:
            files.append(path)
    return list({file.absolute(): file for file in files}.values())


def load_manifests(paths: list[Path]) -> Manifests:
    reading = _Reading()
    for file in manifest_files(paths):
        reading.add_file(file)
    reading.check_secret_refs()
    if not reading.errors and not reading.document_count:
        raise SemelError(f"found no resources in {', '.join(map(str, paths))}")
    if len(reading.errors) > 1:
        raise SemelError("\n  ".join(["the resources are not valid:", *reading.errors]))
    if reading.errors:
        raise SemelError(reading.errors[0])
    return reading.manifests


class _Reading:
    def __init__(self) -> None:
        self.manifests = Manifests()
        self.errors: list[str] = []
        self.document_count = 0
        self._documents: dict[tuple[str, str], Document] = {}  # by kind and resource
        self._secrets_are_known = True

    def add_file(self, file: Path) -> None:
        try:
            documents = read_documents(file)
        except SemelError as error:
            self.errors += str(error).splitlines()[:MAX_SHOWN_ERRORS]
            self._secrets_are_known = False
            return
        self.document_count += len(documents)
        for document in _without_lists(documents):
            try:
                self._add(document)
            except InvalidResource as error:
                self._refuse(document, error)

    def check_secret_refs(self) -> None:
        if not self._secrets_are_known:  # A Secret that failed to load must not also be reported as missing.
            return
        for resource, sink in self.manifests.sinks.items():
            try:
                render_sink(sink, self.manifests.secrets)
            except InvalidResource as error:
                self._refuse(self._documents["HttpSink", resource], error)

    def _add(self, document: Document) -> None:
        kind = _kind(document.value)
        if kind == "IdempotencyPolicy":
            self._keep(document, validate(IdempotencyPolicy, document.value), self.manifests.policies)
        elif kind == "HttpSink":
            self._keep(document, validate(HttpSink, document.value), self.manifests.sinks)
        elif kind == "Secret":
            try:
                self._keep(document, validate(Secret, document.value), self.manifests.secrets)
            except InvalidResource:
                self._secrets_are_known = False
                raise

    def _keep(self, document: Document, parsed: Any, others: dict[str, Any]) -> None:
        first = self._documents.setdefault((document.value["kind"], parsed.metadata.resource), document)
        if first is not document:
            raise InvalidResource([FieldError(("metadata", "name"), f"is already defined at {first.place()}")])
        others[parsed.metadata.resource] = parsed

    def _refuse(self, document: Document, error: InvalidResource) -> None:
        for refusal in error.refusals[: max(0, MAX_SHOWN_ERRORS - len(self.errors))]:
            self.errors.append(f"{document.place(refusal.path)}: {_title(document.value)}{refusal}")


def _without_lists(documents: list[Document]) -> Iterator[Document]:
    for document in documents:
        # A list is recognised by its items, so that a misspelt `kind: List` does not hide the resources in it.
        if isinstance(document.value, dict) and isinstance(document.value.get("items"), list):
            yield from _without_lists(document.items())
        else:
            yield document


def _kind(value: object) -> str | None:
    """The kind of an object that Semel reads, or None for someone else's."""
    if not isinstance(value, dict):
        raise InvalidResource([FieldError((), "must be a resource: a mapping with apiVersion, kind and metadata")])
    kind, api_version = value.get("kind"), value.get("apiVersion")
    if not isinstance(kind, str) or not isinstance(api_version, str):
        missing = [name for name in ("apiVersion", "kind") if not isinstance(value.get(name), str)]
        raise InvalidResource([FieldError((name,), "is required, in this letter case") for name in missing])
    if (api_version, kind) == ("v1", "Secret"):
        return kind
    group, slash, _ = api_version.partition("/")
    # Another project may have a kind of the same name, but only in a group of its own.
    foreign_group = slash and "." in group and not (group.startswith("semel.") or near_miss(group, [SEMEL_GROUP]))
    if kind in SEMEL_KINDS and not foreign_group:
        return kind
    if group.lower() == SEMEL_GROUP or (not foreign_group and near_miss(kind, SEMEL_KINDS)):
        raise InvalidResource([FieldError(("kind",), f"must be {' or '.join(SEMEL_KINDS)}")])
    return None


def _title(value: object) -> str:
    """Names a resource that may be invalid in any way."""
    match value:
        case {"kind": str(kind), "metadata": {"name": str(name)} as metadata}:
            return printable(f"{kind} {metadata.get('namespace') or DEFAULT_NAMESPACE}/{name}") + ": "
    return ""

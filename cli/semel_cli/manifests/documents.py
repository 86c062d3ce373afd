"""Reads a YAML or JSON file into plain values, as kubectl does, and remembers their lines."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from semel.errors import SemelError
from semel_core.resources.field_errors import FieldPath, printable

MAX_FILE_BYTES = 16 * 2**20  # ten times the largest object that Kubernetes stores
MAX_DEPTH = 100  # libyaml's composer recurses without a limit; other projects' CRDs nest about 40 deep
MAX_ALIASED_VALUES = 100_000  # aliases of aliases can make a tiny file stand for billions of values
MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Document:
    file: Path
    node: yaml.Node
    value: Any

    def place(self, path: FieldPath = ()) -> str:
        """FILE:LINE of a field, or of the nearest parent that is written."""
        return f"{self.file}:{self._find(path)[0].start_mark.line + 1}"

    def items(self) -> list["Document"]:
        """The members of a `kind: List`."""
        nodes = self._find(("items",))[1].value
        return [Document(self.file, node, value) for node, value in zip(nodes, self.value["items"], strict=True)]

    def _find(self, path: FieldPath) -> tuple[yaml.Node, yaml.Node]:
        found = (self.node, self.node)
        for part in path:
            parent = found[1]
            children: dict[str | int, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(parent, yaml.MappingNode):
                children = {key.value: (key, value) for key, value in parent.value}
            elif isinstance(parent, yaml.SequenceNode):
                children = {index: (item, item) for index, item in enumerate(parent.value)}
            if part not in children:
                break
            found = children[part]
        return found


class Loader(yaml.CSafeLoader):
    """Gives only what JSON can hold, since that is what kubectl sends."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}


def _construct_number(loader: Any, node: yaml.Node) -> object:
    if ":" in node.value:  # PyYAML would read 12:30 as the number 750, and kubectl does not.
        return node.value
    try:
        number = loader.construct_yaml_int(node) if node.tag.endswith("int") else loader.construct_yaml_float(node)
    except ValueError:
        return node.value
    return int(number) if isinstance(number, float) and number.is_integer() else number


Loader.add_constructor("tag:yaml.org,2002:int", _construct_number)
Loader.add_constructor("tag:yaml.org,2002:float", _construct_number)
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)


def read_documents(file: Path) -> list[Document]:
    """A file's documents, less the empty ones. An error names a line but never quotes it: it may hold a secret."""
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise SemelError(f"{file}: is over {MAX_FILE_BYTES >> 20} MiB; split it into several files")
        _check_shape(content)
        documents = []
        loader = Loader(b"")  # This loader only builds values. The nodes are kept for their line numbers.
        for node in yaml.compose_all(content, Loader):
            if repeats := list(_repeated_keys(node)):
                raise SemelError("\n".join(f"{file}:{line}: {text}" for line, text in sorted(set(repeats))))
            if (value := loader.construct_document(node)) is not None:
                documents.append(Document(file, node, value))
        return documents
    except OSError as error:
        raise SemelError(f"{file}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise SemelError(f"{file}:{_syntax_advice(error, content)}") from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise SemelError(f"{file}:{line}: is not UTF-8 text ({error.reason}); save the file as UTF-8") from None


def _syntax_advice(error: yaml.MarkedYAMLError, content: bytes) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    advice = f"{line}: not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        advice += f" ({error.context} on line {error.context_mark.line + 1})"
    # The cause may be a character that no editor shows, on this line or the one before.
    for number, text in list(enumerate(content.splitlines()[:line], 1))[-2:]:
        if text.lstrip(b" ").startswith(b"\t"):
            advice += f"; line {number} is indented with a tab"
        if "\N{NO-BREAK SPACE}".encode() in text:
            advice += f"; line {number} has a no-break space"
    return advice


def _problem(text: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def _check_shape(content: bytes) -> None:
    """Refuse, before anything is built, what would take unbounded stack or time."""
    open_collections: list[tuple[str | None, int]] = []  # each one's anchor, and the count of values before it
    anchor_sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(content, Loader):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchor_sizes:
                raise _problem("this alias has no finished anchor; quote text that starts with *", event.start_mark)
            values += anchor_sizes[event.anchor]
            aliased += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
                raise _problem("tags are not supported; quote text that starts with !", event.start_mark)
            if isinstance(event, yaml.ScalarEvent):
                anchor_sizes[event.anchor] = 1
            else:
                open_collections.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            anchor_sizes[anchor] = values - before
        if len(open_collections) > MAX_DEPTH:
            raise _problem(f"values nest more than {MAX_DEPTH} deep", event.start_mark)
        if aliased > MAX_ALIASED_VALUES:
            raise _problem(f"aliases stand for more than {MAX_ALIASED_VALUES:,} values", event.start_mark)


def _repeated_keys(root: yaml.Node) -> Iterator[tuple[int, str]]:
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _problem("a key must be text; is this a template that was not filled in?", key.start_mark)
                line = key.start_mark.line + 1
                if key.value in lines and key.tag != MERGE_TAG:
                    hint = "; put --- between resources" if node is root else ""
                    yield line, f"{printable(key.value)} is already set on line {lines[key.value]}{hint}"
                lines.setdefault(key.value, line)
                pending.append(value)

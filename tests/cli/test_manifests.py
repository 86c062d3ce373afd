import json

import pytest
import yaml

from semel.errors import SemelError
from semel_cli.manifests.documents import MAX_FILE_BYTES
from semel_cli.manifests.loading import load_manifests

SINK = """\
apiVersion: semel.dev/v1alpha1
kind: HttpSink
metadata:
  name: orders
  namespace: shop
spec:
  url: https://receiver.example/events
  secretHeaders:
    Authorization: {name: receiver, key: token}
  retry:
    maxAttemptCount: 7
"""
SECRET = """\
apiVersion: v1
kind: Secret
metadata:
  name: receiver
  namespace: shop
  labels: {semel.dev/sink-secret: "true"}
stringData:
  token: hunter2
"""
POLICY = "apiVersion: semel.dev/v1alpha1\nkind: IdempotencyPolicy\nmetadata: {name: payments}\n"
CLEAN = "---\n".join([SINK, SECRET, POLICY])
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(CLEAN))}


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "a.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_manifests([tmp_path / "a.yaml"])

    return load


@pytest.fixture
def refusal(load, tmp_path):
    def refusal(content):
        with pytest.raises(SemelError) as raised:
            load(content)
        assert "hunter2" not in str(raised.value)
        return str(raised.value).replace(f"{tmp_path}/", "")

    return refusal


def test_the_clean_file(load):
    manifests = load(CLEAN)
    assert list(manifests.policies) == ["default/payments"]
    assert manifests.sinks["shop/orders"].spec.retry.max_attempt_count == 7
    assert manifests.secrets["shop/receiver"].value("token") == b"hunter2"
    assert "hunter2" not in repr(manifests)


SAME_AS_CLEAN = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank lines": CLEAN.replace("\n", "  \n\n"),
    "no final newline": CLEAN.rstrip(),
    "runs of separators": "---\n---\n" + CLEAN.replace("---\n", "---\n# nothing\n--- # more\n") + "...\n---\n",
    "List": yaml.safe_dump(AS_LIST),
    "a misspelt List": yaml.safe_dump(AS_LIST | {"kind": "list"}),
    "JSON with tabs": json.dumps(AS_LIST, indent="\t"),
    "a whole float": CLEAN.replace(": 7", ": 7.0"),
    "an empty spec": CLEAN + "spec:\n",
    "merge keys": CLEAN.replace("maxAttemptCount: 7", "<<: {maxAttemptCount: 1}\n    maxAttemptCount: 7"),
    "other kinds": CLEAN + "---\napiVersion: apps/v1\nkind: Deployment\nspec: {since: 2024-13-45, at: 0x_}\n",
    "another project's HttpSink": CLEAN + "---\napiVersion: sinks.example.com/v1\nkind: HttpSink\n",
}


@pytest.mark.parametrize("saved", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_gives_the_clean_result(load, saved):
    assert load(SAME_AS_CLEAN[saved]) == load(CLEAN)


def test_the_output_of_kubectl_get(load):
    metadata = """\
  annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
  creationTimestamp: 2001-09-09T01:46:40Z
  generation: 4
  managedFields: [{fieldsV1: {"f:spec": {.: {}}}}]
  resourceVersion: "812"
  uid: 6a1f
spec:"""
    secret = SECRET.replace("stringData", "type: Opaque\ndata").replace("hunter2", "aHVudGVyMg==")
    manifests = load(SINK.replace("spec:", metadata) + "status: {conditions: []}\n---\n" + secret)
    assert (manifests.sinks["shop/orders"].metadata.generation, manifests.sinks["shop/orders"].metadata.created) == (
        4,
        10**9,
    )
    assert manifests.secrets["shop/receiver"].value("token") == b"hunter2"


def test_dates_and_times_are_text_as_in_kubernetes(load):
    sink = load(CLEAN.replace("  retry:", "  headers: {X-Version: 2024-06-20, X-At: 12:30}\n  retry:")).sinks
    assert sink["shop/orders"].spec.headers == {"X-Version": "2024-06-20", "X-At": "12:30"}


def test_a_folder_is_read_as_kubectl_reads_it(tmp_path, load):
    folder = tmp_path / "folder"
    (folder / "nested.yaml").mkdir(parents=True)
    files = {"a.yml": SINK, "b.YAML": SECRET, "c.json": json.dumps(yaml.safe_load(POLICY))}
    for name, text in (files | {"README.md": "]", ".#a.yml": "]", "a.yml~": "]"}).items():
        (folder / name).write_text(text)
    assert load_manifests([folder, folder / "a.yml"]) == load(CLEAN)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
REFUSED = [
    (CLEAN.replace(": 7", ": 0"), "a.yaml:11: HttpSink shop/orders: spec.retry.maxAttemptCount: must be from 1 to 100"),
    (CLEAN.replace("  url", "  #url"), "a.yaml:6: HttpSink shop/orders: spec.url: is required"),
    (CLEAN.replace("spec:", "sepc: {}\nspec:"), "a.yaml:6: HttpSink shop/orders: sepc: unknown field"),
    (yaml.safe_dump(AS_LIST).replace(": 7", ": 0"), "a.yaml:10: HttpSink shop/orders: spec.retry.maxAttemptCount"),
    (SINK + "  retry: {}\n", "a.yaml:12: retry is already set on line 10"),
    (POLICY + POLICY, "a.yaml:4: apiVersion is already set on line 1; put --- between resources"),
    (POLICY + "---\n" + POLICY, "a.yaml:7: IdempotencyPolicy default/payments: metadata.name: is already defined at"),
    (SECRET + "---\n" + SECRET, "a.yaml:13: Secret shop/receiver: metadata.name: is already defined at a.yaml:1"),
    (SINK, "a.yaml:9: HttpSink shop/orders: spec.secretHeaders.Authorization: needs a Secret receiver in namespace"),
    (CLEAN.replace('"true"', "true"), "metadata.labels.semel.dev/sink-secret: must be a string; put quotes"),
    (CLEAN.replace("stringData", "data"), "a.yaml:20: Secret shop/receiver: data.token: must be base64"),
    *(
        (CLEAN.replace("hunter2", value), "a.yaml:20: ")
        for value in ("*hunter2", "!hunter2", "[hunter2]", "hunter2: :")
    ),
    *(
        (POLICY.replace("semel.dev/v1alpha1", version), "apiVersion: must be 'semel.dev/v1alpha1'")
        for version in ("semel.dev/v1", "semel.dev", "semel.io/v1alpha1", "Semel.dev/v1alpha1", "semel/v1alpha1", "v1")
    ),
    *(
        (POLICY.replace("IdempotencyPolicy", kind), "kind: must be IdempotencyPolicy or HttpSink")
        for kind in ("HTTPSink", "IdempotencePolicy", "Gateway")
    ),
    (POLICY.replace("kind", "Kind"), "a.yaml:1: kind: is required"),
    ("- a\n", "a.yaml:1: must be a resource"),
    ("# nothing\n---\n", "found no resources in a.yaml"),
    (POLICY + "spec:\n\tretention: 1h\n", "line 5 is indented with a tab"),
    (POLICY.replace("apiVersion: ", "apiVersion:\N{NO-BREAK SPACE}"), "line 1 has a no-break space"),
    (POLICY + "spec: {{ .Values.spec }}\n", "a.yaml:4: not valid YAML: a key must be text"),
    ((POLICY + "# café\n").encode("latin-1"), "a.yaml:4: is not UTF-8 text"),
    ("a: !!python/object/apply:os.getcwd []", "tags are not supported"),
    ("a: &a [*a]", "no finished anchor"),
    ("- " * 100_000, "nest more than 100 deep"),
    ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(999)), "aliases stand for more than"),
    (BOMB, "aliases stand for more than"),
    (" " * (MAX_FILE_BYTES + 1), "is over 16 MiB"),
]


@pytest.mark.parametrize(("content", "expected"), REFUSED, ids=range(len(REFUSED)))
def test_a_bad_file_is_refused_with_its_place(refusal, content, expected):
    assert expected in refusal(content)


def test_errors_of_all_files_come_at_once(tmp_path):
    (tmp_path / "a.yaml").write_text(CLEAN.replace(": 7", ": 0") + "spec: {retention: 1}\n")
    (tmp_path / "b.yaml").write_text("]")
    with pytest.raises(SemelError) as raised:
        load_manifests([tmp_path, tmp_path / "missing.yaml"])
    places = [line.split(": ")[0].rpartition("/")[2] for line in str(raised.value).splitlines()[1:]]
    assert places == ["a.yaml:11", "a.yaml:25", "b.yaml:1", "missing.yaml"]

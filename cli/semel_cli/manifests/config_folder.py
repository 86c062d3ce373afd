"""Writes rendered config to a folder that running services may be reading."""

import tempfile
from contextlib import suppress
from pathlib import Path

from semel.errors import SemelError
from semel_cli.manifests.loading import Manifests
from semel_core.config.format import DYNAMIC_FILE, FORMAT_FIELD, SECRETS_FILE, STATIC_FILE
from semel_core.config.render import holds_secrets, render_policy, render_sink, render_sink_index

POLICIES_FOLDER = "policies"
SINKS_FOLDER = "sinks"
RENDERED_NAMES = [f"{POLICIES_FOLDER}/*/*/{part}" for part in (STATIC_FILE, DYNAMIC_FILE)] + [
    f"{SINKS_FOLDER}/*_*.{part}" for part in (STATIC_FILE, DYNAMIC_FILE, SECRETS_FILE)
]
RENDERED_OPENING = f'{{"{FORMAT_FIELD}":'.encode()


def policy_folder(out: Path, resource: str) -> Path:
    return out / POLICIES_FOLDER / resource


def write_config(out: Path, manifests: Manifests) -> bool:
    """Make `out` hold these resources' files and no other resource's. Returns whether anything changed."""
    files: dict[Path, str] = {}
    for resource, policy in manifests.policies.items():
        files |= {policy_folder(out, resource) / name: text for name, text in render_policy(policy).items()}
    # The index goes last, so that it never lists a sink whose files are still to come.
    sinks = [render_sink(sink, manifests.secrets) for sink in manifests.sinks.values()]
    for rendered in [*sinks, render_sink_index(manifests.sinks)]:
        files |= {out / SINKS_FOLDER / name: text for name, text in rendered.items()}
    try:
        written = [write_file(path, text) for path, text in files.items()]
        stale = [path for pattern in RENDERED_NAMES for path in out.glob(pattern) if path not in files]
        removed = [_remove_if_rendered(path, out) for path in stale]
    except OSError as error:
        raise SemelError(f"cannot write the config to {out}: {error}") from None
    return any(written + removed)


def write_file(path: Path, text: str) -> bool:
    """Replace a file in one step, unless it has this text already. Returns whether it was written."""
    content = text.encode()
    if path.is_file() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as private:
        draft = Path(private, path.name)
        draft.write_bytes(content)
        if holds_secrets(path.name):
            draft.chmod(0o600)
        draft.replace(path)
    return True


def _remove_if_rendered(path: Path, out: Path) -> bool:
    if not path.is_file() or not path.read_bytes().startswith(RENDERED_OPENING):
        return False
    path.unlink()
    with suppress(OSError):  # a folder that still holds something stays
        for folder in path.relative_to(out).parents[:-1]:
            (out / folder).rmdir()
    return True

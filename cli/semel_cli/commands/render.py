"""`semel render`."""

from pathlib import Path

import click

from semel_cli.options import PATH, files_flag, flag


@click.command()
@files_flag
@flag("--out", "The folder to write to.", metavar="DIR", type=PATH, required=True)
def render(files: tuple[Path, ...], out: Path) -> None:
    """Validate resources, and write the config files that `semel serve` reads.

    \b
    Examples:
      semel render -f resources.yaml --out config
      semel render -f manifests/ -f secrets.yaml --out config
    """
    from semel_cli.manifests.config_folder import SINKS_FOLDER, policy_folder, write_config
    from semel_cli.manifests.loading import load_manifests

    manifests = load_manifests(list(files))
    write_config(out, manifests)
    for resource in manifests.policies:
        print(f"IdempotencyPolicy {resource}: {policy_folder(out, resource)}")
    for resource in manifests.sinks:
        print(f"HttpSink {resource}: {out / SINKS_FOLDER}")
    if not manifests.policies and not manifests.sinks:
        print("These files have no IdempotencyPolicy or HttpSink.")

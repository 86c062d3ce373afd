"""What `semel sinks`, `semel keys` and `semel usage` do and say."""

from semel_cli.imports import load_httpx

load_httpx()

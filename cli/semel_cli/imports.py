"""Keeps libraries from loading extras that Semel never uses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def hidden(*modules: str) -> Iterator[None]:
    """Within the block, these modules seem not to be installed, unless they are loaded already.

    Some libraries import an optional extra whenever it is there, and have no setting against it.
    """
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]  # None makes an import fail
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def load_httpx() -> None:
    """Without its own command line, which loads rich and pygments."""
    with hidden("httpx._main"):
        import_module("httpx")

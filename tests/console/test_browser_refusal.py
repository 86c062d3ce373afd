"""With no root key, the JSON APIs refuse web pages and serve every program."""

import httpx
import pytest

from semel_core.api.browsers import is_from_page
from tests.sink.service import problem

BROWSER = {"user-agent": "Mozilla/5.0", "accept-language": "en"}
PAGES = {
    "form or fetch": BROWSER | {"host": "127.0.0.1:1", "origin": "https://example.test"},
    "sandboxed frame": BROWSER | {"host": "localhost:1", "origin": "null"},
    "image from another port": BROWSER | {"host": "localhost:1", "sec-fetch-site": "same-site"},
    "rebound name": BROWSER | {"host": "example.test:1"},
    "rebound name, in disguise": {"host": "example.test:1", "user-agent": "curl/8", "accept-language": ""},
    "name that begins like loopback": BROWSER | {"host": "127.0.0.1.example.test"},
    "any address": BROWSER | {"host": "0.0.0.0:1"},
}
OTHERS = {
    "curl": {"host": "127.0.0.1:1", "user-agent": "curl/8"},
    "container": {"host": "host.docker.internal:1"},
    "Node": {"host": "host.docker.internal:1", "accept-language": "*", "sec-fetch-mode": "cors"},
    "PowerShell": {"host": "laptop:1", "user-agent": "Mozilla/5.0 PowerShell/7"},
    "program with a language": {"host": "[::1]:1", "accept-language": "en"},
    "address bar": BROWSER | {"host": "LOCALHOST:1", "sec-fetch-site": "none", "sec-fetch-mode": "navigate"},
}


@pytest.mark.parametrize("client", PAGES | OTHERS)
def test_pages_are_told_from_programs(client):
    fields = {name.encode(): value.encode() for name, value in (PAGES | OTHERS)[client].items()}
    assert is_from_page(fields) == (client in PAGES)


def test_a_keyless_store_refuses_only_pages(store, name):
    url = f"{store.url}/v1/namespaces/default/policies/{name}/keys/claim"
    with httpx.Client() as http:
        for headers in PAGES.values():
            assert problem(http.post(url, json={"key": "a", "owner": "a" * 32}, headers=headers)) == (
                403,
                "browser-refused",
            )
        for key, headers in OTHERS.items():
            assert http.post(url, json={"key": key, "owner": "a" * 32}, headers=headers).status_code == 201


def test_with_a_token_any_headers_will_do(new_sink):
    assert new_sink().post(headers=PAGES["form or fetch"]).status_code == 202

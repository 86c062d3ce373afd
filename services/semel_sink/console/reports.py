"""Reads the store's JSON calls that have no operation in a batch."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from semel_core.http import HttpError, Pool, split_url
from semel_core.store.client import MAX_ANSWER_BYTES, StoreUnavailable

REPORT_SECONDS = 30  # measuring a large Redis takes several


class Reports:
    def __init__(self, store_url: str, token: Callable[[], str | None]) -> None:
        self._pool = Pool(split_url(store_url)[0], max_idle=0)
        self._token = token

    async def get(self, path: bytes) -> Any:
        headers = [(b"host", self._pool.origin.authority)]
        if token := self._token():
            headers.append((b"authorization", f"Bearer {token}".encode()))
        deadline = asyncio.get_running_loop().time() + REPORT_SECONDS
        try:
            with await self._pool.request(b"GET", path, headers, deadline=deadline) as answer:
                content, _ = await answer.read(MAX_ANSWER_BYTES)
        except HttpError as error:
            raise StoreUnavailable(f"the store cannot be reached: {error}") from error
        if answer.status != 200:
            raise StoreUnavailable(f"the store answered {answer.status}: {content[:500].decode(errors='replace')}")
        try:
            return msgspec.json.decode(content, type=dict)
        except msgspec.DecodeError as error:
            raise StoreUnavailable(f"{self._pool.origin} answered, but not as Semel's store does: {error}") from error

import pytest
import redis as redis_py

from semel_core.store.client import StoreClient
from tests.store.queue import Queue


@pytest.fixture
async def client(store):
    client = StoreClient(store.url, lambda: None)
    yield client
    client.close()


@pytest.fixture
def raw(redis):
    """Redis itself, to look at what the store left there."""
    with redis_py.Redis.from_url(redis.url) as connection:
        yield connection


@pytest.fixture
def queue(client, name):
    return Queue(client, f"default/{name}")

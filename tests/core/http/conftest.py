import pytest

from tests.core.http.peers import Peers, no_loop_errors


@pytest.fixture
async def peers():
    with no_loop_errors():
        peers = Peers()
        yield peers
        await peers.close()

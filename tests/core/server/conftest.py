import pytest
import structlog

from tests.core.http.peers import no_loop_errors
from tests.core.server.clients import Service


@pytest.fixture
async def service():
    """A test that expects a logged error takes it out of `service.logs`."""
    with no_loop_errors(), structlog.testing.capture_logs() as logs:
        service = Service(logs)
        yield service
        await service.close()
    assert not [entry for entry in logs if entry["log_level"] == "error"]

import pytest

from tests.upgrade.deployment import Deployment
from tests.upgrade.versions import install_release


@pytest.fixture(scope="session", autouse=True)
def release():
    install_release()


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("deployment")) as deployment:
        yield deployment

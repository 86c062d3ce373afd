import pytest

from tests.hostile.services import guarded


@pytest.fixture(scope="package")
def services(tmp_path_factory, redis):
    with guarded(tmp_path_factory.mktemp("guarded"), redis, "guarded") as store_and_sink:
        yield store_and_sink

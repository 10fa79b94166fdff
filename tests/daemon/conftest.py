import pytest

from tests.daemon.running import running


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running(tmp_path_factory.mktemp("daemon")) as client:
        yield client

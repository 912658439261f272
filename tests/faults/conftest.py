import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(own_server):
    with Proxy(own_server.port) as proxy:
        yield proxy

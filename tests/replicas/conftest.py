import pytest

from tests.support.deployed import RedisServer


@pytest.fixture
def redis():
    server = RedisServer().start()
    yield server
    server.stop()

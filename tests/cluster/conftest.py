import pytest

from support import redis as real_redis
from support.gateway import Gateway


@pytest.fixture
def db(postgres):
    return postgres.new_database()


@pytest.fixture
def redis():
    if not real_redis.is_installed():
        pytest.skip("Redis is not installed")
    with real_redis.Redis() as server:
        yield server


@pytest.fixture
def new_gateway(tmp_path, redis):
    """Makes gateways, and ends them after the test. None may have logged a traceback."""
    gateways = []

    def make(servers, *flags, **options):
        gateways.append(Gateway(tmp_path, servers, redis.url, *flags, **options))
        return gateways[-1]

    yield make
    for gateway in gateways:
        gateway.stop()
    for gateway in gateways:
        assert "Traceback" not in gateway.log()

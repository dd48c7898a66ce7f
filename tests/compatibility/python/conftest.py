import os

import pytest
import redis


@pytest.fixture(params=["", "?protocol=2"], ids=["resp3", "resp2"])
def url(request):
    """The address of an emptied server, once for each protocol. RESP3 is the default."""
    url = f"redis://127.0.0.1:{os.environ['LATCHDB_PORT']}{request.param}"
    with redis.Redis.from_url(url) as client:
        client.flushall()
    return url


@pytest.fixture
def client(url):
    with redis.Redis.from_url(url, decode_responses=True) as client:
        yield client

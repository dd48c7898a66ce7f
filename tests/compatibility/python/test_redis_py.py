"""redis-py's pipelines, transactions and locks, with threads and with asyncio."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from redis.exceptions import LockNotOwnedError

CONTENDERS = 4
ROUNDS = 15
# The pause between a read and its write, which loses updates without mutual exclusion.
PAUSE_S = 0.001
LOCK = {"name": "lock", "timeout": 10, "sleep": 0.005, "blocking_timeout": 5}


def contend(client, increment):
    def contender(_):
        for _ in range(ROUNDS):
            increment()

    client.set("total", 0)
    with ThreadPoolExecutor(CONTENDERS) as threads:
        list(threads.map(contender, range(CONTENDERS)))
    assert int(client.get("total")) == CONTENDERS * ROUNDS


async def contend_async(client, increment):
    async def contender():
        for _ in range(ROUNDS):
            await increment()

    await client.set("total", 0)
    await asyncio.gather(*(contender() for _ in range(CONTENDERS)))
    assert int(await client.get("total")) == CONTENDERS * ROUNDS


def run_async(url, test):
    async def main():
        async with redis.asyncio.Redis.from_url(url) as client:
            await test(client)

    asyncio.run(main())


@pytest.mark.parametrize("transaction", [False, True])
def test_a_pipeline_is_answered_in_order(client, transaction):
    pipeline = client.pipeline(transaction=transaction)
    for _ in range(1000):
        pipeline.incr("n")
    assert pipeline.execute() == list(range(1, 1001))


@pytest.mark.parametrize("transaction", [False, True])
def test_an_asyncio_pipeline_is_answered_in_order(url, transaction):
    async def test(client):
        pipeline = client.pipeline(transaction=transaction)
        for _ in range(1000):
            pipeline.incr("n")
        assert await pipeline.execute() == list(range(1, 1001))

    run_async(url, test)


def test_a_plain_transaction_continues_after_an_error(client):
    pipeline = client.pipeline().set("k", "text").incr("k").append("k", "!")
    _, error, _ = pipeline.execute(raise_on_error=False)
    assert isinstance(error, redis.ResponseError)
    assert client.get("k") == "text!"


def test_a_write_to_a_watched_key_aborts_the_transaction(client):
    with client.pipeline() as pipeline:
        pipeline.watch("k")
        client.set("k", "concurrent")
        pipeline.multi()
        pipeline.set("k", "queued")
        with pytest.raises(redis.WatchError):
            pipeline.execute()
    assert client.get("k") == "concurrent"


def test_transaction_retries_until_no_update_is_lost(client):
    def increment(pipeline):
        total = int(pipeline.get("total"))
        time.sleep(PAUSE_S)
        pipeline.multi()
        pipeline.set("total", total + 1)

    contend(client, lambda: client.transaction(increment, "total"))


def test_asyncio_transaction_retries_until_no_update_is_lost(url):
    async def increment(pipeline):
        total = int(await pipeline.get("total"))
        await asyncio.sleep(PAUSE_S)
        pipeline.multi()
        pipeline.set("total", total + 1)

    async def test(client):
        await contend_async(client, lambda: client.transaction(increment, "total"))

    run_async(url, test)


def test_a_lock_admits_one_thread_at_a_time(client):
    def increment():
        with client.lock(**LOCK) as lock:
            total = int(client.get("total"))
            time.sleep(PAUSE_S)
            lock.extend(1)
            client.set("total", total + 1)

    contend(client, increment)


def test_an_asyncio_lock_admits_one_task_at_a_time(url):
    async def test(client):
        async def increment():
            async with client.lock(**LOCK) as lock:
                total = int(await client.get("total"))
                await asyncio.sleep(PAUSE_S)
                await lock.reacquire()
                await client.set("total", total + 1)

        await contend_async(client, increment)

    run_async(url, test)


def test_a_lock_whose_lease_expired_is_reacquired_and_cannot_be_released(client):
    stalled = client.lock("lock", timeout=0.2)
    assert stalled.acquire(token="stalled")

    def increment():
        with client.lock(**LOCK):
            total = int(client.get("total"))
            with pytest.raises(LockNotOwnedError):
                stalled.do_release("stalled")
            client.set("total", total + 1)

    contend(client, increment)

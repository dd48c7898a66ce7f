"""examples/watchdog_lock.py"""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis.exceptions import ExecAbortError

import watchdog_lock
from watchdog_lock import WatchdogLock


def test_contenders_lose_no_update(client):
    def increment(_):
        with WatchdogLock(client, "total", lease_ms=30_000, max_hold_ms=60_000) as lock:
            lock.transaction().set("total", int(client.get("total") or 0) + 1).execute()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(increment, range(40)))
    assert client.get("total") == "40"


def test_a_stuck_job_is_renewed_until_its_cap_then_warned_then_fenced(client):
    with WatchdogLock(client, "stuck", lease_ms=1500, max_hold_ms=2500) as stuck:
        while not stuck.is_lost():
            time.sleep(0.01)
        stuck.transaction().set("writer", "warned in time").execute()
        with WatchdogLock(client, "stuck", lease_ms=30_000, max_hold_ms=60_000) as successor:
            assert successor.token > stuck.token
            with pytest.raises(ExecAbortError, match="LOCKLOST"):
                stuck.transaction().set("writer", "too late").execute()
    assert client.get("writer") == "warned in time"


def test_a_job_longer_than_its_lease_keeps_the_lock_until_it_is_broken(client):
    with WatchdogLock(client, "slow", lease_ms=1500, max_hold_ms=60_000) as lock:
        assert client.execute_command("LOCK.ACQUIRE", "slow", "contender", 1, "WAIT", 2000) is None
        assert not lock.is_lost()
        assert client.execute_command("LOCK.BREAK", "slow") == 1
        while not lock.is_lost():
            time.sleep(0.01)


def test_the_program_writes_its_report_and_releases(client, url):
    watchdog_lock.main(url)
    assert client.get("example:report:pages") == "10"
    assert client.execute_command("LOCK.INFO", "report") is None

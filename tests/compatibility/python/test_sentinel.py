"""redis-py in Sentinel mode, with its default settings, while the leader is killed."""

import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from failover import connect_sentinel, kill_and_restart_leader

CONTENDERS = 3
FAILOVERS = 4 * int(os.environ.get("TEST_SCALE", "1"))
# A grant whose reply was lost blocks the others for this long.
LEASE_SECONDS = 3


def retry_during_failover(action):
    while True:
        with contextlib.suppress(redis.ConnectionError, redis.TimeoutError, redis.ResponseError):
            return action()
        time.sleep(0.05)


class CriticalSection:
    """Counts the times that two threads are in the critical section at once."""

    def __init__(self):
        self.mutex = threading.Lock()
        self.overlaps = 0
        self.acquisition_counts = [0] * CONTENDERS

    def run(self, body):
        if not self.mutex.acquire(blocking=False):
            self.overlaps += 1
            return
        try:
            body()
        finally:
            self.mutex.release()


def contend(number, section, finished):
    lock = connect_sentinel().master_for("mymaster").lock("job", timeout=LEASE_SECONDS, sleep=0.005)
    while not finished.is_set():
        with contextlib.suppress(redis.RedisError):
            if lock.acquire(blocking_timeout=0.5):
                section.run(lambda: time.sleep(0.002))
                section.acquisition_counts[number] += 1
                token = lock.local.token
                retry_during_failover(lambda token=token: lock.do_release(token))
        time.sleep(0.005)


@pytest.mark.timeout(30 * FAILOVERS)
def test_a_lock_has_one_holder_while_leaders_are_killed():
    section, finished = CriticalSection(), threading.Event()
    failover_lock = connect_sentinel().master_for("mymaster").lock("job", timeout=600, sleep=0.001)

    def fail_over_and_pause():
        kill_and_restart_leader()
        time.sleep(0.3)

    with ThreadPoolExecutor(CONTENDERS) as threads:
        running = [threads.submit(contend, n, section, finished) for n in range(CONTENDERS)]
        try:
            for failover in range(FAILOVERS):
                if failover % 2:
                    kill_and_restart_leader()
                else:
                    # The leader is killed just after the grant, which the next leader must have.
                    retry_during_failover(failover_lock.acquire)
                    section.run(fail_over_and_pause)
                    assert retry_during_failover(failover_lock.owned)
                    failover_lock.release()
                before = list(section.acquisition_counts)
                while any(
                    now == then
                    for now, then in zip(section.acquisition_counts, before, strict=True)
                ):
                    assert not any(thread.done() for thread in running)
                    time.sleep(0.01)
        finally:
            finished.set()
        for thread in running:
            thread.result()
    assert section.overlaps == 0


def test_a_replica_never_gives_a_stale_read():
    master, replica = (
        connect_sentinel().master_for("mymaster"),
        connect_sentinel().slave_for("mymaster"),
    )
    assert replica.role()[0] == b"slave"
    for number in range(50):
        master.set("latest", number)
        assert int(replica.get("latest")) == number

"""A native lock with a watchdog, a cap and guarded writes.

Usage: python examples/watchdog_lock.py [redis://HOST:PORT]
"""

import sys
import time
import uuid
from threading import Event, Thread
from typing import Self

from redis import Redis, RedisError
from redis.client import Pipeline


class WatchdogLock:
    """Waits for the lock without a timeout, other than the client's socket timeout."""

    def __init__(self, client: Redis, name: str, lease_ms: int, max_hold_ms: int) -> None:
        self.client, self.name = client, name
        self.lease_ms, self.max_hold_ms = lease_ms, max_hold_ms

    def __enter__(self) -> Self:
        # RESUME makes it safe for redis-py to send the request again after a lost reply.
        request = ["LOCK.ACQUIRE", self.name, uuid.uuid4().hex, self.lease_ms, "RESUME"]
        sent = time.monotonic()
        grant = self.client.execute_command(
            *request, "MAXHOLD", self.max_hold_ms, "WAIT", "FOREVER"
        )
        self.token: int = grant[0]
        self._extend_validity(sent, valid_ms=grant[1])
        self._released = Event()
        Thread(target=self._renew, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self.client.execute_command("LOCK.RELEASE", self.name, self.token)

    def is_lost(self) -> bool:
        """Compares with the clock, so it is true before the lease ends even if a renewal hangs."""
        return time.monotonic() >= self._lost_at

    def transaction(self) -> Pipeline:
        """Commands that the server runs only if the lock is still held."""
        transaction = self.client.pipeline(transaction=True)
        transaction.execute_command("LOCK.GUARD", self.name, self.token)
        return transaction

    def _extend_validity(self, sent: float, valid_ms: int) -> None:
        margin_ms = min(self.lease_ms, self.max_hold_ms) / 5
        self._lost_at = sent + (valid_ms - margin_ms) / 1000

    def _renew(self) -> None:
        request = ["LOCK.RENEW", self.name, self.token, self.lease_ms]
        while not self._released.wait(self.lease_ms / 3000) and not self.is_lost():
            sent = time.monotonic()
            try:
                self._extend_validity(sent, self.client.execute_command(*request))
            except RedisError as error:
                # After any other error, LOCKCAP included, the lease already granted still stands.
                if str(error).startswith("LOCKLOST"):
                    self._lost_at = sent


def main(url: str = "redis://127.0.0.1:6379") -> None:
    client = Redis.from_url(url, socket_timeout=None)
    with WatchdogLock(client, "report", lease_ms=30_000, max_hold_ms=600_000) as lock:
        for page in range(10):
            if lock.is_lost():
                break
            writes = lock.transaction()
            writes.set("example:report:pages", page + 1)
            writes.execute()
        print(f"token: {lock.token}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A renewal past a cap of `lock-keys` looks to redis-py like the loss of the lock."""

import pytest
from redis.exceptions import LockNotOwnedError

LEASE_S = 60


@pytest.fixture(autouse=True)
def allow_one_renewal(client):
    client.config_set("lock-keys", "capped:*", "lock-max-renewals", 1)
    yield
    client.config_set("lock-keys", "", "lock-max-renewals", 0)


@pytest.mark.parametrize(
    "renew",
    [lambda lock: lock.extend(LEASE_S), lambda lock: lock.reacquire()],
    ids=["extend", "reacquire"],
)
def test_renewal_past_cap_raises_not_owned_and_keeps_granted_lease(client, renew):
    lock = client.lock("capped:job", timeout=LEASE_S)
    assert lock.acquire(blocking=False)
    lock.extend(1)
    expires_at_ms = client.pexpiretime("capped:job")

    # Longer than what is left of the lease, so that `reacquire` postpones the expiry too.
    lock.timeout = 2 * LEASE_S
    with pytest.raises(LockNotOwnedError):
        renew(lock)

    assert client.pexpiretime("capped:job") == expires_at_ms
    assert not client.lock("capped:job", timeout=LEASE_S).acquire(blocking=False)
    lock.release()
    assert client.lock("capped:job", timeout=LEASE_S).acquire(blocking=False)

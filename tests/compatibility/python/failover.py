"""Access to the group that tests/compatibility/group.py runs."""

import os
import socket

import redis


def connect_sentinel():
    addresses = (address.split(":") for address in os.environ["LATCHDB_SENTINELS"].split(","))
    return redis.Sentinel([(host, int(port)) for host, port in addresses])


def kill_and_restart_leader():
    """Returns once another node is the leader, and the killed one is its follower."""
    with socket.create_connection(("127.0.0.1", os.environ["LATCHDB_FAILOVER_PORT"])) as control:
        assert control.makefile().read() == "done"

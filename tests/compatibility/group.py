"""Runs a group of three nodes for the client tests, until it receives SIGTERM.

    group.py LATCHDB DIRECTORY

When the group is ready it prints the address of each sentinel, separated by commas, and then a
control port. A connection to that port kills and restarts the leader. It is answered with
`done` once another node is the leader and the restarted node is a follower.
"""

import contextlib
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 60

T = TypeVar("T")


class Port:
    """Bound without listening, so that the port stays reserved while its node is down."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("", 0))
        self.number: int = self._socket.getsockname()[1]


class Node:
    def __init__(self, number: int, directory: Path) -> None:
        self.number, self.directory = number, directory
        self.port, self.sentinel_port = Port(), Port()
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, program: str, group: str) -> None:
        command = [program, "serve", f"--node-id={self.number}", f"--group={group}"]
        command += [f"--port={self.port.number}", f"--sentinel-port={self.sentinel_port.number}"]
        with open(self.directory / f"node-{self.number}.log", "ab") as log:
            command.append(f"--dir={self.directory / f'node-{self.number}'}")
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def call_directly(self, command: str) -> str:
        """Returns this node's own raw replies, or an empty string if it is down."""
        address = (HOST, self.port.number)
        with contextlib.suppress(OSError), socket.create_connection(address, 5) as connection:
            connection.sendall(f"GROUP DIRECT\r\n{command}\r\nQUIT\r\n".encode())
            return connection.makefile("rb").read().decode()
        return ""

    def has_role(self, role: str) -> bool:
        return f"group_role:{role}\r\n" in self.call_directly("INFO group")


def wait_until(condition: str, poll: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := poll()):
        if time.monotonic() > deadline:
            sys.exit(f"group.py: timed out after {TIMEOUT_SECONDS} s waiting for {condition}")
        time.sleep(0.02)
    return result


def serve(program: str, nodes: list[Node]) -> None:
    group = ",".join(f"{node.number}={HOST}:{node.port.number}" for node in nodes)

    def filter_by_role(role: str) -> Iterator[Node]:
        return (node for node in nodes if node.has_role(role))

    def wait_for_leader() -> Node:
        return wait_until("a leader", lambda: next(filter_by_role("leader"), None))

    def wait_for_followers() -> None:
        wait_until("two followers", lambda: len(list(filter_by_role("follower"))) == 2)

    def try_bootstrap() -> Node | None:
        # The node rejects the command until it has reached all the others.
        nodes[0].call_directly("GROUP BOOTSTRAP")
        return next(filter_by_role("leader"), None)

    for node in nodes:
        node.start(program, group)
    wait_until("the bootstrap", try_bootstrap)
    wait_for_followers()
    with socket.create_server((HOST, 0)) as control:
        sentinels = ",".join(f"{HOST}:{node.sentinel_port.number}" for node in nodes)
        print(sentinels, control.getsockname()[1], flush=True)
        while True:
            with control.accept()[0] as connection:
                old_leader = wait_for_leader()
                old_leader.kill()
                wait_for_leader()
                old_leader.start(program, group)
                wait_for_followers()
                with contextlib.suppress(OSError):
                    connection.sendall(b"done")


def main(program: str, directory: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    nodes = [Node(number, Path(directory)) for number in (1, 2, 3)]
    try:
        serve(program, nodes)
    finally:
        for node in nodes:
            node.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A TCP proxy that suspends an unmodified client at a chosen request or reply."""

import socket
import threading
from contextlib import suppress

TIMEOUT_SECONDS = 60


class Breakpoint:
    """Holds the first request that contains `marker`, or the reply to it."""

    def __init__(self, marker, direction):
        self.marker, self.direction = marker.encode(), direction
        self._is_reached, self._is_released = threading.Event(), threading.Event()
        self._should_deliver = False

    def wait_until_reached(self):
        assert self._is_reached.wait(TIMEOUT_SECONDS), f"no request contained {self.marker}"

    def deliver_message(self):
        self._should_deliver = True
        self._is_released.set()

    def drop_connection(self):
        self._is_released.set()

    def hold_message(self):
        """Blocks the first caller until the test decides. Returns whether to deliver."""
        if self._is_reached.is_set():
            return True
        self._is_reached.set()
        self._is_released.wait()
        return self._should_deliver


class Proxy:
    """Forwards to `upstream`, which is a (host, port) or the path of a Unix socket."""

    def __init__(self, upstream, breakpoint):
        self._upstream, self._breakpoint = upstream, breakpoint
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._breakpoint.drop_connection()
        # This interrupts accept(), which close() alone does not on Linux.
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve_client, args=[client], daemon=True).start()

    def _serve_client(self, client):
        family = socket.AF_UNIX if isinstance(self._upstream, str) else socket.AF_INET
        with client, socket.socket(family) as server, suppress(OSError):
            server.connect(self._upstream)
            has_seen_marker = threading.Event()
            arguments = (server, client, "reply", has_seen_marker)
            replies = threading.Thread(target=self._forward_messages, args=arguments, daemon=True)
            replies.start()
            self._forward_messages(client, server, "request", has_seen_marker)
            replies.join()

    def _forward_messages(self, source, destination, direction, has_seen_marker):
        with suppress(OSError):
            while message := source.recv(1 << 16):
                if direction == "request" and self._breakpoint.marker in message:
                    has_seen_marker.set()
                is_held = direction == self._breakpoint.direction and has_seen_marker.is_set()
                if is_held and not self._breakpoint.hold_message():
                    break
                destination.sendall(message)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

"""redis-py over TLS and a Unix socket, against servers that these tests start."""

import contextlib
import os
import random
import socket
import ssl
import subprocess

import pytest
import redis


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, options in [
        ("ca", "-addext keyUsage=keyCertSign"),
        ("server", f"{signed} -addext subjectAltName=IP:127.0.0.1"),
        ("client", signed),
    ]:
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "
            f"-subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        )
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory


@contextlib.contextmanager
def run_server(files, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (files / "tls.conf").write_text(
        f"port 0\ntls-port {port}\ntls-cert-file server.crt\ntls-key-file server.key\n"
        f"tls-ca-cert-file ca.crt\n{settings}\n"
    )
    command = [os.environ["LATCHDB"], "serve", "tls.conf", "--dir", str(files)]
    with subprocess.Popen(command, cwd=files, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("ready to accept" in line for line in server.stderr)
            yield port
        finally:
            server.terminate()


def connect(files, port, *, has_certificate):
    identity = {"ssl_certfile": files / "client.crt", "ssl_keyfile": files / "client.key"}
    return redis.Redis(
        "127.0.0.1",
        port,
        ssl=True,
        ssl_ca_certs=files / "ca.crt",
        retry=None,
        **(identity if has_certificate else {}),
    )


@pytest.fixture(params=["TLSv1.2", "TLSv1.3"])
def port(request, files):
    with run_server(files, f"tls-auth-clients no\ntls-protocols {request.param}") as port:
        yield port


@contextlib.contextmanager
def raw_connection(files, port):
    context = ssl.create_default_context(cafile=files / "ca.crt")
    plain = socket.create_connection(("127.0.0.1", port))
    # A close without a TLS close_notify is then an error.
    options = {"server_hostname": "127.0.0.1", "suppress_ragged_eofs": False}
    with context.wrap_socket(plain, **options) as connection:
        yield connection


def test_a_client_needs_a_certificate_by_default(files):
    with run_server(files, "") as port:
        with connect(files, port, has_certificate=True) as client, client.lock("job", timeout=5):
            assert client.exists("job")
        with pytest.raises(redis.ConnectionError):
            connect(files, port, has_certificate=False).ping()


def test_values_of_every_size_round_trip(files, port):
    rng = random.Random(1)
    with connect(files, port, has_certificate=False) as client:
        for size in [0, 1, 16_383, 16_384, 65_500, 65_536, 65_537, 20_000_000]:
            value = rng.randbytes(size)
            client.set("value", value)
            assert client.getdel("value") == value, size


def test_a_long_pipeline_is_answered_in_order(files, port):
    with connect(files, port, has_certificate=False) as client:
        pipeline = client.pipeline(transaction=False).delete("count")
        for _ in range(20_000):
            pipeline.incr("count")
        assert pipeline.execute()[1:] == list(range(1, 20_001))


def test_a_slow_reader_gets_every_byte_before_the_connection_closes(files, port):
    size = 8_000_000
    with raw_connection(files, port) as connection:
        connection.sendall(b"DEL big\r\nSETRANGE big %d x\r\nGETDEL big\r\nQUIT\r\n" % (size - 1))
        replies = b"".join(iter(lambda: connection.recv(1000), b""))
    assert replies == b":0\r\n:%d\r\n$%d\r\n%bx\r\n+OK\r\n" % (size, size, bytes(size - 1))


def test_a_subscriber_is_woken(files, port):
    with connect(files, port, has_certificate=False) as client, client.pubsub() as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=30)["type"] == "subscribe"
        client.publish("news", "hello")
        assert subscriber.get_message(timeout=30)["data"] == b"hello"


def test_a_unix_socket_serves_beside_tls(files):
    with (
        run_server(files, "unixsocket s"),
        redis.Redis(unix_socket_path=str(files / "s")) as client,
    ):
        assert client.client_info()["flags"] == "U"

"""The metrics page, as Prometheus's own client library reads it."""

import os
import re
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics_port = probe.getsockname()[1]
    directory = tmp_path_factory.mktemp("data")
    flags = ["--port", "0", "--metrics-port", str(metrics_port), "--dir", directory]
    command = [os.environ["LATCHDB"], "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stderr if "ready to accept" in line)
            with redis.Redis("127.0.0.1", int(ready.rsplit(":", 1)[1])) as client:
                for _ in range(3):
                    client.set("k", "v")
                client.config_get("port")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"http://127.0.0.1:{metrics_port}/metrics") as response:
                return list(text_string_to_metric_families(response.read().decode()))
        finally:
            server.terminate()


def test_every_family_is_described_once_and_typed(families):
    assert len({family.name for family in families}) == len(families)
    for family in families:
        assert family.type in {"counter", "gauge", "histogram"}, family.name
        assert family.documentation
        assert family.samples
    (commands,) = (family for family in families if family.name == "latchdb_commands")
    calls = {sample.labels["command"]: sample.value for sample in commands.samples}
    assert (calls["set"], calls["config|get"]) == (3, 1)


def test_buckets_rise_to_the_count(families):
    (syncs,) = (family for family in families if family.name == "latchdb_sync_duration_seconds")
    *buckets, total, count = syncs.samples
    for series in ([float(it.labels["le"]) for it in buckets], [it.value for it in buckets]):
        assert series == sorted(series)
    assert buckets[-1].labels["le"] == "+Inf"
    assert buckets[-1].value == count.value >= 3
    assert total.value > 0


def test_the_suggested_alerts_use_metrics_that_exist(families):
    page = (Path(__file__).parents[3] / "docs/monitoring.md").read_text()
    used = set(re.findall(r"latchdb_(?!group)\w+", page))
    assert len(used) > 10
    assert used <= {sample.name for family in families for sample in family.samples}

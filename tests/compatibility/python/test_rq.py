"""The RQ job queue."""

import subprocess
import sys
import time

import redis
from rq import Queue


def test_a_waiting_worker_runs_a_job_and_streams_its_result(url):
    command = [sys.executable, "-m", "rq.cli", "worker", "--url", url]
    with redis.Redis.from_url(url) as client, subprocess.Popen(command) as worker:
        try:
            while client.info("clients")["blocked_clients"] == 0:
                assert worker.poll() is None
                time.sleep(0.05)
            job = Queue(connection=client).enqueue("math.factorial", 5)
            assert job.latest_result(timeout=20).return_value == 120
            assert job.get_status() == "finished"
        finally:
            # A graceful exit can take a minute, while RQ waits for its own pub/sub thread.
            worker.kill()

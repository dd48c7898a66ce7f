"""examples/checkout.py against a group and PostgreSQL, with a fault at each of its steps."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from failover import connect_sentinel, kill_and_restart_leader
from proxy import TIMEOUT_SECONDS, Breakpoint, Proxy

import checkout
from checkout import Result

INITIAL_STOCK = 100
QUANTITY = 3
INSERT_DECISION = "INSERT INTO example_decisions"
INSERT_ORDER = "INSERT INTO example_orders"
REQUESTS = ["TX.RESERVE", "BEGIN", INSERT_DECISION, INSERT_ORDER, "COMMIT", "TX.CONFIRM"]
# At a request the server has not received it yet. At a reply it has executed it.
STEPS = [(request, direction) for request in REQUESTS for direction in ("request", "reply")]
RESERVED_INDEX = STEPS.index(("TX.RESERVE", "reply"))
DECISION_INSERTED_INDEX = STEPS.index((INSERT_DECISION, "reply"))
COMMITTED_INDEX = STEPS.index(("COMMIT", "reply"))


def for_each_step(steps):
    return pytest.mark.parametrize("step", steps, ids=" ".join)


def wait_until(description, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {description}"
        time.sleep(0.01)


class Shop:
    def __init__(self, socket_directory):
        self.postgres_socket = f"{socket_directory}/.s.PGSQL.5432"
        self.postgres_url = f"postgresql://postgres@/postgres?host={socket_directory}"
        # The checkout connects to the node that will be killed.
        self.leader_address = connect_sentinel().discover_master("mymaster")
        self.latchdb_url = "redis://{}:{}".format(*self.leader_address)

    @contextmanager
    def open_connections(self):
        with (
            checkout.connect_latchdb(self.latchdb_url) as client,
            checkout.connect_postgres(self.postgres_url) as database,
        ):
            yield client, database

    def run_command(self, *command):
        argv = [sys.executable, checkout.__file__, self.latchdb_url, self.postgres_url, *command]
        return subprocess.check_output(argv, text=True).strip()

    @contextmanager
    def suspend_checkout(self, step):
        """Yields a checkout process that has reached `step`, and the breakpoint that holds it."""
        breakpoint = Breakpoint(*step)
        with (
            Proxy(self.leader_address, breakpoint) as latchdb,
            Proxy(self.postgres_socket, breakpoint) as postgres,
        ):
            urls = [
                f"redis://127.0.0.1:{latchdb.port}",
                f"postgresql://postgres@127.0.0.1:{postgres.port}?sslmode=disable",
            ]
            argv = [sys.executable, checkout.__file__, *urls, "buy", str(QUANTITY)]
            with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
                try:
                    breakpoint.wait_until_reached()
                    yield process, breakpoint
                finally:
                    process.kill()

    def recover_orders(self, min_age_ms=0):
        with self.open_connections() as connections:
            checkout.recover_orders(*connections, min_age_ms)

    def count_pending(self):
        with checkout.connect_latchdb(self.latchdb_url) as client:
            return len(client.execute_command("TX.PENDING", 0, "COUNT", 1_000_000)[1])

    def is_worker_blocked(self):
        with checkout.connect_postgres(self.postgres_url) as database:
            return database.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount > 0

    def assert_sold(self, expected):
        """Asserts that both systems count `expected` items as sold, and that none is pending."""
        with self.open_connections() as (client, database):
            stock, sold = map(int, client.mget(checkout.STOCK, checkout.SOLD))
            [(ordered,)] = database.execute("SELECT coalesce(sum(quantity), 0) FROM example_orders")
        assert (stock, sold, ordered) == (INITIAL_STOCK - expected, expected, expected)
        assert self.count_pending() == 0


@pytest.fixture
def shop():
    socket_directory = os.environ.get("POSTGRES_SOCKET_DIRECTORY")
    if not socket_directory:
        (pytest.fail if "CI" in os.environ else pytest.skip)("PostgreSQL's initdb is not in PATH")
    shop = Shop(socket_directory)
    with shop.open_connections() as (client, database):
        # This cancels any reservation that a failed test has left.
        client.flushall()
        checkout.open_shop(client, database, INITIAL_STOCK)
    return shop


def read_result(process):
    output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0
    return output.strip()


def kill_process(process):
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL


def test_the_checkout_runs_as_a_program(shop):
    shop.run_command("open", str(INITIAL_STOCK))
    assert shop.run_command("buy", "60") == Result.ORDERED
    assert shop.run_command("buy", "60") == Result.SOLD_OUT
    shop.assert_sold(60)


@for_each_step(STEPS)
def test_stock_and_orders_agree_after_the_checkout_and_the_leader_are_killed(shop, step):
    with shop.suspend_checkout(step) as (process, _):
        kill_process(process)
        kill_and_restart_leader()
    assert shop.count_pending() == (step not in (STEPS[0], STEPS[-1]))
    shop.recover_orders()
    shop.assert_sold(QUANTITY if STEPS.index(step) >= COMMITTED_INDEX else 0)


@for_each_step(STEPS[:2] + STEPS[-2:])
def test_a_checkout_that_resends_after_a_failover_sells_once(shop, step):
    with shop.suspend_checkout(step) as (process, breakpoint):
        kill_and_restart_leader()
        breakpoint.drop_connection()
        assert read_result(process) == Result.ORDERED
    shop.assert_sold(QUANTITY)


@for_each_step(STEPS[RESERVED_INDEX:DECISION_INSERTED_INDEX])
def test_a_slow_checkout_places_no_order_once_the_worker_has_cancelled(shop, step):
    with shop.suspend_checkout(step) as (process, breakpoint):
        shop.recover_orders()
        shop.assert_sold(0)
        breakpoint.deliver_message()
        assert read_result(process) == Result.CANCELLED
    shop.assert_sold(0)


@for_each_step(STEPS[DECISION_INSERTED_INDEX:COMMITTED_INDEX])
@pytest.mark.parametrize("is_killed", [False, True], ids=["resumed", "killed"])
def test_the_worker_waits_for_an_uncommitted_decision(shop, step, is_killed):
    with ThreadPoolExecutor(1) as threads, shop.suspend_checkout(step) as (process, breakpoint):
        worker = threads.submit(shop.recover_orders)
        wait_until("the worker waits for the decision row", shop.is_worker_blocked)
        if is_killed:
            kill_process(process)
            breakpoint.drop_connection()
        else:
            breakpoint.deliver_message()
            assert read_result(process) == Result.ORDERED
        worker.result()
    shop.assert_sold(0 if is_killed else QUANTITY)


@for_each_step(STEPS[COMMITTED_INDEX:-1])
def test_the_worker_confirms_for_a_slow_checkout_that_has_committed(shop, step):
    with shop.suspend_checkout(step) as (process, breakpoint):
        shop.recover_orders()
        shop.assert_sold(QUANTITY)
        breakpoint.deliver_message()
        assert read_result(process) == Result.ORDERED
    shop.assert_sold(QUANTITY)


def test_the_worker_skips_a_recent_reservation(shop):
    with shop.suspend_checkout(STEPS[RESERVED_INDEX]) as (process, breakpoint):
        shop.recover_orders(min_age_ms=3_600_000)
        breakpoint.deliver_message()
        assert read_result(process) == Result.ORDERED
    shop.assert_sold(QUANTITY)


def test_concurrent_checkouts_and_workers_sell_exactly_the_stock(shop):
    def buy_until_sold_out():
        with shop.open_connections() as connections:
            results = iter(lambda: checkout.place_order(*connections, 1), Result.SOLD_OUT)
            return list(results).count(Result.ORDERED)

    def recover_until_done(buyers):
        with shop.open_connections() as connections:
            while not all(buyer.done() for buyer in buyers):
                checkout.recover_orders(*connections, min_age_ms=0)

    with ThreadPoolExecutor(10) as threads:
        buyers = [threads.submit(buy_until_sold_out) for _ in range(8)]
        list(threads.map(recover_until_done, [buyers] * 2))
    # A cancellation may have returned items after the last buyer found none.
    order_count = sum(buyer.result() for buyer in buyers) + buy_until_sold_out()
    assert order_count == INITIAL_STOCK
    shop.assert_sold(INITIAL_STOCK)

"""A checkout whose stock is in latchdb and whose orders are in PostgreSQL.

Any process may be killed at any time: after recovery, the items sold are the items ordered.

Usage: python examples/checkout.py LATCHDB_URL POSTGRES_URL COMMAND

    open STOCK      creates the tables, and sets the stock
    buy QUANTITY    places an order
    recover         runs the recovery worker
"""

import sys
import time
from contextlib import suppress
from enum import StrEnum
from uuid import uuid4

import psycopg
from psycopg import Connection
from redis import Redis, RedisError, ResponseError
from redis.backoff import ExponentialWithJitterBackoff
from redis.exceptions import TryAgainError
from redis.retry import Retry

STOCK = "example:shop:stock"
SOLD = "example:shop:sold"
ID_PREFIX = "example:shop:order:"

SCHEMA = """
    DROP TABLE IF EXISTS example_orders, example_decisions;
    CREATE TABLE example_orders (id text PRIMARY KEY, quantity integer NOT NULL);
    CREATE TABLE example_decisions (id text PRIMARY KEY, decision text NOT NULL);
"""


class Result(StrEnum):
    ORDERED = "ordered"
    SOLD_OUT = "sold out"
    CANCELLED = "cancelled"


def open_shop(client: Redis, database: Connection, stock: int) -> None:
    client.mset({STOCK: stock, SOLD: 0})
    database.execute(SCHEMA)


def place_order(client: Redis, database: Connection, quantity: int) -> Result:
    """After an exception, the recovery worker settles any reservation that was made."""
    order_id = f"{ID_PREFIX}{uuid4()}"
    try:
        client.execute_command(
            "TX.RESERVE", order_id, "DEBIT", STOCK, quantity, "CREDIT", SOLD, quantity
        )
    except ResponseError as error:
        if str(error).startswith("INSUFFICIENT"):
            return Result.SOLD_OUT
        raise

    with database.transaction():
        decision = record_decision(database, order_id, "commit")
        if decision == "commit":
            database.execute("INSERT INTO example_orders VALUES (%s, %s)", (order_id, quantity))

    # The decision is durable, so the result stands even if this step is left to the worker.
    with suppress(RedisError):
        settle_reservation(client, order_id, decision)
    return Result.ORDERED if decision == "commit" else Result.CANCELLED


def recover_orders(client: Redis, database: Connection, min_age_ms: int) -> None:
    """Settles the reservations that have been pending for at least `min_age_ms`."""
    cursor = "0"
    while True:
        cursor, order_ids = client.execute_command(
            "TX.PENDING", cursor, "MATCH", f"{ID_PREFIX}*", "MINAGE", min_age_ms
        )
        for order_id in order_ids:
            with database.transaction():
                decision = record_decision(database, order_id, "cancel")
            settle_reservation(client, order_id, decision)
        if cursor == "0":
            return


def record_decision(database: Connection, order_id: str, proposal: str) -> str:
    """Returns the first decision for `order_id`, which is `proposal` unless there is a row already.

    If another transaction has inserted the row, this waits until it commits or rolls back.
    """
    [(decision,)] = database.execute(
        """INSERT INTO example_decisions VALUES (%s, %s)
           ON CONFLICT (id) DO UPDATE SET decision = example_decisions.decision
           RETURNING decision""",
        (order_id, proposal),
    )
    return str(decision)


def settle_reservation(client: Redis, order_id: str, decision: str) -> None:
    client.execute_command("TX.CONFIRM" if decision == "commit" else "TX.CANCEL", order_id)


def connect_latchdb(url: str) -> Redis:
    """The client resends after a failover, which is safe for every reservation command."""
    retry = Retry(ExponentialWithJitterBackoff(base=0.05, cap=1), retries=20)
    retry.update_supported_errors([TryAgainError])
    return Redis.from_url(url, decode_responses=True, retry=retry)


def connect_postgres(url: str) -> Connection:
    # Without this timeout, a checkout that hangs in its transaction would block the worker.
    options = "-c idle_in_transaction_session_timeout=60s"
    return psycopg.connect(url, autocommit=True, options=options)


def main(latchdb_url: str, postgres_url: str, *command: str) -> None:
    with connect_latchdb(latchdb_url) as client, connect_postgres(postgres_url) as database:
        match command:
            case ["open", stock]:
                open_shop(client, database, int(stock))
            case ["buy", quantity]:
                print(place_order(client, database, int(quantity)))
            case ["recover"]:
                while True:
                    recover_orders(client, database, min_age_ms=10_000)
                    time.sleep(1)
            case _:
                sys.exit(__doc__)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""A flash sale: nothing is oversold and nobody buys twice, with no lock and no retries.

Usage: python examples/flash_sale.py [redis://HOST:PORT]
"""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum

from redis import Redis
from redis.exceptions import ExecAbortError

STOCK = "example:sale:stock"
BUYERS = "example:sale:buyers"


class Result(StrEnum):
    SOLD = "sold"
    ALREADY_BOUGHT = "already bought"
    SOLD_OUT = "sold out"


def open_sale(client: Redis, stock: int) -> None:
    client.delete(BUYERS)
    client.set(STOCK, stock)


def buy_item(client: Redis, buyer: str) -> Result:
    add_buyer = ["TX.ASSERT", "EQ", 1, "SADD", BUYERS, buyer]
    # If the stock would go below zero, the SADD above is undone too.
    take_item = ["TX.ASSERT", "GE", 0, "DECR", STOCK]
    try:
        client.execute_command("TX.EXEC", len(add_buyer), *add_buyer, len(take_item), *take_item)
    except ExecAbortError as error:
        if "command 1 (tx.assert) failed: ASSERT" in str(error):
            return Result.ALREADY_BOUGHT
        if "command 2 (tx.assert) failed: ASSERT" in str(error):
            return Result.SOLD_OUT
        raise
    return Result.SOLD


def main(url: str = "redis://127.0.0.1:6379") -> None:
    client = Redis.from_url(url, decode_responses=True)
    open_sale(client, stock=100)
    # 300 buyers, each of whom clicks twice.
    clicks = [f"buyer-{click // 2}" for click in range(600)]
    with ThreadPoolExecutor(50) as threads:
        results = Counter(threads.map(lambda buyer: buy_item(client, buyer), clicks))
    for result in Result:
        print(f"{result}: {results[result]}")
    print(f"left in stock: {client.get(STOCK)!s}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Transfers between accounts: no overdraft, no money created or lost, and none paid twice.

Usage: python examples/transfer.py [redis://HOST:PORT]
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from redis import Redis
from redis.backoff import ExponentialWithJitterBackoff
from redis.exceptions import ExecAbortError, ResponseError, TryAgainError
from redis.retry import Retry

BALANCES = "example:bank:balances"


def open_accounts(client: Redis, accounts: list[str], cents: int) -> None:
    client.delete(BALANCES)
    client.hset(BALANCES, mapping={account: cents for account in accounts})


def transfer_money(client: Redis, payer: str, payee: str, cents: int) -> bool:
    """Returns False, with nothing changed, if the balance is too low or `payee` is unknown."""
    if cents <= 0:
        raise ValueError(f"cents is {cents}, expected a positive integer")
    commands: list[list[str | int]] = [
        ["TX.ASSERT", "GE", 0, "HINCRBY", BALANCES, payer, -cents],
        # If either of these fails, the debit above is undone.
        ["TX.ASSERT", "EQ", 1, "HEXISTS", BALANCES, payee],
        ["HINCRBY", BALANCES, payee, cents],
    ]
    arguments = [argument for command in commands for argument in (len(command), *command)]
    # However often the client resends the request, its id lets it commit only once.
    transfer_id = f"example:bank:transfer:{uuid4()}"
    try:
        client.execute_command("TX.EXEC", "ID", transfer_id, *arguments)
    except ExecAbortError as error:
        # A rollback leaves no record, so an earlier copy that is still in flight could commit.
        if not cancel_transfer(client, transfer_id):
            return True
        if "failed: ASSERT" in str(error):
            return False
        raise
    return True


def cancel_transfer(client: Redis, transfer_id: str) -> bool:
    """Returns False if the transfer has committed. Otherwise it never will."""
    try:
        client.execute_command("TX.CANCEL", transfer_id)
    except ResponseError as error:
        if str(error).startswith("TXCOMMITTED"):
            return False
        raise
    return True


def get_balances(client: Redis) -> dict[str, int]:
    return {str(account): int(cents) for account, cents in client.hgetall(BALANCES).items()}


def connect_latchdb(url: str) -> Redis:
    """The client resends a request whose reply is lost, as in a failover."""
    retry = Retry(ExponentialWithJitterBackoff(base=0.05, cap=1), retries=20)
    retry.update_supported_errors([TryAgainError])
    return Redis.from_url(url, decode_responses=True, retry=retry)


def main(url: str = "redis://127.0.0.1:6379") -> None:
    client = connect_latchdb(url)
    accounts = ["ann", "bob", "cho", "dev"]
    open_accounts(client, accounts, cents=1000)

    def pay_random_account(cents: int) -> bool:
        payer, payee = random.sample(accounts, 2)
        return transfer_money(client, payer, payee, cents)

    with ThreadPoolExecutor(20) as threads:
        paid = list(threads.map(pay_random_account, range(1, 501)))
    print(f"paid: {paid.count(True)}")
    print(f"rejected: {paid.count(False)}")
    print(f"total: {sum(get_balances(client).values())}")


if __name__ == "__main__":
    main(*sys.argv[1:])

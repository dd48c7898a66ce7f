"""The programs in examples/."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxy import Breakpoint, Proxy
from redis.exceptions import ExecAbortError

import flash_sale
import transfer
from flash_sale import Result


def run_example(example, url):
    output = subprocess.check_output([sys.executable, example.__file__, url], text=True)
    return {name: int(n) for name, n in (line.split(": ") for line in output.splitlines())}


def test_the_flash_sale_sells_its_stock_to_as_many_different_buyers(client):
    flash_sale.open_sale(client, stock=40)
    clicks = [f"buyer-{click // 3}" for click in range(300)]
    with ThreadPoolExecutor(30) as threads:
        results = list(threads.map(lambda buyer: flash_sale.buy_item(client, buyer), clicks))

    def filter_buyers(result):
        return [buyer for buyer, actual in zip(clicks, results, strict=True) if actual == result]

    winners = filter_buyers(Result.SOLD)
    assert len(winners) == len(set(winners)) == 40
    assert client.smembers(flash_sale.BUYERS) == set(winners)
    assert client.get(flash_sale.STOCK) == "0"
    assert sorted(filter_buyers(Result.ALREADY_BOUGHT)) == sorted(winners * 2)


def test_a_broken_stock_key_is_an_error_and_not_a_sell_out(client):
    client.set(flash_sale.STOCK, "plenty")
    with pytest.raises(ExecAbortError, match="not an integer"):
        flash_sale.buy_item(client, "ann")
    assert not client.exists(flash_sale.BUYERS)


def test_the_flash_sale_runs_as_a_program(url):
    expected = {"sold": 100, "already bought": 100, "sold out": 400, "left in stock": 0}
    assert run_example(flash_sale, url) == expected


def test_every_reader_sees_the_same_total_and_only_paid_transfers_count(client):
    accounts = ["ann", "bob", "cho"]
    transfer.open_accounts(client, accounts, cents=100)
    seeded = random.Random(1)
    orders = [(*seeded.sample([*accounts, "nobody"], 2), seeded.randint(1, 90)) for _ in range(400)]

    def pay_and_audit(order):
        paid = transfer.transfer_money(client, *order)
        seen = transfer.get_balances(client).values()
        assert sum(seen) == 300
        assert min(seen) >= 0
        return paid

    with ThreadPoolExecutor(20) as threads:
        results = list(threads.map(pay_and_audit, orders))
    assert set(results) == {True, False}

    expected = dict.fromkeys(accounts, 100)
    for (payer, payee, cents), paid in zip(orders, results, strict=True):
        if paid:
            expected[payer] -= cents
            expected[payee] += cents
    assert transfer.get_balances(client) == expected


def test_a_credit_that_overflows_undoes_the_debit(client):
    before = {"ann": 100, "bob": 2**63 - 1}
    client.hset(transfer.BALANCES, mapping=before)
    with pytest.raises(ExecAbortError, match=r"command 3 \(hincrby\) failed: .*overflow"):
        transfer.transfer_money(client, "ann", "bob", 10)
    assert transfer.get_balances(client) == before


def test_a_transfer_that_is_resent_after_a_lost_reply_is_paid_once(client):
    transfer.open_accounts(client, ["ann", "bob"], cents=100)
    breakpoint = Breakpoint("TX.EXEC", "reply")
    breakpoint.drop_connection()
    with Proxy(("127.0.0.1", int(os.environ["LATCHDB_PORT"])), breakpoint) as proxy:
        with transfer.connect_latchdb(f"redis://127.0.0.1:{proxy.port}") as resending_client:
            assert transfer.transfer_money(resending_client, "ann", "bob", 10)
        breakpoint.wait_until_reached()
    assert transfer.get_balances(client) == {"ann": 90, "bob": 110}


def test_the_transfers_run_as_a_program(url):
    output = run_example(transfer, url)
    assert output["total"] == 4000
    assert output["paid"] > 0
    assert output["paid"] + output["rejected"] == 500

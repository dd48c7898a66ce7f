// ioredis, and the redlock and BullMQ libraries on top of it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Queue, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";
import Redlock from "redlock";

const CONTENDERS = 4;
const ROUNDS = 15;

assert(process.env.LATCHDB_PORT, "LATCHDB_PORT is not set: use tests/compatibility/run");
const connection = { host: "127.0.0.1", port: Number(process.env.LATCHDB_PORT) };

function connect(t) {
  const client = new Redis(connection);
  t.after(() => client.disconnect());
  return client;
}

/** Pauses after reading the counter, so that updates are lost without mutual exclusion. */
async function readNextTotal(client, counter) {
  const total = Number(await client.get(counter));
  await sleep(1);
  return total + 1;
}

/** Has each contender call `increment` on a connection of its own, and checks the total. */
async function contend(t, increment) {
  const counter = t.name;
  const clients = Array.from({ length: CONTENDERS }, () => connect(t));
  await Promise.all(
    clients.map(async (client) => {
      for (let round = 0; round < ROUNDS; round++) await increment(client, counter);
    }),
  );
  assert.equal(Number(await clients[0].get(counter)), CONTENDERS * ROUNDS);
}

test("an ioredis transaction continues after an error", async (t) => {
  const multi = connect(t).multi().set("plain", "text").incr("plain").get("plain");
  const [set, [error], get] = await multi.exec();
  assert.deepEqual(set, [null, "OK"]);
  assert.match(error.message, /not an integer/);
  assert.deepEqual(get, [null, "text"]);
});

test("an ioredis transaction with TX.ATOMIC rolls back at an error", async (t) => {
  const client = connect(t);
  const multi = client.multi().call("TX.ATOMIC").set("atomic", "text").incr("atomic");
  await assert.rejects(multi.exec(), /EXECABORT Transaction rolled back: command 3 \(incr\)/);
  assert.equal(await client.exists("atomic"), 0);
});

test("an ioredis WATCH loop loses no update", (t) =>
  contend(t, async (client, counter) => {
    for (let replies = null; replies === null; ) {
      await client.watch(counter);
      const total = await readNextTotal(client, counter);
      replies = await client.multi().set(counter, total).exec();
    }
  }));

test("redlock admits one contender at a time", (t) =>
  contend(t, async (client, counter) => {
    const redlock = new Redlock([client], { retryCount: -1, retryDelay: 5, retryJitter: 4 });
    const lock = await redlock.lock("redlock", 10_000);
    const total = await readNextTotal(client, counter);
    await lock.extend(10_000);
    await client.set(counter, total);
    await lock.unlock();
  }));

test("redlock reports an extension past a lock-keys cap as a lost lock", async (t) => {
  const client = connect(t);
  await client.config("SET", "lock-keys", "capped:*", "lock-max-renewals", 1);
  try {
    const redlock = new Redlock([client], { retryCount: 0 });
    const clientErrors = [];
    redlock.on("clientError", (error) => clientErrors.push(error));
    const lock = await redlock.lock("capped:job", 60_000);
    await lock.extend(120_000);

    await assert.rejects(lock.extend(180_000), Redlock.LockError);
    assert.deepEqual(clientErrors, []);
  } finally {
    await client.config("SET", "lock-keys", "", "lock-max-renewals", 0);
  }
});

test("a BullMQ worker runs a delayed job and reports its result", async (t) => {
  const queue = new Queue("sums", { connection });
  const events = new QueueEvents("sums", { connection, lastEventId: "0" });
  const worker = new Worker("sums", async ({ data }) => data.a + data.b, { connection });
  const parts = [worker, events, queue];
  t.after(() => Promise.all(parts.map((part) => part.close())));
  await Promise.all(parts.map((part) => part.waitUntilReady()));

  const job = await queue.add("add", { a: 2, b: 3 }, { delay: 100 });
  assert.equal(await job.waitUntilFinished(events, 20_000), 5);
  assert.equal(await job.getState(), "completed");
});

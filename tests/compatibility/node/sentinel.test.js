// ioredis in Sentinel mode, with its default settings.

import assert from "node:assert/strict";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Redis } from "ioredis";

const sentinels = process.env.LATCHDB_SENTINELS.split(",").map((address) => {
  const [host, port] = address.split(":");
  return { host, port: Number(port) };
});

async function killAndRestartLeader() {
  assert.equal(await text(connect(Number(process.env.LATCHDB_FAILOVER_PORT), "127.0.0.1")), "done");
}

test("ioredis follows the leader", async (t) => {
  const client = new Redis({ sentinels, name: "mymaster" });
  t.after(() => client.disconnect());
  client.on("error", (error) => t.diagnostic(error.message));
  await client.set("ioredis", "kept");
  const firstPort = client.stream.remotePort;
  await killAndRestartLeader();
  assert.equal(await client.get("ioredis"), "kept");
  assert.equal((await client.role())[0], "master");
  assert.notEqual(client.stream.remotePort, firstPort);
});

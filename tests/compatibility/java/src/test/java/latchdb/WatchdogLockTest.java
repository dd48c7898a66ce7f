package latchdb;

import static latchdb.Contenders.TOTAL;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.exceptions.JedisDataException;

/** examples/java/WatchdogLock.java */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class WatchdogLockTest {
  @AutoClose
  private final RedisClient client = RedisClient.create(Contenders.HOST, Contenders.PORT);

  @Test
  void contendersLoseNoUpdate() throws Exception {
    Contenders.contend(
        (contender, data) -> {
          try (var lock = new WatchdogLock(client, TOTAL, 30_000, 60_000)) {
            String total = String.valueOf(Contenders.readNextTotal(data, 1));
            lock.commit(writes -> writes.set(TOTAL, total));
          }
        });
  }

  @Test
  void aStuckJobIsRenewedUntilItsCapThenWarnedThenFenced() throws InterruptedException {
    try (var stuck = new WatchdogLock(client, "stuck", 2000, 4000)) {
      Thread.sleep(2200);
      assertFalse(stuck.isLost());
      while (!stuck.isLost()) {
        Thread.sleep(10);
      }
      stuck.commit(writes -> writes.set("writer", "warned in time"));
      try (var successor = new WatchdogLock(client, "stuck", 30_000, 60_000)) {
        assertTrue(successor.token() > stuck.token());
        var error =
            assertThrows(
                JedisDataException.class,
                () -> stuck.commit(writes -> writes.set("writer", "too late")));
        assertTrue(error.getMessage().contains("LOCKLOST"), error.getMessage());
      }
    }
    assertEquals("warned in time", client.get("writer"));
  }
}

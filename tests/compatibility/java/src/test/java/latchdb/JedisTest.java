package latchdb;

import static latchdb.Contenders.TOTAL;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.charset.StandardCharsets;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Transaction;
import redis.clients.jedis.exceptions.JedisDataException;

@Timeout(60)
class JedisTest {
  @Test
  void aTransactionContinuesAfterAnError() {
    try (Jedis jedis = Contenders.connect()) {
      Transaction transaction = jedis.multi();
      transaction.set("plain", "text");
      transaction.incr("plain");
      transaction.get("plain");
      List<Object> replies = transaction.exec();
      assertInstanceOf(JedisDataException.class, replies.get(1));
      assertEquals("text", replies.get(2));
    }
  }

  @Test
  void anAtomicTransactionRollsBackAtAnError() {
    try (Jedis jedis = Contenders.connect()) {
      Transaction transaction = jedis.multi();
      transaction.sendCommand(() -> "TX.ATOMIC".getBytes(StandardCharsets.UTF_8), new String[0]);
      transaction.set("atomic", "text");
      transaction.incr("atomic");
      String error = assertThrows(JedisDataException.class, transaction::exec).getMessage();
      assertTrue(error.startsWith("EXECABORT Transaction rolled back: command 3 (incr)"), error);
      assertFalse(jedis.exists("atomic"));
    }
  }

  @Test
  void aWatchLoopLosesNoUpdate() throws Exception {
    Contenders.contend(
        (contender, jedis) -> {
          Transaction transaction;
          do {
            jedis.watch(TOTAL);
            int total = Contenders.readNextTotal(jedis, 1);
            transaction = jedis.multi();
            transaction.set(TOTAL, String.valueOf(total));
          } while (transaction.exec() == null);
        });
  }
}

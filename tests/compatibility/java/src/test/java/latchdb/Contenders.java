package latchdb;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.Objects;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.Executors;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.Jedis;

/** Threads that increment one counter concurrently, and lose updates without mutual exclusion. */
final class Contenders {
  static final String HOST = "127.0.0.1";
  static final int PORT =
      Integer.parseInt(
          Objects.requireNonNull(
              System.getenv("LATCHDB_PORT"), "LATCHDB_PORT is not set: use tests/compatibility/run"));
  static final int COUNT = 4;
  static final int ROUNDS = 10;
  static final String TOTAL = "total";

  /** Adds one to the total. {@code data} is that contender's own connection. */
  interface Round {
    void run(int contender, Jedis data) throws Exception;
  }

  private Contenders() {}

  static Jedis connect() {
    var config = DefaultJedisClientConfig.builder().resp3().timeoutMillis(10_000).build();
    return new Jedis(HOST, PORT, config);
  }

  static int readNextTotal(Jedis data, long pauseMs) throws InterruptedException {
    int total = Integer.parseInt(data.get(TOTAL));
    Thread.sleep(pauseMs);
    return total + 1;
  }

  static void increment(Jedis data, long pauseMs) throws InterruptedException {
    data.set(TOTAL, String.valueOf(readNextTotal(data, pauseMs)));
  }

  static void increment(Jedis data) throws InterruptedException {
    increment(data, 1);
  }

  static void contend(Round round) throws Exception {
    contend(ROUNDS, round);
  }

  /** Runs the rounds on all contenders concurrently, and checks the total. */
  static void contend(int rounds, Round round) throws Exception {
    var threads = Executors.newFixedThreadPool(COUNT);
    try (Jedis verifier = connect()) {
      verifier.set(TOTAL, "0");
      var finished = new ExecutorCompletionService<Void>(threads);
      for (int i = 0; i < COUNT; i++) {
        int contender = i;
        finished.submit(
            () -> {
              try (Jedis data = connect()) {
                for (int completed = 0; completed < rounds; completed++) {
                  round.run(contender, data);
                }
              }
              return null;
            });
      }
      for (int i = 0; i < COUNT; i++) {
        finished.take().get();
      }
      assertEquals(COUNT * rounds, Integer.parseInt(verifier.get(TOTAL)));
    } finally {
      threads.shutdownNow();
    }
  }
}

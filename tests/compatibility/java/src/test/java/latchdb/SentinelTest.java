package latchdb;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTimeoutPreemptively;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.redisson.config.Config;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisSentinelClient;
import redis.clients.jedis.exceptions.JedisException;

/** Redisson and Jedis in Sentinel mode, with their default settings, while the leader is killed. */
class SentinelTest {
  private static final String NAME = "mymaster";
  private static final List<String> SENTINELS =
      List.of(System.getenv("LATCHDB_SENTINELS").split(","));
  private static final int CONTENDERS = 2;
  private static final int FAILOVERS =
      2 * Integer.parseInt(System.getenv().getOrDefault("TEST_SCALE", "1"));

  private final AtomicInteger holderCount = new AtomicInteger();
  private final AtomicInteger overlaps = new AtomicInteger();
  private final AtomicIntegerArray acquisitionCounts = new AtomicIntegerArray(CONTENDERS);
  private final AtomicBoolean isFinished = new AtomicBoolean();

  @Test
  void aRedissonLockHasOneHolderWhileLeadersAreKilled() {
    var clients = Stream.generate(SentinelTest::connect).limit(CONTENDERS + 1).toList();
    try {
      assertTimeoutPreemptively(
          Duration.ofMinutes(FAILOVERS), () -> contendThroughFailovers(clients));
    } finally {
      isFinished.set(true);
      clients.forEach(RedissonClient::shutdown);
    }
    assertEquals(0, overlaps.get());
  }

  @Test
  @Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
  void jedisFollowsTheLeader() throws Exception {
    var sentinels = SENTINELS.stream().map(HostAndPort::from).collect(Collectors.toSet());
    try (var client = RedisSentinelClient.builder().masterName(NAME).sentinels(sentinels).build()) {
      client.set("jedis", "kept");
      HostAndPort first = client.getCurrentMaster();
      killAndRestartLeader();
      assertEquals("kept", retryDuringFailover(() -> client.get("jedis")));
      assertNotEquals(first, client.getCurrentMaster());
    }
  }

  private void contendThroughFailovers(List<RedissonClient> clients) throws Exception {
    var threads = Executors.newFixedThreadPool(CONTENDERS);
    List<Future<Void>> running = new ArrayList<>();
    for (int i = 0; i < CONTENDERS; i++) {
      int number = i;
      running.add(threads.submit(() -> contend(number, clients.get(number).getLock("job"))));
    }
    threads.shutdown();
    RLock failoverLock = clients.get(CONTENDERS).getLock("job");
    for (int failover = 0; failover < FAILOVERS; failover++) {
      if (failover % 2 == 0) {
        // The leader is killed just after the grant, which the next leader must have.
        while (!retryDuringFailover(() -> failoverLock.tryLock(500, MILLISECONDS))) {
          Thread.onSpinWait();
        }
        enterCriticalSection();
        killAndRestartLeader();
        assertTrue(retryDuringFailover(failoverLock::isHeldByCurrentThread));
        Thread.sleep(1000);
        holderCount.decrementAndGet();
        release(failoverLock);
      } else {
        killAndRestartLeader();
      }
      for (int number = 0; number < CONTENDERS; number++) {
        for (int before = acquisitionCounts.get(number); acquisitionCounts.get(number) == before; Thread.sleep(10)) {
          assertFalse(running.get(number).isDone());
        }
      }
    }
    isFinished.set(true);
    for (Future<Void> contender : running) {
      contender.get();
    }
  }

  private Void contend(int number, RLock lock) throws Exception {
    while (!isFinished.get()) {
      if (retryDuringFailover(() -> lock.tryLock(500, MILLISECONDS))) {
        enterCriticalSection();
        Thread.sleep(2);
        holderCount.decrementAndGet();
        acquisitionCounts.incrementAndGet(number);
        release(lock);
      }
      Thread.sleep(5);
    }
    return null;
  }

  private void enterCriticalSection() {
    if (holderCount.incrementAndGet() > 1) {
      overlaps.incrementAndGet();
    }
  }

  /** An attempt whose reply was lost may also have acquired the lock, so the hold count can exceed 1. */
  private static void release(RLock lock) throws Exception {
    retryDuringFailover(
        () -> {
          while (lock.isHeldByCurrentThread()) {
            try {
              lock.unlock();
            } catch (IllegalMonitorStateException alreadyReleased) {
              break;
            }
          }
          return null;
        });
  }

  private static <T> T retryDuringFailover(Callable<T> action) throws Exception {
    while (true) {
      try {
        return action.call();
      } catch (RedisException | JedisException duringFailover) {
        Thread.sleep(50);
      }
    }
  }

  private static RedissonClient connect() {
    Config config = new Config();
    var servers = config.useSentinelServers().setMasterName(NAME);
    SENTINELS.forEach(address -> servers.addSentinelAddress("redis://" + address));
    return Redisson.create(config);
  }

  private static void killAndRestartLeader() throws IOException {
    int port = Integer.parseInt(System.getenv("LATCHDB_FAILOVER_PORT"));
    try (Socket control = new Socket(Contenders.HOST, port)) {
      byte[] answer = control.getInputStream().readAllBytes();
      assertEquals("done", new String(answer, StandardCharsets.US_ASCII));
    }
  }
}

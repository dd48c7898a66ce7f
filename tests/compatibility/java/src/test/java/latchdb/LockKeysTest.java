package latchdb;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ConcurrentModificationException;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.integration.redis.util.RedisLockRegistry;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import redis.clients.jedis.Jedis;

/** Caps on the locks of unmodified Redisson and Spring, which would renew them indefinitely. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class LockKeysTest {
  private static final long MAX_HOLD_MS = 2 * RedissonTest.LEASE_MS;
  private static final int UNRELATED_LOCK_COUNT = 20;

  /** A type of Redisson lock, and the type that it excludes. */
  enum LockType {
    REENTRANT(RedissonClient::getLock, RedissonClient::getLock),
    FENCED(RedissonClient::getFencedLock, RedissonClient::getFencedLock),
    READ(LockType::getReadLock, LockType::getWriteLock),
    WRITE(LockType::getWriteLock, LockType::getReadLock);

    final BiFunction<RedissonClient, String, RLock> getLock;
    final BiFunction<RedissonClient, String, RLock> getConflictingLock;

    LockType(
        BiFunction<RedissonClient, String, RLock> getLock,
        BiFunction<RedissonClient, String, RLock> getConflictingLock) {
      this.getLock = getLock;
      this.getConflictingLock = getConflictingLock;
    }

    private static RLock getReadLock(RedissonClient client, String name) {
      return client.getReadWriteLock(name).readLock();
    }

    private static RLock getWriteLock(RedissonClient client, String name) {
      return client.getReadWriteLock(name).writeLock();
    }
  }

  @AutoClose private final Jedis admin = Contenders.connect();

  @AutoClose("shutdown")
  private final RedissonClient holder = RedissonTest.connect();

  @AutoClose("shutdown")
  private final RedissonClient contender = RedissonTest.connect();

  @BeforeEach
  void deleteAllKeys() {
    admin.flushAll();
  }

  @AfterEach
  void removeCap() {
    admin.configSet(Map.of("lock-keys", "", "lock-max-hold", "0"));
  }

  private void setCap(String pattern) {
    admin.configSet(Map.of("lock-keys", pattern, "lock-max-hold", String.valueOf(MAX_HOLD_MS)));
  }

  /** Lets every lock that is no longer being renewed expire. */
  private static void sleepForOneLease() throws InterruptedException {
    Thread.sleep(RedissonTest.LEASE_MS + 100);
  }

  /** Redisson renews all the locks of a client in one script. */
  @ParameterizedTest
  @EnumSource
  void cappedLockPassesToContenderAndUnrelatedLocksStayHeld(LockType type) throws Exception {
    // The pattern also matches the auxiliary keys, whose names contain that of the lock.
    setCap("*capped*");
    List<RLock> unrelatedLocks =
        IntStream.range(0, UNRELATED_LOCK_COUNT)
            .mapToObj(index -> type.getLock.apply(holder, "unrelated:" + index))
            .toList();
    RLock cappedLock = type.getLock.apply(holder, "capped");
    unrelatedLocks.subList(0, UNRELATED_LOCK_COUNT / 2).forEach(RLock::lock);
    long startNanos = System.nanoTime();
    cappedLock.lock();
    unrelatedLocks.subList(UNRELATED_LOCK_COUNT / 2, UNRELATED_LOCK_COUNT).forEach(RLock::lock);

    RLock conflictingLock = type.getConflictingLock.apply(contender, "capped");
    assertTrue(conflictingLock.tryLock(30, SECONDS));
    long heldMs = Duration.ofNanos(System.nanoTime() - startNanos).toMillis();
    assertTrue(heldMs > RedissonTest.LEASE_MS, "not renewed: held for " + heldMs + " ms");
    assertFalse(cappedLock.isHeldByCurrentThread());
    conflictingLock.unlock();

    sleepForOneLease();
    var lostLocks = unrelatedLocks.stream().filter(lock -> !lock.isHeldByCurrentThread());
    assertEquals(List.of(), lostLocks.map(RLock::getName).toList());
    unrelatedLocks.forEach(RLock::unlock);
  }

  @Test
  void fencingTokenKeepsIncreasingWhenPatternMatchesItsCounter() throws Exception {
    setCap("*lock*");
    assertEquals(1, holder.getFencedLock("lock:job").lockAndGetToken());
    assertEquals(-1, admin.pttl("redisson_lock_token:{lock:job}"));

    var nextLock = contender.getFencedLock("lock:job");
    assertEquals(2, nextLock.tryLockAndGetToken(30, SECONDS));
    nextLock.unlock();
    // By then, more than `lock-max-hold` has passed since the counter was created.
    sleepForOneLease();
    assertEquals(3, nextLock.lockAndGetToken());
    nextLock.unlock();
  }

  @Test
  void springRegistryLosesOnlyItsCappedLock() throws Exception {
    setCap("registry:capped");
    var server = new RedisStandaloneConfiguration(Contenders.HOST, Contenders.PORT);
    var connections = new JedisConnectionFactory(server);
    connections.afterPropertiesSet();
    var scheduler = new ThreadPoolTaskScheduler();
    scheduler.initialize();
    var holderRegistry = new RedisLockRegistry(connections, "registry", RedissonTest.LEASE_MS);
    holderRegistry.setRenewalTaskScheduler(scheduler);
    var contenderRegistry = new RedisLockRegistry(connections, "registry");
    try {
      var cappedLock = holderRegistry.obtain("capped");
      var unrelatedLock = holderRegistry.obtain("unrelated");
      cappedLock.lock();
      unrelatedLock.lock();

      var nextLock = contenderRegistry.obtain("capped");
      assertTrue(nextLock.tryLock(30, SECONDS));
      assertThrows(ConcurrentModificationException.class, cappedLock::unlock);
      nextLock.unlock();

      sleepForOneLease();
      assertNotNull(admin.get("registry:unrelated"));
      unrelatedLock.unlock();
    } finally {
      scheduler.shutdown();
      holderRegistry.destroy();
      contenderRegistry.destroy();
      connections.destroy();
    }
  }
}

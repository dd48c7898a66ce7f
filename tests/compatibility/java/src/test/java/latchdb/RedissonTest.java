package latchdb;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static latchdb.Contenders.TOTAL;
import static latchdb.Contenders.contend;
import static latchdb.Contenders.increment;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.Lock;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.redisson.Redisson;
import org.redisson.api.BatchOptions;
import org.redisson.api.BatchOptions.ExecutionMode;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;
import redis.clients.jedis.Jedis;

@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class RedissonTest {
  static final long LEASE_MS = 2000;

  /** One for each contender, so that they have only the server in common. */
  private static List<RedissonClient> clients;

  static RedissonClient connect() {
    Config config = new Config().setLockWatchdogTimeout(LEASE_MS).setNettyThreads(2);
    config
        .useSingleServer()
        .setAddress("redis://" + Contenders.HOST + ":" + Contenders.PORT)
        .setConnectionMinimumIdleSize(2);
    return Redisson.create(config);
  }

  @BeforeAll
  static void connectAll() {
    clients = Stream.generate(RedissonTest::connect).limit(Contenders.COUNT).toList();
  }

  @AfterAll
  static void disconnectAll() {
    clients.forEach(RedissonClient::shutdown);
  }

  private static void incrementUnder(Lock lock, Jedis data) throws InterruptedException {
    lock.lock();
    increment(data);
    lock.unlock();
  }

  @Test
  void aLockAdmitsOneContenderAtATimeAndIsReentrant() throws Exception {
    contend(
        (contender, data) -> {
          var lock = clients.get(contender).getLock("reentrant");
          lock.lock();
          incrementUnder(lock, data);
          assertEquals(1, lock.getHoldCount());
          lock.unlock();
        });
  }

  @Test
  void theWatchdogKeepsALockPastItsLease() throws Exception {
    var isFirst = new AtomicBoolean(true);
    contend(
        (contender, data) -> {
          var lock = clients.get(contender).getLock("watchdog");
          lock.lock();
          assertTrue(lock.remainTimeToLive() <= LEASE_MS);
          increment(data, isFirst.getAndSet(false) ? 2 * LEASE_MS : 1);
          lock.unlock();
        });
  }

  @Test
  void aKilledHoldersLockIsFreed() throws Exception {
    Process holder = Holder.start("orphaned");
    try {
      assertFalse(clients.get(0).getLock("orphaned").tryLock(LEASE_MS + 200, MILLISECONDS));
    } finally {
      holder.destroyForcibly().waitFor();
    }
    contend((contender, data) -> incrementUnder(clients.get(contender).getLock("orphaned"), data));
  }

  @Test
  void aFairLockAdmitsOneContenderAtATime() throws Exception {
    contend((contender, data) -> incrementUnder(clients.get(contender).getFairLock("fair"), data));
  }

  @Test
  void aFairLockServesWaitersInOrderOfArrival() throws Exception {
    var served = new CopyOnWriteArrayList<Integer>();
    String queue = "redisson_lock_queue:{ordered}";
    var firstHolds = new Semaphore(0);
    contend(
        1,
        (contender, data) -> {
          // The first takes the lock, and keeps it until the others have queued one by one.
          if (contender > 0) {
            firstHolds.acquire();
            awaitLength(data, queue, contender - 1);
          }
          var lock = clients.get(contender).getFairLock("ordered");
          lock.lock();
          if (contender == 0) {
            firstHolds.release(Contenders.COUNT);
            awaitLength(data, queue, Contenders.COUNT - 1);
          }
          served.add(contender);
          increment(data);
          lock.unlock();
        });
    assertEquals(List.of(0, 1, 2, 3), served);
  }

  private static void awaitLength(Jedis data, String list, int length) throws InterruptedException {
    while (data.llen(list) < length) {
      Thread.sleep(5);
    }
  }

  @Test
  void readersShareALockAndWritersHaveItAlone() throws Exception {
    var readLocks = clients.stream().map(c -> c.getReadWriteLock("rw").readLock()).toList();
    readLocks.forEach(lock -> assertTrue(lock.tryLock()));
    readLocks.forEach(Lock::unlock);
    contend(
        (contender, data) -> {
          var lock = clients.get(contender).getReadWriteLock("rw");
          incrementUnder(lock.writeLock(), data);
          lock.readLock().lock();
          String seen = data.get(TOTAL);
          Thread.sleep(2);
          assertEquals(seen, data.get(TOTAL));
          lock.readLock().unlock();
        });
  }

  @Test
  void aFencedLockGivesEachHolderAHigherToken() throws Exception {
    var highest = new AtomicLong();
    contend(
        (contender, data) -> {
          var lock = clients.get(contender).getFencedLock("fenced");
          long token = lock.lockAndGetToken();
          assertTrue(token > highest.getAndSet(token));
          increment(data);
          lock.unlock();
        });
  }

  /** Any two of the contenders' sets overlap, though no one lock is in them all. */
  @Test
  void aMultiLockExcludesWhoeverSharesAnyOfItsLocks() throws Exception {
    String[][] names = {{"a", "b"}, {"b", "c"}, {"a", "c"}, {"a", "b"}};
    contend(
        (contender, data) -> {
          var client = clients.get(contender);
          var first = client.getLock(names[contender][0]);
          var second = client.getLock(names[contender][1]);
          incrementUnder(client.getMultiLock(first, second), data);
        });
  }

  @Test
  void aSemaphoreAdmitsNoMoreThanItsPermits() throws Exception {
    assertTrue(clients.get(0).getSemaphore("semaphore").trySetPermits(3));
    contend(
        (contender, data) -> {
          // Two of three permits leave too few for anyone else.
          var semaphore = clients.get(contender).getSemaphore("semaphore");
          semaphore.acquire(2);
          assertEquals(1, semaphore.availablePermits());
          increment(data);
          semaphore.release(2);
        });
    assertEquals(3, clients.get(0).getSemaphore("semaphore").availablePermits());
  }

  @ParameterizedTest
  @EnumSource(names = {"IN_MEMORY_ATOMIC", "REDIS_WRITE_ATOMIC"})
  void anAtomicBatchIsIsolated(ExecutionMode mode) throws Exception {
    contend(
        (contender, data) -> {
          var batch =
              clients.get(contender).createBatch(BatchOptions.defaults().executionMode(mode));
          var total = batch.getAtomicLong(TOTAL);
          var raised = total.addAndGetAsync(1000);
          var lowered = total.addAndGetAsync(-999);
          batch.execute();
          assertEquals(999, raised.get(10, SECONDS) - lowered.get(10, SECONDS));
        });
  }
}

package latchdb;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.List;
import java.util.UUID;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.function.Consumer;
import redis.clients.jedis.AbstractTransaction;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.exceptions.JedisException;

/**
 * A native lock with a watchdog, a cap and guarded writes. Each waiting thread takes a connection,
 * so the client's pool must have more than that, or renewals would wait too.
 */
final class WatchdogLock implements AutoCloseable {
  private final ScheduledExecutorService watchdog = Executors.newSingleThreadScheduledExecutor();
  private final RedisClient client;
  private final String name;
  private final long token;
  private final long marginMs;
  private volatile long lostAtNanos;

  /** Waits for the lock without a timeout. */
  WatchdogLock(RedisClient client, String name, long leaseMs, long maxHoldMs) {
    this.client = client;
    this.name = name;
    marginMs = Math.min(leaseMs, maxHoldMs) / 5;
    var request = command("LOCK.ACQUIRE").add(UUID.randomUUID().toString()).add(leaseMs);
    request.add("MAXHOLD").add(maxHoldMs).add("WAIT").add("FOREVER").blocking();
    long sentNanos = System.nanoTime();
    List<?> grant = (List<?>) client.executeCommand(request);
    token = (Long) grant.get(0);
    extendValidity(sentNanos, (Long) grant.get(1));
    watchdog.scheduleAtFixedRate(() -> renew(leaseMs), leaseMs / 3, leaseMs / 3, MILLISECONDS);
  }

  long token() {
    return token;
  }

  /** Compares with the clock, so it is true before the lease ends even if a renewal hangs. */
  boolean isLost() {
    return System.nanoTime() - lostAtNanos >= 0;
  }

  /** Runs commands only if the server finds the lock still held, and otherwise throws. */
  List<Object> commit(Consumer<AbstractTransaction> writes) {
    try (AbstractTransaction transaction = client.multi()) {
      transaction.sendCommand(command("LOCK.GUARD").add(token));
      writes.accept(transaction);
      return transaction.exec();
    }
  }

  @Override
  public void close() {
    watchdog.shutdown();
    client.executeCommand(command("LOCK.RELEASE").add(token));
  }

  private void renew(long leaseMs) {
    long sentNanos = System.nanoTime();
    try {
      if (!isLost()) {
        var request = command("LOCK.RENEW").add(token).add(leaseMs);
        extendValidity(sentNanos, (Long) client.executeCommand(request));
      }
    } catch (JedisException error) {
      // After any other error, LOCKCAP included, the lease already granted still stands.
      if (String.valueOf(error.getMessage()).startsWith("LOCKLOST")) {
        lostAtNanos = sentNanos;
      }
    }
  }

  private void extendValidity(long sentNanos, long validMs) {
    lostAtNanos = sentNanos + MILLISECONDS.toNanos(validMs - marginMs);
  }

  private CommandArguments command(String verb) {
    return new CommandArguments(() -> verb.getBytes(UTF_8)).add(name);
  }
}

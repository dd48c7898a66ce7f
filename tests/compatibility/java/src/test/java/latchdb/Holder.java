package latchdb;

import java.io.IOException;
import java.nio.file.Path;

/** A process that takes a Redisson lock and keeps it until it is killed or its parent ends. */
final class Holder {
  private Holder() {}

  /** Returns once the process holds the lock. */
  static Process start(String lock) throws IOException {
    String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
    String classPath = System.getProperty("java.class.path");
    Process holder =
        new ProcessBuilder(java, "-cp", classPath, Holder.class.getName(), lock).start();
    if (!"locked".equals(holder.inputReader().readLine())) {
      holder.getOutputStream().close();
      throw new IOException("no lock: " + holder.errorReader().lines().toList());
    }
    return holder;
  }

  public static void main(String[] arguments) {
    try {
      RedissonTest.connect().getLock(arguments[0]).lock();
      System.out.println("locked");
      System.in.read();
    } catch (IOException | RuntimeException error) {
      error.printStackTrace();
    }
    // Redisson's threads would keep the process alive.
    System.exit(1);
  }
}

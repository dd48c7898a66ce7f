package latchdb;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisCommands;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.net.Socket;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Lettuce, which by default reconnects and resends its unanswered commands. */
class LettuceTest {
  private static final String NAME = "mymaster";
  private static final int TRANSFER_COUNT = 3;

  @Test
  @Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
  void aTransactionThatSpansALeaderTransferStaysAtomic() throws Exception {
    String sentinels = System.getenv("LATCHDB_SENTINELS");
    RedisURI uri = RedisURI.create("redis-sentinel://" + sentinels + "#" + NAME);
    try (var client = RedisClient.create(uri);
        var connection = client.connect();
        var sentinel = client.connectSentinel()) {
      RedisCommands<String, String> commands = connection.sync();
      commands.del("lettuce:source", "lettuce:destination");
      for (int count = 1; count <= TRANSFER_COUNT; count++) {
        commands.multi();
        commands.decr("lettuce:source");
        startLeaderTransfer((InetSocketAddress) sentinel.sync().getMasterAddrByName(NAME));
        commands.incr("lettuce:destination");
        assertEquals(2, commands.exec().size());
        assertEquals(Integer.toString(-count), commands.get("lettuce:source"));
        assertEquals(Integer.toString(count), commands.get("lettuce:destination"));
      }
    }
  }

  /** Returns once the leader has begun to close its connections. */
  private static void startLeaderTransfer(InetSocketAddress node) throws IOException {
    try (var socket = new Socket(node.getHostString(), node.getPort())) {
      socket.getOutputStream().write("GROUP TRANSFER\r\n".getBytes(UTF_8));
      var replies = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
      assertEquals("+OK", replies.readLine());
      assertEquals(-1, replies.read());
    }
  }
}

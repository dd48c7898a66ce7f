package clients

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

func killAndRestartLeader(t *testing.T) {
	control, err := net.Dial("tcp", "127.0.0.1:"+os.Getenv("LATCHDB_FAILOVER_PORT"))
	if err != nil {
		t.Fatal(err)
	}
	defer control.Close()
	if answer, err := io.ReadAll(control); string(answer) != "done" {
		t.Fatalf("the failover did not finish: %v", err)
	}
}

func TestGoRedisFollowsTheLeader(t *testing.T) {
	ctx := context.Background()
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName:    "mymaster",
		SentinelAddrs: strings.Split(os.Getenv("LATCHDB_SENTINELS"), ","),
	})
	defer client.Close()
	if err := client.Set(ctx, "go-redis", "kept", 0).Err(); err != nil {
		t.Fatal(err)
	}
	killAndRestartLeader(t)
	if value, err := client.Get(ctx, "go-redis").Result(); value != "kept" {
		t.Fatalf("read %q: %v", value, err)
	}
	if role, err := client.Do(ctx, "ROLE").Slice(); err != nil || role[0] != "master" {
		t.Fatalf("reached %v: %v", role, err)
	}
}

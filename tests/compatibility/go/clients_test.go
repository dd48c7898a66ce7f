// Package clients tests go-redis, redsync and rueidis against the server on LATCHDB_PORT.
package clients

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	"golang.org/x/sync/errgroup"
)

const (
	contenders = 4
	rounds     = 15
)

func getAddress(t *testing.T) string {
	port := os.Getenv("LATCHDB_PORT")
	if port == "" {
		t.Fatal("LATCHDB_PORT is not set: use tests/compatibility/run")
	}
	return "127.0.0.1:" + port
}

func connect(t *testing.T) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: getAddress(t)})
	t.Cleanup(func() { client.Close() })
	return client
}

// increment pauses between its read and its write, so it loses updates without mutual exclusion.
func increment(ctx context.Context, reader, writer redis.Cmdable, counter string) error {
	total, err := reader.Get(ctx, counter).Int()
	if err != nil {
		return err
	}
	time.Sleep(time.Millisecond)
	return writer.Set(ctx, counter, total+1, 0).Err()
}

// A round adds one to the counter that is named after the test.
type round func(ctx context.Context) error

// contend runs several contenders, each with a client of its own, and checks the total.
func contend(t *testing.T, newContender func(client *redis.Client) round) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	verifier := connect(t)
	if err := verifier.Set(ctx, t.Name(), 0, 0).Err(); err != nil {
		t.Fatal(err)
	}
	var group errgroup.Group
	for range contenders {
		runRound := newContender(connect(t))
		group.Go(func() error {
			for range rounds {
				if err := runRound(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	if total, err := verifier.Get(ctx, t.Name()).Int(); err != nil || total != contenders*rounds {
		t.Fatalf("the total is %d (error %v), want %d", total, err, contenders*rounds)
	}
}

func TestGoRedisWatchLosesNoUpdate(t *testing.T) {
	contend(t, func(client *redis.Client) round {
		return func(ctx context.Context) error {
			for {
				err := client.Watch(ctx, func(tx *redis.Tx) error {
					_, err := tx.TxPipelined(ctx, func(queued redis.Pipeliner) error {
						return increment(ctx, tx, queued, t.Name())
					})
					return err
				}, t.Name())
				if !errors.Is(err, redis.TxFailedErr) {
					return err
				}
			}
		}
	})
}

func TestRedsyncAdmitsOneContenderAtATime(t *testing.T) {
	contend(t, func(client *redis.Client) round {
		mutex := redsync.New(goredis.NewPool(client)).NewMutex("redsync",
			redsync.WithTries(10_000), redsync.WithRetryDelay(5*time.Millisecond))
		return func(ctx context.Context) error {
			if err := mutex.LockContext(ctx); err != nil {
				return err
			}
			if extended, err := mutex.ExtendContext(ctx); !extended {
				return errors.Join(errors.New("the lock was not extended"), err)
			}
			if err := increment(ctx, client, client, t.Name()); err != nil {
				return err
			}
			if released, err := mutex.UnlockContext(ctx); !released {
				return errors.Join(errors.New("the lock was not released"), err)
			}
			return nil
		}
	})
}

// A waiter blocks until client tracking reports that the lock's key has changed. The lease is
// longer than the test, so that an expiry cannot hide a missing invalidation.
// KeyMajority keeps its default: with 1, rueidis sometimes misses a wake-up, on Redis too.
func TestRueidisLockAdmitsOneContenderAtATime(t *testing.T) {
	contend(t, func(client *redis.Client) round {
		locker, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{getAddress(t)}},
			KeyValidity:  time.Minute,
			// The default reply timeout is 20 ms, which a busy disk can exceed.
			TryNextAfter: 5 * time.Second,
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(locker.Close)
		return func(ctx context.Context) error {
			held, release, err := locker.WithContext(ctx, "rueidis")
			if err != nil {
				return err
			}
			defer release()
			return increment(held, client, client, t.Name())
		}
	})
}

package clients

import (
	"errors"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
)

// A renewal past a cap of lock-keys looks to redsync like a lock that someone else has taken.
func TestRedsyncExtensionPastCapReportsTakenLock(t *testing.T) {
	ctx, client := t.Context(), connect(t)
	if err := client.Do(ctx, "CONFIG", "SET", "lock-keys", "capped:*", "lock-max-renewals", 1).Err(); err != nil {
		t.Fatal(err)
	}
	defer client.Do(ctx, "CONFIG", "SET", "lock-keys", "", "lock-max-renewals", 0)
	locks := redsync.New(goredis.NewPool(client))
	mutex := locks.NewMutex("capped:job", redsync.WithExpiry(time.Minute))
	// Only a later expiry counts as a renewal, and expiry times are in milliseconds.
	extend := func() (bool, error) {
		time.Sleep(2 * time.Millisecond)
		return mutex.ExtendContext(ctx)
	}

	if err := mutex.LockContext(ctx); err != nil {
		t.Fatal(err)
	}
	if extended, err := extend(); !extended {
		t.Fatalf("the first extension failed: %v", err)
	}
	var taken *redsync.ErrTaken
	if extended, err := extend(); extended || !errors.As(err, &taken) {
		t.Fatalf("the second extension returned (%v, %v), expected (false, ErrTaken)", extended, err)
	}
	if err := locks.NewMutex("capped:job").TryLockContext(ctx); err == nil {
		t.Fatal("a contender acquired the lock within the granted lease")
	}
	if released, err := mutex.UnlockContext(ctx); !released {
		t.Fatalf("the release failed: %v", err)
	}
}

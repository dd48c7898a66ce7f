//! Lock requests, their wait queues, watchers, and capped lock keys. The grants themselves are in the store.
//!
//! Queues are not durable, and within a transaction they change only by losing a waiter. A request
//! that finds any waiter queues behind it, so a lock may be free briefly but is always granted in
//! FIFO order.

mod capped_keys;
mod deadlock;
mod request;
mod waiters;
mod watchers;

pub use capped_keys::{CapAction, CappedKeys};
pub use deadlock::DeadlockDetector;
pub use request::{
    AcquireRequest, WatchRequest, build_acquire_argv, find_additional_names, parse_in_range,
    parse_lease_ms,
};
pub use waiters::{LockWaiters, Waiter};
pub use watchers::{LockWatchers, NewestHolder};

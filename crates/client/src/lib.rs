//! Locks, transactions and reservations for latchdb. [`Client`] runs on Tokio; [`blocking::Client`] starts its
//! own runtime.
//!
//! ```no_run
#![doc = include_str!("../examples/invoice.rs")]
//! ```
//!
//! A held lock costs one task, and all of a client's renewals, releases and transactions share one
//! connection. Only a wait for a lock, or a [`Client::watch`], uses a dedicated connection while it lasts.
//!
//! Given the [`Servers`] of a group, a client uses one node while it is available, and fails over
//! when that node disconnects, hangs or has no leader. Locks stay held during the failover.

mod acquire;
mod backoff;
pub mod blocking;
mod boot_time;
mod client;
mod error;
mod guard;
mod inspect;
mod lease;
mod nodes;
mod owner;
mod pool;
mod release;
mod request;
mod resend;
mod reservation;
mod servers;
mod status;
mod timeout;
mod transaction;
mod watchdog;
mod watcher;

pub use client::Client;
pub use error::{Error, Loss, ReservationError, Result};
pub use guard::Guard;
pub use inspect::{Holder, LockInfo, Waiter};
pub use lease::Lease;
pub use owner::Owner;
pub use redis;
pub use request::Lock;
pub use reservation::{Reservation, ReservationEntry};
pub use servers::Servers;
pub use status::{TransactionState, TransactionStatus};
pub use watcher::{HolderChange, LockWatcher};

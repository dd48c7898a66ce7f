//! Properties of every command, checked on a simulated host with generated requests.
//!
//! `TEST_SCALE=100` runs a hundred times as many seeds, and `TEST_SEED=7` only that one.

mod chunked_snapshot;
mod clock;
mod eviction;
mod hostile_input;
mod many_clients;
mod reboot;
mod replay;
mod reservations;
mod undo;
mod versions;
mod watch;
mod workload;

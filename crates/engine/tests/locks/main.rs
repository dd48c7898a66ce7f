//! Lock tests on a simulated host.
//!
//! `TEST_SCALE=100` runs a hundred times as many seeds, and `TEST_SEED=7` only that one.

mod capped_scripts;
mod cases;
mod lock_keys;
mod min_hold;
mod model;
mod scale;
mod simulation;
mod watch;

//! Crash recovery: killed processes, corrupt files and simulated power loss.
//!
//! `TEST_SCALE=10` runs ten times as many crashes, and `TEST_SEED=7` only that seed.

mod corruption;
mod kill;
mod power_loss;
mod versions;

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

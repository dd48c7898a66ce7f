//! The nondeterministic inputs of an offline engine.

use latchdb_store::ClockSample;

#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub read_clocks: &'a dyn Fn() -> ClockSample,
    /// Seeds the engine's hash tables and random number generator.
    pub seed: u64,
}

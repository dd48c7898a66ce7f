//! `math.random`, which gives the same sequence as Redis's after the same `math.randomseed`.

use crate::error::{LuaError, Result};
use crate::raw::Stack;
use crate::run_state::RunState;
use crate::value::Table;

/// POSIX's `lrand48`.
pub struct Random(u64);

impl Random {
    fn new(seed: u32) -> Self {
        Self(u64::from(seed) << 16 | 0x330e)
    }

    /// The next value, in `[0, 1)`.
    fn next_fraction(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(0x5_deec_e66d).wrapping_add(0xb) % (1 << 48);
        f64::from((self.0 >> 17) as i32 % i32::MAX) / f64::from(i32::MAX)
    }
}

pub fn open(stack: &mut Stack, math: Table) {
    stack.set_natives(math, &[("random", random), ("randomseed", randomseed)]);
}

fn random(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    let fraction =
        run.random.get_or_insert_with(|| Random::new(run.host.random_seed())).next_fraction();
    let (low, high) = match stack.argument_count() {
        0 => return stack.return_value(fraction),
        1 => (1, stack.integer_argument(1)?),
        2 => (stack.integer_argument(1)?, stack.integer_argument(2)?),
        _ => return Err(LuaError::message("wrong number of arguments")),
    };
    if low > high {
        return Err(LuaError::argument(stack.argument_count(), "interval is empty"));
    }
    stack.return_value((fraction * (high as f64 - low as f64 + 1.0)).floor() + low as f64)
}

fn randomseed(stack: &mut Stack, run: &mut RunState) -> Result<usize> {
    run.random = Some(Random::new(stack.integer_argument(1)? as u32));
    Ok(0)
}

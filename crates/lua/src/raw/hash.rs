//! The hash function for long Lua strings, which `c/overrides.h` calls.

use std::hash::{BuildHasher, Hasher};
use std::slice;

use foldhash::quality::FixedState;

/// The seed is fixed, so that the iteration order of a table is the same in every run.
///
/// # Safety
/// `bytes` points to `len` readable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn latchdb_hash_long_string(bytes: *const u8, len: usize) -> u32 {
    let mut hasher = FixedState::default().build_hasher();
    // SAFETY: the caller guarantees it.
    hasher.write(unsafe { slice::from_raw_parts(bytes, len) });
    hasher.finish() as u32
}

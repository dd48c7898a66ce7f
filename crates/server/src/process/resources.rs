//! The process's resource limits and usage.

use std::hash::{BuildHasher, RandomState};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// Returns a number that clients cannot predict: the standard library seeds its hashers from the
/// OS.
pub fn generate_random_u64() -> u64 {
    RandomState::new().hash_one(0)
}

/// Raises the open file limit if necessary. Returns how many of the `max_clients` connections it
/// allows, after reserving descriptors for the log.
pub fn raise_open_file_limit(max_clients: usize, files_per_connection: u64) -> usize {
    const RESERVED_FILES: u64 = 64;
    let reserved = RESERVED_FILES * files_per_connection;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let mut file_limit = current.unwrap_or(u64::MAX);
    let raised =
        (max_clients as u64 * files_per_connection + reserved).min(maximum.unwrap_or(u64::MAX));
    if raised > file_limit
        && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok()
    {
        file_limit = raised;
    }
    (file_limit.saturating_sub(reserved) / files_per_connection).clamp(1, max_clients as u64)
        as usize
}

/// Disables transparent huge pages if `maxmemory` is small, since partly used ones would waste a
/// large share of it.
pub fn configure_huge_pages(maxmemory: usize) {
    if (1..256 << 20).contains(&maxmemory) {
        // This fails only if the kernel has no transparent huge pages.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}

pub fn get_resident_bytes() -> usize {
    memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem)
}

pub fn get_cpu_seconds() -> f64 {
    let cpu_time = clock_gettime(ClockId::ProcessCPUTime);
    cpu_time.tv_sec as f64 + cpu_time.tv_nsec as f64 / 1e9
}

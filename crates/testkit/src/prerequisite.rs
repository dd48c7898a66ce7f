//! Tests that need a tool or a privilege which the machine may lack.

use std::io::Write;

/// Reports that the current test is skipped because `prerequisite` is missing.
///
/// Panics instead if the environment variable `CI` is set, because CI must run every test.
#[track_caller]
pub fn report_missing_prerequisite(prerequisite: &str) {
    let is_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!is_ci, "CI is set, but a prerequisite is missing: {prerequisite}");
    let thread = std::thread::current();
    let test_name = thread.name().unwrap_or("a test");
    // The test harness captures `eprintln!`, but not a direct write.
    _ = writeln!(std::io::stderr(), "skipped {test_name}: requires {prerequisite}");
}

//! The interface between a script and the application that runs it.

use latchdb_resp::Reply;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogLevel {
    Debug,
    Verbose,
    Notice,
    Warning,
}

/// The environment of a script. An `Err` is the text of an error reply, starting with its code.
pub trait Host {
    /// The buffer for the script's reply. Replies to its commands are appended temporarily.
    fn reply(&mut self) -> &mut Reply;

    /// Executes a command and appends exactly one reply to [`Self::reply`]. `argv` is not empty.
    fn call(&mut self, argv: &[&[u8]]);

    /// Whether the script's user is permitted to execute a command. `argv` is not empty.
    fn check_permission(&mut self, argv: &[&[u8]]) -> Result<bool, &'static str>;

    /// Called every few microseconds while a script runs. An error stops the script.
    fn poll(&mut self) -> Result<(), &'static str>;

    fn log(&mut self, level: LogLevel, message: &[u8]);

    fn monotonic_us(&self) -> u64;

    fn random_seed(&mut self) -> u32;
}

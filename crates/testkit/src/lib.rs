//! Server processes, a blocking client, fault injection and transcripts, for tests and benchmarks.
//!
//! Every wait has a timeout. A failure panics at the caller's line, except in the `try_` methods.
//!
//! ```no_run
//! # use latchdb_testkit::ServerBuilder;
//! # let binary = "latchdb";
//! let mut server = ServerBuilder::latchdb(binary).set("appendfsync", "always").start();
//! server.connect().assert_reply("SET k \"two words\"", "OK");
//! server.restart();
//! server.connect().assert_reply("GET k", "\"two ...\"");
//! ```

pub mod bank;
mod certificates;
mod client;
mod command;
mod dataset;
mod directory;
mod fault_proxy;
#[cfg(feature = "engine")]
pub mod generator;
pub mod group;
mod normalize;
mod pattern;
mod port;
mod prerequisite;
mod process;
mod reference_server;
mod request;
mod seeds;
mod server;
mod server_builder;
#[cfg(feature = "engine")]
pub mod simulation;
mod small_disk;
pub mod transcript;
mod value;
mod wait;

pub use certificates::Certificates;
pub use client::Client;
pub use command::{ChildGuard, CommandOutput, LineReader, assert_contains, run_command};
pub use dataset::{Dataset, KeyState, UNSUPPORTED_XINFO_FIELDS};
pub use directory::{TestDirectory, read_files};
pub use fault_proxy::FaultProxy;
pub use latchdb_resp::Info;
pub use port::ReservedPort;
pub use prerequisite::report_missing_prerequisite;
pub use process::Exit;
pub use reference_server::ReferenceServer;
pub use request::Request;
pub use rustix::process::Signal;
pub use seeds::{History, for_each_seed, for_each_seed_concurrently, scale_count};
pub use server::Server;
pub use server_builder::{ServerBuilder, find_free_port};
pub use small_disk::SmallDisk;
pub use value::Value;
pub use wait::{PollResult, WAIT_TIMEOUT, wait_until};
#[cfg(feature = "tokio")]
pub use wait::{wait_until_async, with_timeout};

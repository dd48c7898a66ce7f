//! Import, export and backup, with real Redis and Valkey servers.
//!
//! `REDIS_SERVER`, `VALKEY_SERVER`, `REDIS_7_SERVER` and `REDIS_6_SERVER` are their paths.

mod aof;
mod backup;
mod conflicting_sources;
mod corruption;
mod data_directories;
mod peers;
mod released_formats;
mod reservations;
mod sample;

use std::fs::File;
use std::time::{Duration, SystemTime};

use latchdb_testkit::{
    CommandOutput, Dataset, Request, Server, ServerBuilder, TestDirectory, assert_contains,
    run_command,
};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

/// Runs `latchdb` in a test directory, so that arguments can use relative paths.
trait RunLatchdb {
    /// `arguments` is split at spaces.
    fn run(&self, arguments: &str) -> CommandOutput;

    /// Returns the standard output.
    fn assert_succeeds(&self, arguments: &str) -> String;

    /// Asserts that the error contains all of `causes`, and that no file has changed.
    fn assert_fails(&self, arguments: &str, causes: &[&str]);

    fn start_server(&self, data_directory: &str) -> Server;

    /// Makes `file` newer than every other, whatever the file system's timestamp resolution.
    fn set_mtime_ahead(&self, file: &str);
}

impl RunLatchdb for TestDirectory {
    fn run(&self, arguments: &str) -> CommandOutput {
        run_command(&mut self.build_command(LATCHDB, arguments))
    }

    #[track_caller]
    fn assert_succeeds(&self, arguments: &str) -> String {
        self.run(arguments).assert_success()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &str, causes: &[&str]) {
        let files_before = self.read_files();
        self.run(arguments).assert_failure(1, causes);
        assert!(files_before == self.read_files(), "{arguments} changed the files");
    }

    #[track_caller]
    fn start_server(&self, data_directory: &str) -> Server {
        ServerBuilder::latchdb(LATCHDB)
            .set("appendfsync", "no")
            .dir(self.join(data_directory))
            .start()
    }

    fn set_mtime_ahead(&self, file: &str) {
        let mtime = SystemTime::now() + Duration::from_secs(3600);
        File::open(self.join(file)).unwrap().set_modified(mtime).unwrap();
    }
}

/// Runs `lines` and asserts that none fails.
#[track_caller]
fn run_all(server: &Server, lines: &[impl AsRef<str>]) {
    let requests: Vec<_> = lines.iter().map(|line| Request::parse(line.as_ref())).collect();
    for (line, reply) in lines.iter().zip(server.connect().call_pipeline(&requests)) {
        assert!(!reply.is_error(), "{}: {reply}", line.as_ref());
    }
}

fn read_contents(server: &Server) -> Dataset {
    Dataset::from_client(&mut server.connect()).without_packed_order()
}

/// Encodes `lines` as an append-only file stores them.
fn encode_commands(lines: &[&str]) -> Vec<u8> {
    Request::encode_pipeline(&lines.iter().map(|line| Request::parse(line)).collect::<Vec<_>>())
}

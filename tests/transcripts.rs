//! Replays `tests/transcripts`. Its `redis` directory has the behaviour that latchdb shares with
//! Redis, so real Redis must pass them too.
//!
//! `TRANSCRIPT=basics cargo test --test transcripts` runs the files or cases with that in the name.

use latchdb_testkit::transcript::{self, Case};
use latchdb_testkit::{ReferenceServer, ServerBuilder};

const OWN: &str = "tests/transcripts";
const SHARED: &str = "tests/transcripts/redis";

fn select_cases(dirs: &[&str]) -> Vec<Case> {
    let name = std::env::var("TRANSCRIPT").unwrap_or_default();
    dirs.iter().flat_map(transcript::load_cases).filter(|case| case.matches_name(&name)).collect()
}

#[test]
fn latchdb_follows_every_transcript() {
    let cases = select_cases(&[OWN, SHARED]);
    assert!(!cases.is_empty(), "TRANSCRIPT names no file or case");
    transcript::assert_cases_pass(&ServerBuilder::latchdb(env!("CARGO_BIN_EXE_latchdb")), &cases);
}

#[test]
fn redis_follows_the_shared_transcripts() {
    let Some(redis) = ReferenceServer::require_oracle() else { return };
    transcript::assert_cases_pass(&redis.builder(), &select_cases(&[SHARED]));
}

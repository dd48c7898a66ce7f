//! Runs every transcript through a follower. `TRANSCRIPT=name` selects files or cases.

use std::sync::Mutex;

use latchdb_testkit::transcript::{self, Case, Failure};

use crate::*;

/// These depend on a standalone server's role, on disabling fsync, or on its `requirepass`.
const STANDALONE_CASES: [&str; 6] = [
    "a-password-holds-for-new-and-reset-connections",
    "config-set-changes-everything-or-nothing",
    "info-counts-calls-and-errors",
    "the-log-cannot-stop-in-the-middle-of-a-transaction",
    "the-server-stands-alone",
    "wait-answers-zero-at-once-or-at-its-timeout",
];

/// `clear_data` does not undo these commands, so a group is not reused after them.
const IRREVERSIBLE_COMMANDS: [&str; 4] = ["CONFIG SET", "ACL ", "PAUSE", "SHUTDOWN"];

#[test]
fn every_transcript_passes_through_a_follower() {
    let name = std::env::var("TRANSCRIPT").unwrap_or_default();
    let cases = ["tests/transcripts", "tests/transcripts/redis"].map(transcript::load_cases);
    let mut cases =
        Vec::from_iter(cases.into_iter().flatten().filter(|case| case.matches_name(&name)));
    cases.retain(|case| !STANDALONE_CASES.iter().any(|name| case.matches_name(name)));
    assert!(!cases.is_empty(), "TRANSCRIPT={name} matches no file or case");
    let idle_groups = Mutex::default();
    let failures = transcript::run_cases_with(&cases, |case| run_case(case, &idle_groups));
    transcript::assert_no_failures(&failures, &cases);
}

/// Bootstrapping a group takes longer than most cases, so groups are cleared and reused.
fn run_case(case: &Case, idle_groups: &Mutex<Vec<Group>>) -> Option<Failure> {
    let idle_group = idle_groups.lock().unwrap().pop();
    let group = idle_group.unwrap_or_else(|| configure_group().with_stable_leader().start());
    let failure = case.run_on_port(group.port(group.wait_for_follower()));
    if failure.is_none() && !IRREVERSIBLE_COMMANDS.iter().any(|command| case.contains_text(command))
    {
        clear_data(&group);
        idle_groups.lock().unwrap().push(group);
    }
    failure
}

fn clear_data(group: &Group) {
    for command in ["FLUSHALL", "FUNCTION FLUSH", "SCRIPT FLUSH", "CONFIG RESETSTAT"] {
        group.assert_reply(command, "OK");
    }
    for name in group.call("LOCK.LIST 0 COUNT 100000").items()[1].items() {
        group.call(&format!("LOCK.BREAK {name}"));
    }
}

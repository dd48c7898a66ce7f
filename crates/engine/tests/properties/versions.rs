//! A group logs nothing that a member of its feature version cannot replay.

use latchdb_engine::command::all_commands;
use latchdb_store::Version;

/// A node stops on an ACL rule that names an unknown command, so a new command must declare `since`.
#[test]
fn every_command_added_after_version_1_declares_its_version() {
    /// Includes subcommands. This number never changes.
    const V1_COMMAND_COUNT: usize = 319;
    assert_eq!(
        all_commands().filter(|command| command.since == Version::V1).count(),
        V1_COMMAND_COUNT
    );
}

//! Passwords and ACL rules that the `acl.txt` transcripts cannot test.

mod connections;
mod documented_users;
mod files;
mod group;
mod properties;
mod secrets;
mod table;

use latchdb_testkit::{Client, Server};

const LATCHDB: &str = env!("CARGO_BIN_EXE_latchdb");

/// Applies `rules` to the user `app`, and returns a connection authenticated as that user.
#[track_caller]
fn connect_app_user(server: &Server, rules: &str) -> Client {
    let mut client = server.connect();
    client.assert_reply(&format!("ACL SETUSER app on nopass {rules}"), "OK");
    client.assert_reply("AUTH app x", "OK");
    client
}

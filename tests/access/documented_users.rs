//! The sample ACL file in `docs/security.md`.

use latchdb_testkit::{ServerBuilder, TestDirectory};

use crate::LATCHDB;

#[test]
fn only_admin_can_change_shared_code_or_list_keys_outside_its_patterns() {
    let page = include_str!("../../docs/security.md");
    let users = Vec::from_iter(page.lines().filter(|line| line.starts_with("user ")));
    let directory = TestDirectory::new();
    directory.write_file("users.acl", users.join("\n"));
    let server = ServerBuilder::latchdb(LATCHDB)
        .set("aclfile", directory.join("users.acl").display())
        .start();
    let mut admin = server.connect();
    admin.assert_reply("AUTH admin replace-me-1", "OK");
    let mut is_allowed = |user: &str, request: &str| {
        admin.call(&format!("ACL DRYRUN {user} {request}")).to_string() == "OK"
    };

    for request in [
        "FUNCTION LOAD REPLACE code",
        "FUNCTION DELETE library",
        "FUNCTION RESTORE payload",
        "FUNCTION FLUSH",
        "SCRIPT FLUSH",
    ] {
        let allowed = ["admin", "shop", "jobs", "reports"].map(|user| is_allowed(user, request));
        assert_eq!(allowed, [true, false, false, false], "{request}");
    }
    for request in ["KEYS *", "SCAN 0", "RANDOMKEY", "PUBSUB CHANNELS"] {
        assert!(!is_allowed("shop", request) && !is_allowed("jobs", request), "{request}");
    }
    for request in ["SCRIPT LOAD code", "EVAL code 1 stock:1", "FCALL buy 1 stock:1"] {
        assert!(is_allowed("shop", request), "{request}");
    }
}

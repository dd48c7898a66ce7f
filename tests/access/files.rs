//! Users from the settings and from an ACL file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use latchdb_testkit::{ReferenceServer, ServerBuilder};
use tempfile::TempDir;

use crate::LATCHDB;

const USERS: &str = "user admin on >root ~* &* +@all\n\
    user app on >s3cret ~shop:* +@all -@dangerous -debug (+get %R~price:*)\n\
    user default off\n";

fn configure_acl_file(contents: impl AsRef<[u8]>) -> (ServerBuilder, PathBuf, TempDir) {
    let dir = TempDir::new().unwrap();
    let (mut builder, path) = (ServerBuilder::latchdb(LATCHDB), dir.path().join("users.acl"));
    fs::write(&path, contents).unwrap();
    builder.set("aclfile", path.display());
    (builder, path, dir)
}

fn list_users(builder: &ServerBuilder) -> String {
    let server = builder.start();
    let mut admin = server.connect();
    admin.assert_reply("AUTH admin root", "OK");
    admin.call("ACL LIST").to_string()
}

#[test]
fn acl_file_ignores_line_endings_whitespace_and_keyword_case() {
    let clean = list_users(&configure_acl_file(USERS).0);
    assert!(clean.contains("(%R~price:* resetchannels -@all +get)"), "{clean}");
    for variant in [
        format!("\u{feff}{}", USERS.replace('\n', "\r\n")),
        format!("# Users\r{}", USERS.replace('\n', "\r")),
        format!("\n  # Users\n\n{}", USERS.replace(' ', " \t").trim_end()),
        USERS.replace("user ", "USER ").replace(" on ", " ON ").replace("@all", "@ALL"),
    ] {
        assert_eq!(list_users(&configure_acl_file(&variant).0), clean, "{variant:?}");
    }
}

#[test]
fn invalid_acl_file_stops_startup_and_shows_no_password() {
    let utf16: Vec<u8> = USERS.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (contents, expected_error) in [
        (&b"\nuser app on s3cret\n"[..], "users.acl:2: rule 2 of user \"app\": Syntax error"),
        (b"user app <s3cret", "users.acl:1: rule 1 of user \"app\": The password you are"),
        (b"user app +@all -flushal", "rule 2 \"-flushal\" of user \"app\": Unknown command"),
        (b"user app (+get >s3cret", "Unmatched parenthesis"),
        (b"user app\nuser app >s3cret", "users.acl:2: Duplicate user 'app' found"),
        (b"requirepass s3cret", "users.acl:1: the line should start with user"),
        (&utf16, "must be UTF-8"),
    ] {
        let log = configure_acl_file(contents).0.try_start().unwrap_err().log;
        assert!(log.contains(expected_error) && !log.contains("s3cret"), "{log}");
    }
    let (mut builder, path, _dir) = configure_acl_file(USERS);
    let log = builder.clone().set("user", "other on").try_start().unwrap_err().log;
    assert!(log.contains("both by `user` and by `aclfile`"), "{log}");
    let log = builder.set("aclfile", path.with_extension("absent").display()).try_start();
    assert!(log.unwrap_err().log.contains("cannot read"));
}

#[test]
fn loading_replaces_every_user_or_none() {
    let (builder, path, _dir) = configure_acl_file(format!("{USERS}user gone on nopass +ping"));
    let server = builder.start();
    let [mut admin, mut app, mut gone] =
        ["admin root", "app s3cret", "gone x"].map(|credentials| {
            let mut client = server.connect();
            client.assert_reply(&format!("AUTH {credentials}"), "OK");
            client
        });
    let stricter = USERS.replace("-debug", "-set");
    fs::write(&path, format!("{stricter}user broken +nothing")).unwrap();
    admin.assert_reply(
        "ACL LOAD",
        "-ERR ...users.acl:4: ... no change to the previously active ...",
    );
    app.assert_reply("SET shop:1 1", "OK");
    gone.assert_reply("PING", "PONG");

    fs::write(&path, stricter).unwrap();
    admin.assert_reply("ACL LOAD", "OK");
    app.assert_reply("SET shop:1 1", "-NOPERM ...");
    assert!(gone.is_closed());
}

#[test]
fn acl_file_without_the_default_user_keeps_requirepass() {
    let (mut builder, _, _dir) = configure_acl_file("user app on nopass");
    let server = builder.set("requirepass", "p").start();
    let mut admin = server.connect();
    admin.assert_reply("PING", "-NOAUTH ...");
    admin.assert_reply("AUTH p", "OK");
    admin.assert_reply("ACL LOAD", "OK");
    server.connect().assert_reply("PING", "-NOAUTH ...");
}

#[test]
fn only_saved_users_survive_a_restart() {
    let (mut builder, path, dir) = configure_acl_file("");
    let link = dir.path().join("link.acl");
    symlink(&path, &link).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    let mut server = builder.set("aclfile", link.display()).start();
    let mut admin = server.connect();
    admin.assert_reply("ACL SETUSER app on \">two words\" \"~\\xff*\" +get", "OK");
    admin.assert_reply("ACL SAVE", "OK");
    admin.assert_reply("ACL SETUSER unsaved on nopass", "OK");
    server.restart();
    let mut app = server.connect();
    app.assert_reply("AUTH unsaved x", "-WRONGPASS ...");
    app.assert_reply("AUTH app \"two words\"", "OK");
    app.assert_reply("GET \"\\xffk\"", "nil");
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn redis_and_latchdb_load_the_files_that_the_other_saves() {
    let Some(mut redis) = ReferenceServer::require_oracle().map(|peer| peer.builder()) else {
        return;
    };
    let (latchdb, path, _dir) = configure_acl_file(USERS);
    redis.set("aclfile", path.display());
    for (saver, loader) in [(&latchdb, &redis), (&redis, &latchdb)] {
        let server = saver.start();
        let mut admin = server.connect();
        admin.assert_reply("AUTH admin root", "OK");
        admin.assert_reply("ACL SAVE", "OK");
        assert_eq!(list_users(loader), admin.call("ACL LIST").to_string());
    }
}

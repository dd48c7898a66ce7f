//! Passwords are never shown, and clients cannot change file paths.

use latchdb_settings::Settings;
use latchdb_testkit::{Server, ServerBuilder};

use crate::LATCHDB;

#[test]
fn no_password_is_shown_to_another_client_or_logged() {
    let mut builder = ServerBuilder::latchdb(LATCHDB);
    builder.set("user", "app on >hunter2 +@all").set("group-secret", "hunter2");
    let server = builder.set("slowlog-log-slower-than", 0).start();
    let (mut admin, mut client) = (server.connect(), server.connect());
    admin.call("PING");
    for request in [
        "AUTH app hunter2",
        "AUTH nobody hunter2",
        "HELLO 2 AUTH app hunter2",
        "ACL SETUSER other >hunter2",
        "ACL SETUSER other <hunter2 what",
        "ACL DRYRUN app AUTH hunter2",
        "CONFIG SET masterauth hunter2",
        "TX.ASSERT EQ OK CONFIG SET requirepass hunter2",
        "CONFIG SET maxclients 100 requirepass hunter2",
        "CONFIG SET requirepass \"\"",
    ] {
        let reply = client.call(request).to_string();
        assert!(!reply.contains("hunter2"), "{request}: {reply}");
    }
    admin.assert_reply("SLOWLOG GET -1", "[...\"requirepass\", \"(redacted)\"...]");
    for request in ["SLOWLOG GET -1", "ACL LOG", "ACL LIST", "CONFIG GET *", "INFO everything"] {
        assert!(!admin.call(request).to_string().contains("hunter2"), "{request}");
    }
    assert!(!server.log().contains("hunter2"));
}

#[test]
fn generated_passwords_have_the_requested_size_and_differ() {
    let server = Server::latchdb(LATCHDB);
    let mut client = server.connect();
    for (bits, digits) in [("", 64), ("1", 1), ("5", 2), ("4096", 1024)] {
        let password = client.call(&format!("ACL GENPASS {bits}"));
        assert!(
            password.bytes().len() == digits && password.bytes().iter().all(u8::is_ascii_hexdigit)
        );
    }
    assert_ne!(client.call("ACL GENPASS"), client.call("ACL GENPASS"));
}

#[test]
fn no_path_can_be_set_while_the_server_runs() {
    const PATH: &str = "/somewhere/else";
    // Every setting that accepts a path as its value is tested, except these.
    const NOT_PATHS: [&str; 2] = ["requirepass", "lock-keys"];
    let server = Server::latchdb(LATCHDB);
    let (mut client, mut rejected) = (server.connect(), Vec::new());
    for setting in Settings::ALL {
        let name = setting.name();
        if (setting.set)(&mut Settings::default(), PATH).is_ok() && !NOT_PATHS.contains(&&*name) {
            client.assert_reply(&format!("CONFIG SET {name} {PATH}"), "-ERR ...immutable config");
            rejected.push(name);
        }
    }
    assert!(rejected.contains(&"dir".into()) && rejected.contains(&"aclfile".into()));
}

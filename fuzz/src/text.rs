//! Operator input: configuration files, ACL files and glob patterns.

use std::fs;

use latchdb_engine::configure_users;
use latchdb_settings::Settings;
use latchdb_testkit::{Request, Value};

use crate::{join_parts, samples, split_parts};

const USERS: [&str; 4] = [
    "user default on nopass sanitize-payload ~* &* +@all",
    "user app on >secret <secret ~app:* %R~shared:* %W~[a-z]? &news.* -@all +@read -keys +client|id",
    "user ops off resetpass allkeys resetchannels (+get ~a*) ( +select|1 &b ) clearselectors reset",
    "user x #5e884898da28047151d0e56f8dc6292773603d0d6aabbdd62a11ef721d1542d8 allcommands\r\n# a",
];

pub fn build_configuration_seeds() -> Vec<Vec<u8>> {
    let defaults = Settings::ALL
        .iter()
        .map(|setting| format!("{} {:?}", setting.name(), setting.default).into());
    let other_directives = [
        "save 900 1\nsave 300 10",
        "client-output-buffer-limit pubsub 32mb 8mb 60",
        "group 1=a:1,2=[::1]:2\nnode-id 1",
        "bind 127.0.0.1 -::1\ndatabases 16\nnotify-keyspace-events KEA",
    ];
    defaults.chain(other_directives.into_iter().chain(USERS).map(Vec::from)).collect()
}

pub fn check_configuration(input: &[u8]) {
    // `include` would read files outside the fuzzer's control.
    if input.windows(7).any(|window| window.eq_ignore_ascii_case(b"include")) {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    match latchdb_config::load(Some(file.path()), &[]) {
        Ok(mut loaded) => _ = configure_users(&mut loaded.settings, None),
        Err(errors) => {
            for text in errors.iter().map(ToString::to_string) {
                assert!(!text.contains(char::is_control), "{text:?} is not safe to print");
            }
        }
    }
}

pub fn build_acl_seeds() -> Vec<Vec<u8>> {
    USERS.map(Vec::from).into()
}

/// Accepted rules round-trip through `ACL LIST`.
pub fn check_acl_file(input: &[u8]) {
    let load = |file: &[u8]| {
        let mut settings = Settings { aclfile: Some("users.acl".into()), ..Settings::default() };
        configure_users(&mut settings, Some(file))
    };
    _ = load(input);
    let rules = input.split(|&byte| byte == b' ').skip(2);
    let request = rules.fold(Request::parse("ACL SETUSER fuzzed"), Request::with);
    let mut sim = samples::build_simulation();
    if sim.send("a", &[request])[0].is_error() {
        return;
    }
    let listed = sim.call("a", "ACL LIST");
    let line = listed.items()[1].bytes();
    load(line).expect("the output of ACL LIST loads");
    let rules = line.split(|&byte| byte == b' ').skip(2);
    let recreate = rules.fold(Request::parse("ACL SETUSER fuzzed"), Request::with);
    sim.send("a", &[Request::parse("ACL DELUSER fuzzed"), recreate]);
    assert_eq!(sim.call("a", "ACL LIST").to_string(), listed.to_string());
    sim.call("a", "ACL DRYRUN fuzzed GET app:1");
}

pub fn build_glob_seeds() -> Vec<Vec<u8>> {
    [["h[^a-e]?l*o", "hullo"], ["*\\*[\\]x]*", "a*]b"], ["a*a*b", "aaaa"]].map(join_parts).into()
}

/// Prefixing `*` preserves a match, and an escaped text matches only itself.
pub fn check_glob(input: &[u8]) {
    let [pattern, text] = split_parts(&input[..input.len().min(1000)]);
    let mut sim = samples::build_simulation();
    let mut matches = |pattern: &[u8], text: &[u8]| {
        let requests = [
            Request::parse("SET").with(text).with(""),
            Request::parse("KEYS").with(pattern),
            Request::parse("DEL").with(text),
        ];
        sim.send("a", &requests)[1] != Value::Array(Vec::new())
    };
    if matches(pattern, text) {
        assert!(matches(&[b"*", pattern].concat(), &[pattern, text].concat()));
    }
    let escaped: Vec<_> = text.iter().flat_map(|&byte| [b'\\', byte]).collect();
    assert!(matches(&escaped, text));
    assert_eq!(matches(&escaped, pattern), pattern == text);
}

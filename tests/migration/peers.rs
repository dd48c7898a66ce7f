//! Data written by real servers is unchanged by an import and by an export.

use std::time::{Duration, UNIX_EPOCH};

use latchdb_engine::command::{BLOCKING, CommandGroup, CommandSpec};
use latchdb_testkit::generator::{Generator, is_write};
use latchdb_testkit::{
    Dataset, ReferenceServer, Request, Server, ServerBuilder, UNSUPPORTED_XINFO_FIELDS, Value,
    for_each_seed, wait_until,
};

use crate::{LATCHDB, RunLatchdb, TestDirectory, assert_contains, read_contents, run_all, sample};

/// An append-only file does not store these fields.
const CONSUMER_TIMES: [&str; 2] = ["seen-time", "active-time"];

/// Reads the data in a form that does not depend on which server stores it.
fn read_data(server: &Server, ignored_fields: &[&str]) -> Dataset {
    let mut data = read_contents(server);
    for item in data.keys.values_mut() {
        item.stream_metadata.remove_fields(&UNSUPPORTED_XINFO_FIELDS);
        item.stream_metadata.remove_fields(ignored_fields);
        if item.type_name == "zset" {
            for score in item.value.children_mut().into_iter().skip(1).step_by(2) {
                *score = Value::Double((score.text().parse::<f64>().unwrap() + 0.0).to_string());
            }
        }
    }
    data.locks = Value::Nil;
    data
}

fn start_peer(
    peer: &ReferenceServer,
    directory: &TestDirectory,
    dir: &str,
    settings: &[(&str, &str)],
) -> Server {
    std::fs::create_dir_all(directory.join(dir)).unwrap();
    let mut builder = peer.builder();
    builder.dir(directory.join(dir)).set("appendfsync", "no");
    settings.iter().for_each(|(name, value)| _ = builder.set(name, value));
    builder.start()
}

fn write_sample_data(server: &Server) {
    run_all(server, &sample::list_commands_for_every_type());
    run_all(server, &[sample::LIBRARY]);
}

fn rewrite_aof(server: &Server) {
    let mut client = server.connect();
    client.assert_reply("BGREWRITEAOF", "Background ...");
    wait_until("the rewrite has finished", || {
        client.get_info("persistence").get_text("aof_rewrite_in_progress") == Some("0")
    });
}

/// `unsupported_fields` are the `XINFO` fields that this peer lacks.
fn assert_rdb_round_trip(peer: Option<ReferenceServer>, unsupported_fields: &[&str]) {
    let Some(peer) = peer else { return };
    for settings in [
        [("maxmemory-policy", "allkeys-lru"), ("list-compress-depth", "1")],
        [("maxmemory-policy", "allkeys-lfu"), ("rdbchecksum", "no")],
    ] {
        let directory = TestDirectory::new();
        let original = start_peer(&peer, &directory, "redis", &settings);
        write_sample_data(&original);
        original.connect().assert_reply("SAVE", "OK");
        let expected = read_data(&original, unsupported_fields);

        let summary = directory.assert_succeeds("import --dir data redis");
        let keys = format!("Imported {} keys in 2 databases", expected.keys.len());
        assert_contains(
            &summary,
            &[peer.version(), &keys, "6 with an expiry", "1 function library"],
        );
        let mut latchdb = directory.start_server("data");
        read_data(&latchdb, unsupported_fields).assert_same(&expected, "after the import");
        latchdb.connect().assert_reply("FCALL stock 0", "7");
        latchdb.stop();

        directory.write_file("back/dump.rdb", "an older file");
        directory.assert_succeeds("export --dir data back/dump.rdb");
        let reloaded = start_peer(&peer, &directory, "back", &[("sanitize-dump-payload", "yes")]);
        read_data(&reloaded, unsupported_fields).assert_same(&expected, "after the export");
    }
}

#[test]
fn redis_8_rdb_round_trips() {
    assert_rdb_round_trip(ReferenceServer::require_oracle(), &[]);
}

#[test]
fn valkey_rdb_round_trips() {
    assert_rdb_round_trip(ReferenceServer::require_valkey(), &[]);
}

#[test]
fn redis_7_rdb_round_trips() {
    assert_rdb_round_trip(ReferenceServer::require_old_redis(7), &["active-time"]);
}

/// Redis 6 lacks the commands that read all the data, so Redis 8 loads its files for the comparison.
#[test]
fn redis_6_rdb_and_aof_round_trip() {
    let (Some(old), Some(new)) =
        (ReferenceServer::require_old_redis(6), ReferenceServer::require_oracle())
    else {
        return;
    };
    let directory = TestDirectory::new();
    let mut original = start_peer(&old, &directory, "redis", &[("appendonly", "yes")]);
    let lines = sample::list_commands_for_every_type();
    run_all(&original, &lines[..100]);
    rewrite_aof(&original);
    run_all(&original, &lines[100..]);
    run_all(&original, &["SCRIPT LOAD \"return 1\"", "SAVE"]);
    original.stop();
    let reader = start_peer(&new, &directory, "redis", &[]);
    // For an empty stream of Redis 6, Redis 8 records the maximum id.
    let read_data = |server: &Server, ignored_fields: &[&str]| {
        read_data(server, &[ignored_fields, &["recorded-first-entry-id"]].concat())
    };

    directory.assert_succeeds("import --dir data redis/dump.rdb");
    read_data(&directory.start_server("data"), &[])
        .assert_same(&read_data(&reader, &[]), "from the RDB file");
    directory.write_file("back/dump.rdb", "");
    directory.assert_succeeds("export --dir data --rdb-version 9 back/dump.rdb");
    start_peer(&old, &directory, "back", &[]).connect().assert_reply("SAVE", "OK");
    read_data(&start_peer(&new, &directory, "back", &[]), &[])
        .assert_same(&read_data(&reader, &[]), "exported");

    assert_contains(
        &directory.assert_succeeds("import --dir replayed redis"),
        &["appendonly.aof", "replayed"],
    );
    let uncounted = ["entries-added", "max-deleted-entry-id", "entries-read", "lag"];
    let ignored_fields = [&uncounted[..], &CONSUMER_TIMES].concat();
    read_data(&directory.start_server("replayed"), &ignored_fields)
        .assert_same(&read_data(&reader, &ignored_fields), "from the AOF");
}

fn is_logged(command: &CommandSpec) -> bool {
    let is_excluded = matches!(
        command.group,
        CommandGroup::Scripting | CommandGroup::Lock | CommandGroup::Transactions
    );
    command.name == "select" || is_write(command) && !is_excluded && !command.has_flag(BLOCKING)
}

/// Whether some servers accept `request` while others reject or correct it.
fn is_peer_dependent(request: &Request) -> bool {
    let has_huge_number = request.argv.iter().any(|argument| argument.len() >= "2147483648".len());
    request.has_argument("0x10")
        || request.has_argument("XSETID") && !request.has_argument("MAXDELETEDID")
        || request.has_argument("ENTRIESREAD")
        || (request.has_argument("LSET") || request.has_argument("BITFIELD")) && has_huge_number
}

/// Deletes the keys that could expire while they are being compared.
fn delete_short_lived_keys(server: &Server) {
    let script = "for db = 0, 15 do redis.call('SELECT', db) \
        for _, key in ipairs(redis.call('KEYS', '*')) do local ms = redis.call('PTTL', key) \
        if ms >= 0 and ms < 3600000 then redis.call('DEL', key) end end end";
    assert!(server.connect().call_args(&["EVAL", script, "0"]).is_nil());
}

/// The expected data is what the peer itself loads from its files.
fn assert_aof_import(peer: Option<ReferenceServer>) {
    let Some(peer) = peer else { return };
    for_each_seed(3, |seed| {
        let directory = TestDirectory::new();
        let settings = [
            ("appendonly", "yes"),
            ("aof-timestamp-enabled", "yes"),
            ("aof-use-rdb-preamble", if seed % 3 == 1 { "no" } else { "yes" }),
            ("proto-max-bulk-len", "1mb"),
        ];
        let mut original = start_peer(&peer, &directory, "redis", &settings);
        let mut generator = Generator::new(seed, is_logged);
        let mut write_random_history = |rounds: usize| {
            let mut client = original.connect();
            let groups = [
                CommandGroup::Stream,
                CommandGroup::String,
                CommandGroup::Hash,
                CommandGroup::SortedSet,
                CommandGroup::List,
            ];
            for group in groups.into_iter().cycle().take(rounds) {
                generator.set_focus(group);
                let mut requests: Vec<_> = (0..150).map(|_| generator.generate_request()).collect();
                requests.extend(Request::transaction(generator.generate_requests(5)));
                requests.retain(|request| {
                    !request.has_argument("FLUSHALL") && !is_peer_dependent(request)
                });
                client.call_pipeline(&requests);
            }
        };
        write_random_history(10);
        if seed % 3 > 0 {
            write_sample_data(&original);
            rewrite_aof(&original);
            write_random_history(10);
        } else {
            write_sample_data(&original);
        }
        delete_short_lived_keys(&original);
        original.connect().assert_reply("SAVE", "OK");
        original.stop();
        directory.set_mtime_ahead("redis/dump.rdb");

        let summary = directory.assert_succeeds("import --dir data redis");
        assert_contains(&summary, &["replayed", "redis/dump.rdb holds the same data"]);
        original.restart();
        let ignored_fields = CONSUMER_TIMES;
        read_data(&directory.start_server("data"), &ignored_fields)
            .assert_same(&read_data(&original, &ignored_fields), "imported");
        directory.write_file("back/dump.rdb", "");
        directory.assert_succeeds("export --dir data --rdb-version 10 back/dump.rdb");
        let reloaded = start_peer(&peer, &directory, "back", &[("sanitize-dump-payload", "yes")]);
        read_data(&reloaded, &ignored_fields)
            .assert_same(&read_data(&original, &ignored_fields), "exported");
    });
}

#[test]
fn redis_8_aof_imports_unchanged() {
    assert_aof_import(ReferenceServer::require_oracle());
}

#[test]
fn valkey_aof_imports_unchanged() {
    assert_aof_import(ReferenceServer::require_valkey());
}

#[test]
fn redis_7_aof_imports_unchanged() {
    assert_aof_import(ReferenceServer::require_old_redis(7));
}

/// Copies every key by `DUMP` and `RESTORE`.
fn copy_keys(from: &Server, to: &Server) {
    let (mut source, mut target) = (from.connect(), to.connect());
    target.assert_reply("FLUSHALL", "OK");
    for ((db, name), item) in read_contents(from).keys {
        _ = [&mut source, &mut target].map(|client| client.call(&format!("SELECT {db}")));
        let (payload, deadline) =
            (source.call_args(&[b"DUMP", &name[..]]), item.expires_at_ms.max(0));
        let restore = Request::parse("RESTORE").with(&name).with(deadline.to_string());
        let reply = target.call_args(&restore.with(payload.bytes()).with("ABSTTL").argv);
        assert_eq!(reply.to_string(), "OK", "{}", name.escape_ascii());
    }
}

#[test]
fn dump_and_restore_exchange_values_with_every_peer() {
    let peers = [
        (ReferenceServer::require_oracle(), ""),
        (ReferenceServer::require_valkey(), ""),
        (ReferenceServer::require_old_redis(7), "active-time"),
    ];
    for (peer, unsupported_fields) in peers {
        let Some(peer) = peer else { continue };
        let peer_server = peer.builder().set("sanitize-dump-payload", "yes").start();
        let mut latchdb = ServerBuilder::latchdb(LATCHDB).set("appendfsync", "no").start();
        run_all(&peer_server, &sample::list_commands_for_every_type());
        let expected = read_data(&peer_server, &[unsupported_fields]);
        copy_keys(&peer_server, &latchdb);
        latchdb.restart();
        read_data(&latchdb, &[unsupported_fields]).assert_same(&expected, peer.version());
        copy_keys(&latchdb, &peer_server);
        read_data(&peer_server, &[unsupported_fields]).assert_same(&expected, peer.version());
    }
}

#[test]
fn export_loads_in_redis_and_valkey_and_omits_locks() {
    let directory = TestDirectory::new();
    let mut latchdb = directory.start_server("data");
    write_sample_data(&latchdb);
    run_all(&latchdb, &["LOCK.ACQUIRE report ann 600000"]);
    let expected = read_data(&latchdb, &[]);
    latchdb.stop();
    directory.write_file("back/dump.rdb", "");
    let summary = directory.assert_succeeds("export --dir data back/dump.rdb");
    assert_contains(&summary, &["left out 1 native lock", "RDB version 11"]);
    for peer in
        [ReferenceServer::require_oracle(), ReferenceServer::require_valkey()].into_iter().flatten()
    {
        read_data(&start_peer(&peer, &directory, "back", &[]), &[])
            .assert_same(&expected, peer.version());
    }
    directory.assert_succeeds("import --dir again back");
    read_data(&directory.start_server("again"), &[]).assert_same(&expected, "imported again");

    directory.assert_fails(
        "export --dir data --rdb-version 9 back/dump.rdb",
        &["cannot hold functions"],
    );
    let summary = directory.assert_succeeds("export --dir data --rdb-version 10 back/dump.rdb");
    assert_contains(&summary, &["left out the statistics of streams"]);
    let Some(peer) = ReferenceServer::require_old_redis(7) else { return };
    let expected = read_data(&directory.start_server("again"), &["active-time"]);
    read_data(&start_peer(&peer, &directory, "back", &[]), &[])
        .assert_same(&expected, "in Redis 7.0");
}

#[test]
fn unsupported_data_is_rejected_by_key_and_type() {
    const EXPIRING: &str = "latchdb cannot hold a hash with fields that expire";
    let wide = "w".repeat(100);
    for peer in
        [ReferenceServer::require_oracle(), ReferenceServer::require_valkey()].into_iter().flatten()
    {
        let directory = TestDirectory::new();
        let peer_server =
            start_peer(&peer, &directory, "redis", &[("appendonly", "yes"), ("databases", "20")]);
        let mut lines = vec![format!("HSET wide f {wide} g 1"), "HSET small f 1 g 2".into()];
        lines.extend(["wide", "small"].map(|key| format!("HEXPIRE {key} 9000 FIELDS 1 f")));
        let mut causes = vec![
            format!("key \"small\" in database 0: {EXPIRING}"),
            format!("key \"wide\" in database 0: {EXPIRING}"),
            "key \"far\" in database 17: latchdb has only 16 databases".into(),
        ];
        if peer.version().starts_with("8.") {
            let extra_commands = [
                "ARSET array 0 text 5 1.5 \"longer than a word\"",
                "ARINSERT array next",
                "XADD once IDMP producer message * a b",
                "XADD nacked 1-1 a b",
                "XGROUP CREATE nacked g 0",
                "XREADGROUP GROUP g c STREAMS nacked >",
                "XNACK nacked g FAIL IDS 1 1-1",
                "VADD vectors VALUES 2 0.5 1 element",
            ];
            let has_vectors = !peer_server.connect().call("VCARD vectors").is_error();
            lines.extend(
                extra_commands[..extra_commands.len() - usize::from(!has_vectors)]
                    .iter()
                    .map(|&command| command.into()),
            );
            causes.extend(
                [
                    "\"array\" in database 0: latchdb cannot hold an array",
                    "\"once\" in database 0: latchdb cannot hold a stream with idempotent producers",
                    "\"nacked\" in database 0: latchdb cannot hold a stream with entries that XNACK",
                ]
                .map(String::from),
            );
            causes.extend(has_vectors.then(|| "the module type vectorset".into()));
        }
        run_all(&peer_server, &lines);
        let by_command =
            "key \"small\" in database 0: \"HPEXPIREAT\" is not supported (a hash with";
        directory.assert_fails("import --dir data redis", &[by_command]);
        run_all(&peer_server, &["SELECT 17", "SET far 1", "SAVE"]);
        let causes: Vec<_> = causes.iter().map(String::as_str).collect();
        directory.assert_fails("import --dir data redis/dump.rdb", &causes);

        let (latchdb, mut source) = (directory.start_server("data"), peer_server.connect());
        for key in ["small", "wide"] {
            let mut restore = || {
                let request = Request::parse(&format!("RESTORE {key} 0"));
                latchdb
                    .connect()
                    .call_args(&request.with(source.call(&format!("DUMP {key}")).bytes()).argv)
            };
            assert_contains(&restore().to_string(), &[EXPIRING]);
            peer_server.connect().assert_reply(&format!("HPERSIST {key} FIELDS 1 f"), "[1]");
            assert_eq!(restore().to_string(), "OK");
            latchdb.connect().assert_reply(&format!("HLEN {key}"), "2");
        }
    }
}

#[test]
fn keys_that_expired_since_the_save_are_counted_and_skipped() {
    let Some(peer) = ReferenceServer::require_oracle() else { return };
    let directory = TestDirectory::new();
    let peer_server = start_peer(&peer, &directory, "redis", &[]);
    let deadline = UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(1);
    let short_ttl_command = format!("SET brief 1 PXAT {}", deadline.as_millis());
    run_all(&peer_server, &["PFADD visitors ann", &short_ttl_command, "SAVE"]);
    wait_until("the key has expired", || {
        UNIX_EPOCH.elapsed().unwrap() > deadline + Duration::from_millis(50)
    });
    let was_saved = std::fs::read(directory.join("redis/dump.rdb"))
        .unwrap()
        .windows(5)
        .any(|window| window == b"brief");
    let summary = directory.assert_succeeds("import --dir data redis");
    assert_contains(&summary, &["Imported 1 key in", "1 HyperLogLog can be read"]);
    assert_eq!(summary.contains("Left out 1 key that had expired"), was_saved);
}

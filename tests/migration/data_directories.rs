//! How import and export treat a data directory, and how a server treats one with Redis's files.

use latchdb_testkit::ServerBuilder;

use crate::{LATCHDB, RunLatchdb, TestDirectory, assert_contains, encode_commands, run_all};

#[test]
fn import_rejects_a_directory_in_use_and_needs_replace_for_one_with_data() {
    let directory = TestDirectory::new();
    directory.write_file("new.aof", encode_commands(&["SET new 1"]));
    // The directory of a server that has stored nothing may be overwritten.
    directory.start_server("data").stop();
    directory.assert_succeeds("import --dir data new.aof");

    let mut server = directory.start_server("data");
    for arguments in ["import --dir data --replace new.aof", "export --dir data out.rdb"] {
        directory.run(arguments).assert_failure(1, &["data is in use"]);
    }
    run_all(&server, &["SET old 1", "INCR new"]);
    server.stop();
    directory
        .assert_fails("import --dir data new.aof", &["data already holds 2 keys", "--replace"]);
    directory.write_file("bad.aof", encode_commands(&["SET new 3", "NONSENSE"]));
    directory.assert_fails("import --dir data --replace bad.aof", &["NONSENSE"]);
    directory.assert_succeeds("import --dir data --replace new.aof");
    directory.start_server("data").connect().assert_reply("MGET old new", r#"[nil, "1"]"#);
    directory.assert_succeeds("check-aof data");

    directory.write_file("data/snapshot.latchdb", "corrupt");
    directory.assert_fails("import --dir data --replace new.aof", &["move data away", "offset 0"]);
    directory.assert_fails("export --dir data out.rdb", &["is corrupt at offset 0"]);
}

#[test]
fn invalid_source_or_target_is_named_in_the_error() {
    let directory = TestDirectory::new();
    directory.write_file("other/notes.txt", "hello");
    directory.write_file("empty.rdb", "");
    directory.write_file("two/a.rdb", "");
    directory.write_file("two/b.rdb", "");
    directory.assert_fails("import --dir data missing", &["cannot read missing"]);
    directory
        .assert_fails("import --dir data other", &["other has no .rdb, .aof or .manifest file"]);
    directory
        .assert_fails("import --dir data other/notes.txt", &["\"hello\" is neither a command nor"]);
    directory.assert_fails("import --dir data empty.rdb", &["empty.rdb is empty"]);
    directory
        .assert_fails("import --dir data two", &["name the one to import: two/a.rdb, two/b.rdb"]);
    directory
        .assert_fails("export --dir data out.rdb", &["the data directory data does not exist"]);
    directory.assert_fails("export --dir other out.rdb", &["other contains no latchdb data"]);
    directory.assert_fails("export --dir data other", &["other is not a regular file"]);
}

#[test]
fn server_does_not_start_empty_on_the_files_of_redis() {
    for name in ["dump.rdb", "appendonly.aof", "appendonlydir/appendonly.aof.1.incr.aof"] {
        let directory = TestDirectory::new();
        directory.write_file(name, encode_commands(&["SET a 1"]));
        let before = directory.read_files();
        let exit = ServerBuilder::latchdb(LATCHDB).dir(directory.path()).try_start().unwrap_err();
        assert_contains(&exit.log, &["must be imported first", "latchdb import --dir"]);
        assert!(before == directory.read_files());
    }
    let directory = TestDirectory::new();
    directory.write_file("redis/appendonly.aof", encode_commands(&["SET a 1"]));
    directory.assert_succeeds("import --dir redis redis");
    directory.start_server("redis").connect().assert_reply("GET a", r#""1""#);
}

#[test]
fn server_does_not_start_empty_on_the_files_that_its_configuration_names() {
    let manifest = "file journal.1 seq 1 type i\n".into();
    let data = || encode_commands(&["SET a 1"]);
    for (lines, files) in [
        ("dbfilename data.db", vec![("data.db", data())]),
        ("appendfilename journal", vec![("journal", data()), ("dump.rdb", Vec::new())]),
        (
            "appendfilename journal\nappenddirname parts",
            vec![("parts/journal.manifest", manifest), ("parts/journal.1", data())],
        ),
    ] {
        let directory = TestDirectory::new();
        files.iter().for_each(|(name, bytes)| directory.write_file(format!("redis/{name}"), bytes));
        directory.write_file("redis.conf", lines);
        let mut builder = ServerBuilder::latchdb(LATCHDB);
        builder.args([directory.join("redis.conf")]).dir(directory.join("redis"));
        let (exit, source) = (builder.try_start().unwrap_err(), format!("redis/{}", files[0].0));
        assert_contains(&exit.log, &["must be imported first"]);
        assert!(exit.log.trim_end().ends_with(&source), "{}", exit.log);
        directory.assert_succeeds(&format!("import --dir redis {source}"));
        builder.start().connect().assert_reply("GET a", r#""1""#);
    }
}

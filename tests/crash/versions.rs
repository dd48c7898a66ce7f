//! Data directories of another version.

use std::fs;

use latchdb_testkit::{ServerBuilder, TestDirectory, assert_contains, read_files, run_command};
use latchdb_wal::{Log, Options, OsDisk, Version};

use crate::LATCHDB;

const VERSION_OFFSET: usize = 8;

fn open_log(directory: &TestDirectory) -> Log {
    Log::open(OsDisk::new(directory.join("data")), Options::default(), || {}, |_| Ok(())).unwrap().0
}

fn create_import_source(directory: &TestDirectory) {
    latchdb_wal::create(OsDisk::new(directory.join("source")), []).unwrap();
}

/// Asserts that the server and every tool report `cause`, and leave the data directory unchanged.
fn assert_rejected_as_newer(directory: &TestDirectory, cause: &str) {
    create_import_source(directory);
    let files = read_files(&directory.join("data"));
    let server = ServerBuilder::latchdb(LATCHDB).dir(directory.join("data")).try_start();
    let mut reports = vec![server.unwrap_err().log];
    for arguments in [
        "check-aof data",
        "check-aof --fix data",
        "export --dir data out.rdb",
        "import --dir copy data",
        "import --replace --dir data source",
    ] {
        let output = run_command(&mut directory.build_command(LATCHDB, arguments));
        assert_eq!(output.exit_code, Some(1), "{arguments}");
        reports.push(output.stdout + &output.stderr);
    }
    let supported = format!("supports up to version {}", Version::LATEST);
    for report in reports {
        assert_contains(&report, &[cause, "comes from a newer version", &supported]);
        assert!(!report.contains("corrupt") && !report.contains("--fix"), "{report}");
    }
    assert!(read_files(&directory.join("data")) == files, "the data directory changed");
}

#[test]
fn unknown_record_code_is_reported_as_a_newer_version() {
    const UNKNOWN_RECORD: &[u8] = &[0xee];
    for is_in_snapshot in [false, true] {
        let directory = TestDirectory::new();
        let log = open_log(&directory);
        log.append(UNKNOWN_RECORD);
        if is_in_snapshot {
            let mut snapshot = log.begin_snapshot();
            snapshot.write(UNKNOWN_RECORD.into());
            snapshot.wait().unwrap();
        }
        log.close().unwrap();
        assert_rejected_as_newer(&directory, "record code 0xee");
    }
}

#[test]
fn unknown_format_version_is_reported_as_a_newer_version() {
    let directory = TestDirectory::new();
    open_log(&directory).close().unwrap();
    let path = directory.join("data/snapshot.latchdb");
    let mut bytes = fs::read(&path).unwrap();
    bytes[VERSION_OFFSET] = 99;
    fs::write(path, bytes).unwrap();
    assert_rejected_as_newer(&directory, "format version 99");
}

#[test]
fn server_raises_the_version_of_its_data_directory_before_it_serves() {
    let directory = TestDirectory::new();
    assert_eq!(open_log(&directory).version(), Version::OLDEST);
    ServerBuilder::latchdb(LATCHDB).dir(directory.join("data")).start().kill();
    assert_eq!(open_log(&directory).version(), Version::LATEST);
}

#[test]
fn import_raises_the_version_of_the_data_directory_that_it_replaces() {
    let directory = TestDirectory::new();
    open_log(&directory).close().unwrap();
    create_import_source(&directory);
    run_command(&mut directory.build_command(LATCHDB, "import --dir data source")).assert_success();
    assert_eq!(open_log(&directory).version(), Version::LATEST);
}

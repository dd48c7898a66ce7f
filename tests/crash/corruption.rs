//! Server start-up and `latchdb check-aof` on truncated or corrupt data directories.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;
use latchdb_testkit::{
    Request, Server, ServerBuilder, TestDirectory, assert_contains, read_files, run_command,
    scale_count,
};
use latchdb_wal::{EntryKind, OsDisk};

use crate::LATCHDB;

const SNAPSHOT_FILE: &str = "snapshot.latchdb";
const HEADER_BYTES: usize = 32;
const READ_ALL: &str = "MGET saved early debit credit late";
const ALL_VALUES: &str = r#"["1", "2", "-5", "5", "3"]"#;

/// The data directory of a stopped server. The snapshot contains `saved`. The log contains `early`,
/// a transfer, and optionally `late`.
struct SampleDirectory {
    files: BTreeMap<PathBuf, Vec<u8>>,
    /// The name of the segment that contains all the batches.
    segment: String,
    frames: Vec<Range<usize>>,
}

impl SampleDirectory {
    fn new(has_late_write: bool) -> Self {
        let mut server = Server::latchdb(LATCHDB);
        let mut client = server.connect();
        for command in ["SET saved 1", "SAVE", "SET early 2"] {
            client.assert_reply(command, "OK");
        }
        let transfer =
            Request::transaction(["DECRBY debit 5", "INCRBY credit 5"].map(Request::parse));
        client.send_raw(&Request::encode_pipeline(&transfer));
        for expected in ["OK", "QUEUED", "QUEUED", "[-5, 5]"] {
            client.assert_next_reply(expected);
        }
        if has_late_write {
            client.assert_reply("SET late 3", "OK");
        }
        assert!(server.stop().status.success());

        let (mut segment, mut frames) = (String::new(), Vec::new());
        latchdb_wal::check(OsDisk::new(server.dir()), |entry| {
            if entry.kind == EntryKind::Batch {
                segment = get_file_name(entry.file);
                let start = entry.offset as usize;
                frames.push(start..start + HEADER_BYTES + entry.payload.len());
            }
            Ok(())
        });
        assert_eq!(frames.len(), 2 + usize::from(has_late_write));
        Self { files: read_files(server.dir()), segment, frames }
    }

    /// Copies the data directory, with `change` applied to `file`.
    fn copy_with_change(&self, file: &str, change: impl FnOnce(&mut Vec<u8>)) -> TestDirectory {
        let (dir, mut files) = (TestDirectory::new(), self.files.clone());
        change(files.get_mut(Path::new(file)).unwrap());
        files.iter().for_each(|(name, bytes)| dir.write_file(name, bytes));
        dir
    }

    /// Copies the data directory, with a torn write in the last batch, which is the transfer.
    fn copy_with_torn_write(&self) -> TestDirectory {
        self.copy_with_change(&self.segment, |bytes| bytes[self.frames[1].end - 20..].fill(0))
    }
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}

fn configure_server(dir: &TestDirectory) -> ServerBuilder {
    ServerBuilder::latchdb(LATCHDB).dir(dir).clone()
}

/// Returns the exit code, and the standard output followed by the standard error.
fn run_check_aof(flags: &[&str], dir: &TestDirectory) -> (i32, String) {
    let output = run_command(Command::new(LATCHDB).arg("check-aof").args(flags).arg(dir.path()));
    (output.exit_code.unwrap(), output.stdout + &output.stderr)
}

#[test]
fn write_torn_at_any_byte_of_the_last_transaction_drops_all_of_it_and_keeps_later_writes() {
    let sample = SampleDirectory::new(false);
    for offset in sample.frames[1].clone() {
        let dir = sample.copy_with_change(&sample.segment, |bytes| bytes[offset..].fill(0));
        let mut server = configure_server(&dir)
            .try_start()
            .unwrap_or_else(|exit| panic!("offset {offset}: {exit}"));
        server.connect().assert_reply("SET late 3", "OK");
        server.restart();
        let data = server.connect().call(READ_ALL).to_string();
        assert_eq!(data, r#"["1", "2", nil, nil, "3"]"#, "torn at offset {offset}");
    }
}

#[test]
fn bit_flip_is_reported_with_file_and_offset_or_changes_no_data() {
    let sample = SampleDirectory::new(true);
    let mut rng = Rng::with_seed(0);
    let used_offsets =
        (0..HEADER_BYTES).chain(sample.frames[0].start..sample.frames[2].end + 2 * HEADER_BYTES);
    let random_offsets: Vec<_> = (0..scale_count(20))
        .map(|_| rng.usize(..sample.files[Path::new(&sample.segment)].len()))
        .collect();
    let in_log = used_offsets.chain(random_offsets).map(|offset| (&sample.segment[..], offset));
    let in_snapshot =
        (0..sample.files[Path::new(SNAPSHOT_FILE)].len()).map(|offset| (SNAPSHOT_FILE, offset));
    for (file, offset) in in_log.chain(in_snapshot) {
        let dir = sample.copy_with_change(file, |bytes| bytes[offset] ^= 1 << rng.u8(..8));
        match configure_server(&dir).try_start() {
            Ok(server) => {
                let data = server.connect().call(READ_ALL).to_string();
                assert_eq!(data, ALL_VALUES, "bit flipped at offset {offset} of {file}");
                let is_in_a_batch = sample.frames.iter().any(|frame| frame.contains(&offset));
                assert!(
                    file == SNAPSHOT_FILE || !is_in_a_batch,
                    "undetected bit flip at offset {offset}"
                );
            }
            Err(exit) => {
                assert_eq!(exit.status.code(), Some(1), "{exit}");
                assert_contains(&exit.log, &[file, "at offset "]);
            }
        }
    }
}

#[test]
fn torn_transaction_is_dropped_and_logged() {
    let sample = SampleDirectory::new(false);
    let dir = sample.copy_with_torn_write();
    let offset = format!("at offset {}", sample.frames[1].start);
    assert_contains(
        &configure_server(&dir).start().log(),
        &["dropped a torn transaction", &sample.segment, &offset],
    );
}

#[test]
fn aof_load_truncated_no_rejects_a_torn_log_until_it_is_repaired() {
    let sample = SampleDirectory::new(false);
    let dir = sample.copy_with_torn_write();
    let (before, mut strict) = (dir.read_files(), configure_server(&dir));
    strict.set("aof-load-truncated", "no");
    assert_contains(
        &strict.try_start().unwrap_err().log,
        &[&sample.segment, "latchdb check-aof --fix"],
    );
    assert!(dir.read_files() == before, "a failed start changed the data directory");
    assert_eq!(run_check_aof(&[], &dir).0, 1);
    assert_eq!(run_check_aof(&["--fix"], &dir).0, 0);
    strict.start().connect().assert_reply(READ_ALL, r#"["1", "2", nil, nil, nil]"#);
}

#[test]
fn check_aof_dumps_a_valid_data_directory_in_order_and_changes_nothing() {
    let sample = SampleDirectory::new(true);
    let dir = sample.copy_with_change(SNAPSHOT_FILE, |_| {});
    let (exit_code, dump) = run_check_aof(&["--dump"], &dir);
    assert_eq!(exit_code, 0, "{dump}");
    let positions =
        ["\"saved\"", "\"early\"", "\"debit\"", "\"-5\"", "\"credit\"", "\"late\"", "is whole"]
            .map(|text| dump.find(text).unwrap_or_else(|| panic!("no {text} in: {dump}")));
    assert!(positions.is_sorted(), "{dump}");
    assert_eq!(run_check_aof(&["--fix"], &dir).0, 0);
    assert!(dir.read_files() == sample.files, "the data directory changed");
}

#[test]
fn check_aof_fix_truncates_before_the_corruption_and_backs_up_the_rest() {
    let sample = SampleDirectory::new(true);
    let transfer = sample.frames[1].clone();
    let dir = sample.copy_with_change(&sample.segment, |bytes| bytes[transfer.end - 20] ^= 1);
    let corrupt_files = dir.read_files();
    let diagnosis =
        [&sample.segment, &format!("at offset {}", transfer.start), "latchdb check-aof --fix"];
    assert_contains(&configure_server(&dir).try_start().unwrap_err().log, &diagnosis);
    let (exit_code, report) = run_check_aof(&[], &dir);
    assert_eq!(exit_code, 1);
    assert_contains(&report, &diagnosis);
    assert!(dir.read_files() == corrupt_files, "the data directory changed without --fix");

    let (exit_code, report) = run_check_aof(&["--fix"], &dir);
    assert_eq!(exit_code, 0, "{report}");
    let is_backup = |path: &Path| path.extension().is_some_and(|extension| extension == "backup");
    let (path, backup) = dir.read_files().into_iter().find(|(path, _)| is_backup(path)).unwrap();
    assert_contains(&report, &["Dropped", "2 batches", &get_file_name(&path)]);
    let dropped = &corrupt_files[Path::new(&sample.segment)][transfer.start..sample.frames[2].end];
    assert!(backup.starts_with(dropped));
    assert_eq!(run_check_aof(&[], &dir).0, 0);
    let mut server = configure_server(&dir).start();
    server.connect().assert_reply("SET late 4", "OK");
    server.restart();
    server.connect().assert_reply(READ_ALL, r#"["1", "2", nil, nil, "4"]"#);
}

#[test]
fn check_aof_fix_does_not_modify_a_corrupt_snapshot() {
    let dir = SampleDirectory::new(true)
        .copy_with_change(SNAPSHOT_FILE, |bytes| bytes[2 * HEADER_BYTES + 4] ^= 1);
    let corrupt_files = dir.read_files();
    let (exit_code, report) = run_check_aof(&["--fix"], &dir);
    assert_eq!(exit_code, 1);
    assert_contains(&report, &[SNAPSHOT_FILE, "at offset ", "backup"]);
    assert!(dir.read_files() == corrupt_files, "the data directory changed");
}

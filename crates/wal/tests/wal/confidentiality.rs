//! What keeps the contents of a data directory from other users.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use latchdb_wal::{Disk, OsDisk, SnapshotFile};

use crate::support::*;

#[test]
fn redacted_copy_of_a_snapshot_is_valid() {
    for chunk_count in 0..4 {
        let mut expected = generate_payloads(chunk_count, 100);
        let disk = create_closed_directory(&expected, expected.len());
        let snapshot = SnapshotFile::open(disk.clone(), SNAPSHOT).unwrap();
        let mut copy = Vec::new();
        snapshot.into_reader(2, |chunk| chunk.fill(0)).unwrap().read_to_end(&mut copy).unwrap();
        disk.edit_file(SNAPSHOT, |bytes| *bytes = copy);
        expected.iter_mut().take(2).for_each(|chunk| chunk.fill(0));
        assert!(read_payloads(&disk) == expected, "{chunk_count} chunks");
    }
}

#[test]
fn only_a_new_data_directory_gets_mode_700() {
    let parent = tempfile::tempdir().unwrap();
    let disk = OsDisk::new(parent.path().join("missing/data"));
    let get_mode = || disk.path().metadata().unwrap().permissions().mode() & 0o777;
    disk.create_directory().unwrap();
    assert_eq!(get_mode(), 0o700);
    std::fs::set_permissions(disk.path(), PermissionsExt::from_mode(0o750)).unwrap();
    disk.create_directory().unwrap();
    assert_eq!(get_mode(), 0o750);
}

//! Creating a database with initial data.

use latchdb_wal::{Error, FakeDisk, create, has_data};

use crate::support::{assert_usable, generate_payloads};

#[test]
fn creation_is_atomic_under_power_loss() {
    let all = generate_payloads(3, 3000);
    for operation_count in 0.. {
        let disk = FakeDisk::new();
        // This keeps the first segment small.
        disk.set_capacity(Some(100_000));
        disk.halt_after(operation_count);
        let is_done = create(disk.clone(), all.clone()).is_ok();
        for seed in 0..3 {
            let disk = disk.after_power_loss(seed);
            if !has_data(disk.clone()) {
                assert!(!is_done);
                disk.set_capacity(Some(100_000));
                create(disk.clone(), all.clone()).unwrap();
            }
            assert_usable(&disk, &all, &format!("power loss after {operation_count} operations"));
        }
        if is_done {
            return assert!(matches!(create(disk.after_kill(), []), Err(Error::HasData { .. })));
        }
    }
}

#[test]
fn creation_on_a_full_disk_leaves_no_file() {
    // The first capacity is too small for the snapshot, and the second for the first segment.
    for capacity in [50_000, 150_000] {
        let disk = FakeDisk::new();
        disk.set_capacity(Some(capacity));
        assert!(create(disk.clone(), generate_payloads(3, 40_000)).unwrap_err().is_disk_full());
        assert!(disk.files().is_empty());
    }
}

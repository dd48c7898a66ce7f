//! A private wall clock and boot id for each node, through an `LD_PRELOAD` library. Linux only.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::NodeId;
use crate::{ServerBuilder, TestDirectory, run_command};

pub(super) struct SimulatedMachines(TestDirectory);

impl SimulatedMachines {
    /// Compiles the library with `cc`, which building the server also requires.
    pub fn compile_library() -> Self {
        let machines = Self(TestDirectory::new());
        machines.0.write_file("machine.c", include_str!("machine.c"));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"])
            .arg(machines.get_library_path());
        run_command(cc.arg(machines.0.join("machine.c")).arg("-ldl")).assert_success();
        machines
    }

    pub fn configure_node(&self, node_id: NodeId, builder: &mut ServerBuilder) {
        self.set_clock(node_id, 0);
        self.change_boot_id(node_id);
        builder.env("LD_PRELOAD", self.get_library_path());
        builder.env("TEST_CLOCK_FILE", self.get_file_path("clock", node_id));
        builder.env("TEST_BOOT_ID_FILE", self.get_file_path("boot", node_id));
    }

    pub fn set_clock(&self, node_id: NodeId, offset_seconds: i64) {
        // The file is overwritten without truncation, because the node has it memory-mapped.
        let write = |path: &Path| {
            let file = File::options().create(true).truncate(false).write(true).open(path)?;
            file.write_all_at(&offset_seconds.to_ne_bytes(), 0)
        };
        write(&self.get_file_path("clock", node_id)).expect("setting a clock");
    }

    pub fn change_boot_id(&self, node_id: NodeId) {
        let boot_id = format!("{:032x}\n", RandomState::new().hash_one(node_id));
        fs::write(self.get_file_path("boot", node_id), boot_id).expect("writing a boot id");
    }

    fn get_library_path(&self) -> PathBuf {
        self.0.join("machine.so")
    }

    fn get_file_path(&self, kind: &str, node_id: NodeId) -> PathBuf {
        self.0.join(format!("{kind}-{node_id}"))
    }
}

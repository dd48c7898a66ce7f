//! A small tmpfs for disk-full tests, mounted in the server's private mount namespace.

use std::process::Command;

use crate::{Server, ServerBuilder, TestDirectory, report_missing_prerequisite};

const MOUNT_SCRIPT: &str =
    r#"mount -t tmpfs -o size=36m none "$0" && head -c 32M /dev/zero >"$0/filler" && exec "$@""#;

/// A file system with 4 MiB free. It is recreated empty at each start of the server.
pub struct SmallDisk(TestDirectory);

impl SmallDisk {
    /// Calls [`report_missing_prerequisite`] and returns `None` if mounting is not permitted.
    pub fn require() -> Option<Self> {
        let disk = Self(TestDirectory::new());
        let [program, arguments @ ..] = disk.build_wrapper();
        let probe = Command::new(program).args(arguments).arg("true").status();
        if !probe.is_ok_and(|status| status.success()) {
            report_missing_prerequisite("permission to mount a tmpfs with `unshare -rm`");
            return None;
        }
        Some(disk)
    }

    /// Puts the server's data directory on this file system.
    pub fn attach_to<'a>(&self, builder: &'a mut ServerBuilder) -> &'a mut ServerBuilder {
        builder.dir(self.0.path().join("data")).wrapper(self.build_wrapper())
    }

    /// Frees another 32 MiB.
    pub fn free_space(&self, server: &Server) {
        let filler = format!("/proc/{}/root{}/filler", server.pid(), self.0.path().display());
        std::fs::remove_file(filler).expect("removing the filler file");
    }

    fn build_wrapper(&self) -> [&str; 6] {
        ["unshare", "-rm", "sh", "-c", MOUNT_SCRIPT, self.0.path().to_str().expect("a UTF-8 path")]
    }
}

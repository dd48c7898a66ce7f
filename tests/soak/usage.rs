//! The resource usage of a server process.

use std::fs;

use latchdb_testkit::Server;

#[derive(Clone, Copy, Debug, Default)]
pub struct ResourceUsage {
    resident_kb: u64,
    descriptor_count: u64,
    disk_kb: u64,
}

impl ResourceUsage {
    pub fn from_server(server: &Server) -> Self {
        let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        let files = fs::read_dir(server.dir()).unwrap();
        Self {
            resident_kb: resident.trim_end_matches("kB").trim().parse().unwrap(),
            descriptor_count: fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count()
                as u64,
            // A file may be removed between the listing and the `stat`.
            disk_kb: files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len() >> 10)).sum(),
        }
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            resident_kb: self.resident_kb.max(other.resident_kb),
            descriptor_count: self.descriptor_count.max(other.descriptor_count),
            disk_kb: self.disk_kb.max(other.disk_kb),
        }
    }

    /// The margins allow for the phase of compaction or churn in which a sample was taken.
    #[track_caller]
    pub fn assert_no_growth_since(self, earlier: Self) {
        let context = format!("grew from {earlier:?} to {self:?}");
        assert!(self.resident_kb <= earlier.resident_kb * 5 / 4, "resident_kb {context}");
        assert!(
            self.descriptor_count <= earlier.descriptor_count + 16,
            "descriptor_count {context}"
        );
        assert!(self.disk_kb <= earlier.disk_kb * 3 / 2, "disk_kb {context}");
    }
}

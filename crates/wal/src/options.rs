//! Options for opening a log.

/// When the log is synced, which determines the durability of a released position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncPolicy {
    /// A batch is released once it is synced.
    #[default]
    Always,
    /// A batch is released once it is in the page cache, and synced about a second later.
    EverySecond,
    /// A batch is released once it is in the page cache, and synced when its segment is full.
    Never,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub sync: SyncPolicy,
    /// Whether recovery truncates a torn tail. If false, opening fails on one.
    pub allow_torn_tail: bool,
    /// The size of a segment file at a low write rate.
    pub min_segment_bytes: u64,
    /// The size of a segment file at a high write rate.
    pub max_segment_bytes: u64,
    /// `append` blocks while this many bytes are queued for the writer.
    pub max_queued_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            sync: SyncPolicy::Always,
            allow_torn_tail: true,
            min_segment_bytes: 1 << 20,
            max_segment_bytes: 32 << 20,
            max_queued_bytes: 64 << 20,
        }
    }
}

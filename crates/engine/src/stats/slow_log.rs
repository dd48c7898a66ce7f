//! The slow log: the most recent commands that exceeded `slowlog-log-slower-than`.

use std::collections::VecDeque;

use latchdb_settings::Settings;

#[derive(Default)]
pub struct SlowLog {
    /// Newest first, each with its id.
    entries: VecDeque<(i64, SlowLogEntry)>,
    next_id: i64,
}

pub struct SlowLogEntry {
    pub unix_seconds: i64,
    pub duration_us: u64,
    pub argv: Vec<Vec<u8>>,
    pub peer: String,
    pub client_name: String,
}

impl SlowLog {
    /// Iterates over the ids and entries, newest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(i64, SlowLogEntry)> {
        self.entries.iter()
    }

    pub fn push(&mut self, entry: SlowLogEntry, max_len: usize) {
        self.entries.push_front((self.next_id, entry));
        self.next_id += 1;
        self.truncate(max_len);
    }

    pub fn truncate(&mut self, max_len: usize) {
        self.entries.truncate(max_len);
    }

    /// Drops every entry. Ids are not reused.
    pub fn clear(&mut self) {
        self.entries = VecDeque::new();
    }
}

/// Copies `argv`, within `slowlog-entry-max-argc` and `slowlog-entry-max-string-len`.
pub fn truncate_argv<'a>(
    argv: impl ExactSizeIterator<Item = &'a [u8]>,
    settings: &Settings,
) -> Vec<Vec<u8>> {
    let (max_argc, max_bytes) =
        (settings.slowlog_entry_max_argc, settings.slowlog_entry_max_string_len);
    let truncate = |argument: &[u8]| match argument.len().saturating_sub(max_bytes) {
        0 => argument.to_vec(),
        excess => {
            [&argument[..max_bytes], format!("... ({excess} more bytes)").as_bytes()].concat()
        }
    };
    let argc = argv.len();
    let kept_count = if argc > max_argc { max_argc - 1 } else { argc };
    let mut truncated: Vec<_> = argv.take(kept_count).map(truncate).collect();
    if let excess @ 1.. = argc - kept_count {
        truncated.push(format!("... ({excess} more arguments)").into());
    }
    truncated
}

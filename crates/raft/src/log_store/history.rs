//! The persistent state from which a node can tell that its data directory is an outdated copy.
//!
//! Every start of a node begins a [`Run`] with a random id. The node reports a [`LogMark`] to its
//! peers, which store it. A data directory whose runs do not include a mark has forgotten
//! something that its member once synced.

use std::collections::{BTreeMap, VecDeque};

use latchdb_wal::Position;
use serde::{Deserialize, Serialize};

use crate::types::Member;

/// A mark from an earlier run cannot be checked, and is assumed to be included.
const MAX_RUNS: usize = 128;

/// The part of the write-ahead log that one process wrote. It ends where the next run starts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub id: u64,
    pub start: u64,
}

/// A position up to which a member had synced its write-ahead log during one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogMark {
    pub run_id: u64,
    pub position: u64,
}

impl LogMark {
    /// Stored for a member that is known to have lost entries. No data directory includes it, and
    /// no other mark replaces it.
    pub const REVERTED: Self = Self { run_id: 0, position: u64::MAX };
}

pub type PeerMarks = BTreeMap<Member, LogMark>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// The second half of this node's [`Member`] id.
    pub storage_id: u32,
    /// Oldest first.
    runs: VecDeque<Run>,
    /// The latest mark of each other member.
    pub peer_marks: PeerMarks,
}

impl History {
    /// Recovery may pass a run again that the snapshot's header already contained.
    pub fn record_run(&mut self, run: Run, storage_id: u32) {
        if self.runs.iter().all(|known| known.id != run.id && known.start <= run.start) {
            if self.runs.len() == MAX_RUNS {
                self.runs.pop_front();
            }
            self.runs.push_back(run);
            self.storage_id = storage_id;
        }
    }

    /// Whether a log with these runs, which ends at `log_end`, includes `mark`.
    pub fn includes(&self, mark: LogMark, log_end: Position) -> bool {
        let end = match self.runs.iter().position(|run| run.id == mark.run_id) {
            Some(index) => self.runs.get(index + 1).map_or(log_end.0, |next| next.start),
            None if self.runs.len() == MAX_RUNS => self.runs[0].start,
            None => return false,
        };
        mark.position <= end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_history(runs: impl IntoIterator<Item = (u64, u64)>) -> History {
        let mut history = History::default();
        runs.into_iter().for_each(|(id, start)| history.record_run(Run { id, start }, 1));
        history
    }

    #[test]
    fn mark_is_included_only_up_to_the_end_of_its_run() {
        let history = make_history([(7, 0), (8, 100), (7, 0), (8, 100)]);
        for (run_id, position, expected) in
            [(7, 100, true), (7, 101, false), (8, 150, true), (8, 151, false), (9, 50, false)]
        {
            let mark = LogMark { run_id, position };
            assert_eq!(history.includes(mark, Position(150)), expected, "{mark:?}");
        }
        assert!(!history.includes(LogMark::REVERTED, Position(150)));
    }

    #[test]
    fn mark_that_precedes_the_retained_runs_is_included() {
        let history = make_history((1..=MAX_RUNS as u64 + 1).map(|id| (id, id * 100)));
        let log_end = Position(1 << 20);
        assert!(history.includes(LogMark { run_id: 1, position: 150 }, log_end));
        assert!(!history.includes(LogMark { run_id: 1000, position: 250 }, log_end));
        assert!(!history.includes(LogMark::REVERTED, log_end));
    }
}

//! Records this node's runs and its peers' marks in the log. See [`super::history`].

use std::io;
use std::time::Duration;

use latchdb_version::Version;
use latchdb_wal::Position;
use tokio::time::Instant;

use super::format::Frame;
use super::history::{LogMark, Run};
use super::store::RaftLogStore;
use crate::types::{Member, generate_random_u64, generate_storage_id};

/// Limits the syncs that are caused by marks that merely advance within a run.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// The volatile counterpart of [`History`](super::history::History).
#[derive(Default)]
pub struct MarkState {
    /// The id of this process's run, and the end of the frame that records it.
    run: Option<(u64, Position)>,
    /// The end of the last frame other than [`Frame::PeerMarks`]. If a mark covered those too, the
    /// nodes of an idle group would keep recording each other's marks.
    pub markable_position: Position,
    /// When the peers' marks must next be saved. `None` if they are unchanged.
    save_deadline: Option<Instant>,
}

impl RaftLogStore {
    /// Whether the feature version allows [`Frame::Run`] and [`Frame::PeerMarks`].
    pub fn supports_marks(&self) -> bool {
        self.identity().is_some() && self.log.version() >= Version::V2
    }

    /// Records the start of this process's run, unless that has been done.
    pub fn begin_run(&self) -> io::Result<()> {
        if self.state().marks.run.is_none() {
            let run = Run { id: generate_random_u64(), start: self.log.appended_position().0 };
            self.append(Frame::Run { run, storage_id: self.storage_id() })?;
            self.state().marks.run = Some((run.id, self.log.appended_position()));
        }
        Ok(())
    }

    /// Makes this node a new member. Raft must be stopped.
    ///
    /// The id becomes durable with the next run or snapshot. Losing it earlier is safe: it is never
    /// drawn again, so to the group that member is merely down.
    pub fn renew_storage_id(&self) {
        let mut state = self.state();
        state.index.history.storage_id = generate_storage_id();
        state.marks.run = None;
    }

    /// Returns `None` until the current run is durable.
    pub fn get_mark(&self) -> Option<LogMark> {
        let (state, durable) = (self.state(), self.log.durable_position());
        let (run_id, _) = state.marks.run.filter(|&(_, run_end)| run_end <= durable)?;
        Some(LogMark { run_id, position: durable.min(state.marks.markable_position).0 })
    }

    pub fn includes_mark(&self, mark: LogMark) -> bool {
        self.state().index.history.includes(mark, self.log.appended_position())
    }

    /// The marks of all members that node `node_id` has been.
    pub fn get_peer_marks(&self, node_id: u64) -> Vec<(Member, LogMark)> {
        let state = self.state();
        let marks = state.index.history.peer_marks.iter().map(|(&member, &mark)| (member, mark));
        marks.filter(|(member, _)| member.node_id == node_id).collect()
    }

    pub fn is_reverted(&self, member: Member) -> bool {
        self.state().index.history.peer_marks.get(&member) == Some(&LogMark::REVERTED)
    }

    /// Replaces the mark of `member` in memory, if `mark` is later.
    pub fn record_peer_mark(&self, member: Member, mark: LogMark) {
        let state = &mut *self.state();
        let previous = state.index.history.peer_marks.get(&member).copied();
        if previous.is_some_and(|previous| previous.position >= mark.position) {
            return;
        } else if previous.is_none() {
            state.index.remove_obsolete_marks(member.node_id);
        }
        state.index.history.peer_marks.insert(member, mark);
        let is_same_run = previous.is_some_and(|previous| previous.run_id == mark.run_id);
        let deadline = Instant::now() + if is_same_run { SAVE_INTERVAL } else { Duration::ZERO };
        state.marks.save_deadline = state.marks.save_deadline.into_iter().chain([deadline]).min();
    }

    /// Appends the peers' marks to the log, if they have changed and that is due.
    pub fn save_peer_marks(&self) -> io::Result<()> {
        let mut state = self.state();
        let is_due = |deadline: &mut Instant| self.supports_marks() && *deadline <= Instant::now();
        if state.marks.save_deadline.take_if(is_due).is_none() {
            return Ok(());
        }
        let frame = Frame::PeerMarks(state.index.history.peer_marks.clone());
        drop(state);
        self.append(frame)
    }
}

//! Reads the records in a stopped node's data directory, for offline tools.

use std::collections::VecDeque;

use latchdb_wal::{Entry, EntryKind, ReplayError};

use super::assembler::BatchAssembler;
use crate::log_store::format::{Frame, Payload, SnapshotHeader, is_group_header};
use crate::types::BatchChunk;

/// Extracts the store's records from Raft's frames. A standalone server's records pass through.
#[derive(Default)]
pub struct OfflineReader {
    is_group_node: bool,
    /// The chunks, with their log indexes, that a later frame could still truncate.
    uncommitted: VecDeque<(u64, BatchChunk)>,
    assembler: BatchAssembler,
}

type ReplayResult = Result<(), ReplayError>;

impl OfflineReader {
    /// Takes the next snapshot chunk or log frame, and replays the records that it shows committed.
    pub fn visit(
        &mut self,
        entry: Entry,
        mut replay: impl FnMut(&[u8]) -> ReplayResult,
    ) -> ReplayResult {
        if entry.kind == EntryKind::Chunk && is_group_header(entry.payload) {
            self.is_group_node = true;
            SnapshotHeader::decode(entry.payload)?;
            return Ok(());
        }
        if entry.kind == EntryKind::Chunk || !self.is_group_node {
            return replay(entry.payload);
        }
        match Frame::decode(entry.payload)? {
            Frame::Entry { id, committed, payload, .. } => {
                if let Payload::Chunk(chunk) = payload {
                    self.uncommitted.push_back((id.index, chunk));
                }
                committed.map_or(Ok(()), |last| self.replay_through(last.index, replay))
            }
            Frame::Truncate { last } => {
                self.uncommitted.retain(|(index, _)| last.is_some_and(|last| *index <= last.index));
                Ok(())
            }
            Frame::Vote(_) | Frame::Run { .. } | Frame::PeerMarks(_) => Ok(()),
        }
    }

    /// Replays the remaining batches, which may have committed without this node's knowledge.
    pub fn finish(&mut self, replay: impl FnMut(&[u8]) -> ReplayResult) -> ReplayResult {
        self.replay_through(u64::MAX, replay)
    }

    pub fn is_group_node(&self) -> bool {
        self.is_group_node
    }

    fn replay_through(
        &mut self,
        last: u64,
        mut replay: impl FnMut(&[u8]) -> ReplayResult,
    ) -> ReplayResult {
        while let Some((_, chunk)) = self.uncommitted.pop_front_if(|(index, _)| *index <= last) {
            self.assembler.add(chunk).map_or(Ok(()), |batch| replay(&batch))?;
        }
        Ok(())
    }
}

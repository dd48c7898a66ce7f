//! Tests the log store and the apply cursor against a model of the Raft log, under power loss.

use bytes::Bytes;
use fastrand::Rng;
use latchdb_wal::{FakeDisk, Options};
use openraft::{EntryPayload, LogIdOptionExt};

use crate::apply::{ApplyCursor, ApplyProgress, OfflineReader};
use crate::log_store::format::{Frame, Identity, SnapshotHeader};
use crate::log_store::{LogMark, RaftLogStore, Run, SnapshotSource};
use crate::types::*;

const IDENTITY: Identity = Identity { node_id: 1, key: GroupKey([7; 32]) };

fn make_log_id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId { term, node_id: Member { node_id: 1, storage_id: 9 } }, index)
}

fn make_initial_meta() -> SnapshotMeta {
    let members = std::collections::BTreeMap::from([(Member::placeholder(2), "h:1".to_owned())]);
    let last_membership = StoredMembership::new(Some(make_log_id(0, 0)), members.into());
    SnapshotMeta { last_log_id: Some(make_log_id(0, 0)), last_membership }
}

fn open(disk: &FakeDisk) -> RaftLogStore {
    let options = Options { max_segment_bytes: 1 << 20, ..Options::default() };
    RaftLogStore::open(disk.clone(), options, Box::new(ClockSample::default), |_| Ok(())).unwrap().0
}

fn open_bootstrapped(disk: &FakeDisk) -> RaftLogStore {
    let log_store = open(disk);
    log_store.bind(IDENTITY, &make_initial_meta()).unwrap();
    log_store
}

/// Applies all committed entries to a store that is modelled as the concatenation of its batches.
fn apply_all(log_store: &RaftLogStore) -> (Vec<u8>, ApplyCursor) {
    let mut state = Vec::new();
    let mut replay = |records: &[u8], _| {
        state.extend_from_slice(records);
        Ok(())
    };
    let mut cursor = ApplyCursor::load_snapshot(log_store, &mut replay).unwrap();
    while cursor.apply_committed(log_store, &mut replay).unwrap() == ApplyProgress::Advanced {}
    (state, cursor)
}

fn take_snapshot(log_store: &RaftLogStore) {
    let (state, cursor) = apply_all(log_store);
    let mut file = log_store.begin_snapshot(&cursor.create_checkpoint().unwrap()).unwrap();
    file.write(state);
    file.wait().unwrap();
    log_store.adopt_snapshot(SnapshotSource::Local).unwrap();
    log_store.purge(Some(make_log_id(u64::MAX, u64::MAX)));
}

/// Entry `index` is at `index - 1`.
#[derive(Default)]
struct Model {
    entries: Vec<(LogId, BatchChunk)>,
    committed: usize,
    term: u64,
}

impl Model {
    /// Independent of `BatchAssembler`: a batch is a run of chunks from a first to a last one.
    fn state_after(&self, count: usize) -> Vec<u8> {
        let runs = self.entries[..count].chunk_by(|_, (_, next)| !next.is_first);
        let complete = runs.filter(|run| run.last().unwrap().1.is_last);
        complete.flatten().flat_map(|(_, chunk)| chunk.bytes.clone()).collect()
    }

    fn get_last_log_id(&self, count: usize) -> LogId {
        count.checked_sub(1).map_or(make_log_id(0, 0), |last| self.entries[last].0)
    }

    fn append(&mut self, log_store: &RaftLogStore, rng: &mut Rng) {
        let is_open = self.entries.last().is_some_and(|(_, chunk)| !chunk.is_last);
        let bytes = vec![rng.u8(..0xFF); if rng.u8(..8) == 0 { 900_000 } else { rng.usize(..99) }];
        let chunk = BatchChunk {
            is_first: !is_open || rng.u8(..4) == 0,
            is_last: rng.u8(..3) > 0,
            bytes: bytes.into(),
        };
        let log_id = make_log_id(self.term, self.entries.len() as u64 + 1);
        let entry = Entry { log_id, payload: EntryPayload::Normal(chunk.clone()) };
        log_store.append_entry(&entry, ClockSample::default()).unwrap();
        self.entries.push((log_id, chunk));
    }

    fn assert_matches(&self, log_store: &RaftLogStore) {
        let mut next = log_store.state().index.purged.next_index();
        while let entries @ [_, ..] = &log_store.read_entries(next..u64::MAX).unwrap()[..] {
            for stored in entries {
                let (id, chunk) = &self.entries[next as usize - 1];
                let EntryPayload::Normal(actual) = &stored.entry.payload else {
                    panic!("entry {next} has no batch chunk")
                };
                assert!(stored.entry.log_id == *id && actual.bytes == chunk.bytes, "entry {next}");
                next += 1;
            }
        }
        assert_eq!(next, self.entries.len() as u64 + 1);
        let committed = log_store.state().index.committed.unwrap().index as usize;
        assert!(committed <= self.committed);
        assert!(apply_all(log_store).0 == self.state_after(committed), "the state differs");
    }
}

#[test]
fn synced_entries_survive_truncations_snapshots_and_power_loss() {
    for seed in 0..4 {
        let (mut rng, mut disk) = (Rng::with_seed(seed), FakeDisk::new());
        let (mut log_store, mut model) =
            (open_bootstrapped(&disk), Model { term: 1, ..Model::default() });
        for _ in 0..260 {
            let random_end = rng.usize(model.committed..=model.entries.len());
            match rng.u8(..100) {
                0..6 => {
                    model.term += 1;
                    model.entries.truncate(random_end);
                    let vote = Vote::new_committed(model.term, Member::default());
                    log_store.append(Frame::Vote(vote.into())).unwrap();
                    let last = Some(model.get_last_log_id(random_end).into());
                    log_store.append(Frame::Truncate { last }).unwrap();
                }
                6..30 => {
                    model.committed = random_end;
                    log_store.state().index.commit(Some(model.get_last_log_id(random_end)));
                }
                30 if seed % 2 == 0 => take_snapshot(&log_store),
                31 => {
                    log_store.log.sync().unwrap();
                    disk = disk.after_power_loss(rng.u64(..));
                    log_store = open(&disk);
                    let term = log_store.state().index.vote.map_or(1, |vote| vote.leader_id.term);
                    assert_eq!(term, model.term);
                    model.assert_matches(&log_store);
                }
                _ => model.append(&log_store, &mut rng),
            }
        }
        log_store.log.sync().unwrap();
        model.assert_matches(&log_store);

        let (mut reader, mut state) = (OfflineReader::default(), Vec::new());
        let mut replay = |records: &[u8]| {
            state.extend_from_slice(records);
            Ok(())
        };
        let report =
            latchdb_wal::check(disk.after_kill(), |entry| reader.visit(entry, &mut replay));
        reader.finish(&mut replay).unwrap();
        assert!(report.error.is_none() && state == model.state_after(model.entries.len()));
    }
}

#[test]
fn installed_snapshot_invalidates_the_apply_cursor_and_survives_power_loss() {
    let (leader, disk) = (open_bootstrapped(&FakeDisk::new()), FakeDisk::new());
    let (mut model, mut rng) = (Model { term: 1, ..Model::default() }, Rng::with_seed(1));
    while model.entries.len() < 20 || !model.entries.last().unwrap().1.is_last {
        model.append(&leader, &mut rng);
    }
    model.committed = model.entries.len();
    leader.state().index.commit(Some(model.get_last_log_id(model.committed)));
    take_snapshot(&leader);

    let follower = open_bootstrapped(&disk);
    let (_, mut cursor) = apply_all(&follower);
    let leader_snapshot = leader.state().published.clone().unwrap();
    follower.install_snapshot(&leader_snapshot).unwrap();
    assert_eq!(cursor.apply_committed(&follower, |_, _| Ok(())).unwrap(), ApplyProgress::Compacted);
    assert!(follower.begin_snapshot(&cursor.create_checkpoint().unwrap()).is_none());
    model.assert_matches(&open(&disk.after_power_loss(0)));
}

#[test]
fn bootstrap_preserves_standalone_data_under_power_loss_at_any_step() {
    for operation_count in 0.. {
        let disk = FakeDisk::new();
        let log_store = open(&disk);
        log_store.log.append(b"old data");
        log_store.log.sync().unwrap();
        disk.halt_after(operation_count);
        let is_bound = log_store.bind(IDENTITY, &make_initial_meta()).is_ok();

        let mut actual = Vec::new();
        let replay = |records: &[u8]| {
            actual.extend_from_slice(records);
            Ok(())
        };
        let clock = Box::new(ClockSample::default);
        let (log_store, _) = RaftLogStore::open(
            disk.after_power_loss(operation_count),
            Options::default(),
            clock,
            replay,
        )
        .unwrap();
        actual.extend(apply_all(&log_store).0);
        assert_eq!(actual, b"old data");
        if is_bound {
            return assert!(log_store.identity().is_some());
        }
    }
}

#[test]
fn directory_that_joined_under_version_1_keeps_its_storage_id() {
    let disk = FakeDisk::new();
    let header = SnapshotHeader::new(IDENTITY, None, None, &make_initial_meta());
    latchdb_wal::create(disk.clone(), [header.encode()]).unwrap();
    let log_store = open(&disk);
    let expected = log_store.log.storage_id();
    assert_eq!(log_store.storage_id(), expected);
    take_snapshot(&log_store);
    assert_eq!(open(&disk.after_kill()).storage_id(), expected);
}

#[test]
fn the_stored_format_does_not_change() {
    let chunk = BatchChunk { is_first: true, is_last: false, bytes: Bytes::from_static(b"xy") };
    let entry = Entry { log_id: make_log_id(3, 300), payload: EntryPayload::Normal(chunk) };
    let received = ClockSample { boot: 4, monotonic_us: 5, unix_us: 6 };
    let vote = Vote::new_committed(3, Member { node_id: 1, storage_id: 9 });
    let mark = LogMark { run_id: 5, position: 7 };
    let frames = [
        (
            Frame::from_entry(&entry, received, Some(make_log_id(2, 8))),
            "0 3 1 9 172 2 4 5 12 1 2 1 9 8 1 1 0 2 120 121",
        ),
        (Frame::Vote(vote.into()), "1 3 1 9 1"),
        (Frame::Truncate { last: Some(make_log_id(2, 8).into()) }, "2 1 2 1 9 8"),
        (Frame::Run { run: Run { id: 5, start: 6 }, storage_id: 9 }, "3 5 6 9"),
        (Frame::PeerMarks([(Member::placeholder(2), mark)].into()), "4 1 2 0 5 7"),
    ];
    let format_bytes = |bytes: &[u8]| Vec::from_iter(bytes.iter().map(u8::to_string)).join(" ");
    for (frame, expected) in frames {
        assert_eq!(format_bytes(&frame.encode(Vec::new())), expected);
    }
    let header = SnapshotHeader::new(IDENTITY, Some(vote), None, &make_initial_meta()).encode();
    let rest = header.strip_prefix(b"\xFFlatchdb group \x01\x01").unwrap();
    let rest = rest.strip_prefix(&[7; 32]).unwrap();
    assert_eq!(format_bytes(rest), "1 3 1 9 1 0 1 0 1 9 0 1 0 1 9 0 1 1 2 0 1 2 0 3 104 58 49");
}

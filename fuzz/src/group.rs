//! Decoding a Raft log either fails or yields only records that were in the input.
//!
//! An input is the first chunk of a node's snapshot and then its frames, each length-prefixed.

use std::path::Path;

use latchdb_raft::OfflineReader;
use latchdb_wal::{Entry, EntryKind, Position, ReplayError, Version};

pub fn build_seeds() -> Vec<Vec<u8>> {
    let header = [&b"\xFFlatchdb group \x01"[..], &[0; 40]].concat();
    // Term 1, led by node 1 with storage id 7.
    let id = |index| [1, 1, 7, index];
    let entry = |index, payload: &[u8]| {
        [&[0][..], &id(index), &[1, 1, 1, 1], &id(index - 1), payload].concat()
    };
    let frames = [
        header,
        vec![1, 1, 1, 7, 1],
        entry(1, b"\x02\x01\x01\x01\x07\x01\x01\x07\x03a:1"),
        entry(2, b"\x00"),
        entry(3, b"\x01\x01\x00\x02ab"),
        entry(4, b"\x01\x00\x01\x02cd"),
        entry(5, b"\x01\x01\x01\x02ef"),
        [&[2, 1][..], &id(4)].concat(),
    ];
    let seed = frames.map(|frame| [vec![frame.len() as u8], frame].concat()).concat();
    assert_eq!(
        decode_log(&seed).ok(),
        Some(b"abcd".to_vec()),
        "the seed is not in the stored format"
    );
    vec![seed]
}

pub fn check(input: &[u8]) {
    assert!(decode_log(input).unwrap_or_default().len() <= input.len());
}

fn decode_log(mut input: &[u8]) -> Result<Vec<u8>, ReplayError> {
    let (mut reader, mut kind, mut records) = (OfflineReader::default(), EntryKind::Chunk, vec![]);
    let mut replay = |batch: &[u8]| {
        records.extend_from_slice(batch);
        Ok(())
    };
    while let Some(&len) = input.split_off_first()
        && let Some(payload) = input.split_off(..len.into())
    {
        let (version, file, start) = (Version::LATEST, Path::new("file"), Position(0));
        let entry = Entry { kind, version, file, offset: 0, start, position: start, payload };
        reader.visit(entry, &mut replay)?;
        kind = EntryKind::Batch;
    }
    reader.finish(replay).map(|()| records)
}

//! Model-based tests of streams against ordered maps.

use std::collections::BTreeMap;

use fastrand::Rng;
use latchdb_collections::listpack::{self, Element};
use latchdb_collections::stream::{
    Activity, Chunk, Delivery, Entries, Group, Id, Pending, Removed, TrimStrategy,
};

/// Covers every integer width and every string length encoding.
fn generate_value(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..20) {
        0 => vec![b'x'; [63, 64, 126, 4095, 4096, 16_377, 16_378][rng.usize(..7)]],
        1..10 => (rng.i64(..) >> rng.u8(..64)).to_string().into_bytes(),
        _ => vec![b'0'; rng.usize(..4)],
    }
}

fn generate_fields_and_values(rng: &mut Rng) -> Vec<Vec<u8>> {
    (0..rng.usize(1..3)).flat_map(|_| [vec![rng.u8(b'a'..=b'b')], generate_value(rng)]).collect()
}

fn to_bytes(element: Element) -> Vec<u8> {
    match element {
        Element::Integer(number) => number.to_string().into_bytes(),
        Element::Text(text) => text.to_vec(),
    }
}

fn as_slices(values: &[Vec<u8>]) -> Vec<&[u8]> {
    values.iter().map(Vec::as_slice).collect()
}

fn serialize_chunk(chunk: &Chunk) -> Vec<u8> {
    let mut listpack = Vec::new();
    chunk.write_listpack(&mut listpack);
    assert_eq!(listpack.len(), chunk.listpack_bytes());
    listpack
}

fn restore_removed(entries: &mut Entries, removed: Removed) {
    match removed {
        Removed::Entry { base, offset } => entries.undo_delete(base, offset).unwrap(),
        Removed::Chunk(chunk) => {
            let chunk = Chunk::from_listpack(chunk.base(), &serialize_chunk(&chunk)).unwrap();
            entries.insert_chunk(chunk).unwrap();
        }
    }
}

#[test]
fn listpack_iterates_in_both_directions() {
    let mut rng = Rng::with_seed(1);
    let values: Vec<_> = (0..2000).map(|_| generate_value(&mut rng)).collect();
    let mut bytes = Vec::new();
    listpack::write(&mut bytes, values.len(), |output| {
        values.iter().for_each(|value| Element::from(&value[..]).write(output));
    });
    let elements = listpack::read(&bytes).unwrap();
    assert!(elements.clone().map(to_bytes).eq(values.iter().cloned()));
    assert!(elements.rev().map(to_bytes).eq(values.into_iter().rev()));
}

#[test]
fn element_of_16383_bytes_accepts_both_trailer_encodings() {
    let value = vec![b'x'; 16_378];
    let mut written = Vec::new();
    Element::Text(&value).write(&mut written);
    let content = written.strip_suffix(b"\x7f\xff").unwrap();
    for trailer in [&b"\x7f\xff"[..], b"\x00\xff\xff"] {
        let mut bytes = Vec::new();
        listpack::write(&mut bytes, 2, |output| {
            output.extend([content, trailer].concat().repeat(2))
        });
        let elements = listpack::read(&bytes).unwrap();
        assert!(elements.clone().chain(elements.rev()).eq([Element::Text(&value); 4]));
    }
}

#[test]
fn entries_match_model_and_every_mutation_can_be_undone() {
    let (mut entries, mut rng) = (Entries::default(), Rng::with_seed(2));
    let mut model: BTreeMap<Id, Vec<Vec<u8>>> = BTreeMap::new();
    for _ in 0..3000 {
        let (before, last_id) = (entries.clone(), entries.history.last_id);
        let mut generate_recent_id =
            || Id { ms: last_id.ms.saturating_sub(rng.u64(..30)), sequence: rng.u64(..2) };
        let (first_id, second_id) = (generate_recent_id(), generate_recent_id());
        let mut removed = Vec::new();
        match rng.u8(..20) {
            0 => {
                let count = entries.count_trimmable(TrimStrategy::MinId(first_id));
                assert_eq!(count, model.range(..first_id).count());
                assert!(
                    entries.count_trimmable_in_chunks(TrimStrategy::MinId(first_id), usize::MAX)
                        <= count
                );
                entries.trim(count, |item| removed.push(item)).unwrap();
                model = model.split_off(&first_id);
            }
            1..10 => {
                removed.extend(entries.delete(first_id));
                assert_eq!(removed.len(), model.remove(&first_id).iter().count());
            }
            _ => {
                let later = Id { ms: last_id.ms + 1, sequence: 0 };
                let id = if rng.bool() { later } else { last_id.next().unwrap() };
                let values = generate_fields_and_values(&mut rng);
                entries
                    .append(id, &as_slices(&values), !entries.fits_last_chunk(0, 4096, 5))
                    .unwrap();
                model.insert(id, values);
            }
        }

        let mut undone = entries.clone();
        removed.into_iter().rev().for_each(|item| restore_removed(&mut undone, item));
        if undone.history.last_id != last_id {
            undone.undo_append(last_id).unwrap();
        }
        assert_eq!(undone, before);

        let expected = model.iter().filter(|(id, _)| (first_id..=second_id).contains(id));
        let actual = entries
            .range(first_id..=second_id)
            .map(|item| (item.id, item.fields_and_values().map(to_bytes).collect()));
        assert!(actual.eq(expected.clone().map(|(id, values)| (*id, values.clone()))));
        assert!(
            entries
                .range(first_id..=second_id)
                .rev()
                .map(|item| item.id)
                .eq(expected.rev().map(|item| *item.0))
        );
        assert!(
            entries
                .iter_after(first_id)
                .map(|item| item.id)
                .eq(model.keys().copied().filter(|&id| id > first_id))
        );
        assert_eq!(entries.get(second_id).is_some(), model.contains_key(&second_id));
        assert_eq!(entries.len(), model.len());
    }
}

#[test]
fn corrupt_chunk_is_rejected_or_consistent() {
    let (mut entries, mut rng) = (Entries::default(), Rng::with_seed(3));
    for (ms, name) in (1..).zip([b"a", b"a", b"b", b"a"]) {
        entries.append(Id { ms, sequence: 0 }, &[name, b"300"], ms == 1).unwrap();
    }
    let chunk = entries.chunks().next().unwrap();
    let mut rejected_count = 0;
    for _ in 0..20_000 {
        let mut bytes = serialize_chunk(chunk);
        let offset = rng.usize(..bytes.len());
        bytes[offset] = rng.u8(..) >> rng.u8(..8);
        let Some(corrupt) = Chunk::from_listpack(chunk.base(), &bytes) else {
            rejected_count += 1;
            continue;
        };
        let mut loaded = Entries::default();
        loaded.insert_chunk(corrupt).unwrap();
        let all = || loaded.range(Id::ZERO..=Id::MAX);
        assert_eq!((all().count(), all().rev().fold(0, |n, _| n + 1)), (4, 4));
        assert!(all().all(|entry| entry.fields_and_values().count() == entry.pairs * 2));
    }
    assert!(rejected_count > 10_000);
}

#[test]
fn group_and_consumer_pending_indexes_are_consistent() {
    let (mut group, mut rng) = (Group::default(), Rng::with_seed(4));
    let mut model: BTreeMap<Id, (u8, Delivery)> = BTreeMap::new();
    for unix_ms in 0..3000 {
        let (name, id) = (rng.u8(..4), Id { ms: rng.u64(..40), sequence: 0 });
        match rng.u8(..20) {
            0 => {
                let owned = model.extract_if(.., |_, item| item.0 == name).map(|(_, item)| item.1);
                assert!(
                    owned.eq(group.remove_consumer(&[name]).into_iter().flat_map(|item| item.1))
                );
            }
            1..8 => assert_eq!(
                group.release(id).map(|old| (old.owner[0], old.delivery)),
                model.remove(&id)
            ),
            _ => {
                let delivery = Delivery { id, unix_ms, count: 1 };
                let expected = model.insert(id, (name, delivery));
                group.put_consumer(&[name], Activity { seen_ms: unix_ms, active_ms: unix_ms });
                let check = |_, old: Option<Pending>| {
                    assert_eq!(old.map(|old| (old.owner[0], old.delivery)), expected);
                };
                group.assign(&[name], &[delivery], check).unwrap();
            }
        }
        let list_pending = |owner| {
            group.iter_pending(id..=Id::MAX, owner).map(|item| (item.owner[0], item.delivery))
        };
        let (expected, owner) = (model.range(id..).map(|(_, item)| *item), [name]);
        assert!(list_pending(None).eq(expected.clone()));
        assert!(list_pending(Some(&owner)).eq(expected.filter(|item| item.0 == name)));
    }
}

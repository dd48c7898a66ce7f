//! Model-based tests of `Table` against the standard collections.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use latchdb_collections::Table;

type Item = (Box<[u8]>, u64);

fn make_key(id: u64) -> Box<[u8]> {
    id.to_string().into_bytes().into()
}

fn insert_id(table: &mut Table<Item>, id: u64) {
    table.get_or_insert_with(&make_key(id), || (make_key(id), id));
}

fn build_table(ids: std::ops::Range<u64>) -> Table<Item> {
    let mut table = Table::new(1);
    ids.for_each(|id| insert_id(&mut table, id));
    table
}

#[test]
fn table_matches_model_while_growing_and_shrinking() {
    let (mut table, mut model, mut rng) = (Table::new(7), BTreeSet::new(), Rng::with_seed(1));
    for insert_percent in [90, 2, 60, 0, 100, 0] {
        for _ in 0..40_000 {
            let id = rng.u64(..8000);
            assert_eq!(table.get(&make_key(id)).is_some(), model.contains(&id));
            if rng.u8(..100) < insert_percent {
                insert_id(&mut table, id);
                model.insert(id);
            } else {
                assert_eq!(table.remove(&make_key(id)).map(|item| item.1), model.take(&id));
            }
        }
        assert_eq!(table.len(), model.len());
        assert_eq!(table.iter().map(|item| item.1).collect::<BTreeSet<_>>(), model);
    }
}

#[test]
fn emptied_table_releases_memory() {
    let mut table = build_table(0..20_000);
    (0..20_000).for_each(|id| drop(table.remove(&make_key(id))));
    assert!(table.heap_bytes() < 1000, "{} bytes", table.heap_bytes());
}

#[test]
fn cursors_survive_growth_and_shrinking() {
    let mut table = build_table(0..300);
    let (mut scanned, mut iterated) = (Vec::new(), BTreeSet::new());
    let (mut scan_cursor, mut segment_cursor) = (Some(0), Some(0));
    for step in 0.. {
        for id in 1000..6000 {
            if step % 2 == 0 {
                insert_id(&mut table, id)
            } else {
                drop(table.remove(&make_key(id)))
            }
        }
        scan_cursor = scan_cursor
            .map(|cursor| table.scan(cursor, 60, |item| scanned.push(item.1)))
            .filter(|&cursor| cursor != 0);
        segment_cursor = segment_cursor.and_then(|cursor| {
            let (items, next) = table.iter_segment_mut(cursor);
            iterated.extend(items.map(|item| item.1));
            (next != 0).then_some(next)
        });
        if scan_cursor.is_none() && segment_cursor.is_none() {
            break;
        }
    }
    scanned.retain(|&id| id < 300);
    scanned.sort();
    assert_eq!(scanned, Vec::from_iter(0..300));
    assert_eq!(iterated.range(..300).count(), 300);
}

#[test]
fn scheduled_sweep_survives_splits_and_merges() {
    let mut table = build_table(0..1);
    table.schedule_sweep(table.find(&make_key(0)).unwrap(), 50);
    (1..5000).for_each(|id| insert_id(&mut table, id));
    (1..4990).for_each(|id| drop(table.remove(&make_key(id))));
    assert!(!table.sweep(50, |_| u64::MAX));
    let mut swept = BTreeSet::new();
    while table.sweep(51, |item| {
        swept.insert(item.1);
        u64::MAX
    }) {}
    assert!(swept.contains(&0));
}

#[test]
fn random_items_are_uniformly_distributed() {
    let (table, mut rng, mut draws) = (build_table(0..1450), Rng::with_seed(1), BTreeMap::new());
    for _ in 0..1450 * 200 {
        *draws.entry(table.random(&mut rng).unwrap().1).or_insert(0) += 1;
    }
    assert_eq!(draws.len(), 1450);
    assert!(draws.values().all(|count| (130..270).contains(count)));
}

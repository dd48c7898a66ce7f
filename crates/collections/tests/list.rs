//! Model-based tests of `List` against a vector.

use fastrand::Rng;
use latchdb_collections::{ChunkLimit, End, List, ListEdit};

const DEFAULT_LIMIT: ChunkLimit = ChunkLimit { elements: u16::MAX, bytes: 8 << 10 };

/// Applies the same random mutation to `list` and `model`.
fn apply_random_mutation(
    list: &mut List,
    model: &mut Vec<Vec<u8>>,
    limit: ChunkLimit,
    rng: &mut Rng,
) {
    let element = vec![rng.u8(254..); rng.choice([0, 1, 1, 2, 9, 254, 255, 700]).unwrap()];
    let end = if rng.bool() { End::Front } else { End::Back };
    match rng.u8(..10) {
        0..5 => {
            list.push(end, &element, limit);
            model.insert(if end == End::Front { 0 } else { model.len() }, element);
        }
        5 => {
            let max_count = rng.choice([2, 2, 2, 40]).unwrap();
            let count = rng.usize(..=max_count);
            list.discard(end, count);
            let kept = model.len().saturating_sub(count);
            match end {
                End::Front => _ = model.drain(..model.len() - kept),
                End::Back => model.truncate(kept),
            }
        }
        6 | 7 => {
            let mut indices: Vec<_> = (0..rng.u8(..4)).map(|_| rng.usize(..=model.len())).collect();
            indices.sort();
            list.edit(&indices, ListEdit::InsertBefore(&element), limit);
            indices.iter().rev().for_each(|&index| model.insert(index, element.clone()));
        }
        8 if !model.is_empty() => {
            let index = rng.usize(..model.len());
            list.edit(&[index], ListEdit::Replace(&element), limit);
            model[index] = element;
        }
        _ => {
            let indices: Vec<_> = list.find(&element, End::Front, usize::MAX).collect();
            list.edit(&indices, ListEdit::Remove, limit);
            model.retain(|other| *other != element);
        }
    }
}

#[test]
fn list_matches_vector_model() {
    let mut rng = Rng::with_seed(1);
    for (elements, bytes) in [(1, 8192), (4, 8192), (u16::MAX, 600), (u16::MAX, 65536)] {
        let (mut list, mut model) = (List::default(), Vec::new());
        for _ in 0..4000 {
            apply_random_mutation(&mut list, &mut model, ChunkLimit { elements, bytes }, &mut rng);
            assert_eq!(list.len(), model.len());
            assert!(list.iter().eq(&model));
            assert!(list.iter_from(End::Back).eq(model.iter().rev()));
            let (start, len) = (rng.usize(..model.len() + 2), rng.usize(..9));
            assert!(list.range(start..start + len).eq(model.iter().skip(start).take(len)));
            assert_eq!(list.get(start), model.get(start).map(Vec::as_slice));
        }
    }
}

#[test]
fn queue_memory_is_proportional_to_current_length() {
    for (push_end, pop_end) in [(End::Back, End::Front), (End::Front, End::Back)] {
        let mut list = List::default();
        (0..5000).for_each(|_| list.push(push_end, b"12345678", DEFAULT_LIMIT));
        assert!(list.heap_bytes() < 5000 * 11);
        list.discard(pop_end, 4997);
        for _ in 0..5000 {
            list.push(push_end, b"12345678", DEFAULT_LIMIT);
            list.discard(pop_end, 1);
        }
        assert!(list.is_packed() && list.heap_bytes() < 100);
    }
}

#[test]
fn insertions_in_the_middle_leave_chunks_well_filled() {
    let (mut list, limit) = (List::default(), ChunkLimit { bytes: 500, ..DEFAULT_LIMIT });
    (0..200).for_each(|_| list.push(End::Back, b"12345678", limit));
    (0..2000).for_each(|_| list.edit(&[70], ListEdit::InsertBefore(b"12345678"), limit));
    assert!(list.heap_bytes() < list.len() * 17);
}

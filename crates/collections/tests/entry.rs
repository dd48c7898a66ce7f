//! Property tests of `Entry`'s manual memory layout.

use std::rc::Rc;

use latchdb_collections::{Content, Entry, Keyed};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn arbitrary_bytes(max_len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=max_len)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn inline_entry_preserves_all_fields(
        key in arbitrary_bytes(40), first in arbitrary_bytes(254), texts in vec(arbitrary_bytes(254), 30),
        expires_at: u64, mark: bool, metadata in 0..=Entry::<()>::METADATA_MASK,
    ) {
        let mut entry = Entry::<String>::new(&key, Content::Inline(&first), expires_at);
        entry.set_mark_and_metadata(mark, metadata);
        let mut expected = &first;
        for text in &texts {
            if entry.can_overwrite(text.len()) {
                entry.overwrite(text);
                expected = text;
            }
        }
        entry.reallocate();
        prop_assert_eq!((entry.key(), entry.mark(), entry.metadata()), (&key[..], mark, metadata));
        let entry = entry.clone_with_key(b"copy").with_key(b"a longer name");
        prop_assert_eq!((entry.content(), entry.expires_at()), (Content::Inline(expected), expires_at));
    }

    #[test]
    fn value_is_dropped_exactly_once(key in arbitrary_bytes(40), other in arbitrary_bytes(40)) {
        let value = Rc::new(7);
        let mut entry = Entry::new(&key, Content::Value(value.clone()), 0).with_key(&other);
        entry.reallocate();
        let copy = entry.clone_with_key(&key);
        prop_assert_eq!((entry.key(), entry.content()), (&other[..], Content::Value(&value)));
        prop_assert!(!entry.can_overwrite(0));
        prop_assert_eq!(Rc::strong_count(&value), 3);
        drop((entry, copy));
        prop_assert_eq!(Rc::strong_count(&value), 1);
    }
}

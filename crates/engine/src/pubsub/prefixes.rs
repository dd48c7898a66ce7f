//! Finds the keys of a sorted map that are prefixes of a string, without visiting the other keys.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use super::Name;

/// The entries of `map` whose keys are prefixes of `text`, longest first.
pub fn iter_prefixes_of<'a, V>(
    map: &'a BTreeMap<Name, V>,
    text: &'a [u8],
) -> impl Iterator<Item = (&'a Name, &'a V)> {
    // Every remaining match is a prefix of `text[..max_len]`, and so does not sort after it.
    let mut max_len = Some(text.len());
    std::iter::from_fn(move || {
        loop {
            let bounds = (Unbounded, Included(&text[..max_len?]));
            let (key, value) = map.range::<[u8], _>(bounds).next_back()?;
            let common_len = key.iter().zip(text).take_while(|(a, b)| a == b).count();
            if common_len == key.len() {
                max_len = common_len.checked_sub(1);
                return Some((key, value));
            }
            max_len = Some(common_len);
        }
    })
}

#[test]
fn search_agrees_with_a_linear_scan() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut generate_text = || Vec::from_iter((0..rng.usize(..6)).map(|_| rng.u8(..3)));
    for key_count in 0..200 {
        let map: BTreeMap<Name, ()> =
            (0..key_count).map(|_| (generate_text().into(), ())).collect();
        let text = generate_text();
        let expected = map.iter().rev().filter(|(key, _)| text.starts_with(key));
        assert!(iter_prefixes_of(&map, &text).eq(expected));
    }
}

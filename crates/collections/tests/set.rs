//! Model-based tests of every set layout against a vector.

use fastrand::Rng;
use latchdb_collections::{Set, SetLayout};

#[test]
fn set_matches_vector_model() {
    let (mut set, mut rng) = (Set::default(), Rng::with_seed(1));
    let mut model: Vec<i64> = Vec::new();
    for layout in [SetLayout::Integers, SetLayout::Packed, SetLayout::Table] {
        set.convert_layout(layout, 1);
        for _ in 0..1500 {
            let number = rng.i64(-12..12) * 10i64.pow(rng.u32(..3));
            let member = number.to_string().into_bytes();
            let is_member = model.contains(&number);
            assert_eq!(set.contains(&member), is_member);
            match rng.u8(..3) {
                0 => {
                    assert_eq!(set.remove(&member).is_some(), is_member);
                    model.retain(|&other| other != number);
                }
                1 if is_member => {
                    let index = set.remove(&member).unwrap();
                    set.restore(index, &member);
                }
                _ => {
                    assert_eq!(set.insert(&member), !is_member);
                    model.extend((!is_member).then_some(number));
                }
            }
            let parse = |member| str::from_utf8(member).unwrap().parse().unwrap();
            let mut actual: Vec<i64> = set.iter().map(parse).collect();
            if layout != SetLayout::Packed {
                model.sort();
            }
            if layout == SetLayout::Table {
                actual.sort();
            }
            assert_eq!((set.layout(), set.len(), &actual), (layout, model.len(), &model));
        }
    }
}

#[test]
fn membership_test_matches_contains() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let [set, other] = [0; 2].map(|_| {
            let mut set = Set::default();
            for _ in 0..rng.usize(..100) {
                set.insert(rng.i32(-120..120).to_string().as_bytes());
            }
            set
        });
        let mut is_in_set = set.make_membership_test(&other);
        for member in other.iter().filter(|_| rng.bool()) {
            assert_eq!(is_in_set(member), set.contains(member));
        }
    }
}

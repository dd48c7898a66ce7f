//! Model-based test of both hash encodings against a vector of pairs.

use fastrand::Rng;
use latchdb_collections::Hash;

#[test]
fn hash_matches_vector_model() {
    let (mut hash, mut rng) = (Hash::default(), Rng::with_seed(1));
    let mut model: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
    for step in 0..4000 {
        if step == 2000 {
            hash.unpack(1);
        }
        let (field, value) = (vec![b'f'; rng.usize(..20)], vec![rng.u8(..); rng.usize(..3) * 100]);
        let index = model.iter().position(|pair| pair.0 == field);
        let old = index.map(|index| model[index].1.clone());
        assert_eq!(hash.get(&field), old.as_deref());
        match (rng.u8(..3), index) {
            (0, _) => {
                assert_eq!(hash.remove(&field, |_, _| {}), index.is_some());
                model.retain(|pair| pair.0 != field);
            }
            (1, Some(_)) => {
                let mut removed = (0, Vec::new());
                hash.remove(&field, |index, value| removed = (index, value.to_vec()));
                hash.restore(removed.0, &field, &removed.1);
            }
            _ => {
                let is_new =
                    hash.put(&field, &value, |previous| assert_eq!(previous, old.as_deref()));
                assert_eq!(is_new, index.is_none());
                match index {
                    Some(index) => model[index].1 = value,
                    None => model.push((field, value)),
                }
            }
        }
        let mut pairs: Vec<_> =
            hash.iter().map(|(field, value)| (field.to_vec(), value.to_vec())).collect();
        if !hash.is_packed() {
            pairs.sort();
            model.sort();
        }
        assert_eq!((hash.len(), &pairs), (model.len(), &model));
    }
}

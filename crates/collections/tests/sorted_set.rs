//! Model-based tests of both sorted set encodings against a sorted vector.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;
use latchdb_collections::{Order, Scored, SortedSet};

type Member = [u8; 4];

struct ModelTest {
    set: SortedSet,
    sorted: Vec<(f64, Member)>,
    scores: HashMap<Member, f64>,
    rng: Rng,
}

fn to_scored((score, member): &(f64, Member)) -> Scored<'_> {
    Scored { score: *score, member }
}

impl ModelTest {
    fn new() -> Self {
        let (set, rng) = (SortedSet::default(), Rng::with_seed(1));
        Self { set, sorted: Vec::new(), scores: HashMap::new(), rng }
    }

    fn generate_score(&mut self) -> f64 {
        match self.rng.u8(..8) {
            0 => [f64::NEG_INFINITY, -0.0, 0.0, 5e-324, f64::INFINITY][self.rng.usize(..5)],
            1..4 => self.rng.i8(..).into(),
            _ => self.rng.f64() * 200.0 - 100.0,
        }
    }

    fn generate_ranks(&mut self, max_len: usize) -> Range<usize> {
        let start = self.rng.usize(..=self.sorted.len());
        start..self.sorted.len().min(start + self.rng.usize(..=max_len))
    }

    /// Removes `member` from the model and returns its score.
    fn remove_from_model(&mut self, member: Member) -> Option<f64> {
        let score = self.scores.remove(&member);
        let rank = score.map(|score| self.sorted.partition_point(|item| *item < (score, member)));
        assert_eq!(
            self.set.score(&member).map(f64::to_bits),
            score.map(|item| (item + 0.0).to_bits())
        );
        assert_eq!(self.set.rank_and_score(&member), rank.zip(score));
        rank.map(|rank| self.sorted.remove(rank).0)
    }

    fn run_step(&mut self, members: u32, put_percent: u8) {
        let (member, score) = (self.rng.u32(..members).to_be_bytes(), self.generate_score());
        if self.rng.u8(..100) < put_percent {
            assert_eq!(self.remove_from_model(member), self.set.put(&member, score));
            let rank = self.sorted.partition_point(|item| *item < (score, member));
            self.sorted.insert(rank, (score, member));
            self.scores.insert(member, score);
        } else if self.rng.bool() {
            assert_eq!(self.remove_from_model(member), self.set.remove(&member));
        } else {
            let ranks = self.generate_ranks(5);
            self.set.remove_range(ranks.clone());
            self.sorted.drain(ranks).for_each(|(_, member)| _ = self.scores.remove(&member));
        }
        assert_eq!(self.set.len(), self.sorted.len());
        assert_eq!(
            self.set.partition_point(|item| item.score < score),
            self.sorted.partition_point(|item| item.0 < score)
        );
        if self.rng.u8(..16) == 0 {
            let ranks = self.generate_ranks(200);
            let expected = self.sorted[ranks.clone()].iter().map(to_scored);
            assert!(self.set.range(ranks.clone(), Order::Ascending).eq(expected.clone()));
            assert!(self.set.range(ranks, Order::Descending).eq(expected.rev()));
        }
    }

    fn run_steps(&mut self, steps: usize, members: u32, put_percent: u8) {
        (0..steps).for_each(|_| self.run_step(members, put_percent));
        assert!(self.set.iter().eq(self.sorted.iter().map(to_scored)));
    }
}

#[test]
fn packed_set_matches_model_before_and_after_unpack() {
    let mut test = ModelTest::new();
    test.run_steps(4000, 100, 70);
    test.set.unpack(1);
    test.run_steps(100, 100, 70);
}

#[test]
fn indexed_set_matches_model_while_growing_and_shrinking() {
    let mut test = ModelTest::new();
    test.set.unpack(1);
    for _ in 0..2 {
        test.run_steps(16_000, 20_000, 97);
        assert!(test.set.len() > 64 * 64, "the tree has three levels");
        test.run_steps(12_000, 20_000, 0);
        assert!(test.set.is_empty());
    }
}

#[test]
fn bulk_load_matches_incremental_insertion() {
    let mut rng = fastrand::Rng::with_seed(1);
    for len in [0, 1, 5, 6, 32, 33, 65, 716, 717, 1025, 5000] {
        let names: Vec<_> = (0..len).map(|number| number.to_string()).collect();
        let scores = [-0.0, 0.0, 1.5, -7.0, f64::INFINITY];
        let members: Vec<_> = (names.iter())
            .map(|name| Scored { score: scores[rng.usize(..5)], member: name.as_bytes() })
            .collect();
        let mut expected = SortedSet::default();
        expected.unpack(1);
        members.iter().for_each(|item| _ = expected.put(item.member, item.score));
        assert!(SortedSet::new_packed(members.clone()).iter().eq(expected.iter()));
        let repeated = members.iter().chain(members.first()).copied();
        assert_eq!(SortedSet::new_indexed(repeated, len + 1, 2).is_some(), len == 0);

        let mut built = SortedSet::new_indexed(members.iter().copied(), len, 2).unwrap();
        assert!(built.iter().eq(expected.iter()));
        let mut scanned = 0;
        assert_eq!((built.scan(0, usize::MAX, |_| scanned += 1), scanned), (0, len));
        for Scored { member, .. } in members {
            assert_eq!(built.rank_and_score(member), expected.rank_and_score(member));
            assert_eq!(built.remove(member), expected.remove(member));
        }
        assert!(built.is_empty());
    }
}

//! Scanning and sampling a sorted set.

use fastrand::Rng;
use latchdb_collections::{Scored, SortedSet};

use crate::handlers::prelude::*;
use crate::handlers::scan::scan_collection;
use crate::handlers::shared::members::{Detail, Member, Members};
use crate::handlers::shared::sample::random_members;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("ZRANDMEMBER key [count [WITHSCORES]]", -2, random_members::<SortedSet>)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns members chosen at random."),
        CommandSpec::new(
            "ZSCAN key cursor [MATCH pattern] [COUNT count]",
            -3,
            scan_collection::<SortedSet>,
        )
        .flags(READONLY)
        .reads(KeySpec::FIRST)
        .summary("Returns some members with their scores, and the next cursor."),
    ]
}

fn with_score(Scored { member, score }: Scored<'_>) -> Member<'_> {
    (member, Detail::Score(score))
}

impl Members for SortedSet {
    const WITH_DETAILS: Option<&str> = Some("WITHSCORES");

    fn is_packed(&self) -> bool {
        self.is_packed()
    }

    fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.iter().map(with_score)
    }

    fn random_member(&self, rng: &mut Rng) -> Option<Member<'_>> {
        self.random(rng).map(with_score)
    }

    fn scan_members<'a>(
        &'a self,
        from: u64,
        count: usize,
        mut visit: impl FnMut(Member<'a>),
    ) -> u64 {
        self.scan(from, count, |scored| visit(with_score(scored)))
    }
}

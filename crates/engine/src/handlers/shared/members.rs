//! The interface through which hashes, sets and sorted sets are scanned and sampled.

use fastrand::Rng;
use latchdb_collections::{Hash, Set, SetLayout};
use latchdb_store::Collection;

/// A member's name and its associated data.
pub type Member<'a> = (&'a [u8], Detail<'a>);

#[derive(Clone, Copy)]
pub enum Detail<'a> {
    None,
    Value(&'a [u8]),
    Score(f64),
}

pub trait Members: Collection {
    /// The option that adds each member's [`Detail`] to a sample, if there is one.
    const WITH_DETAILS: Option<&str>;

    /// Whether the encoding is compact, in which case [`Self::random_member`] takes linear time.
    fn is_packed(&self) -> bool;

    fn members(&self) -> impl Iterator<Item = Member<'_>>;

    fn random_member(&self, rng: &mut Rng) -> Option<Member<'_>>;

    /// As [`latchdb_collections::Table::scan`].
    fn scan_members<'a>(&'a self, cursor: u64, count: usize, visit: impl FnMut(Member<'a>)) -> u64;
}

fn with_value<'a>((field, value): (&'a [u8], &'a [u8])) -> Member<'a> {
    (field, Detail::Value(value))
}

impl Members for Hash {
    const WITH_DETAILS: Option<&str> = Some("WITHVALUES");

    fn is_packed(&self) -> bool {
        self.is_packed()
    }

    fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.iter().map(with_value)
    }

    fn random_member(&self, rng: &mut Rng) -> Option<Member<'_>> {
        self.random(rng).map(with_value)
    }

    fn scan_members<'a>(
        &'a self,
        from: u64,
        count: usize,
        mut visit: impl FnMut(Member<'a>),
    ) -> u64 {
        self.scan(from, count, |pair| visit(with_value(pair)))
    }
}

impl Members for Set {
    const WITH_DETAILS: Option<&str> = None;

    fn is_packed(&self) -> bool {
        self.layout() != SetLayout::Table
    }

    fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.iter().map(|name| (name, Detail::None))
    }

    fn random_member(&self, rng: &mut Rng) -> Option<Member<'_>> {
        self.random(rng).map(|name| (name, Detail::None))
    }

    fn scan_members<'a>(
        &'a self,
        from: u64,
        count: usize,
        mut visit: impl FnMut(Member<'a>),
    ) -> u64 {
        self.scan(from, count, |name| visit((name, Detail::None)))
    }
}

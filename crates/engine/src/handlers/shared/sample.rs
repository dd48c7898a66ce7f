//! Random sampling of a collection's members.

use fastrand::Rng;
use foldhash::{HashSet, HashSetExt};
use latchdb_resp::Reply;

use crate::handlers::prelude::*;
use crate::handlers::shared::members::{Detail, Member, Members};

/// When repeats are allowed, the collection's size does not bound the work.
const MAX_REPEATS: usize = 10_000_000;
const TOO_MANY_REPEATS: Error =
    Error::new("ERR value is out of range, a negative count must be at least -10000000");

/// `HRANDFIELD`, `SRANDMEMBER` and `ZRANDMEMBER`. A negative count allows repeats.
pub fn random_members<T: Members>(cx: &mut Context, args: &mut Args) -> Result {
    let (key, mut rng) = (args.next_key()?, cx.store.rng.fork());
    if args.is_empty() {
        let member = cx
            .store
            .get_collection::<T>(key)?
            .and_then(|collection| collection.random_member(&mut rng));
        cx.reply.bulk_or_nil(member.map(|(name, _)| name));
        return Ok(());
    }
    let (count, with_details) = parse_count(args, T::WITH_DETAILS)?;
    let sample_size = count.unsigned_abs() as usize;
    match cx.store.get_collection::<T>(key)? {
        None => cx.reply.array(0),
        Some(collection) if count >= 0 => {
            let sample = sample_distinct(collection, sample_size, &mut rng);
            reply_sample(cx.reply, sample.len(), sample.into_iter(), with_details);
        }
        Some(_) if sample_size > MAX_REPEATS => return Err(TOO_MANY_REPEATS),
        Some(collection) if collection.is_packed() => {
            let all: Vec<_> = collection.members().collect();
            let samples = std::iter::from_fn(|| rng.choice(&all).copied());
            reply_sample(cx.reply, sample_size, samples, with_details);
        }
        Some(collection) => {
            let samples = std::iter::from_fn(|| collection.random_member(&mut rng));
            reply_sample(cx.reply, sample_size, samples, with_details);
        }
    }
    Ok(())
}

/// Parses the count, and whether `details_option` follows it.
fn parse_count(args: &mut Args, details_option: Option<&str>) -> Result<(i64, bool)> {
    if details_option.is_none() && args.len() > 1 {
        return Err(Error::SYNTAX);
    }
    let count = args.next_negatable_integer()?;
    let with_details = details_option.is_some_and(|option| args.accept_keyword(option));
    args.expect_end()?;
    if with_details && count.abs() > i64::MAX / 2 {
        return Err(Error::new("ERR value is out of range"));
    }
    Ok((count, with_details))
}

/// Samples up to `count` distinct members uniformly.
pub fn sample_distinct<'a, T: Members>(
    collection: &'a T,
    count: usize,
    rng: &mut Rng,
) -> Vec<Member<'a>> {
    let mut remaining = collection.element_count();
    let mut sample_size = count.min(remaining);
    if collection.is_packed() || sample_size > remaining / 4 {
        let is_selected = |_: &Member| {
            let is_selected = rng.usize(..remaining) < sample_size;
            (remaining, sample_size) = (remaining - 1, sample_size - usize::from(is_selected));
            is_selected
        };
        return collection.members().filter(is_selected).collect();
    }
    // The sample is a small fraction of the collection, so duplicates are rare.
    let mut seen = HashSet::with_capacity(sample_size);
    let samples = std::iter::from_fn(|| collection.random_member(rng));
    samples.filter(|&(name, _)| seen.insert(name)).take(sample_size).collect()
}

fn reply_sample<'a>(
    reply: &mut Reply,
    len: usize,
    members: impl Iterator<Item = Member<'a>>,
    with_details: bool,
) {
    let header = if with_details { Reply::pairs } else { Reply::array };
    header(reply, len);
    for (name, detail) in members.take(len) {
        if with_details {
            reply.pair();
        }
        reply.bulk(name);
        match detail {
            Detail::Value(value) if with_details => reply.bulk(value),
            Detail::Score(score) if with_details => reply.double(score),
            _ => {}
        }
        if reply.has_overflowed() {
            break;
        }
    }
}

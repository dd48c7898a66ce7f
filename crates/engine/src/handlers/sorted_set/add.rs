//! Adding members and changing their scores.

use latchdb_collections::{Scored, SortedSet};

use super::reply_score_or_nil;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "ZADD key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]",
            -4,
            |cx, args| add(cx, args, Options::default()),
        )
        .flags(WRITE | DENYOOM | FAST)
        .updates(KeySpec::FIRST)
        .narrowed_by(get_zadd_access)
        .summary("Sets the scores of members, and counts the new ones."),
        CommandSpec::new("ZINCRBY key increment member", 4, |cx, args| {
            add(cx, args, Options { increments: true, ..Options::default() })
        })
        .flags(WRITE | DENYOOM | FAST)
        .updates(KeySpec::FIRST)
        .summary("Adds to a member's score."),
    ]
}

/// `INCR` reveals a score.
fn get_zadd_access(argv: &[&[u8]]) -> KeyAccess {
    let mut options =
        argv[2..].iter().take_while(|argument| argument.iter().all(u8::is_ascii_alphabetic));
    if options.any(|argument| argument.eq_ignore_ascii_case(b"INCR")) {
        KeyAccess::Update
    } else {
        KeyAccess::Write
    }
}

#[derive(Default)]
struct Options {
    only_new: bool,
    only_existing: bool,
    only_greater: bool,
    only_less: bool,
    counts_changes: bool,
    increments: bool,
}

impl Options {
    fn parse(&mut self, args: &mut Args) {
        while let Some(argument) = args.peek() {
            match &*Keyword::new(argument) {
                b"NX" => self.only_new = true,
                b"XX" => self.only_existing = true,
                b"GT" => self.only_greater = true,
                b"LT" => self.only_less = true,
                b"CH" => self.counts_changes = true,
                b"INCR" => self.increments = true,
                _ => break,
            }
            args.next_optional();
        }
    }

    fn validate(&self, pairs: usize) -> Result {
        let conditions = [self.only_new, self.only_greater, self.only_less];
        if self.only_new && self.only_existing {
            Err(Error::new("ERR XX and NX options at the same time are not compatible"))
        } else if conditions.into_iter().filter(|&given| given).count() > 1 {
            Err(Error::new("ERR GT, LT, and/or NX options at the same time are not compatible"))
        } else if self.increments && pairs > 1 {
            Err(Error::new("ERR INCR option supports a single increment-element pair"))
        } else {
            Ok(())
        }
    }

    /// Returns the member's new score, or `None` if a condition prevents the update.
    fn new_score(&self, old: Option<f64>, given: f64) -> Result<Option<f64>> {
        let Some(old) = old else { return Ok((!self.only_existing).then_some(given)) };
        if self.only_new {
            return Ok(None);
        }
        let new = if self.increments { old + given } else { given };
        if new.is_nan() {
            return Err(Error::new("ERR resulting score is not a number (NaN)"));
        }
        let is_rejected = self.only_greater && new <= old || self.only_less && new >= old;
        Ok((!is_rejected).then_some(new))
    }
}

fn parse_pair<'a>(&[score, member]: &[&'a [u8]; 2]) -> Result<Scored<'a>> {
    Ok(Scored { score: parse_float(score).ok_or(Error::NOT_FLOAT)?, member })
}

fn add(cx: &mut Context, args: &mut Args, mut options: Options) -> Result {
    let key = args.next_key()?;
    options.parse(args);
    let ([first, others @ ..], []) = args.take_rest().as_chunks() else {
        return Err(Error::SYNTAX);
    };
    options.validate(1 + others.len())?;
    // The first pair is parsed separately, so that adding one member allocates no vector.
    let first = parse_pair(first)?;
    let others = others.iter().map(parse_pair).collect::<Result<Vec<_>>>()?;

    let mut set = cx.store.edit_or_create::<SortedSet>(key)?;
    let (mut count, mut new) = (0, None);
    for Scored { member, score } in std::iter::once(first).chain(others) {
        let old = set.score(member);
        new = options.new_score(old, score)?;
        if let Some(score) = new.filter(|_| new != old) {
            set.put(member, score);
            count += usize::from(old.is_none() || options.counts_changes);
        }
    }
    if options.increments {
        set.notify("zincr");
        reply_score_or_nil(cx.reply, new);
    } else {
        set.notify("zadd");
        cx.reply.count(count);
    }
    Ok(())
}

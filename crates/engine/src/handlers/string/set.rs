//! `SET` and its variants, which replace a string's value or expiry time.

use std::mem::discriminant;

use latchdb_store::{Key, Store};

use super::condition::Condition;
use crate::handlers::expiry::{TimeFormat, expire_at, remove_expiry};
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    const PAIRS: KeySpec = KeySpec::Range { first: 1, last: -1, step: 2 };
    vec![
        CommandSpec::new(
            "SET key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] \
             [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]",
            -3,
            set,
        )
        .flags(WRITE | DENYOOM)
        .updates(KeySpec::FIRST)
        .narrowed_by(get_set_access)
        .summary("Stores a string, replacing any existing value."),
        CommandSpec::new("SETNX key value", 3, setnx)
            .flags(WRITE | DENYOOM | FAST)
            .writes(KeySpec::FIRST)
            .summary("Stores a string if the key is missing."),
        CommandSpec::new("SETEX key seconds value", 4, |cx, args| setex(cx, args, TimeFormat::SECONDS))
            .flags(WRITE | DENYOOM)
            .writes(KeySpec::FIRST)
            .summary("Stores a string for a number of seconds."),
        CommandSpec::new("PSETEX key milliseconds value", 4, |cx, args| setex(cx, args, TimeFormat::MS))
            .flags(WRITE | DENYOOM)
            .writes(KeySpec::FIRST)
            .summary("Stores a string for a number of milliseconds."),
        CommandSpec::new("GETSET key value", 3, getset)
            .flags(WRITE | DENYOOM | FAST)
            .updates(KeySpec::FIRST)
            .summary("Stores a string, and returns the previous one."),
        CommandSpec::new(
            "GETEX key \
             [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|PERSIST]",
            -2,
            getex,
        )
        .flags(WRITE | FAST)
        .updates(KeySpec::FIRST)
        .summary("Returns a string, and changes its expiry time."),
        CommandSpec::new("MSET key value [key value ...]", -3, mset)
            .flags(WRITE | DENYOOM)
            .writes(PAIRS)
            .summary("Stores several strings."),
        CommandSpec::new("MSETNX key value [key value ...]", -3, msetnx)
            .flags(WRITE | DENYOOM)
            .writes(PAIRS)
            .summary("Stores several strings if all the keys are missing."),
        CommandSpec::new(
            "MSETEX numkeys key value [key value ...] [NX|XX] \
             [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]",
            -4,
            msetex,
        )
        // Each key's log record repeats the expiry time, which can be larger than a short pair.
        .flags(WRITE | DENYOOM | BULK_WRITE)
        .writes(KeySpec::Counted { at: 1, step: 2 })
        .summary("Stores several strings with one expiry time."),
    ]
}

fn get_set_access(argv: &[&[u8]]) -> KeyAccess {
    let returns_value = argv[3..].iter().any(|argument| argument.eq_ignore_ascii_case(b"GET"));
    if returns_value { KeyAccess::Update } else { KeyAccess::Write }
}

/// An expiry option. The time argument is not yet parsed.
#[derive(Clone, Copy)]
enum ExpiryOption<'a> {
    Keep,
    Persist,
    At(TimeFormat, &'a [u8]),
}

/// The command whose options are being parsed.
#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Set,
    Msetex,
    Getex,
}

#[derive(Default)]
struct Options<'a> {
    condition: Option<Condition<'a>>,
    expiry_option: Option<ExpiryOption<'a>>,
    get: bool,
}

impl<'a> Options<'a> {
    /// An option may be repeated, and the last one wins. Mutually exclusive options are an error.
    #[inline]
    fn parse(args: &mut Args<'a>, syntax: Syntax) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.next_keyword() {
            match (&*option, syntax) {
                (b"NX", Syntax::Set | Syntax::Msetex) => {
                    options.set_condition(Condition::Missing)?
                }
                (b"XX", Syntax::Set | Syntax::Msetex) => {
                    options.set_condition(Condition::Exists)?
                }
                (b"GET", Syntax::Set) => options.get = true,
                (b"KEEPTTL", Syntax::Set | Syntax::Msetex) => {
                    options.set_expiry_option(ExpiryOption::Keep)?
                }
                (b"PERSIST", Syntax::Getex) => options.set_expiry_option(ExpiryOption::Persist)?,
                (name, _) if let Some(format) = TimeFormat::from_option(name) => {
                    options.set_expiry_option(ExpiryOption::At(format, args.next_bytes()?))?
                }
                (name, Syntax::Set)
                    if let Some(comparison) =
                        Condition::from_comparison(name, args.next_bytes()?) =>
                {
                    options.set_condition(comparison)?
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    #[inline]
    fn set_condition(&mut self, condition: Condition<'a>) -> Result {
        match self.condition.replace(condition) {
            Some(earlier) if discriminant(&earlier) != discriminant(&condition) => {
                Err(Error::SYNTAX)
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn set_expiry_option(&mut self, expiry_option: ExpiryOption<'a>) -> Result {
        match (self.expiry_option.replace(expiry_option), expiry_option) {
            (None, _)
            | (Some(ExpiryOption::Keep), ExpiryOption::Keep)
            | (Some(ExpiryOption::Persist), ExpiryOption::Persist) => Ok(()),
            (Some(ExpiryOption::At(earlier, _)), ExpiryOption::At(format, _))
                if earlier == format =>
            {
                Ok(())
            }
            _ => Err(Error::SYNTAX),
        }
    }

    /// Returns the expiry time to store. `None` keeps the key's current one.
    #[inline]
    fn resolve_expiry(&self, store: &Store, command: &CommandSpec) -> Result<Option<Timestamp>> {
        match self.expiry_option {
            Some(ExpiryOption::Keep) => Ok(None),
            None | Some(ExpiryOption::Persist) => Ok(Some(Timestamp::NEVER)),
            Some(ExpiryOption::At(format, time)) => {
                format.parse_positive(time, store, command).map(Some)
            }
        }
    }
}

/// Stores a string and emits its events. An `expires_at` of `None` keeps the current expiry time.
#[inline]
fn store_string(key: &mut Key, value: &[u8], expires_at: Option<Timestamp>) {
    if expires_at.is_some_and(|expires_at| key.store().clock.is_due(expires_at)) {
        key.delete();
        return;
    }
    key.set_string(value, expires_at.unwrap_or_else(|| key.expires_at()));
    key.notify(Events::STRING, "set");
    if expires_at.is_some_and(Timestamp::is_set) {
        key.notify(Events::GENERIC, "expire");
    }
}

fn set(cx: &mut Context, args: &mut Args) -> Result {
    let (name, value) = (args.next_key()?, args.next_bytes()?);
    let options = Options::parse(args, Syntax::Set)?;
    let expires_at = options.resolve_expiry(cx.store, args.command())?;
    let mut key = cx.store.open_key(name);
    let is_met = options.condition.map_or(Ok(true), |condition| condition.evaluate(&key))?;
    match (options.get, is_met) {
        (true, _) => cx.reply.bulk_or_nil(key.string()?),
        (false, true) => cx.reply.ok(),
        (false, false) => cx.reply.nil(),
    }
    if is_met {
        store_string(&mut key, value, expires_at);
        if matches!(options.condition, Some(Condition::Missing)) && key.expires_at().is_set() {
            key.mark_as_lock();
        }
    }
    Ok(())
}

fn setnx(cx: &mut Context, args: &mut Args) -> Result {
    let (mut key, value) = (cx.store.open_key(args.next_key()?), args.next_bytes()?);
    cx.reply.flag(!key.exists());
    if !key.exists() {
        store_string(&mut key, value, Some(Timestamp::NEVER));
    }
    Ok(())
}

fn setex(cx: &mut Context, args: &mut Args, format: TimeFormat) -> Result {
    let (name, time, value) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let expires_at = format.parse_positive(time, cx.store, args.command())?;
    store_string(&mut cx.store.open_key(name), value, Some(expires_at));
    cx.reply.ok();
    Ok(())
}

fn getset(cx: &mut Context, args: &mut Args) -> Result {
    let (mut key, value) = (cx.store.open_key(args.next_key()?), args.next_bytes()?);
    cx.reply.bulk_or_nil(key.string()?);
    store_string(&mut key, value, Some(Timestamp::NEVER));
    Ok(())
}

fn getex(cx: &mut Context, args: &mut Args) -> Result {
    let (name, options) = (args.next_key()?, Options::parse(args, Syntax::Getex)?);
    let mut key = cx.store.open_key(name);
    cx.reply.bulk_or_nil(key.string()?);
    match options.expiry_option {
        Some(ExpiryOption::At(format, time)) if key.exists() => {
            let expires_at = format.parse_positive(time, key.store(), args.command())?;
            expire_at(&mut key, expires_at);
        }
        Some(ExpiryOption::Persist) => _ = remove_expiry(&mut key),
        _ => {}
    }
    Ok(())
}

/// Stores every pair if the condition holds for every key. Returns whether it did.
fn store_all(
    store: &mut Store,
    pairs: &[[&[u8]; 2]],
    condition: Option<Condition>,
    expires_at: Option<Timestamp>,
) -> Result<bool> {
    if let Some(condition) = condition {
        for [name, _] in pairs {
            if !condition.evaluate(&store.open_key(name))? {
                return Ok(false);
            }
        }
    }
    for [name, value] in pairs {
        store_string(&mut store.open_key(name), value, expires_at);
    }
    Ok(true)
}

fn mset(cx: &mut Context, args: &mut Args) -> Result {
    store_all(cx.store, args.take_pairs()?, None, Some(Timestamp::NEVER))?;
    cx.reply.ok();
    Ok(())
}

fn msetnx(cx: &mut Context, args: &mut Args) -> Result {
    let pairs = args.take_pairs()?;
    cx.reply.flag(store_all(cx.store, pairs, Some(Condition::Missing), Some(Timestamp::NEVER))?);
    Ok(())
}

fn msetex(cx: &mut Context, args: &mut Args) -> Result {
    const INVALID_COUNT: Error = Error::new("ERR invalid numkeys value");
    let count = i32::try_from(args.next_at_least(1, INVALID_COUNT)?).map_err(|_| INVALID_COUNT)?;
    let arguments =
        args.take(count as usize * 2).ok_or(Error::new("ERR wrong number of key-value pairs"))?;
    let options = Options::parse(args, Syntax::Msetex)?;
    let expires_at = options.resolve_expiry(cx.store, args.command())?;
    cx.reply.flag(store_all(cx.store, arguments.as_chunks().0, options.condition, expires_at)?);
    Ok(())
}

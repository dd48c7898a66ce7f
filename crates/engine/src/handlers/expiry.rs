//! Commands that set, read and remove a key's expiry time.

use latchdb_store::{Key, Store};

use super::prelude::*;
use crate::error::format_argument;

pub fn commands() -> Vec<CommandSpec> {
    let writers = [
        CommandSpec::new("EXPIRE key seconds [NX|XX|GT|LT]", -3, |cx, args| {
            expire(cx, args, TimeFormat::SECONDS)
        })
        .summary("Sets a key to expire after a number of seconds."),
        CommandSpec::new("PEXPIRE key milliseconds [NX|XX|GT|LT]", -3, |cx, args| {
            expire(cx, args, TimeFormat::MS)
        })
        .summary("Sets a key to expire after a number of milliseconds."),
        CommandSpec::new("EXPIREAT key unix-time-seconds [NX|XX|GT|LT]", -3, |cx, args| {
            expire(cx, args, TimeFormat::UNIX_SECONDS)
        })
        .summary("Sets a key to expire at a Unix time in seconds."),
        CommandSpec::new("PEXPIREAT key unix-time-milliseconds [NX|XX|GT|LT]", -3, |cx, args| {
            expire(cx, args, TimeFormat::UNIX_MS)
        })
        .summary("Sets a key to expire at a Unix time in milliseconds."),
        CommandSpec::new("PERSIST key", 2, persist).summary("Removes a key's expiry time."),
    ];
    let readers = [
        CommandSpec::new("TTL key", 2, |cx, args| ttl(cx, args, TimeFormat::SECONDS))
            .summary("Returns a key's time to live in seconds."),
        CommandSpec::new("PTTL key", 2, |cx, args| ttl(cx, args, TimeFormat::MS))
            .summary("Returns a key's time to live in milliseconds."),
        CommandSpec::new("EXPIRETIME key", 2, |cx, args| ttl(cx, args, TimeFormat::UNIX_SECONDS))
            .summary("Returns a key's expiry time as a Unix time in seconds."),
        CommandSpec::new("PEXPIRETIME key", 2, |cx, args| ttl(cx, args, TimeFormat::UNIX_MS))
            .summary("Returns a key's expiry time as a Unix time in milliseconds."),
    ];
    let writers = writers.into_iter().map(|spec| spec.flags(WRITE | FAST).writes(KeySpec::FIRST));
    writers.chain(readers.map(|spec| spec.flags(READONLY | FAST).reads(KeySpec::FIRST))).collect()
}

/// The unit of a time argument, and whether it is absolute or relative.
#[derive(Clone, Copy, PartialEq)]
pub struct TimeFormat {
    unit_ms: i64,
    is_unix_time: bool,
}

impl TimeFormat {
    pub const SECONDS: Self = Self { unit_ms: 1000, is_unix_time: false };
    pub const MS: Self = Self { unit_ms: 1, is_unix_time: false };
    const UNIX_SECONDS: Self = Self { unit_ms: 1000, is_unix_time: true };
    const UNIX_MS: Self = Self { unit_ms: 1, is_unix_time: true };

    #[inline]
    pub fn from_option(name: &[u8]) -> Option<Self> {
        match name {
            b"EX" => Some(Self::SECONDS),
            b"PX" => Some(Self::MS),
            b"EXAT" => Some(Self::UNIX_SECONDS),
            b"PXAT" => Some(Self::UNIX_MS),
            _ => None,
        }
    }

    /// Parses an expiry time as `SET` does, rejecting values below 1.
    #[inline]
    pub fn parse_positive(
        self,
        time: &[u8],
        store: &Store,
        command: &CommandSpec,
    ) -> Result<Timestamp> {
        match parse_integer_argument(time)? {
            time @ 1.. => self.to_timestamp(time, store, command),
            _ => Err(invalid_time_error(command)),
        }
    }

    #[inline]
    fn to_timestamp(self, time: i64, store: &Store, command: &CommandSpec) -> Result<Timestamp> {
        let expires_at = time.checked_mul(self.unit_ms).and_then(|ms| {
            if self.is_unix_time {
                Some(store.clock.unix_ms_to_timestamp(ms))
            } else {
                store.clock.timestamp_after_ms(ms)
            }
        });
        expires_at.ok_or_else(|| invalid_time_error(command))
    }

    /// Converts `expires_at` to this format, rounded to the nearest unit.
    fn convert_timestamp(self, expires_at: Timestamp, store: &Store) -> i64 {
        let ms = if self.is_unix_time {
            store.clock.to_unix_ms(expires_at)
        } else {
            i64::try_from(store.clock.ms_until(expires_at)).unwrap_or(i64::MAX)
        };
        ms / self.unit_ms + i64::from(ms % self.unit_ms * 2 >= self.unit_ms)
    }
}

#[cold]
fn invalid_time_error(command: &CommandSpec) -> Error {
    format!("ERR invalid expire time in '{}' command", command.name).into()
}

/// Sets a key's expiry time, or deletes the key if that time has been reached.
#[inline]
pub fn expire_at(key: &mut Key, expires_at: Timestamp) {
    if key.store().clock.is_due(expires_at) {
        key.delete();
    } else {
        key.set_expiry(expires_at);
        key.notify(Events::GENERIC, "expire");
    }
}

/// Returns whether the key had an expiry time.
pub fn remove_expiry(key: &mut Key) -> bool {
    let had_expiry = key.expires_at().is_set();
    if had_expiry {
        key.set_expiry(Timestamp::NEVER);
        key.notify(Events::GENERIC, "persist");
    }
    had_expiry
}

/// The conditions that `EXPIRE`'s options put on the current expiry time.
#[derive(Default)]
struct Conditions {
    unset: bool,
    set: bool,
    earlier: bool,
    later: bool,
}

impl Conditions {
    fn parse(options: &[&[u8]]) -> Result<Self> {
        let mut old = Self::default();
        for option in options {
            match &*Keyword::new(option) {
                b"NX" => old.unset = true,
                b"XX" => old.set = true,
                b"GT" => old.earlier = true,
                b"LT" => old.later = true,
                _ => {
                    return Err(
                        format!("ERR Unsupported option {}", format_argument(option)).into()
                    );
                }
            }
        }
        if old.unset && (old.set || old.earlier || old.later) {
            Err(Error::new("ERR NX and XX, GT or LT options at the same time are not compatible"))
        } else if old.earlier && old.later {
            Err(Error::new("ERR GT and LT options at the same time are not compatible"))
        } else {
            Ok(old)
        }
    }

    fn are_met(&self, old: Timestamp, new: Timestamp) -> bool {
        !(self.unset && old.is_set()
            || self.set && !old.is_set()
            || self.earlier && old >= new
            || self.later && old <= new)
    }
}

fn expire(cx: &mut Context, args: &mut Args, format: TimeFormat) -> Result {
    let (name, time) = (args.next_key()?, args.next_bytes()?);
    let conditions = Conditions::parse(args.take_rest())?;
    let expires_at =
        format.to_timestamp(parse_integer_argument(time)?, cx.store, args.command())?;
    let mut key = cx.store.open_key(name);
    let applies = key.exists() && conditions.are_met(key.expires_at(), expires_at);
    if applies {
        expire_at(&mut key, expires_at);
    }
    cx.reply.flag(applies);
    Ok(())
}

fn persist(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.flag(remove_expiry(&mut cx.store.open_key(args.next_key()?)));
    Ok(())
}

fn ttl(cx: &mut Context, args: &mut Args, format: TimeFormat) -> Result {
    cx.reply.integer(match cx.store.inspect_key(args.next_key()?).map(EntryExt::expiry) {
        None => -2,
        Some(Timestamp::NEVER) => -1,
        Some(expires_at) => format.convert_timestamp(expires_at, cx.store),
    });
    Ok(())
}

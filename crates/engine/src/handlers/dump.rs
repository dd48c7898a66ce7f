//! `DUMP` and `RESTORE`, in Redis's serialization format.

use latchdb_rdb::payload;

use super::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("DUMP key", 2, dump)
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns a key's value, encoded for RESTORE here or in Redis or Valkey."),
        CommandSpec::new(
            "RESTORE key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
            -4,
            restore,
        )
        .flags(WRITE | BULK_WRITE | DENYOOM | DANGEROUS)
        .writes(KeySpec::FIRST)
        .summary("Creates a key from what DUMP returned here or in Redis or Valkey."),
    ]
}

fn dump(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.bulk_or_nil(
        cx.store
            .open_key(args.next_key()?)
            .entry()
            .map(|entry| payload::encode_value(entry.as_rdb())),
    );
    Ok(())
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_unix_time: bool,
    idle_seconds: Option<usize>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(args: &mut Args) -> Result<Self> {
        const INVALID_IDLE_TIME: Error = Error::new("ERR Invalid IDLETIME value, must be >= 0");
        const INVALID_FREQUENCY: Error =
            Error::new("ERR Invalid FREQ value, must be >= 0 and <= 255");
        let mut options = Self::default();
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"REPLACE" => options.replaces = true,
                b"ABSTTL" => options.is_unix_time = true,
                b"IDLETIME" if options.frequency.is_none() => {
                    options.idle_seconds =
                        Some(args.next_integer()?.try_into().or(Err(INVALID_IDLE_TIME))?);
                }
                b"FREQ" if options.idle_seconds.is_none() => {
                    options.frequency =
                        Some(args.next_integer()?.try_into().or(Err(INVALID_FREQUENCY))?);
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

fn restore(cx: &mut Context, args: &mut Args) -> Result {
    let (name, ttl, payload) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let options = Options::parse(args)?;
    if !options.replaces && cx.store.open_key(name).exists() {
        return Err(Error::new("BUSYKEY Target key name already exists."));
    }
    let expires_at = match parse_integer_argument(ttl)? {
        ..0 => return Err(Error::new("ERR Invalid TTL value, must be >= 0")),
        0 => Some(Timestamp::NEVER),
        unix_ms if options.is_unix_time => Some(cx.store.clock.unix_ms_to_timestamp(unix_ms)),
        ms => cx.store.clock.timestamp_after_ms(ms),
    };
    let mut decoder = payload::open(payload, cx.store.settings.proto_max_bulk_len)?;
    let value = decoder.read_single_value(|raw| cx.store.build_collection(raw))?;
    let expires_at =
        expires_at.ok_or(Error::new("ERR invalid expire time in 'restore' command"))?;
    let mut key = cx.store.open_key(name);
    if key.store().clock.is_due(expires_at) {
        key.delete();
    } else {
        // As in Redis, replacing a key also emits the `new` event.
        if key.exists() {
            key.notify(Events::NEW, "new");
        }
        key.put_decoded(value, expires_at);
        key.set_usage(options.idle_seconds, options.frequency);
        key.notify(Events::GENERIC, "restore");
    }
    cx.reply.ok();
    Ok(())
}

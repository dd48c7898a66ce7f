//! Cursor-based iteration over the keyspace or one collection.

use latchdb_collections::{Hash, Keyed};
use latchdb_resp::{DoubleText, Reply};
use latchdb_store::{Collection, glob};

use super::prelude::*;
use crate::handlers::shared::members::{Detail, Member, Members};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]", -2, scan_keys)
            .flags(READONLY)
            .summary("Returns some keys, and the next cursor."),
    ]
}

pub struct Options<'a> {
    pub pattern: &'a [u8],
    pub count: usize,
    type_name: Option<&'a [u8]>,
    names_only: bool,
}

impl<'a> Options<'a> {
    /// `scanned` is the type of the collection, or `None` for the keyspace.
    pub fn parse(args: &mut Args<'a>, scanned: Option<&str>) -> Result<Self> {
        let mut options = Self { pattern: b"*", count: 10, type_name: None, names_only: false };
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"MATCH" => options.pattern = glob::validate_pattern(args.next_bytes()?)?,
                b"COUNT" => match args.next_integer()? {
                    count @ 1.. => options.count = count as usize,
                    _ => return Err(Error::SYNTAX),
                },
                b"TYPE" if scanned.is_none() => options.type_name = Some(args.next_bytes()?),
                b"NOVALUES" if scanned == Some(Hash::NAME) => options.names_only = true,
                b"NOVALUES" => {
                    return Err(Error::new("ERR NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

pub fn parse_cursor(args: &mut Args) -> Result<u64> {
    let text = str::from_utf8(args.next_bytes()?.trim_ascii_start()).ok();
    // Parsed as a signed number, so that `-0` is 0.
    let cursor = text.and_then(|text| text.parse::<i128>().ok()?.try_into().ok());
    cursor.ok_or(Error::new("ERR invalid cursor"))
}

pub fn reply_page(reply: &mut Reply, next_cursor: u64, found: &[Member]) {
    let details = found.iter().filter(|(_, detail)| !matches!(detail, Detail::None)).count();
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next_cursor));
    reply.array(found.len() + details);
    for &(name, detail) in found {
        reply.bulk(name);
        match detail {
            Detail::None => {}
            Detail::Value(value) => reply.bulk(value),
            Detail::Score(score) => reply.bulk(&*DoubleText::new(score)),
        }
    }
}

fn scan_keys(cx: &mut Context, args: &mut Args) -> Result {
    let (cursor, options) = (parse_cursor(args)?, Options::parse(args, None)?);
    let mut found = Vec::new();
    let next_cursor =
        cx.store.entries(cx.store.selected_db()).scan(cursor, options.count, |entry| {
            let has_type =
                |type_name: &[u8]| type_name.eq_ignore_ascii_case(entry.type_name().as_bytes());
            if cx.store.is_live(entry)
                && options.type_name.is_none_or(has_type)
                && glob::matches(options.pattern, entry.key())
            {
                found.push((entry.key(), Detail::None));
            }
        });
    reply_page(cx.reply, next_cursor, &found);
    Ok(())
}

/// `HSCAN`, `SSCAN` and `ZSCAN`.
pub fn scan_collection<T: Members>(cx: &mut Context, args: &mut Args) -> Result {
    let (key, cursor) = (args.next_key()?, parse_cursor(args)?);
    let (mut next_cursor, mut found) = (0, Vec::new());
    if let Some(collection) = cx.store.get_collection::<T>(key)? {
        let options = Options::parse(args, Some(T::NAME))?;
        next_cursor = collection.scan_members(cursor, options.count, |(name, detail)| {
            if glob::matches(options.pattern, name) {
                found.push((name, if options.names_only { Detail::None } else { detail }));
            }
        });
    }
    reply_page(cx.reply, next_cursor, &found);
    Ok(())
}

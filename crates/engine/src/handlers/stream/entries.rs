//! Adding, deleting and listing entries.

use latchdb_collections::stream::{History, Id, Stream, TrimStrategy};
use latchdb_store::{Editor, MAX_STREAM_ENTRY_BYTES};

use super::ids::{self, NewId};
use super::now_unix_ms;
use super::replies::StreamReply;
use crate::handlers::prelude::*;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new(
            "XADD key [NOMKSTREAM] [<MAXLEN|MINID> [=|~] threshold [LIMIT count]] <*|id> field value [field value ...]",
            -5,
            xadd,
        )
        .flags(WRITE | DENYOOM | FAST)
        .writes(KeySpec::FIRST)
        .summary("Appends an entry, and returns its id."),
        CommandSpec::new("XTRIM key <MAXLEN|MINID> [=|~] threshold [LIMIT count]", -4, xtrim)
            .flags(WRITE)
            .writes(KeySpec::FIRST)
            .summary("Deletes the oldest entries, and counts them."),
        CommandSpec::new("XDEL key id [id ...]", -3, xdel)
            .flags(WRITE | FAST)
            .writes(KeySpec::FIRST)
            .summary("Deletes entries, and counts them."),
        CommandSpec::new("XLEN key", 2, xlen)
            .flags(READONLY | FAST)
            .inspects(KeySpec::FIRST)
            .summary("Counts a stream's entries."),
        CommandSpec::new("XRANGE key start end [COUNT count]", -4, |cx, args| range(cx, args, false))
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns the entries between two ids, oldest first."),
        CommandSpec::new("XREVRANGE key end start [COUNT count]", -4, |cx, args| range(cx, args, true))
            .flags(READONLY)
            .reads(KeySpec::FIRST)
            .summary("Returns the entries between two ids, newest first."),
        CommandSpec::new(
            "XSETID key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
            -3,
            xsetid,
        )
        .flags(WRITE | DENYOOM | FAST)
        .writes(KeySpec::FIRST)
        .summary("Sets the id that new entries must exceed."),
    ]
}

/// The options that `XADD` and `XTRIM` share.
#[derive(Default)]
struct TrimOptions {
    strategy: Option<TrimStrategy>,
    is_approximate: bool,
    limit: Option<usize>,
}

impl TrimOptions {
    /// Consumes the next option if it is a trimming option. Returns whether it was.
    fn accept(&mut self, args: &mut Args) -> Result<bool> {
        let parse_non_negative = |args: &mut Args, name| -> Result<usize> {
            let negative = |_| format!("ERR The {name} argument must be >= 0.").into();
            args.next_integer()?.try_into().map_err(negative)
        };
        if args.len() < 2 {
            return Ok(false);
        }
        if args.accept_keyword("LIMIT") {
            self.limit = Some(parse_non_negative(args, "LIMIT")?);
            return Ok(true);
        }
        let by_length = args.accept_keyword("MAXLEN");
        if !by_length && !args.accept_keyword("MINID") {
            return Ok(false);
        }
        if self.strategy.is_some() {
            return Err(syntax_error(
                "MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        self.is_approximate =
            args.len() > 1 && !args.accept_keyword("=") && args.accept_keyword("~");
        self.strategy = Some(match by_length {
            true => TrimStrategy::MaxLen(parse_non_negative(args, "MAXLEN")?),
            false => TrimStrategy::MinId(ids::parse_id(args.next_bytes()?)?),
        });
        Ok(true)
    }

    fn validate(&self, is_required: bool) -> Result {
        match (self.strategy, self.limit) {
            (None, Some(1..)) => {
                Err(syntax_error("LIMIT cannot be used without specifying a trimming strategy"))
            }
            (None, _) if is_required => {
                Err(syntax_error("XTRIM must be called with a trimming strategy"))
            }
            (_, Some(_)) if !self.is_approximate => {
                Err(syntax_error("LIMIT cannot be used without the special ~ option"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the number of deleted entries.
    fn apply(&self, stream: &mut Editor<Stream>) -> usize {
        let Some(strategy) = self.strategy else { return 0 };
        let limit = match (self.limit, stream.settings().stream_node_max_entries) {
            (Some(0), _) => usize::MAX,
            (Some(limit), _) => limit,
            // The default limit is 100 chunks, as in Redis.
            (None, 0) => 10_000,
            (None, chunk_entries) => chunk_entries.min(10_000) * 100,
        };
        let count = match self.is_approximate {
            true => stream.entries.count_trimmable_in_chunks(strategy, limit),
            false => stream.entries.count_trimmable(strategy),
        };
        if count > 0 {
            stream.trim(count).expect("the count is at most the stream's length");
            stream.notify("xtrim");
        }
        count
    }
}

fn syntax_error(reason: &str) -> Error {
    format!("ERR syntax error, {reason}").into()
}

fn xadd(cx: &mut Context, args: &mut Args) -> Result {
    let (key, mut trim, mut may_create) = (args.next_key()?, TrimOptions::default(), true);
    loop {
        if args.accept_keyword("NOMKSTREAM") {
            may_create = false;
        } else if !trim.accept(args)? {
            break;
        }
    }
    let new_id = args.next_optional().map(NewId::parse).transpose()?;
    trim.validate(false)?;
    let (Some(new_id), fields @ [_, ..]) = (new_id, args.take_pairs()?.as_flattened()) else {
        return Err(args.command().arity_error());
    };
    if new_id == NewId::Explicit(Id::ZERO) {
        return Err(Error::new("ERR The ID specified in XADD must be greater than 0-0"));
    }

    let now_ms = now_unix_ms(cx);
    let key = cx.store.open_key(key);
    if !may_create && !key.exists() {
        cx.reply.nil();
        return Ok(());
    }
    let mut stream = key.edit_or_create::<Stream>()?;
    let id = new_id.resolve(stream.entries.history.last_id, now_ms)?;
    if fields.iter().map(|field| field.len()).sum::<usize>() > MAX_STREAM_ENTRY_BYTES {
        return Err(Error::new("ERR Elements are too large to be stored"));
    }
    stream.append(id, fields);
    stream.notify("xadd");
    trim.apply(&mut stream);
    cx.reply.id(id);
    Ok(())
}

fn xtrim(cx: &mut Context, args: &mut Args) -> Result {
    let (key, mut trim) = (args.next_key()?, TrimOptions::default());
    while trim.accept(args)? {}
    args.expect_end()?;
    trim.validate(true)?;
    cx.reply.count(
        cx.store.edit_collection::<Stream>(key)?.map_or(0, |mut stream| trim.apply(&mut stream)),
    );
    Ok(())
}

fn xdel(cx: &mut Context, args: &mut Args) -> Result {
    let mut deleted = 0;
    if let Some(mut stream) = cx.store.edit_collection::<Stream>(args.next_key()?)? {
        deleted =
            ids::parse_ids(args.take_rest())?.into_iter().filter(|&id| stream.delete(id)).count();
        stream.notify("xdel");
    }
    cx.reply.count(deleted);
    Ok(())
}

fn xlen(cx: &mut Context, args: &mut Args) -> Result {
    cx.reply.count(
        cx.store
            .get_collection::<Stream>(args.next_key()?)?
            .map_or(0, |stream| stream.entries.len()),
    );
    Ok(())
}

fn range(cx: &mut Context, args: &mut Args, newest_first: bool) -> Result {
    let (key, from, to) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let ids = if newest_first { ids::parse_range(to, from) } else { ids::parse_range(from, to) }?;
    let mut count = usize::MAX;
    while args.accept_keyword("COUNT") {
        count = args.next_integer()?.max(0) as usize;
    }
    args.expect_end()?;
    match cx.store.get_collection::<Stream>(key)?.map(|stream| stream.entries.range(ids)) {
        None => cx.reply.array(0),
        Some(_) if count == 0 => cx.reply.nil_array(),
        Some(entries) if newest_first => cx.reply.entries(entries.rev().take(count)),
        Some(entries) => cx.reply.entries(entries.take(count)),
    }
    Ok(())
}

fn xsetid(cx: &mut Context, args: &mut Args) -> Result {
    let too_small_error = |parameter, minimum| -> Result {
        Err(format!("ERR The {parameter} specified in XSETID is smaller than {minimum}").into())
    };
    let (key, last_id) = (args.next_key()?, ids::parse_id(args.next_bytes()?)?);
    let (mut entries_added, mut max_deleted_id) = (None, Id::ZERO);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"ENTRIESADDED" => {
                let negative = Error::new("ERR entries_added must be positive");
                entries_added = Some(u64::try_from(args.next_integer()?).or(Err(negative))?);
            }
            b"MAXDELETEDID" => max_deleted_id = ids::parse_id(args.next_bytes()?)?,
            _ => return Err(Error::SYNTAX),
        }
        if last_id < max_deleted_id {
            return too_small_error("ID", "the provided max_deleted_entry_id");
        }
    }

    let mut stream = cx.store.edit_stream_metadata(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let old = stream.entries.history;
    if last_id < old.max_deleted_id {
        return too_small_error("ID", "current max_deleted_entry_id");
    } else if stream.entries.last().is_some_and(|last| last_id < last.id) {
        return too_small_error("ID", "the target stream top item");
    } else if entries_added.is_some_and(|added| added < stream.entries.len() as u64) {
        return too_small_error("entries_added", "the target stream length");
    }
    stream.set_history(History {
        last_id,
        entries_added: entries_added.unwrap_or(old.entries_added),
        max_deleted_id: if max_deleted_id == Id::ZERO {
            old.max_deleted_id
        } else {
            max_deleted_id
        },
    });
    stream.notify("xsetid");
    cx.reply.ok();
    Ok(())
}

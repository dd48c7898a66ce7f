//! Managing consumer groups and their consumers.

use latchdb_collections::stream::{Activity, Cursor, Delivery, History, Id, Stream};
use latchdb_store::{Store, StreamMetadataEditor};

use super::{ids, now_unix_ms};
use crate::error::format_argument;
use crate::handlers::prelude::*;
use crate::handlers::shared::too_many_arguments;

const NO_KEY: Error = Error::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
);

pub fn commands() -> Vec<CommandSpec> {
    let subcommands = [
        CommandSpec::new(
            "XGROUP CREATE key group <id|$> [MKSTREAM] [ENTRIESREAD entries-read]",
            -5,
            create,
        )
        .flags(WRITE | DENYOOM)
        .summary("Adds a consumer group that starts after an id."),
        CommandSpec::new("XGROUP SETID key group <id|$> [ENTRIESREAD entries-read]", -5, setid)
            .flags(WRITE)
            .summary("Sets a group's last delivered id."),
        CommandSpec::new("XGROUP DESTROY key group", 4, destroy)
            .flags(WRITE)
            .summary("Deletes a group, with its consumers and pending entries."),
        CommandSpec::new("XGROUP CREATECONSUMER key group consumer", 5, createconsumer)
            .flags(WRITE | DENYOOM)
            .summary("Adds a consumer to a group."),
        CommandSpec::new("XGROUP DELCONSUMER key group consumer", 5, delconsumer)
            .flags(WRITE)
            .summary("Deletes a consumer, and counts its pending entries."),
    ];
    vec![
        CommandSpec::container("XGROUP")
            .summary("Manages consumer groups.")
            .subcommands(subcommands.map(|spec| spec.writes(KeySpec::SECOND))),
    ]
}

/// The group and consumer that a request names, and the request's time.
#[derive(Clone, Copy)]
pub struct GroupConsumer<'a> {
    pub group: &'a [u8],
    pub consumer: &'a [u8],
    pub now_ms: i64,
}

impl<'a> GroupConsumer<'a> {
    pub fn parse(args: &mut Args<'a>, now_ms: i64) -> Result<Self> {
        Ok(Self { group: args.next_bytes()?, consumer: args.next_bytes()?, now_ms })
    }

    fn get_activity(&self, stream: &Stream) -> Option<Activity> {
        Some(stream.groups[self.group].consumers().get(self.consumer)?.activity)
    }

    /// Updates the consumer's seen and active times, creating the consumer if necessary.
    pub fn record_activity(&self, stream: &mut StreamMetadataEditor, got_entries: bool) {
        let old = self.get_activity(stream);
        let last_active_ms = old.map_or(Activity::NEVER, |old| old.active_ms);
        let active_ms = if got_entries { self.now_ms } else { last_active_ms };
        let activity = Activity { seen_ms: self.now_ms, active_ms };
        if old != Some(activity) {
            stream.put_consumer(self.group, self.consumer, activity);
        }
        if old.is_none() {
            stream.notify("xgroup-createconsumer");
        }
    }

    /// Records activity, and assigns `deliveries` to the consumer.
    pub fn assign_deliveries(&self, stream: &mut StreamMetadataEditor, deliveries: &[Delivery]) {
        self.record_activity(stream, !deliveries.is_empty());
        stream.assign(self.group, self.consumer, deliveries);
    }
}

pub fn no_group_error(key: &[u8], group: &[u8]) -> Error {
    format!(
        "NOGROUP No such consumer group '{}' for key name '{}'",
        format_argument(group),
        format_argument(key)
    )
    .into()
}

pub fn no_key_or_group_error(key: &[u8], group: &[u8], suffix: &str) -> Error {
    format!(
        "NOGROUP No such key '{}' or consumer group '{}'{suffix}",
        format_argument(key),
        format_argument(group)
    )
    .into()
}

/// Opens a stream that must have this group.
fn open_group<'a>(
    store: &'a mut Store,
    key: &'a [u8],
    group: &[u8],
) -> Result<StreamMetadataEditor<'a>> {
    let stream = store.edit_stream_metadata(key)?.ok_or(NO_KEY)?;
    if stream.groups.contains_key(group) { Ok(stream) } else { Err(no_group_error(key, group)) }
}

/// What follows the id in `CREATE` and `SETID`.
#[derive(Default)]
struct Options {
    creates_stream: bool,
    entries_read: Option<u64>,
    /// Whether there are more arguments than the syntax allows. This is reported only after the key
    /// is checked.
    has_excess_arguments: bool,
}

impl Options {
    fn parse(args: &mut Args, creates: bool) -> Result<Self> {
        let mut options =
            Self { has_excess_arguments: args.len() > 2 + creates as usize, ..Self::default() };
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"MKSTREAM" if creates => options.creates_stream = true,
                b"ENTRIESREAD" if !args.is_empty() => {
                    let count @ -1.. = args.next_integer()? else {
                        return Err(Error::new("ERR value for ENTRIESREAD must be positive or -1"));
                    };
                    options.entries_read = count.try_into().ok();
                }
                _ => return Err(too_many_arguments(args)),
            }
        }
        Ok(options)
    }

    fn build_cursor(
        &self,
        args: &Args,
        history: History,
        id: Result<Option<Id>>,
    ) -> Result<Cursor> {
        if self.has_excess_arguments {
            return Err(too_many_arguments(args));
        }
        let entries_read = self.entries_read.map(|count| count.min(history.entries_added));
        Ok(Cursor { last_id: id?.unwrap_or(history.last_id), entries_read })
    }
}

fn create(cx: &mut Context, args: &mut Args) -> Result {
    let (key, group, id) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let options = Options::parse(args, true)?;
    let history = cx.store.get_collection::<Stream>(key)?.map(|stream| stream.entries.history);
    if history.is_none() && !options.creates_stream {
        return Err(NO_KEY);
    }
    let id = (id != b"$").then(|| ids::parse_id(id)).transpose();
    let cursor = options.build_cursor(args, history.unwrap_or_default(), id)?;
    if history.is_none() {
        cx.store.open_key(key).put_empty_stream();
    }
    let mut stream = cx.store.edit_stream_metadata(key)?.ok_or(NO_KEY)?;
    if stream.groups.contains_key(group) {
        return Err(Error::new("BUSYGROUP Consumer Group name already exists"));
    }
    stream.put_group(group, cursor);
    stream.notify("xgroup-create");
    cx.reply.ok();
    Ok(())
}

fn setid(cx: &mut Context, args: &mut Args) -> Result {
    let (key, group, id) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let options = Options::parse(args, false)?;
    let mut stream = open_group(cx.store, key, group)?;
    let id = (id != b"$").then(|| ids::parse_id_or_extreme(id, 0)).transpose();
    stream.put_group(group, options.build_cursor(args, stream.entries.history, id)?);
    stream.notify("xgroup-setid");
    cx.reply.ok();
    Ok(())
}

fn destroy(cx: &mut Context, args: &mut Args) -> Result {
    let (key, group) = (args.next_key()?, args.next_bytes()?);
    let mut stream = cx.store.edit_stream_metadata(key)?.ok_or(NO_KEY)?;
    let existed = stream.groups.contains_key(group);
    if existed {
        stream.remove_group(group);
        stream.notify("xgroup-destroy");
        execution::wake_blocked_clients(cx, key);
    }
    cx.reply.flag(existed);
    Ok(())
}

fn createconsumer(cx: &mut Context, args: &mut Args) -> Result {
    let (key, reader) = (args.next_key()?, GroupConsumer::parse(args, now_unix_ms(cx))?);
    let mut stream = open_group(cx.store, key, reader.group)?;
    let is_new = reader.get_activity(&stream).is_none();
    if is_new {
        reader.record_activity(&mut stream, false);
    }
    cx.reply.flag(is_new);
    Ok(())
}

fn delconsumer(cx: &mut Context, args: &mut Args) -> Result {
    let (key, group, consumer) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let mut stream = open_group(cx.store, key, group)?;
    let mut pending = 0;
    if stream.groups[group].consumers().contains_key(consumer) {
        pending = stream.remove_consumer(group, consumer);
        stream.notify("xgroup-delconsumer");
    }
    cx.reply.count(pending);
    Ok(())
}

//! `CLIENT`: naming, pausing and unblocking connections.

mod list;
mod tracking;

use latchdb_resp::parse_integer;

use super::prelude::*;
use super::shared::too_many_arguments;
use crate::client::ClientPause;
use crate::client::ReplyMode;
use crate::error::format_argument;

pub fn commands() -> Vec<CommandSpec> {
    let own = [
        CommandSpec::new("CLIENT ID", 2, id)
            .flags(NOSCRIPT)
            .summary("Returns this connection's id."),
        CommandSpec::new("CLIENT GETNAME", 2, getname)
            .flags(NOSCRIPT)
            .summary("Returns this connection's name."),
        CommandSpec::new("CLIENT SETNAME connection-name", 3, setname)
            .flags(NOSCRIPT | NO_UNDO | ALLOW_DIRECT)
            .summary("Names this connection."),
        CommandSpec::new("CLIENT SETINFO <LIB-NAME libname|LIB-VER libver>", 4, setinfo)
            .flags(NOSCRIPT | NO_UNDO | ALLOW_DIRECT)
            .summary("Sets the name or version of this connection's client library."),
        CommandSpec::new("CLIENT REPLY <ON|OFF|SKIP>", 3, reply)
            .flags(NOSCRIPT | NO_UNDO)
            .summary("Turns this connection's replies on or off, or skips the next."),
        CommandSpec::new("CLIENT NO-EVICT <ON|OFF>", 3, no_evict)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Exempts this connection from maxmemory-clients."),
        CommandSpec::new("CLIENT NO-TOUCH <ON|OFF>", 3, no_touch)
            .flags(NOSCRIPT | NO_UNDO)
            .summary("Stops this connection's commands from resetting idle times."),
        CommandSpec::new("CLIENT UNBLOCK client-id [TIMEOUT|ERROR]", -3, unblock)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Ends a connection's blocking command."),
        CommandSpec::new("CLIENT PAUSE timeout [WRITE|ALL]", -3, pause)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Suspends all commands, or all writes, for some milliseconds."),
        CommandSpec::new("CLIENT UNPAUSE", 2, unpause)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Ends a pause."),
    ];
    vec![
        CommandSpec::container("CLIENT")
            .summary("Inspects and controls connections.")
            .subcommands(own.into_iter().chain(list::subcommands()).chain(tracking::subcommands()))
            .with_shared_flags(KEEPS_CACHING),
    ]
}

/// Rejects text that would break the format of a `CLIENT LIST` line.
fn parse_label(text: &[u8], subject: &str) -> Result<String> {
    if !text.iter().all(u8::is_ascii_graphic) {
        let error = format!("ERR {subject} cannot contain spaces, newlines or special characters.");
        return Err(error.into());
    }
    Ok(String::from_utf8_lossy(text).into_owned())
}

pub fn parse_client_name(text: &[u8]) -> Result<String> {
    parse_label(text, "Client names")
}

pub fn parse_on_off(args: &mut Args) -> Result<bool> {
    match args.next_keyword().as_deref() {
        Some(b"ON") => Ok(true),
        Some(b"OFF") => Ok(false),
        _ => Err(Error::SYNTAX),
    }
}

fn id(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.integer(cx.session.id);
    Ok(())
}

fn getname(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.bulk_or_nil(Some(&cx.session.name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(cx: &mut Context, args: &mut Args) -> Result {
    cx.session.name = parse_client_name(args.next_bytes()?)?;
    cx.reply.ok();
    Ok(())
}

fn setinfo(cx: &mut Context, args: &mut Args) -> Result {
    let attribute = args.next_bytes()?;
    let field = match &*Keyword::new(attribute) {
        b"LIB-NAME" => &mut cx.session.library_name,
        b"LIB-VER" => &mut cx.session.library_version,
        _ => return Err(format!("ERR Unrecognized option '{}'", format_argument(attribute)).into()),
    };
    *field = parse_label(args.next_bytes()?, &format_argument(attribute))?;
    cx.reply.ok();
    Ok(())
}

fn reply(cx: &mut Context, args: &mut Args) -> Result {
    cx.session.reply_mode = match (args.next_keyword().as_deref(), cx.session.reply_mode) {
        (Some(b"ON"), _) => ReplyMode::On,
        (Some(b"OFF"), _) | (Some(b"SKIP"), ReplyMode::Off) => ReplyMode::Off,
        // This request and the next.
        (Some(b"SKIP"), _) => ReplyMode::Skip(2),
        _ => return Err(Error::SYNTAX),
    };
    cx.reply.ok();
    Ok(())
}

fn no_evict(cx: &mut Context, args: &mut Args) -> Result {
    cx.session.no_evict = parse_on_off(args)?;
    cx.reply.ok();
    Ok(())
}

fn no_touch(cx: &mut Context, args: &mut Args) -> Result {
    cx.session.no_touch = parse_on_off(args)?;
    cx.apply_session();
    cx.reply.ok();
    Ok(())
}

fn unblock(cx: &mut Context, args: &mut Args) -> Result {
    if args.len() > 2 {
        return Err(too_many_arguments(args));
    }
    let id = args.next_bytes()?;
    let error = match args.next_keyword().as_deref() {
        None | Some(b"TIMEOUT") => None,
        Some(b"ERROR") => Some(Error::new("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
        _ => return Err(Error::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let client = cx.state.clients.find_key(parse_integer_argument(id)?);
    let was_blocked = client.is_some_and(|client| execution::unblock_client(cx, client, error));
    cx.reply.flag(was_blocked);
    Ok(())
}

fn pause(cx: &mut Context, args: &mut Args) -> Result {
    if args.len() > 2 {
        return Err(too_many_arguments(args));
    }
    let timeout = args.next_bytes()?;
    let writes_only = match args.next_keyword().as_deref() {
        None | Some(b"ALL") => false,
        Some(b"WRITE") => true,
        _ => return Err(Error::new("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let until = match parse_integer(timeout) {
        None => return Err(Error::new("ERR timeout is not an integer or out of range")),
        Some(0) => cx.store.clock.now(),
        Some(ms) => timeout_to_deadline(&cx.store.clock, ms)?,
    };
    // A second pause never shortens the first or narrows it to writes.
    let earlier = cx.state.pause.unwrap_or(ClientPause { until, writes_only });
    cx.state.pause = Some(ClientPause {
        until: until.max(earlier.until),
        writes_only: writes_only && earlier.writes_only,
    });
    cx.reply.ok();
    Ok(())
}

fn unpause(cx: &mut Context, _: &mut Args) -> Result {
    cx.state.end_pause();
    cx.reply.ok();
    Ok(())
}

//! Server administration: time, snapshots, shutdown and monitoring.

use super::prelude::*;

const ALREADY_SAVING: Error = Error::new("ERR Background save already in progress");

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("TIME", 1, time)
            .flags(FAST)
            .summary("Returns the Unix time, in seconds and microseconds."),
        CommandSpec::new("SAVE", 1, save)
            .flags(ADMIN | NOSCRIPT | NO_MULTI | NO_UNDO)
            .summary("Takes a snapshot, blocking every client."),
        CommandSpec::new("BGSAVE [SCHEDULE]", -1, bgsave)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Takes a snapshot in the background."),
        CommandSpec::new("BGREWRITEAOF", 1, bgrewriteaof)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Compacts the log, by starting a snapshot."),
        CommandSpec::new("LASTSAVE", 1, lastsave)
            .flags(FAST | DANGEROUS)
            .with_categories(&["admin"])
            .summary("Returns the Unix time of the last snapshot."),
        CommandSpec::new("SHUTDOWN [NOSAVE|SAVE] [NOW] [FORCE] [ABORT]", -1, shutdown)
            .flags(ADMIN | NOSCRIPT | NO_MULTI | NO_UNDO | ALLOW_BUSY_WITH_NOSAVE | ALLOW_DIRECT)
            .summary("Stops the server cleanly."),
        CommandSpec::new("MONITOR", 1, monitor)
            .flags(ADMIN | NOSCRIPT | NO_UNDO)
            .summary("Streams every command that the server runs, except administrative ones."),
        CommandSpec::new("CLUSTER subcommand [argument [argument ...]]", -2, cluster)
            .flags(NOSCRIPT)
            .summary("Reports that this server is not part of a Redis Cluster."),
    ]
}

fn time(cx: &mut Context, _: &mut Args) -> Result {
    let us = cx.store.clock.unix_us();
    cx.reply.array(2);
    cx.reply.bulk(itoa::Buffer::new().format(us / 1_000_000));
    cx.reply.bulk(itoa::Buffer::new().format(us % 1_000_000));
    Ok(())
}

fn save(cx: &mut Context, _: &mut Args) -> Result {
    if cx.host.is_saving() {
        return Err(ALREADY_SAVING);
    }
    cx.host.save(cx.store).map_err(|cause| format!("ERR {cause}"))?;
    cx.reply.ok();
    Ok(())
}

/// Requests a snapshot, and replies whether it started or was scheduled.
fn save_in_background(cx: &mut Context, activity: &str) {
    let state = if cx.is_nested || cx.host.is_saving() { "scheduled" } else { "started" };
    cx.host.save_in_background();
    cx.reply.status(format!("Background {activity} {state}"));
}

fn bgsave(cx: &mut Context, args: &mut Args) -> Result {
    let may_wait = args.accept_keyword("SCHEDULE");
    args.expect_end()?;
    if cx.host.is_saving() && !may_wait {
        return Err(ALREADY_SAVING);
    }
    save_in_background(cx, "saving");
    Ok(())
}

fn bgrewriteaof(cx: &mut Context, _: &mut Args) -> Result {
    save_in_background(cx, "append only file rewriting");
    Ok(())
}

fn lastsave(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.integer(cx.host.last_save_unix_seconds());
    Ok(())
}

fn shutdown(cx: &mut Context, args: &mut Args) -> Result {
    if args.len() == 1 && args.accept_keyword("ABORT") {
        return Err(Error::new("ERR No shutdown in progress."));
    }
    if cx.session.endpoints.proxy_node_id.is_some() {
        return Err(Error::new(
            "ERR This would stop the leader, not the follower that relays this connection. \
             Send the follower SIGTERM, or begin the connection with GROUP DIRECT.",
        ));
    }
    let (mut save, mut is_forced) = (None, false);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"SAVE" if save != Some(false) => save = Some(true),
            b"NOSAVE" if save != Some(true) => save = Some(false),
            b"FORCE" => is_forced = true,
            // There are no replicas to wait for.
            b"NOW" => {}
            _ => return Err(Error::SYNTAX),
        }
    }
    let mut result = cx.host.shut_down(cx.store, save);
    if result.is_err() && is_forced {
        result = cx.host.shut_down(cx.store, Some(false));
    }
    result.map_err(|cause| format!("ERR Errors trying to SHUTDOWN. {cause}"))?;
    // There is no reply on success: clients treat the closed connection as success.
    execution::close_client(cx, cx.session.key);
    Ok(())
}

fn monitor(cx: &mut Context, _: &mut Args) -> Result {
    if cx.is_nested {
        return Err(Error::new("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    cx.state.monitors.set_enabled(cx.session, true);
    cx.reply.ok();
    Ok(())
}

fn cluster(_: &mut Context, _: &mut Args) -> Result {
    Err(Error::new("ERR This instance has cluster support disabled"))
}

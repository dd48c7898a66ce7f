//! `SLOWLOG` and `TX.CONFLICTS`.

use std::cmp::Reverse;

use super::prelude::*;
use super::shared::too_many_arguments;
use crate::stats::ContendedKey;

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::container("SLOWLOG")
            .summary("Shows the commands that were slow.")
            .subcommands([
                CommandSpec::new("SLOWLOG GET [count]", -2, slowlog_get)
                    .flags(ADMIN)
                    .summary("Returns the newest entries: ten by default, or all for -1."),
                CommandSpec::new("SLOWLOG LEN", 2, slowlog_len)
                    .flags(ADMIN)
                    .summary("Counts the entries."),
                CommandSpec::new("SLOWLOG RESET", 2, slowlog_reset)
                    .flags(ADMIN | NO_UNDO)
                    .summary("Drops every entry."),
            ]),
        CommandSpec::new("TX.CONFLICTS", 1, tx_conflicts)
            .flags(ADMIN)
            .summary("Lists the watched keys that most often make EXEC fail."),
    ]
}

fn slowlog_get(cx: &mut Context, args: &mut Args) -> Result {
    if args.len() > 1 {
        return Err(too_many_arguments(args));
    }
    let count = match args.next_optional().map_or(Some(10), latchdb_resp::parse_integer) {
        Some(-1) => usize::MAX,
        Some(count @ 0..) => count as usize,
        _ => return Err(Error::new("ERR count should be greater than or equal to -1")),
    };
    let entries = cx.state.slow_log.iter().take(count);
    cx.reply.array(entries.len());
    for (id, entry) in entries {
        cx.reply.array(6);
        cx.reply.integer(*id);
        cx.reply.integer(entry.unix_seconds);
        cx.reply.integer(entry.duration_us as i64);
        cx.reply.bulks(entry.argv.len(), &entry.argv);
        cx.reply.bulk(&entry.peer);
        cx.reply.bulk(&entry.client_name);
    }
    Ok(())
}

fn slowlog_len(cx: &mut Context, _: &mut Args) -> Result {
    cx.reply.count(cx.state.slow_log.iter().len());
    Ok(())
}

fn slowlog_reset(cx: &mut Context, _: &mut Args) -> Result {
    cx.state.slow_log.clear();
    cx.reply.ok();
    Ok(())
}

fn tx_conflicts(cx: &mut Context, _: &mut Args) -> Result {
    let mut keys: Vec<_> = cx.state.stats.conflicts.keys().iter().collect();
    keys.retain(|contended| cx.session.identity.can_read_key(&contended.key));
    keys.sort_by_key(|contended| (Reverse(contended.conflicts), contended.db, &contended.key));
    cx.reply.array(keys.len());
    for ContendedKey { db, key, conflicts, .. } in keys {
        cx.reply.map(3);
        cx.reply.bulk("key");
        cx.reply.bulk(key);
        cx.reply.bulk("db");
        cx.reply.count(*db);
        cx.reply.bulk("conflicts");
        cx.reply.integer(*conflicts as i64);
    }
    Ok(())
}

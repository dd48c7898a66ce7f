//! `TX.STATUS` and `TX.PENDING`.

use latchdb_store::glob;
use latchdb_store::transactions::{IdState, TransactionResult};

use crate::handlers::prelude::*;
use crate::handlers::scan::parse_cursor;
use crate::transaction::{format_entry_kind, validate_id};

pub fn commands() -> Vec<CommandSpec> {
    vec![
        CommandSpec::new("TX.STATUS id", 2, tx_status)
            .flags(READONLY | FAST)
            .resources(ResourceSpec::Id(KeyAccess::Read))
            .summary("Returns the state, age and remaining time of a transaction id, and a reservation's entries."),
        CommandSpec::new("TX.PENDING cursor [MATCH pattern] [MINAGE ms] [COUNT count]", -2, tx_pending)
            .flags(READONLY)
            .summary("Returns the ids of some pending reservations, and the next cursor."),
    ]
}

fn tx_status(cx: &mut Context, args: &mut Args) -> Result {
    let (state, created_at, ends_at, entries) =
        match cx.store.get_id_state(validate_id(args.next_bytes()?)?) {
            IdState::Unknown => {
                cx.reply.nil();
                return Ok(());
            }
            IdState::Pending(pending) => {
                ("pending", pending.created_at, pending.timeout_at, Some(pending.entries))
            }
            IdState::Finished(finished) => {
                let state = match finished.result {
                    TransactionResult::Executed | TransactionResult::Confirmed => "committed",
                    TransactionResult::Cancelled => "cancelled",
                    TransactionResult::Expired => "expired",
                };
                (state, finished.created_at, finished.forget_at, None)
            }
        };
    let (now, reply) = (cx.store.transactions().now(&cx.store.clock), &mut *cx.reply);
    reply.map(3 + usize::from(entries.is_some()));
    reply.bulk("state");
    reply.bulk(state);
    reply.bulk("age");
    reply.integer(now.0.saturating_sub(created_at.0) as i64);
    reply.bulk("ttl");
    reply.integer(if ends_at.is_set() { ends_at.0.saturating_sub(now.0) as i64 } else { -1 });
    let Some(entries) = entries else { return Ok(()) };
    reply.bulk("entries");
    reply.array(entries.iter().count());
    for entry in entries.iter() {
        reply.array(3 + usize::from(entry.counter.field.is_some()));
        reply.bulk(format_entry_kind(&entry));
        reply.bulk(entry.counter.key);
        entry.counter.field.into_iter().for_each(|field| reply.bulk(field));
        reply.integer(entry.amount);
    }
    Ok(())
}

fn tx_pending(cx: &mut Context, args: &mut Args) -> Result {
    let cursor = parse_cursor(args)?;
    let (mut pattern, mut min_age_ms, mut count) = (&b"*"[..], 0, 10);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"MATCH" => pattern = glob::validate_pattern(args.next_bytes()?)?,
            b"MINAGE" => {
                min_age_ms = args
                    .next_at_least(0, Error::new("ERR MINAGE must be an integer of at least 0"))?
            }
            b"COUNT" => {
                count =
                    args.next_at_least(1, Error::new("ERR COUNT must be an integer of at least 1"))?
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    let (transactions, mut ids) = (cx.store.transactions(), Vec::new());
    let now = transactions.now(&cx.store.clock);
    let next_cursor = transactions.scan_pending(cursor, count, |id, reservation| {
        if now.0.saturating_sub(reservation.created_at.0) >= min_age_ms as u64
            && glob::matches(pattern, id)
            && cx.session.identity.can_read_key(id)
        {
            ids.push(id);
        }
    });
    cx.reply.array(2);
    cx.reply.display(next_cursor);
    cx.reply.bulks(ids.len(), ids);
    Ok(())
}

//! Try, confirm and cancel: `TX.RESERVE`, `TX.CONFIRM`, `TX.CANCEL` and `TX.PERSIST`.

use latchdb_store::transactions::{
    Finished, IdState, Reservation, ReservationEntries, StoredReply, TransactionResult,
};

use super::{find_first_attempt, id_error, open_id, to_aborted_error};
use crate::handlers::prelude::*;
use crate::transaction::{ReserveRequest, parse_duration_ms, validate_id};

pub fn commands() -> Vec<CommandSpec> {
    let reserve = CommandSpec::new(
        "TX.RESERVE id [TIMEOUT ms] [KEEP ms] <DEBIT key amount|CREDIT key amount|HDEBIT key field amount|HCREDIT key field amount> \
         [<DEBIT key amount|CREDIT key amount|HDEBIT key field amount|HCREDIT key field amount> ...]",
        -5,
        tx_reserve,
    )
    .flags(WRITE | DENYOOM | RESPECTS_RESERVATIONS)
    .resources(ResourceSpec::IdAndKeys(|argv| ReserveRequest::find_keys(argv)))
    .summary("Subtracts debits now, and holds credits until the reservation is confirmed.");
    let others = [
        CommandSpec::new("TX.CONFIRM id", 2, tx_confirm)
            .summary("Commits a reservation, and adds its credits."),
        CommandSpec::new("TX.CANCEL id [KEEP ms]", -2, tx_cancel)
            .summary("Cancels a reservation and adds back its debits, or rejects later uses of an unknown id."),
        CommandSpec::new("TX.PERSIST id", 2, tx_persist).summary("Removes a reservation's timeout."),
    ]
    .map(|spec| spec.flags(WRITE | RESPECTS_RESERVATIONS | FAST).resources(ResourceSpec::Id(KeyAccess::Write)));
    [reserve].into_iter().chain(others).collect()
}

fn tx_reserve(cx: &mut Context, args: &mut Args) -> Result {
    let request = ReserveRequest::parse(args.call().argv)?;
    let mut encoded_entries = Vec::with_capacity(64);
    for entry in request.iter_entries() {
        entry?.write(&mut encoded_entries);
    }
    let (id, entries) = (request.id, ReservationEntries(&encoded_entries));
    open_id(cx, id)?;
    let is_same_request = |state: IdState| match state {
        IdState::Pending(first) => first.entries.0 == entries.0,
        IdState::Finished(first) => {
            (first.result, first.digest) == (TransactionResult::Confirmed, entries.compute_digest())
        }
        IdState::Unknown => false,
    };
    if find_first_attempt(id, cx.store.get_id_state(id), is_same_request)?.is_some() {
        cx.state.stats.transaction_repeats += 1;
        cx.reply.flag(false);
        return Ok(());
    }
    let now = cx.store.transactions().now(&cx.store.clock);
    let reservation = Reservation {
        db: cx.store.selected_db(),
        created_at: now,
        timeout_at: request.timeout_ms.map_or(Timestamp::NEVER, |ms| now.add_ms(ms)),
        keep_ms: request.keep_ms.unwrap_or(cx.store.settings.tx_id_retention),
        entries,
    };
    let savepoint = cx.store.open_savepoint();
    if let Err(error) = cx.store.transactions_mut().reserve(id, reservation) {
        cx.store.roll_back(savepoint);
        return Err(error.into());
    }
    cx.store.release_savepoint(savepoint);
    cx.state.stats.reservations += 1;
    cx.reply.flag(true);
    Ok(())
}

fn tx_confirm(cx: &mut Context, args: &mut Args) -> Result {
    let id = validate_id(args.next_bytes()?)?;
    let is_pending = open_uncancelled(cx, args.call(), id)?.is_some();
    if is_pending {
        execution::settle_reservation(cx, id, TransactionResult::Confirmed, None)?;
    }
    cx.reply.flag(is_pending);
    Ok(())
}

fn tx_persist(cx: &mut Context, args: &mut Args) -> Result {
    let id = validate_id(args.next_bytes()?)?;
    let has_timeout = open_uncancelled(cx, args.call(), id)?.is_some_and(Timestamp::is_set);
    if has_timeout {
        execution::reserve_log_space_for(cx, id)?;
        cx.store.transactions_mut().persist(id);
    }
    cx.reply.flag(has_timeout);
    Ok(())
}

/// Returns the timeout of `id` if it is pending, and `None` if it has committed.
fn open_uncancelled(cx: &mut Context, call: Call, id: &[u8]) -> Result<Option<Timestamp>> {
    execution::authorize_reservation(cx, call, id)?;
    open_id(cx, id)?;
    match cx.store.get_id_state(id) {
        IdState::Pending(reservation) => Ok(Some(reservation.timeout_at)),
        IdState::Unknown => Err(id_error("TXUNKNOWN", id, "is unknown")),
        finished => to_aborted_error(id, finished).map_or(Ok(None), Err),
    }
}

fn tx_cancel(cx: &mut Context, args: &mut Args) -> Result {
    let id = validate_id(args.next_bytes()?)?;
    let has_keep = args.accept_keyword("KEEP");
    let keep_ms = has_keep.then(|| parse_duration_ms("KEEP", args.next_bytes()?)).transpose()?;
    args.expect_end()?;
    execution::authorize_reservation(cx, args.call(), id)?;
    open_id(cx, id)?;
    let state = cx.store.get_id_state(id);
    let is_pending = matches!(state, IdState::Pending(_));
    match state {
        IdState::Pending(_) => {
            execution::settle_reservation(cx, id, TransactionResult::Cancelled, keep_ms)?
        }
        IdState::Unknown => {
            // The request that this cancels may still be in flight.
            let now = cx.store.transactions().now(&cx.store.clock);
            let finished = Finished {
                result: TransactionResult::Cancelled,
                created_at: now,
                forget_at: now.add_ms(keep_ms.unwrap_or(cx.store.settings.tx_id_retention)),
                digest: 0,
                reply: StoredReply::default(),
            };
            cx.store.transactions_mut().finish(id, finished);
        }
        IdState::Finished(_) if to_aborted_error(id, state).is_some() => {}
        IdState::Finished(_) => return Err(id_error("TXCOMMITTED", id, "has committed")),
    }
    cx.reply.flag(is_pending);
    Ok(())
}

//! The checker rejects histories with a violation, and accepts the closest valid histories.

use latchdb_testkit::bank::Transfer;
use porcupine_rs::Model;

use super::bank::{self, Bank, TransferResult};
use super::history::{History, NEVER, Span, Time};
use super::lock::{self, Event, Grant, Lock};
use super::register::{Op, Register};

fn is_linearizable<M: Model>(operations: &[(Time, Time, M::Op)]) -> bool {
    let history = History::<M>::default();
    for (start, end, op) in operations.iter().cloned() {
        history.record(0, Span { start, end }, op);
    }
    history
        .check_linearizability()
        .inspect_err(|error| assert!(error.contains("not linearizable")))
        .is_ok()
}

fn build_lock_history(events: &[(Time, Time, Event)]) -> History<Lock> {
    let history = History::default();
    for (start, end, event) in events.iter().cloned() {
        lock::record_event(&history, 0, Span { start, end }, event);
    }
    history
}

fn build_grant(token: i64, valid_until: Time) -> Event {
    Event::Granted(Grant { token: Some(token), valid_until })
}

#[test]
fn stale_read_is_rejected() {
    let accepts_read_at = |start| {
        let writes = [(0, 1, Op::Write(1)), (2, 5, Op::Write(2))];
        is_linearizable::<Register>(&[&writes[..], &[(start, 9, Op::Read(Some(1)))]].concat())
    };
    assert!(accepts_read_at(4) && !accepts_read_at(6));
}

#[test]
fn write_may_be_lost_only_if_neither_acknowledged_nor_read() {
    let lost = (6, 7, Op::Read(None));
    assert!(is_linearizable::<Register>(&[(0, NEVER, Op::Write(1)), lost.clone()]));
    assert!(!is_linearizable::<Register>(&[(0, 1, Op::Write(1)), lost.clone()]));
    assert!(!is_linearizable::<Register>(&[
        (0, NEVER, Op::Write(1)),
        (2, 3, Op::Read(Some(1))),
        lost
    ]));
}

#[test]
fn two_swaps_of_one_value_cannot_both_succeed() {
    let swap = |new, succeeded| (2, 5, Op::Swap { old: 1, new, succeeded: Some(succeeded) });
    assert!(is_linearizable::<Register>(&[(0, 1, Op::Write(1)), swap(2, true), swap(3, false)]));
    assert!(!is_linearizable::<Register>(&[(0, 1, Op::Write(1)), swap(2, true), swap(3, true)]));
}

#[test]
fn partial_and_duplicate_transfers_are_rejected() {
    let accepts_balances = |balances| {
        let transfer =
            bank::Op::Transfer(Transfer { from: 0, to: 1, amount: 7 }, TransferResult::Unknown);
        is_linearizable::<Bank>(&[(0, NEVER, transfer), (1, 2, bank::Op::Read(balances))])
    };
    assert!(accepts_balances([0; 4]) && accepts_balances([-7, 7, 0, 0]));
    assert!(!accepts_balances([-7, 0, 0, 0]) && !accepts_balances([-14, 14, 0, 0]));
}

#[test]
fn second_holder_within_a_lease_is_rejected() {
    let is_linearizable = |between: &[(Time, Time, Event)], second_at: Time| {
        let grants = [(0, 1, build_grant(1, 100)), (second_at, second_at + 1, build_grant(2, 900))];
        build_lock_history(&[&grants, between].concat()).check_linearizability().is_ok()
    };
    assert!(is_linearizable(&[], 100) && !is_linearizable(&[], 50));
    assert!(is_linearizable(&[(10, NEVER, Event::MaybeReleased(1))], 50));
    assert!(!is_linearizable(&[(10, NEVER, Event::MaybeGranted { valid_until: 20 })], 50));
    assert!(!is_linearizable(&[(10, 11, Event::Confirmed { token: 1, valid_until: 200 })], 150));
    assert!(!is_linearizable(&[(160, 161, Event::Confirmed { token: 1, valid_until: 200 })], 150));
    assert!(!is_linearizable(&[(10, 11, Event::Lost(1))], 150));
    assert!(!is_linearizable(&[(10, 11, Event::Released(1)), (12, 13, Event::Rejected)], 150));
}

#[test]
fn decreasing_or_repeated_token_is_rejected() {
    let accepts_next_token = |start, token| {
        let grants = [(0, 5, build_grant(7, 0)), (start, 9, build_grant(token, 0))];
        lock::check_tokens(&build_lock_history(&grants)).is_ok()
    };
    assert!(accepts_next_token(6, 8) && accepts_next_token(4, 6));
    assert!(!accepts_next_token(6, 6) && !accepts_next_token(4, 7));
}

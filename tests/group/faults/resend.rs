//! Clients that blindly resend `TX.EXEC ID` and reservation commands, through any node.
//!
//! Each transaction moves an amount from one counter to another. Available + pending + confirmed
//! must be constant, and the confirmed amount must count each committed transaction exactly once.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use latchdb_testkit::Value;
use latchdb_testkit::group::Group;

use super::session::Session;

const TOTAL: i64 = 1_000_000_000;
/// Returns the available, pending and confirmed amounts.
const READ_AMOUNTS: &str = "EVAL \"local pending = 0 \
    for _, id in ipairs(redis.call('TX.PENDING', 0, 'COUNT', 1000)[2]) do \
        local entries = redis.call('TX.STATUS', id)[8] \
        pending = pending + entries[1][3] \
    end \
    return {redis.call('GET', KEYS[1]) + 0, pending, redis.call('GET', KEYS[2]) + 0}\" \
    2 available confirmed";

#[derive(Default)]
pub struct ResendWorkload {
    next_id: AtomicU64,
    finished_count: AtomicU64,
    /// The sum of the transactions that are known to have committed.
    committed_amount: AtomicI64,
    /// The id and amount of each transaction whose client was stopped before it had a result.
    unfinished: Mutex<Vec<(String, i64)>>,
}

impl ResendWorkload {
    pub fn create_counters(group: &Group) {
        group.assert_reply(&format!("MSET available {TOTAL} confirmed 0"), "OK");
    }

    pub fn finished_count(&self) -> u64 {
        self.finished_count.load(Ordering::SeqCst)
    }

    pub fn run_iteration(&self, session: &mut Session) {
        let id = format!("tx:{}", self.next_id.fetch_add(1, Ordering::Relaxed));
        let amount = session.rng.i64(1..1000);
        let is_committed = if session.rng.bool() {
            self.run_transaction(session, &id, amount)
        } else {
            self.run_reservation(session, &id, amount)
        };
        match is_committed {
            Some(is_committed) => self.record_result(amount, is_committed),
            None => self.unfinished.lock().unwrap().push((id, amount)),
        }
    }

    /// Settles the unfinished transactions, and checks the leader's counters.
    pub fn verify_final_amounts(&self, group: &Group) {
        for (id, amount) in self.unfinished.lock().unwrap().drain(..) {
            let reply = group.call(&format!("TX.CANCEL {id}"));
            let is_committed = is_error_with_prefix(&reply, "TXCOMMITTED");
            assert!(is_committed || !reply.is_error(), "TX.CANCEL {id} replied {reply}");
            self.record_result(amount, is_committed);
        }
        let committed = self.committed_amount.load(Ordering::Relaxed);
        assert_eq!(parse_amounts(&group.call(READ_AMOUNTS)), [TOTAL - committed, 0, committed]);
    }

    fn record_result(&self, amount: i64, is_committed: bool) {
        self.committed_amount.fetch_add(if is_committed { amount } else { 0 }, Ordering::Relaxed);
        self.finished_count.fetch_add(1, Ordering::SeqCst);
    }

    /// Returns whether the transaction committed, or `None` if the client was stopped first.
    fn run_transaction(&self, session: &mut Session, id: &str, amount: i64) -> Option<bool> {
        let request =
            format!("TX.EXEC ID {id} 3 DECRBY available {amount} 3 INCRBY confirmed {amount}");
        let [first, repeat] = self.send_with_repeat(session, &request)?;
        assert!(!first.is_error(), "{request} replied {first}");
        assert_eq!(repeat, first, "the repeat of {request} got another reply");
        Some(true)
    }

    /// Returns whether the reservation was confirmed, or `None` if the client was stopped first.
    fn run_reservation(&self, session: &mut Session, id: &str, amount: i64) -> Option<bool> {
        let reserve = format!("TX.RESERVE {id} DEBIT available {amount} CREDIT confirmed {amount}");
        self.change_state(session, &reserve)?;

        let amounts @ [_, pending, _] =
            parse_amounts(&self.send_until_answered(session, READ_AMOUNTS)?);
        assert_eq!(
            amounts.iter().sum::<i64>(),
            TOTAL,
            "available, pending, confirmed: {amounts:?}"
        );
        assert!(pending >= amount, "{id} has reserved {amount}, but only {pending} is pending");

        let should_confirm = session.rng.bool();
        let command = if should_confirm { "TX.CONFIRM" } else { "TX.CANCEL" };
        self.change_state(session, &format!("{command} {id}"))?;

        let reply = self.send_until_answered(session, &reserve)?;
        let is_ignored = if should_confirm {
            reply == Value::Integer(0)
        } else {
            is_error_with_prefix(&reply, "TXCANCELLED")
        };
        assert!(is_ignored, "{reserve} replied {reply} after {command}");
        Some(should_confirm)
    }

    /// The first reply is 0 if an unanswered copy has already changed the state.
    fn change_state(&self, session: &mut Session, request: &str) -> Option<()> {
        let [first, repeat] = self.send_with_repeat(session, request)?;
        assert!(matches!(first, Value::Integer(0 | 1)), "{request} replied {first}");
        assert_eq!(repeat, Value::Integer(0), "the repeat of {request} changed the state");
        Some(())
    }

    /// Returns two replies to `request`. A copy whose reply is never read may precede each.
    fn send_with_repeat(&self, session: &mut Session, request: &str) -> Option<[Value; 2]> {
        let mut send_copies = || {
            if session.rng.u8(..4) == 0 {
                session.send_and_disconnect(request);
            }
            self.send_until_answered(session, request)
        };
        Some([send_copies()?, send_copies()?])
    }

    /// Resends `request` until a node executes it. Returns `None` if the client is stopped first.
    fn send_until_answered(&self, session: &mut Session, request: &str) -> Option<Value> {
        while !session.is_stopped() {
            session.sleep_randomly(20);
            session.leave_excluded_node();
            // The feature version never decreases, so an upgraded group supports every request.
            let may_be_upgrading = self.finished_count() == 0;
            match session.send_query(&[request]) {
                Some((_, reply)) if may_be_upgrading && is_unsupported(&reply) => {}
                Some((_, reply)) => return Some(reply),
                None => {}
            }
        }
        None
    }
}

/// Whether the leader runs the previous build, or waits for the other nodes to be upgraded.
fn is_unsupported(reply: &Value) -> bool {
    ["ERR unknown command", "ERR this needs feature version"]
        .iter()
        .any(|prefix| is_error_with_prefix(reply, prefix))
}

fn is_error_with_prefix(reply: &Value, prefix: &str) -> bool {
    matches!(reply, Value::Error(error) if error.starts_with(prefix))
}

fn parse_amounts(reply: &Value) -> [i64; 3] {
    std::array::from_fn(|index| reply.items()[index].integer())
}

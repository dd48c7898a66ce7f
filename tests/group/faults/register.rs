//! The linearizability model and workload of a register: read, write and compare-and-swap.

use std::sync::atomic::{AtomicU64, Ordering};

use latchdb_testkit::Value;
use porcupine_rs::Model;

use super::history::{History, Span};
use super::session::Session;

#[derive(Clone, Debug)]
pub struct Register;

/// `succeeded` is `None` if the result of the swap is unknown.
#[derive(Clone, Debug)]
pub enum Op {
    Read(Option<u64>),
    Write(u64),
    Swap { old: u64, new: u64, succeeded: Option<bool> },
}

impl Model for Register {
    type State = Option<u64>;
    type Op = Op;
    type Metadata = ();

    fn init() -> Self::State {
        None
    }

    fn step(&value: &Self::State, op: &Op) -> (bool, Self::State) {
        match *op {
            Op::Read(observed) => (observed == value, value),
            Op::Write(new) => (true, Some(new)),
            Op::Swap { old, new, succeeded } => {
                let matches = value == Some(old);
                (
                    succeeded.is_none_or(|succeeded| succeeded == matches),
                    if matches { Some(new) } else { value },
                )
            }
        }
    }
}

pub fn format_read(object: usize) -> String {
    format!("GET register:{object}")
}

pub fn record_read(history: &History<Register>, object: usize, span: Span, reply: &Value) {
    history.record(object, span, Op::Read(parse_value(reply)));
}

fn parse_value(reply: &Value) -> Option<u64> {
    (!reply.is_nil()).then(|| reply.text().parse().unwrap())
}

pub fn run_iteration(session: &mut Session, history: &History<Register>) -> Option<()> {
    static LAST_VALUE: AtomicU64 = AtomicU64::new(0);
    let (object, new) = (history.current_object(), LAST_VALUE.fetch_add(1, Ordering::Relaxed));
    let write = format!("SET register:{object} {new}");
    if session.rng.bool() {
        let (span, reply) = session.send_commands(&[&write])?;
        history.record(object, span, Op::Write(new));
        assert_eq!(reply?.to_string(), "OK");
        return Some(());
    }
    let (span, reply) = session.send_query(&[&format_read(object)])?;
    record_read(history, object, span, &reply);
    let old = parse_value(&reply)?;
    let (span, reply) = session.send_commands(&[&format!("{write} IFEQ {old}")])?;
    assert!(!reply.as_ref().is_some_and(Value::is_error), "{reply:?}");
    let succeeded = reply.map(|reply| !reply.is_nil());
    history.record(object, span, Op::Swap { old, new, succeeded });
    succeeded.map(drop)
}
